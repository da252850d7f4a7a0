//! The price of one policy by itself, which no pod bears on. It takes time linear in the policy's text.

use std::net::IpAddr;

use super::selectors::{Use, uses};
use crate::{
    Cidr, Cluster, IpBlock, NetworkPeer, NetworkRule, Object, OneOf, Operator, PortMatch,
    PortRange, Requirement, Side, TargetRule,
};

/// A rule's counter, its deciding flow and its subject.
const RULE: u64 = 3;
/// A counter and a deciding flow.
const ISOLATION: u64 = 2;
/// How many of a selector's tests, or of an HTTPRouteGroup's matches, take the memory of one flow.
const ENTRIES_PER_FLOW: u64 = 8;

/// What one policy comes to.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Cost {
    pub flows: u64,
    /// The tests of its selectors, counted for each use.
    pub tests: u64,
    /// How many of its selectors' requirements ask for something other than one value.
    pub expressions: u64,
}

impl Cost {
    pub fn of(policy: &Object, cluster: &Cluster) -> Self {
        let is_expression = |requirement: &&Requirement| !matches!(&requirement.operator, Operator::In(values) if values.len() == 1);
        let mut cost = Self { flows: of_rules(policy, cluster), ..Self::default() };
        for Use { pods, tests, rules, ports, .. } in uses(policy) {
            let ports = ports.len() as u64;
            cost.flows += (rules + ports) * (tests / ENTRIES_PER_FLOW) + ports;
            cost.tests += (rules + ports) * tests;
            cost.expressions += pods.requirements().filter(is_expression).count() as u64;
        }
        cost
    }

    /// Combines each part with that of `other`.
    pub fn combine(&mut self, other: Self, operation: fn(u64, u64) -> u64) {
        self.flows = operation(self.flows, other.flows);
        self.tests = operation(self.tests, other.tests);
        self.expressions = operation(self.expressions, other.expressions);
    }
}

fn of_rules(policy: &Object, cluster: &Cluster) -> u64 {
    let rules = |rules: &[NetworkRule]| rules.iter().map(rule).sum::<u64>();
    match policy {
        Object::NetworkPolicy(it) if !it.unreadable => Side::ALL
            .into_iter()
            .filter_map(|side| it.rules(side))
            .map(|it| ISOLATION + rules(it))
            .sum(),
        Object::DenyPolicy(it) if !it.unreadable => rules(&it.ingress) + rules(&it.egress),
        Object::TrafficTarget(it) if it.is_readable() => {
            let routes = it.rules.iter().map(|rule| route(rule, &it.namespace, cluster));
            ISOLATION + routes.map(|route| RULE + it.sources.len() as u64 + route).sum::<u64>()
        }
        _ => 2 * ISOLATION,
    }
}

fn route(rule: &TargetRule, namespace: &str, cluster: &Cluster) -> u64 {
    let entries = match rule.route(cluster, namespace) {
        Some(Object::HttpRouteGroup(group)) => {
            (group.matches.len() * rule.matches.len().max(1)) as u64 / ENTRIES_PER_FLOW
        }
        _ => rule.port_route(cluster, namespace).map_or(0, |route| route.ports.len() as u64),
    };
    entries.max(1)
}

fn rule(rule: &NetworkRule) -> u64 {
    let peers = sum(&rule.peers, |peer| match peer {
        NetworkPeer::Pods { .. } => 1,
        // Requests and replies have the peer's address in different fields.
        NetworkPeer::IpBlock(block) => 2 * prefixes(block),
    });
    let ports = sum(&rule.ports, |port| match port {
        PortMatch::Range(_, range) => masks(*range),
        // These go by the selectors on whose pods they are resolved.
        PortMatch::Named(..) => 0,
    });
    RULE + peers + ports
}

fn sum<T>(list: &OneOf<T>, cost: impl Fn(&T) -> u64) -> u64 {
    match list {
        OneOf::Any => 0,
        OneOf::Only(entries) => entries.iter().map(cost).sum(),
    }
}

/// How many prefixes are left of a block. Each halving on the way to a hole adds one.
fn prefixes(IpBlock { cidr, except }: &IpBlock) -> u64 {
    let mut holes = Vec::from_iter(except.iter().copied().filter(|&it| cidr.contains(it)));
    holes.sort_unstable();
    holes.dedup_by(|inner, outer| outer.contains(*inner));
    let bits = |cidr: &Cidr| match cidr.first() {
        IpAddr::V4(address) => u128::from(address.to_bits()) << 96,
        IpAddr::V6(address) => address.to_bits(),
    };
    let forks = holes.windows(2).map(|it| (bits(&it[0]) ^ bits(&it[1])).leading_zeros() + 1);
    let starts = [cidr.length().into()].into_iter().chain(forks);
    let halvings = holes.iter().zip(starts).map(|(hole, from)| u32::from(hole.length()) - from);
    1 + halvings.map(u64::from).sum::<u64>() - holes.len() as u64
}

fn masks(range: PortRange) -> u64 {
    let (first, end) = (u32::from(range.first()), u32::from(range.last()) + 1);
    // The roundest port in the range. Masks grow up to it, and shrink after it.
    let peak = end & u32::MAX << (first ^ end).ilog2();
    u64::from((peak - first).count_ones() + (end - peak).count_ones())
}
