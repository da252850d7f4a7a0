//! These tests put the plan into a real OVN, and send real frames. This file has their small
//! cluster, and the testbed that connects a planner to OVN.

mod cluster;
mod conntrack;
mod generated;
mod guest;
mod hairpin;
mod policy;
mod provider;
mod rows;
mod unplanned;

use std::time::Duration;

use tenantflow::backend::ovn::{Northbound, Options};
use tenantflow::backend::{Applied, Backend};
use tenantflow::compile::Change;
use tenantflow::compile::ovn::{Planner, Settings};
use tenantflow::model::read::Reader;
use tenantflow::model::{Cluster, Family, Namespace, Node, Object, Pod};
use tenantflow_testkit::ovn::Ovn;
use tenantflow_testkit::ovs::Switch;

use crate::testbed::{Host, TestConnection, TestPacket};

const TIMEOUT: Duration = Duration::from_secs(300);

const OUTSIDE: Host = Host::new(1, [192, 0, 2, 7], [0x2001, 0xdb8, 0, 0, 0, 0, 0, 7]);
const NODE: Host = Host::new(1, [192, 168, 0, 1], [0xfd00, 0x192, 0, 0, 0, 0, 0, 1]);
const WEB: Host = Host::new(3, [10, 0, 0, 3], [0xfd00, 0, 0, 0, 0, 0, 0, 3]);
const DB: Host = Host::new(4, [10, 0, 0, 4], [0xfd00, 0, 0, 0, 0, 0, 0, 4]);
const BLOG: Host = Host::new(5, [10, 0, 0, 5], [0xfd00, 0, 0, 0, 0, 0, 0, 5]);
const PODS: [(&str, &str, Host); 3] =
    [("shop", "web", WEB), ("shop", "db", DB), ("blog", "web", BLOG)];

/// The objects of some manifests, which have no fault.
fn objects(manifests: &str) -> Vec<Object> {
    let mut reader = Reader::default();
    reader.read("test", manifests.as_bytes());
    let manifests = reader.finish();
    assert!(
        !manifests.diagnostics.iter().any(|diagnostic| diagnostic.is_error()),
        "{:?}",
        manifests.diagnostics
    );
    manifests.cluster.objects().cloned().collect()
}

/// Two tenants' pods, and no policy.
fn shop() -> Cluster {
    let pod = |(namespace, name, host): (_, _, Host)| {
        Pod::new(namespace, name).with_labels([("app", name)]).running("node-1", host.addresses)
    };
    let mut cluster = Cluster::from_iter(PODS.map(pod));
    cluster.extend(["shop", "blog"].map(|name| Namespace::new(name, [("team", name)])));
    cluster.insert(Node::new("node-1", NODE.addresses));
    cluster
}

/// Only `web` reaches `db`, and on port 5432.
const DB_POLICY: &str = "
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: db, namespace: shop}
spec:
  podSelector: {matchLabels: {app: db}}
  ingress:
  - from: [{podSelector: {matchLabels: {app: web}}}]
    ports: [{port: 5432}, {port: 5432, protocol: UDP}]
";

/// A planner wired to OVN.
struct OvnTestbed {
    northbound: Northbound,
    planner: Planner,
    ovn: Ovn,
    /// Whether policy may reject. OVN's answers then arrive at any time, among later packets.
    rejects: bool,
}

impl OvnTestbed {
    async fn new(ovn: Ovn, cluster: Cluster, mut settings: Settings) -> Self {
        let mut options = Options::new([ovn.remote().parse().unwrap()], &settings);
        (options.timeout, options.wait) = (TIMEOUT, Some(TIMEOUT));
        let mut northbound = Northbound::new(options);
        northbound.describe().await.unwrap().fit(&mut settings);
        let mut testbed = Self {
            northbound,
            planner: Planner::new(cluster, settings).unwrap(),
            ovn,
            rejects: false,
        };
        testbed.sync().await;
        testbed
    }

    /// The pods of [`shop`] on one logical switch, `pods`, with all else behind the port `outside`.
    async fn shop(settings: Settings) -> Self {
        let mut ovn = Ovn::new(Switch::new([1, 3, 4, 5]));
        ovn.nbctl(&format!(
            "ls-add pods -- lsp-add pods outside -- lsp-set-addresses outside {}",
            OUTSIDE.mac
        ));
        let mut ports = vec![(OUTSIDE.ofport, "outside".to_owned())];
        for (namespace, pod, Host { ofport, mac, addresses: [ipv4, ipv6] }) in PODS {
            let name = settings.port_name.replace("{namespace}", namespace).replace("{pod}", pod);
            ovn.nbctl(&format!(
                "lsp-add pods {name} -- lsp-set-addresses {name} {mac}~{ipv4}~{ipv6}"
            ));
            ports.push((ofport, name));
        }
        ovn.bind(&ports);
        Self::new(ovn, shop(), settings).await
    }

    async fn sync(&mut self) -> Applied {
        let applied = self.northbound.sync(self.planner.plan()).await.unwrap();
        self.settled(applied)
    }

    async fn apply(&mut self, changes: impl IntoIterator<Item = impl Into<Change>>) -> Applied {
        let update = self.planner.apply(changes);
        assert_eq!(update.refused, []);
        let applied = self.northbound.update(&update.delta).await.unwrap();
        self.settled(applied)
    }

    fn settled(&mut self, applied: Applied) -> Applied {
        assert!(!applied.lagging);
        self.ovn.revalidate();
        applied
    }

    /// Whether the frame arrives. It must arrive once, unchanged and where it should, or nowhere.
    #[track_caller]
    fn delivers(&mut self, packet: &TestPacket) -> bool {
        let mut sent = self.ovn.switch().send(packet.from, &packet.frame);
        sent.retain(|(_, frame)| !self.rejects || frame.endpoints() == packet.frame.endpoints());
        assert!(
            sent.is_empty() || sent == [(packet.to, packet.frame.clone())],
            "{packet:?}: {sent:?}"
        );
        !sent.is_empty()
    }

    /// Whether the connection opens. If so, its reply must arrive.
    #[track_caller]
    fn opens(&mut self, conn: TestConnection) -> bool {
        let [request, reply] = conn.handshake();
        let opened = self.delivers(&request);
        assert!(!opened || self.delivers(&reply), "the reply of {conn:?} is lost");
        opened
    }

    /// The same for TCP in both families, which must agree.
    #[track_caller]
    fn reaches(&mut self, client: Host, server: Host, port: u16) -> bool {
        let ipv4 =
            self.opens(TestConnection::tcp(client.end(Family::V4), server.end(Family::V4), port));
        assert_eq!(
            self.opens(TestConnection::tcp(client.end(Family::V6), server.end(Family::V6), port)),
            ipv4
        );
        ipv4
    }
}
