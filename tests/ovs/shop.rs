//! This is the small dual-stack cluster that most tests use. It has local pods, a remote pod, two
//! nodes and an outsider, so that the node judges each side alone and both together.

use tenantflow::model::OneOf::{Any, Only};
use tenantflow::model::{
    Action, Attachment, Cluster, ClusterPeer, ClusterPolicy, ClusterRule, Family, Gateway,
    Namespace, NetworkPolicy, NetworkRule, Node, Object, OneOf, Placement, Pod, PortMatch,
    Priority, Protocol, Selector, Side, Subject, SwitchPort,
};
use tenantflow_testkit::workload::{HOST, UPLINK};

use crate::testbed::{End, Host, Testbed};

pub const NODE_NAME: &str = "node-1";

pub const CLIENT: Host = Host::new(3, [10, 0, 1, 3], [0xfd00, 1, 0, 0, 0, 0, 0, 3]);
pub const SERVER: Host = Host::new(4, [10, 0, 1, 4], [0xfd00, 1, 0, 0, 0, 0, 0, 4]);
pub const THIRD: Host = Host::new(5, [10, 0, 1, 5], [0xfd00, 1, 0, 0, 0, 0, 0, 5]);
pub const NODE: Host = Host::new(HOST, [192, 168, 0, 1], [0xfd99, 0, 0, 0, 0, 0, 0, 1]);
pub const GATEWAY: Host = Host::new(HOST, [10, 0, 1, 1], [0xfd00, 1, 0, 0, 0, 0, 0, 1]);
pub const OTHER_NODE: Host = Host::new(UPLINK, [192, 168, 0, 2], [0xfd99, 0, 0, 0, 0, 0, 0, 2]);
pub const REMOTE_POD: Host = Host::new(UPLINK, [10, 0, 2, 3], [0xfd00, 2, 0, 0, 0, 0, 0, 3]);
pub const OUTSIDER: Host = Host::new(UPLINK, [192, 0, 2, 7], [0x2001, 0xdb8, 0, 0, 0, 0, 0, 7]);
pub const ROUTER: Host = Host::new(UPLINK, [198, 51, 100, 1], [0x2001, 0xdb8, 1, 0, 0, 0, 0, 1]);

pub const LOCAL_PODS: [(&str, Host); 3] =
    [("client", CLIENT), ("server", SERVER), ("third", THIRD)];

/// A server port that stays open.
pub const OPEN: u16 = 8080;
/// One that is open until [`PolicyStyle::revoked`] is in force.
pub const REVOKED: u16 = 8081;
/// One that is never open.
pub const CLOSED: u16 = 8082;

/// The cluster, with no policy.
pub fn cluster() -> Cluster {
    let mut cluster = Cluster::default();
    cluster.insert(Namespace::new("shop", [("tenant", "shop")]));
    cluster.insert(Node::new(NODE_NAME, NODE.addresses));
    cluster.insert(Node::new("node-2", OTHER_NODE.addresses));
    cluster.insert(Gateway::new(NODE_NAME, GATEWAY.addresses));
    cluster.insert(Pod::new("shop", "remote").running("node-2", REMOTE_POD.addresses));
    for (name, host) in LOCAL_PODS {
        let pod = Pod::new("shop", name).with_labels([("app", name)]);
        cluster.insert(pod.running(NODE_NAME, host.addresses));
        cluster.insert(attachment(name, host));
    }
    cluster
}

pub fn attachment(pod: &str, host: Host) -> Attachment {
    let mut attachment = Attachment::new("shop", pod);
    attachment.port = Some(SwitchPort { ofport: host.ofport, mac: host.mac });
    attachment
}

/// The standalone pipeline of the cluster with these objects added.
pub fn testbed(objects: impl IntoIterator<Item = Object>) -> Testbed {
    let mut cluster = cluster();
    cluster.extend(objects);
    Testbed::standalone(cluster, NODE_NAME)
}

/// Clients and servers for which this node judges both sides, egress alone and ingress alone.
pub fn pairs() -> impl Iterator<Item = (End, End)> {
    let hosts = [
        (CLIENT, SERVER),
        (CLIENT, REMOTE_POD),
        (CLIENT, OUTSIDER),
        (REMOTE_POD, SERVER),
        (OUTSIDER, SERVER),
    ];
    let both = |(client, server): (Host, Host)| {
        Family::ALL.map(|family| (client.end(family), server.end(family)))
    };
    hosts.into_iter().flat_map(both)
}

/// A policy that denies every pod everything.
pub fn isolation() -> Object {
    let policy = NetworkPolicy::new("shop", "isolation", Selector::all());
    policy.isolating(Side::Ingress, []).isolating(Side::Egress, []).into()
}

/// These ports, in every protocol.
pub fn ports(numbers: &[u16]) -> OneOf<PortMatch> {
    let in_every_protocol =
        |&port: &u16| Protocol::ALL.map(|protocol| PortMatch::Range(protocol, port.into()));
    Only(numbers.iter().flat_map(in_every_protocol).collect())
}

/// How a policy on both sides of every pod tells [`OPEN`] from [`CLOSED`].
///
/// A packet whose port is misread, such as a later fragment or an ICMP error, is wrongly denied
/// under one and wrongly allowed under the other.
#[derive(Debug, Clone, Copy)]
pub enum PolicyStyle {
    AllowList,
    DenyList,
}

impl PolicyStyle {
    pub const ALL: [Self; 2] = [Self::AllowList, Self::DenyList];

    pub fn initial(self) -> Object {
        self.policy(&[OPEN, REVOKED], &[CLOSED])
    }

    pub fn revoked(self) -> Object {
        self.policy(&[OPEN], &[REVOKED, CLOSED])
    }

    fn policy(self, open: &[u16], closed: &[u16]) -> Object {
        match self {
            Self::AllowList => {
                let rules = [NetworkRule::new(Any, ports(open))];
                let policy = NetworkPolicy::new("shop", "gate", Selector::all());
                policy.isolating(Side::Ingress, rules.clone()).isolating(Side::Egress, rules).into()
            }
            Self::DenyList => {
                let anywhere = ["0.0.0.0/0", "::/0"].map(|cidr| cidr.parse().unwrap());
                let peers = [ClusterPeer::Networks(anywhere.into())];
                let rule = ClusterRule::new(Action::Deny, peers, ports(closed));
                let subject = Subject::namespaces(Selector::all());
                let policy = ClusterPolicy::new("gate", Placement::Admin(Priority::FIRST), subject);
                policy.with_rule(Side::Ingress, rule.clone()).with_rule(Side::Egress, rule).into()
            }
        }
    }
}

/// Makes a switch for the cluster with one policy added.
pub type Pipeline<'a> = &'a dyn Fn(Object) -> Testbed;

pub fn standalone(policy: Object) -> Testbed {
    testbed([policy])
}
