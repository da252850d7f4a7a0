//! Tests the library's watch and its driver's handle, in this process and with a real API server.

use futures_util::StreamExt;
use tenantflow::backend::Text;
use tenantflow::compile::{Change, Compiler, Config, Layout};
use tenantflow::kube::{Client, Driver, Health, Reporter, Watch};
use tenantflow::model::{Attachment, Cluster, Kind, Object, ObjectKey};
use tenantflow_testkit::lab::AGENT;

use super::*;

fn with_client(lab: &Lab, test: impl AsyncFnOnce(Client) + Send) {
    let file = kube::config::Kubeconfig::read_from(lab.api.kubeconfig(AGENT)).unwrap();
    lab.api.netns.enter(|| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let work = async { tokio::time::timeout(PATIENCE, test(file.try_into().unwrap())).await };
        runtime.block_on(work).unwrap();
    });
}

#[test]
fn a_stream_begins_with_the_whole_cluster_and_a_handle_admits_a_pod_under_its_policy() {
    let lab = without_agents(false);
    lab.schedule(0, "shop/db");
    let shut = || lab.api.apply(network_policy("shop/shut", json!({"podSelector": {}})));
    let policy = ObjectKey::namespaced(Kind::NetworkPolicy, "shop", "shut");
    shut();
    with_client(&lab, async |client| {
        let mut batches = Box::pin(Watch::new(&client).into_stream());
        let put = |change| if let Change::Put(object) = change { Some(object) } else { None };
        let first = batches.next().await.unwrap().into_iter().filter_map(put);
        let keys = Vec::from_iter(first.map(|object: Object| object.key()));
        assert!(keys.contains(&policy) && keys.contains(&ObjectKey::new(Kind::Node, "node-2")));
        lab.api.kubectl("delete networkpolicy shut -n shop", "");
        assert_eq!(batches.next().await.unwrap(), [Change::Remove(policy.clone())]);

        let script = tempfile::NamedTempFile::new().unwrap();
        let text = Text::new(script.reopen().unwrap(), &Layout::default());
        let compiler =
            Compiler::new(Cluster::default(), Config::stage("node-1", Layout::default()));
        let health = Arc::new(Health::default());
        let reporter = Reporter { client, manager: "test", instance: "node-1".into() };
        let driver = Driver::new(reporter, compiler.unwrap(), text, health.clone());
        let handle = driver.handle();
        let plugin = async {
            health.ready().await;
            shut();
            let mut attachment = Attachment::new("shop", "db");
            attachment.addresses.push(ip("10.244.1.77"));
            handle.admit(attachment.clone()).await.unwrap();
            let written = || std::fs::read_to_string(script.path()).unwrap();
            assert!(written().contains("10.244.1.77"));
            assert!(handle.in_force().borrow().revisions[&Kind::NetworkPolicy] > 0);

            let before = written().len();
            handle.apply([Change::Remove(Object::from(attachment).key())]).await.unwrap();
            let lines = written().split_off(before);
            assert!(
                lines
                    .lines()
                    .any(|line| line.starts_with("delete") && line.contains("10.244.1.77")),
                "{lines}"
            );
        };
        tokio::select! {
            () = driver.run() => unreachable!(),
            () = plugin => {}
        }
    });
}
