//! This module builds the worst policies that one tenant can bring to a shared node. Tests add them
//! to a workload, and check that other tenants do not suffer.

use tenantflow_cluster::{
    Cluster, NetworkPeer, NetworkPolicy, NetworkRule, OneOf, PortMatch, Protocol, Selector, Side,
};

/// A namespace's policies, at their worst.
#[derive(Debug, Clone, Copy)]
pub enum Neighbor {
    /// 10,000 that govern all its pods, each with a port and a peer of its own.
    ManyPolicies,
    /// One that cannot be understood.
    Unreadable,
}

impl Neighbor {
    /// The policies.
    pub fn policies(self, namespace: &str) -> Vec<NetworkPolicy> {
        let policy = |number: u16| {
            let pods = Selector::matching([("client", format!("client-{number}"))]);
            let peers = OneOf::Only(vec![NetworkPeer::Pods { namespaces: None, pods }]);
            let ports =
                OneOf::Only(vec![PortMatch::Range(Protocol::Tcp, (20_000 + number).into())]);
            let mut policy =
                NetworkPolicy::new(namespace, format!("noise-{number}"), Selector::all());
            policy.unreadable = matches!(self, Self::Unreadable);
            policy.isolating(Side::Ingress, [NetworkRule::new(peers, ports)])
        };
        (0..if matches!(self, Self::ManyPolicies) { 10_000 } else { 1 }).map(policy).collect()
    }
}

/// A tenant's namespace that has a pod on `node`.
///
/// # Panics
/// If there is none.
pub fn local_namespace<'a>(cluster: &'a Cluster, node: &str) -> &'a str {
    let mut local = cluster.pods().filter(|pod| pod.node.as_deref() == Some(node));
    let is_tenants = |name: &str| {
        cluster
            .namespaces()
            .any(|namespace| namespace.name == name && namespace.labels.get("tenant").is_some())
    };
    &local.find(|pod| is_tenants(&pod.namespace)).expect("workloads have one").namespace
}
