//! These clusters press on the weak points of the encoding. Each has the pods of a
//! [workload](crate::workload), and policy that grows with one number.

use std::net::Ipv4Addr;

use fastrand::Rng;
use tenantflow_cluster::OneOf::{Any, Only};
use tenantflow_cluster::{
    Action, Cidr, Cluster, ClusterPeer, ClusterPolicy, ClusterRule, NetworkPeer, NetworkPolicy,
    NetworkRule, OneOf, Placement, Pod, PortMatch, PortRange, Priority, Protocol, Selector, Side,
    Subject,
};

use crate::workload::{Shape, Workload};

/// The node for which these clusters are hard.
pub const NODE: &str = "node-0";

/// The dimension in which a cluster is large.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stress {
    /// Admin rules, each with a namespace label of its own that half of the namespaces have.
    WideSelectors,
    /// Pods, each with a label key of its own and a NetworkPolicy that admits two others by theirs.
    OwnLabels,
    /// CIDRs of many lengths, a hundred to an admin rule.
    Cidrs,
    /// NetworkPolicy rules with one peer and a port range each, so that all share a clause.
    SharedPeer,
    /// NetworkPolicies in one namespace, each for a local pod.
    OneNamespace,
}

impl Stress {
    /// Every kind.
    pub const ALL: [Self; 5] =
        [Self::WideSelectors, Self::OwnLabels, Self::Cidrs, Self::SharedPeer, Self::OneNamespace];

    /// What is counted, and how many of them the benchmark has.
    pub fn full_size(self) -> (&'static str, usize) {
        match self {
            Self::WideSelectors => ("wide selectors", 400),
            Self::OwnLabels => ("pods with a label and a policy of their own", 10_000),
            Self::Cidrs => ("CIDRs", 10_000),
            Self::SharedPeer => ("rules that share a peer", 5_000),
            Self::OneNamespace => ("policies in one namespace", 10_000),
        }
    }

    /// The cluster with `size` of them. Unless they are pods, it has `pods` pods.
    pub fn cluster(self, size: usize, pods: usize) -> Cluster {
        let pods = if self == Self::OwnLabels { size } else { pods };
        let workload = Workload { pods, ..Workload::new(Shape::Tenants) }.cluster();
        let mut cluster: Cluster = workload.pods().cloned().collect();
        cluster.extend(workload.namespaces().cloned());
        cluster.extend(workload.nodes().cloned());
        let rng = &mut Rng::with_seed(1);
        match self {
            Self::WideSelectors => wide_selectors(&mut cluster, size, rng),
            Self::OwnLabels => own_labels(&mut cluster, rng),
            Self::Cidrs => cidrs(&mut cluster, size, rng),
            Self::SharedPeer => shared_peer(&mut cluster, size),
            Self::OneNamespace => one_namespace(&mut cluster, size),
        }
        cluster
    }
}

fn tcp(first: usize, more: u16) -> OneOf<PortMatch> {
    let first = u16::try_from(first + 1).expect("the size fits the ports");
    let ports = PortRange::new(first, first + more).expect("the range ascends");
    Only(vec![PortMatch::Range(Protocol::Tcp, ports)])
}

/// A policy of one rule for all pods. Such policies deny and accept in turn.
fn admin(index: usize, side: Side, peer: ClusterPeer, ports: OneOf<PortMatch>) -> ClusterPolicy {
    let priority = Priority::new(index as i64 % 1000).expect("it is in range");
    let rule = ClusterRule::new([Action::Deny, Action::Accept][index % 2], [peer], ports);
    let everyone = Subject::namespaces(Selector::all());
    ClusterPolicy::new(format!("admin-{index}"), Placement::Admin(priority), everyone)
        .with_rule(side, rule)
}

fn local_pod(cluster: &Cluster) -> Pod {
    let local = cluster.pods().find(|pod| pod.node.as_deref() == Some(NODE));
    local.expect("the node has pods").clone()
}

fn wide_selectors(cluster: &mut Cluster, size: usize, rng: &mut Rng) {
    let key = |index| format!("feature-{index}");
    let mut namespaces: Vec<_> = cluster.namespaces().cloned().collect();
    for namespace in &mut namespaces {
        for index in (0..size).filter(|_| rng.bool()) {
            namespace.labels.insert(key(index), "on");
        }
    }
    cluster.extend(namespaces);
    cluster.extend((0..size).map(|index| {
        let peer = ClusterPeer::namespaces(Selector::matching([(key(index), "on")]));
        admin(index, Side::Ingress, peer, tcp(index, 0))
    }));
}

fn own_labels(cluster: &mut Cluster, rng: &mut Rng) {
    let label = |index: usize| (format!("pod-{index}"), "yes");
    let pods: Vec<_> = cluster.pods().cloned().collect();
    let count = pods.len();
    for (index, mut pod) in pods.into_iter().enumerate() {
        let mut peer = || NetworkPeer::Pods {
            namespaces: Some(Selector::all()),
            pods: Selector::matching([label(rng.usize(..count))]),
        };
        let rule = NetworkRule::new(Only(vec![peer(), peer()]), tcp(index % 1000, 0));
        let policy =
            NetworkPolicy::new(&pod.namespace, &pod.name, Selector::matching([label(index)]));
        cluster.insert(policy.isolating(Side::Ingress, [rule]));
        let (key, value) = label(index);
        pod.labels.insert(key, value);
        cluster.insert(pod);
    }
}

fn cidrs(cluster: &mut Cluster, size: usize, rng: &mut Rng) {
    let mut cidr = || {
        let address = Ipv4Addr::from_bits(rng.u32(0x2000_0000..0x6400_0000));
        Cidr::new(address.into(), rng.u8(16..=32)).expect("the length fits")
    };
    for index in 0..size.div_ceil(100) {
        let networks = ClusterPeer::Networks((0..100).map(|_| cidr()).collect());
        let ports = if index % 3 == 0 { Any } else { tcp(index * 10, 6) };
        cluster.insert(admin(index, Side::Egress, networks, ports));
    }
}

fn shared_peer(cluster: &mut Cluster, size: usize) {
    let web = Selector::matching([("app", "web")]);
    let peer = NetworkPeer::Pods { namespaces: Some(Selector::all()), pods: web };
    // Each range needs at least four masks, which makes its rule a conjunction.
    let rule = |index: usize| {
        NetworkRule::new(
            Only(vec![peer.clone()]),
            tcp(index % 2000 * 32, 15 + (index / 2000 % 8) as u16),
        )
    };
    let policy = NetworkPolicy::new(local_pod(cluster).namespace, "many-rules", Selector::all());
    cluster.insert(policy.isolating(Side::Ingress, Vec::from_iter((0..size).map(rule))));
}

fn one_namespace(cluster: &mut Cluster, size: usize) {
    let pod = local_pod(cluster);
    cluster.extend((0..size).map(|index| {
        let pods = Selector::matching([("client", format!("client-{index}"))]);
        let peer = NetworkPeer::Pods { namespaces: None, pods };
        let subject = Selector::matching(pod.labels.clone());
        NetworkPolicy::new(&pod.namespace, format!("policy-{index}"), subject)
            .isolating(Side::Ingress, [NetworkRule::new(Only(vec![peer]), tcp(index, 0))])
    }));
}
