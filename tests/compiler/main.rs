//! What the compiler promises about sizes, deltas, limits and cookies. No switch is needed.

mod budgets;
mod cookies;
mod deltas;
mod docs;
mod limits;
mod neighbors;
mod plan;
mod provider;
mod size;

use tenantflow::compile::{Compiler, Config};
use tenantflow::model::{
    Action, Cluster, ClusterPeer, ClusterPolicy, ClusterRule, Namespace, OneOf, Placement, Pod,
    PortMatch, Priority, Protocol, Selector, Side, Subject,
};
use tenantflow_testkit::workload::{self, HOST, UPLINK};

const NODE: &str = "node-0";

fn config() -> Config {
    Config::standalone(NODE, UPLINK, HOST)
}

fn compile(mut cluster: Cluster) -> Compiler {
    workload::attach(&mut cluster, NODE);
    let compiler = Compiler::new(cluster, config()).unwrap();
    assert_eq!(compiler.diagnostics(), []);
    compiler
}

/// One local pod, and no policy.
fn shop() -> Cluster {
    let mut cluster = Cluster::default();
    cluster.insert(Namespace::new("shop", [("team", "red")]));
    cluster.insert(Pod::new("shop", "web").running(NODE, [[10, 0, 0, 5].into()]));
    cluster
}

/// Denies a TCP port from all pods.
fn deny(port: u16) -> ClusterRule {
    let ports = OneOf::Only(vec![PortMatch::Range(Protocol::Tcp, port.into())]);
    ClusterRule::new(Action::Deny, [ClusterPeer::namespaces(Selector::all())], ports)
}

/// An AdminNetworkPolicy with ingress rules for all pods.
fn admin(name: &str, priority: i64, rules: impl IntoIterator<Item = ClusterRule>) -> ClusterPolicy {
    let placement = Placement::Admin(Priority::new(priority).unwrap());
    let policy = ClusterPolicy::new(name, placement, Subject::namespaces(Selector::all()));
    rules.into_iter().fold(policy, |policy, rule| policy.with_rule(Side::Ingress, rule))
}
