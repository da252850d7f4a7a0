//! This module builds a cluster in the shape of kube-burner's network-policy test.
//!
//! Each namespace has ten pods, a default deny, a rule for a probe, and 20 NetworkPolicies on each
//! side that has any. Each of those admits 25 pods of five other namespaces, and five prefixes, on
//! five ports and five ranges.

use fastrand::Rng;
use tenantflow_cluster::OneOf::Only;
use tenantflow_cluster::{
    Cidr, Cluster, NAME_LABEL, Namespace, NetworkPeer, NetworkPolicy, NetworkRule, OneOf, Operator,
    PortMatch, PortRange, Protocol, Requirement, Selector, Side,
};

use super::inventory::{self, App, WEB};

const PODS_A_NAMESPACE: usize = 10;
const POLICIES: usize = 20;
/// How many namespaces, pods in each, prefixes, ports and ranges a policy has.
const EACH: usize = 5;
const PROBE: App = App { name: "probe", port: 9002 };

pub(super) fn cluster(rng: &mut Rng, pods: usize, sides: &[Side]) -> Cluster {
    let namespaces =
        Vec::from_iter((0..pods / PODS_A_NAMESPACE).map(|index| format!("ns-{index}")));
    let mut slots = Vec::from_iter(0..namespaces.len() * PODS_A_NAMESPACE);
    rng.shuffle(&mut slots);
    let mut cluster = Cluster::from_iter(inventory::nodes(slots.len() + 1));
    cluster.insert(Namespace::new(PROBE.name, [(NAME_LABEL, PROBE.name)]));
    cluster.insert(inventory::pod(PROBE.name, PROBE, 0, slots.len()));
    for (index, (name, slots)) in namespaces.iter().zip(slots.chunks(PODS_A_NAMESPACE)).enumerate()
    {
        cluster.insert(Namespace::new(name, [(NAME_LABEL, name.as_str())]));
        for (number, &slot) in (1..).zip(slots) {
            let pod = inventory::pod(name, WEB, number, slot);
            cluster.insert(pod.with_labels([("num", number.to_string())]));
        }
        let ingress = |policy: &str, rules: Vec<NetworkRule>| {
            NetworkPolicy::new(name, policy, Selector::all()).isolating(Side::Ingress, rules)
        };
        let probe = NetworkPeer::Pods {
            namespaces: Some(Selector::matching([(NAME_LABEL, PROBE.name)])),
            pods: Selector::matching([("app", PROBE.name)]),
        };
        let probed = Only(vec![PortMatch::Range(Protocol::Tcp, 9001.into())]);
        cluster.insert(ingress("default-deny", Vec::new()));
        cluster.insert(ingress("probe", vec![NetworkRule::new(Only(vec![probe]), probed)]));
        for &side in sides {
            cluster.extend((0..POLICIES).map(|number| {
                let policy = NetworkPolicy::new(
                    name,
                    format!("{side}-{number}"),
                    numbered(0, PODS_A_NAMESPACE),
                );
                policy.isolating(side, rules(&namespaces, index, number))
            }));
        }
    }
    cluster
}

/// Policies take the namespaces in turn, in a ring, and other pods of them after each round.
fn rules(namespaces: &[String], own: usize, policy: usize) -> Vec<NetworkRule> {
    let first = policy * EACH;
    let name =
        |step: usize| namespaces[(own * POLICIES * EACH + first + step) % namespaces.len()].clone();
    let round = (first + EACH - 1) / namespaces.len();
    let pods = NetworkPeer::Pods {
        namespaces: Some(one_of(NAME_LABEL, (1..=EACH).map(name))),
        pods: numbered(round * EACH, EACH),
    };
    let blocks = (first + EACH + 1..).take(EACH).map(|second| {
        let cidr = Cidr::new([1, second as u8, 0, 0].into(), 16).expect("the length fits");
        NetworkRule::new(Only(vec![NetworkPeer::IpBlock(cidr.into())]), ports(1001))
    });
    [NetworkRule::new(Only(vec![pods]), ports(WEB.port))].into_iter().chain(blocks).collect()
}

fn numbered(first: usize, count: usize) -> Selector {
    one_of("num", (first..first + count).map(|index| (1 + index % PODS_A_NAMESPACE).to_string()))
}

fn one_of(key: &str, values: impl Iterator<Item = String>) -> Selector {
    Selector::from_iter([Requirement { key: key.into(), operator: Operator::In(values.collect()) }])
}

fn ports(first: u16) -> OneOf<PortMatch> {
    let range = |first| PortRange::new(first, first + 5).expect("the range ascends");
    let ranges = (5000..).step_by(10).take(EACH).map(range);
    let all = (first..).take(EACH).map(PortRange::from).chain(ranges);
    Only(all.map(|ports| PortMatch::Range(Protocol::Tcp, ports)).collect())
}
