//! This module prices one policy by itself, from its text and the routes that it names. No pod bears
//! on that price. Working it out takes time about linear in the text, so a policy that is too costly
//! to compile is still cheap to refuse.

use std::net::IpAddr;

use super::policy::PricedPolicy;
use super::selectors::{SelectorUse, uses};
use crate::{
    Cidr, Cluster, HttpRouteGroup, IpBlock, NetworkPeer, NetworkRule, Operator, PortMatch,
    PortRange, TargetRule,
};

/// The flows of every rule: its counter, its deciding flow and its subject.
const RULE: u64 = 3;
/// The flows that isolate one side: a counter and a deciding flow.
const ISOLATION: u64 = 2;
/// How many of a selector's tests, or of an HTTPRouteGroup's matches, take the memory of one flow.
const ENTRIES_PER_FLOW: u64 = 8;

/// The price of one policy, or the sum for several.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Cost {
    pub flows: u64,
    /// The tests of its selectors, counted for each use.
    pub tests: u64,
    /// How many of its selectors' requirements ask for something other than one value.
    pub expressions: u64,
    /// How many `domainNames` peers it has.
    pub domain_peers: u64,
}

impl Cost {
    pub fn of(policy: PricedPolicy<'_>, cluster: &Cluster) -> Self {
        let is_expression = |operator: &&Operator| match operator {
            Operator::In(values) => values.len() != 1,
            Operator::NotIn(_) | Operator::Exists | Operator::DoesNotExist => true,
        };
        let mut cost = Self { flows: of_rules(policy, cluster), ..Self::default() };
        for SelectorUse { pods, tests, rules, ports, .. } in uses(policy) {
            let ports = ports.len() as u64;
            cost.flows += (rules + ports) * (tests / ENTRIES_PER_FLOW) + ports;
            cost.tests += (rules + ports) * tests;
            let operators = pods.requirements().map(|requirement| &requirement.operator);
            cost.expressions += operators.filter(is_expression).count() as u64;
        }
        if let PricedPolicy::Rules { rules, .. } = policy {
            let peers = rules.into_iter().flatten().flat_map(|rule| rule.peers.listed());
            cost.domain_peers = peers.filter(|peer| !peer.domain_names().is_empty()).count() as u64;
            // Each takes a flag of the identity, as an expression does.
            cost.expressions += cost.domain_peers;
        }
        cost
    }

    /// Combines each part with that of `other`.
    pub fn combine(&mut self, other: Self, operation: fn(u64, u64) -> u64) {
        self.flows = operation(self.flows, other.flows);
        self.tests = operation(self.tests, other.tests);
        self.expressions = operation(self.expressions, other.expressions);
        self.domain_peers = operation(self.domain_peers, other.domain_peers);
    }
}

fn of_rules(policy: PricedPolicy<'_>, cluster: &Cluster) -> u64 {
    match policy {
        PricedPolicy::Rules { rules, isolated_sides, .. } => {
            isolated_sides as u64 * ISOLATION + rules.into_iter().flatten().map(rule).sum::<u64>()
        }
        PricedPolicy::Target(target) if target.is_readable() => {
            let routes = target.rules.iter().map(|rule| route(rule, &target.namespace, cluster));
            ISOLATION + routes.map(|route| RULE + target.sources.len() as u64 + route).sum::<u64>()
        }
        PricedPolicy::Target(_) => 2 * ISOLATION,
    }
}

fn route(rule: &TargetRule, namespace: &str, cluster: &Cluster) -> u64 {
    let route = rule.route(cluster, namespace);
    let entries = match route.and_then(|route| route.downcast::<HttpRouteGroup>()) {
        Some(group) => (group.matches.len() * rule.matches.len().max(1)) as u64 / ENTRIES_PER_FLOW,
        None => rule.port_route(cluster, namespace).map_or(0, |route| route.ports.len() as u64),
    };
    entries.max(1)
}

/// "Any peer" and "any port" list nothing, and take no flow.
fn rule(rule: &NetworkRule) -> u64 {
    let peers = rule.peers.listed().iter().map(|peer| match peer {
        NetworkPeer::Pods { .. } | NetworkPeer::Tenant(_) => 1,
        // One is for the answers that count for all namespaces, and one for the namespace's own.
        NetworkPeer::DomainNames(names) => 2 + names.len() as u64 / ENTRIES_PER_FLOW,
        // Requests and replies have the peer's address in different fields.
        NetworkPeer::IpBlock(block) => 2 * prefixes(block),
    });
    let ports = rule.ports.listed().iter().map(|port| match port {
        PortMatch::Range(_, range) => masks(*range),
        PortMatch::Icmp(_) => 1,
        // A named port is charged to the selectors on whose pods it is resolved.
        PortMatch::Named(..) => 0,
    });
    RULE + peers.chain(ports).sum::<u64>()
}

/// How many prefixes are left of a block. Each halving on the way to a hole adds one.
fn prefixes(IpBlock { cidr, except }: &IpBlock) -> u64 {
    let mut holes = Vec::from_iter(except.iter().copied().filter(|&hole| cidr.contains(hole)));
    holes.sort_unstable();
    holes.dedup_by(|inner, outer| outer.contains(*inner));
    let bits = |cidr: &Cidr| match cidr.first() {
        IpAddr::V4(address) => u128::from(address.to_bits()) << 96,
        IpAddr::V6(address) => address.to_bits(),
    };
    let forks = holes.windows(2).map(|pair| (bits(&pair[0]) ^ bits(&pair[1])).leading_zeros() + 1);
    let starts = [cidr.length().into()].into_iter().chain(forks);
    let halvings = holes.iter().zip(starts).map(|(hole, from)| u32::from(hole.length()) - from);
    1 + halvings.map(u64::from).sum::<u64>() - holes.len() as u64
}

/// How many value/mask pairs cover the range.
fn masks(range: PortRange) -> u64 {
    let (first, end) = (u32::from(range.first()), u32::from(range.last()) + 1);
    // The roundest port in the range. Masks grow up to it, and shrink after it.
    let peak = end & u32::MAX << (first ^ end).ilog2();
    u64::from((peak - first).count_ones() + (end - peak).count_ones())
}
