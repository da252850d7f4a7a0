//! How many flows a change to a live compiler touches.

use tenantflow::compile::Change;
use tenantflow::model::{Action, Attachment, Mac, Pod, Side, SwitchPort};
use tenantflow_testkit::workload::{Shape, Workload};

use crate::{NODE, admin, compile};

fn mixed() -> tenantflow::compile::Compiler {
    compile(Workload { pods: 2000, ..Workload::new(Shape::Mixed) }.cluster())
}

fn replica(original: &Pod, node: &str, address: [u8; 4]) -> Pod {
    let pod = Pod::new(&original.namespace, "another").with_labels(original.labels.clone());
    pod.running(node, [address.into()])
}

#[test]
fn a_remote_replica_is_one_flow() {
    let mut compiler = mixed();
    let originals = Vec::from_iter(compiler.cluster().pods().step_by(7).cloned());
    for original in originals {
        let replica = Change::from(replica(&original, "node-7", [10, 0, 7, 200]));
        let Change::Put(object) = &replica else { unreachable!() };
        let removal = Change::Remove(object.key());
        let added = compiler.apply([replica]).delta;
        let removed = compiler.apply([removal]).delta;
        assert_eq!((added.add.len(), added.len()), (1, 1), "{}", original.name);
        assert_eq!(removed.delete, [added.add[0].key().clone()]);
        assert_eq!(removed.add, []);
    }
}

#[test]
fn an_unchanged_object_changes_no_flow() {
    let mut compiler = mixed();
    let objects = Vec::from_iter(compiler.cluster().objects().cloned());
    let update = compiler.apply(objects);
    assert_eq!((update.delta.len(), update.refused), (0, vec![]));
}

#[test]
fn a_tenants_first_local_pod_is_few_flows() {
    let mut compiler = compile(Workload::new(Shape::Tenants).cluster());
    let cluster = compiler.cluster();
    let tenant = |pod: &Pod| {
        cluster
            .namespaces()
            .find(|namespace| namespace.name == pod.namespace)
            .unwrap()
            .labels
            .get("tenant")
    };
    let local = cluster.pods().filter(|pod| pod.node.as_deref() == Some(NODE));
    let here = Vec::from_iter(local.map(tenant));
    let stranger = cluster.pods().find(|pod| tenant(pod).is_some() && !here.contains(&tenant(pod)));
    let pod = replica(stranger.unwrap(), NODE, [10, 0, 0, 200]);
    let mut attachment = Attachment::new(&pod.namespace, &pod.name);
    attachment.port = Some(SwitchPort { ofport: 1000, mac: Mac([0x0a, 0x58, 0, 1, 0, 0]) });
    let changed = compiler.apply([Change::from(pod), attachment.into()]).delta.len();
    // The tenant's hundred remote pods may now have to be told from the others.
    assert!((1..=120).contains(&changed), "{changed} flows");
}

#[test]
fn an_admin_rule_ahead_of_all_others_moves_few() {
    let mut compiler = mixed();
    let policies = Vec::from_iter(compiler.cluster().cluster_policies().cloned());
    let platform = policies.iter().find(|policy| policy.name == "platform").unwrap();
    let mut rule = platform.ingress[0].clone();
    rule.action = Action::Deny;

    let mut edited = platform.clone();
    edited.ingress.insert(0, rule.clone());
    for policy in [edited, admin("a-first", 0, [rule])] {
        let delta = compiler.apply([policy.clone()]).delta;
        assert!((1..=100).contains(&delta.len()), "{}: {} flows", policy.name, delta.len());
        let origins = compiler.flows().iter().filter_map(|flow| compiler.rule(flow.cookie()));
        let first = origins.into_iter().find(|origin| origin.side == Side::Ingress).unwrap();
        assert_eq!(first.policy.name, policy.name);
    }
}
