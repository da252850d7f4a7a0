//! The evaluator against verdicts worked out from docs/reference/policy.md.

mod addresses;
mod examples;
mod expect;
mod peers;
mod tenancy;
mod tiers;
mod unreadable;

use std::net::IpAddr;

use tenantflow_cluster::{
    Action, Cidr, Cluster, ClusterPeer, ClusterPolicy, ClusterRule, Namespace, NetworkPolicy,
    NetworkRule, Node, Object, OneOf, Placement, PlatformTier, Pod, Priority, Selector, Side,
    Subject, TenantDefinition,
};
use tenantflow_evaluate::{Evaluator, Outcome, SideVerdict, Verdict};

const OUTSIDE: &str = "192.0.2.7";

fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

fn cidr(text: &str) -> Cidr {
    text.parse().unwrap()
}

fn pod(namespace: &str, name: &str, address: &str) -> Pod {
    Pod::new(namespace, name).with_labels([("app", name)]).running("node-1", [ip(address)])
}

/// `red` and `red2` are one user's, `blue` is another's, `sys` and `sys2` are nobody's, and
/// `ghost` and `ghost2` are not defined. Each has the pods `web` and `db`.
fn cluster<const N: usize>(objects: [Object; N]) -> Cluster {
    let mut cluster = Cluster::from_iter([
        Namespace::new("red", [("user", "red"), ("org", "one")]),
        Namespace::new("red2", [("user", "red"), ("org", "two")]),
        Namespace::new("blue", [("user", "blue"), ("org", "one")]),
        Namespace::new("sys", [("org", "one")]),
        Namespace::new("sys2", [("system", "yes")]),
    ]);
    for (index, name) in
        ["red", "red2", "blue", "sys", "sys2", "ghost", "ghost2"].iter().enumerate()
    {
        cluster.insert(pod(name, "web", &format!("10.0.{index}.2")));
        cluster.insert(pod(name, "db", &format!("10.0.{index}.3")));
    }
    cluster.insert(Node::new("node-1", [ip("192.168.0.1")]));
    cluster.insert(Node::new("node-2", [ip("192.168.0.2")]));
    cluster.extend(objects);
    cluster
}

fn priority(number: i64) -> Priority {
    Priority::new(number).unwrap()
}

fn every_pod() -> ClusterPeer {
    ClusterPeer::namespaces(Selector::all())
}

fn rule(action: Action, peer: ClusterPeer) -> ClusterRule {
    ClusterRule::new(action, [peer], OneOf::Any)
}

/// A policy for the ingress side of every pod.
fn policy<const N: usize>(
    name: &str,
    placement: Placement,
    rules: [ClusterRule; N],
) -> ClusterPolicy {
    let mut policy = ClusterPolicy::new(name, placement, Subject::namespaces(Selector::all()));
    policy.ingress = rules.into();
    policy
}

/// A ClusterNetworkPolicy that does `action` to all ingress from pods.
fn blanket(name: &str, tier: PlatformTier, number: i64, action: Action) -> Object {
    policy(name, Placement::Cluster(tier, priority(number)), [rule(action, every_pod())]).into()
}

/// A NetworkPolicy for the ingress side of every pod in `red`.
fn isolating<const N: usize>(name: &str, rules: [NetworkRule; N]) -> NetworkPolicy {
    NetworkPolicy::new("red", name, Selector::all()).isolating(Side::Ingress, rules)
}

fn admit_all() -> NetworkRule {
    NetworkRule::new(OneOf::Any, OneOf::Any)
}

fn by_user() -> TenantDefinition {
    TenantDefinition::new("default", ["user"])
}

fn verdict(cluster: &Cluster, client: &str, server: &str, service: &str) -> Verdict {
    let evaluator = Evaluator::new(cluster);
    let connections = evaluator.connections(client, server, service.parse().unwrap()).unwrap();
    assert_eq!(connections.len(), 1);
    evaluator.evaluate(&connections[0])
}

/// Which of `clients` reach `server` on tcp/80.
fn admitted<'a>(cluster: &Cluster, clients: &[&'a str], server: &str) -> Vec<&'a str> {
    let reaches = |client: &&str| verdict(cluster, client, server, "tcp/80").is_allowed();
    clients.iter().copied().filter(reaches).collect()
}

/// The steps of a side in which a rule matched, or why it has none.
fn path(side: &SideVerdict) -> String {
    if let SideVerdict::Exempt(why) = side {
        return format!("{why:?}");
    }
    let steps = side.steps().iter().filter_map(|step| {
        let (action, rules) = match &step.outcome {
            Outcome::NoMatch => return None,
            Outcome::Pass(rule) => ("pass", std::slice::from_ref(rule)),
            Outcome::Accept(_) => ("accept", side.decided_by()),
            Outcome::Deny(_) | Outcome::Isolated(_) => ("deny", side.decided_by()),
        };
        assert!(rules.iter().all(|rule| rule.tier == step.tier));
        let names: Vec<_> =
            rules.iter().map(|rule| format!("{} {}", rule.policy.name, rule.rule)).collect();
        Some(format!("{:?} {action} {}", step.tier, names.join(" + ")))
    });
    steps.collect::<Vec<_>>().join("; ")
}

/// The ingress path of tcp/80 from `client` to `red/db`.
fn ingress(cluster: &Cluster, client: &str) -> String {
    path(&verdict(cluster, client, "red/db", "tcp/80").ingress)
}
