//! A dual-stack shop: its pods, its Services and its policy.

use tenantflow::model::OneOf::{Any, Only};
use tenantflow::model::{
    Action, Cidr, Cluster, ClusterPeer, ClusterPolicy, ClusterRule, IpBlock, Namespace,
    NetworkPeer, NetworkPolicy, NetworkRule, Node, Placement, Pod, PortMatch, Priority, Protocol,
    Selector, Side, Subject, ValueError,
};

/// An address or a prefix in IPv4, and its twin in IPv6.
pub type Dual = [&'static str; 2];

pub const NODE: &str = "node-1";
pub const NODE_ADDRESSES: Dual = ["192.168.0.1", "fd99::1"];
pub const POD_RANGE: Dual = ["10.244.0.0/16", "fd00:244::/32"];
pub const SERVICE_RANGE: Dual = ["10.96.0.0/16", "fd00:96::/112"];

/// A pod, which serves [`POD_PORT`].
pub struct Replica {
    pub name: &'static str,
    pub app: &'static str,
    pub addresses: Dual,
    /// Its switch port and MAC address, if it is on this node.
    pub local: Option<(u16, &'static str)>,
}

pub const WEB: Replica = Replica {
    name: "web",
    app: "web",
    addresses: ["10.244.1.10", "fd00:244:1::10"],
    local: Some((10, "0a:58:0a:f4:01:0a")),
};
pub const API: Replica = Replica {
    name: "api",
    app: "api",
    addresses: ["10.244.1.11", "fd00:244:1::11"],
    local: Some((11, "0a:58:0a:f4:01:0b")),
};
pub const SUSPECT: Replica = Replica {
    name: "suspect",
    app: "api",
    addresses: ["10.244.1.12", "fd00:244:1::12"],
    local: Some((12, "0a:58:0a:f4:01:0c")),
};
pub const DB: Replica =
    Replica { name: "db", app: "db", addresses: ["10.244.2.10", "fd00:244:2::10"], local: None };
pub const PODS: [Replica; 4] = [WEB, API, SUSPECT, DB];

/// Each app's Service, which leads from [`SERVICE_PORT`] to its pods' [`POD_PORT`].
pub const SERVICES: [(&str, Dual); 3] = [
    ("web", ["10.96.0.10", "fd00:96::10"]),
    ("api", ["10.96.0.11", "fd00:96::11"]),
    ("db", ["10.96.0.12", "fd00:96::12"]),
];
pub const SERVICE_PORT: u16 = 80;
pub const POD_PORT: u16 = 8080;

/// What the stage needs to know. Services and switch ports are the host's business alone.
pub fn cluster() -> Result<Cluster, Box<dyn std::error::Error>> {
    let addresses = |dual: Dual| dual.into_iter().map(str::parse).collect::<Result<Vec<_>, _>>();
    let mut cluster = Cluster::default();
    cluster.insert(Node::new(NODE, addresses(NODE_ADDRESSES)?));
    cluster.insert(Namespace::new("shop", [("team", "retail")]));
    for Replica { name, app, addresses: dual, local } in PODS {
        let pod = Pod::new("shop", name).with_labels([("app", app), ("name", name)]);
        cluster.insert(pod.running(local.map_or("node-2", |_| NODE), addresses(dual)?));
    }
    cluster.extend(network_policies()?);
    cluster.insert(quarantine());
    Ok(cluster)
}

/// `web` may call the shop's pods, and the outside on port 443. Nothing else is open.
fn network_policies() -> Result<[NetworkPolicy; 2], ValueError> {
    let web = Selector::matching([("app", "web")]);
    let tcp = |port: u16| Only(vec![PortMatch::Range(Protocol::Tcp, port.into())]);
    let pods = |pods| Only(vec![NetworkPeer::Pods { namespaces: None, pods }]);
    let mut outside = Vec::new();
    for (all, pods) in ["0.0.0.0/0", "::/0"].into_iter().zip(POD_RANGE) {
        let except = vec![pods.parse::<Cidr>()?];
        outside.push(NetworkPeer::IpBlock(IpBlock { cidr: all.parse()?, except }));
    }
    let calls = [
        NetworkRule::new(pods(Selector::all()), tcp(POD_PORT)),
        NetworkRule::new(Only(outside), tcp(443)),
    ];
    Ok([
        NetworkPolicy::new("shop", "from-web", Selector::all())
            .isolating(Side::Ingress, [NetworkRule::new(pods(web.clone()), tcp(POD_PORT))])
            .isolating(Side::Egress, []),
        NetworkPolicy::new("shop", "web-calls", web).isolating(Side::Egress, calls),
    ])
}

/// The platform has shut one of the `api` Service's two endpoints off.
fn quarantine() -> ClusterPolicy {
    let pods = Selector::matching([("name", SUSPECT.name)]);
    let subject = Subject::Pods { namespaces: Selector::all(), pods };
    let mut rule = ClusterRule::new(Action::Deny, [ClusterPeer::namespaces(Selector::all())], Any);
    rule.name = Some("no-callers".to_owned());
    ClusterPolicy::new("quarantine", Placement::Admin(Priority::FIRST), subject)
        .with_rule(Side::Ingress, rule)
}
