//! A set of services holds server ports of TCP, UDP and SCTP, and perhaps the protocols without ports.
//!
//! All services lie on one line, and a set is the sorted points at which it starts and stops. Each set
//! has exactly one such form, so equal sets compare equal.

use std::fmt;
use std::ops::{BitAnd, BitOr, Range, Sub};

use tenantflow_cluster::{Family, PortRange, Protocol};
use tenantflow_evaluate::Service;

/// The ports of each protocol lie on one line. The point after them is all other protocols, which no
/// rule tells apart.
pub(crate) const PORTLESS: u32 = 3 << 16;

/// A set of server ports, and perhaps of the protocols that have none. It displays as
/// `tcp/80-89, udp, portless`, `all` or `none`.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Services(
    /// The points at which it starts and stops, in turn.
    pub(crate) Vec<u32>,
);

/// The place of a service on the line.
pub(crate) fn point(service: Service) -> u32 {
    match service {
        Service::Port(protocol, port) => (protocol as u32) << 16 | u32::from(port),
        Service::Other(_) => PORTLESS,
    }
}

/// A way to combine two sets.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Operation {
    And,
    Or,
    Minus,
}

impl Operation {
    /// Whether the result has a member, given whether each operand has it.
    fn keeps(self, left: bool, right: bool) -> bool {
        match self {
            Self::And => left && right,
            Self::Or => left || right,
            Self::Minus => left && !right,
        }
    }
}

impl Services {
    /// Every service.
    pub fn all() -> Self {
        Self(vec![0, PORTLESS + 1])
    }

    /// Some ports of one protocol.
    pub fn ports(protocol: Protocol, range: PortRange) -> Self {
        let at = |port| point(Service::Port(protocol, port));
        Self(vec![at(range.first()), at(range.last()) + 1])
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether it has this one.
    pub fn contains(&self, service: Service) -> bool {
        self.0.partition_point(|&edge| edge <= point(service)) % 2 == 1
    }

    /// Whether it has the protocols without ports, such as ICMP.
    pub fn has_portless(&self) -> bool {
        self.contains(Service::Other(1))
    }

    /// Its ports, in order.
    pub fn ranges(&self) -> impl Iterator<Item = (Protocol, PortRange)> {
        Protocol::ALL.into_iter().flat_map(move |protocol| {
            let within = (self & &Self::ports(protocol, PortRange::ALL)).0;
            let range = |ends: &[u32]| PortRange::new(ends[0] as u16, (ends[1] - 1) as u16).ok();
            let ranges = within.chunks(2).filter_map(range);
            Vec::from_iter(ranges.map(|range| (protocol, range)))
        })
    }

    /// One member, to show in an example: tcp/80, or else the first.
    pub(crate) fn example(&self, family: Family) -> Service {
        let usual = Service::Port(Protocol::Tcp, 80);
        match self.ranges().next() {
            _ if self.contains(usual) => usual,
            Some((protocol, range)) => {
                Service::Port(protocol, range.first().max(1).min(range.last()))
            }
            None => Service::icmp(family),
        }
    }

    /// Combines in place. The time is that of the part around `other`, outside which nothing changes.
    pub(crate) fn update(&mut self, other: &Self, operation: Operation) {
        let near = self.near(other);
        let changed = Self(self.0[near.clone()].to_vec()).combine(other, operation);
        self.0.splice(near, changed.0);
    }

    /// The same as `&`, for a large set and a small one.
    pub(crate) fn within(&self, other: &Self) -> Self {
        &Self(self.0[self.near(other)].to_vec()) & other
    }

    /// The points of the ranges that overlap or touch the span of `other`.
    fn near(&self, other: &Self) -> Range<usize> {
        let Some((first, last)) = other.0.first().zip(other.0.last()) else { return 0..0 };
        self.0.partition_point(|edge| edge < first) / 2 * 2
            ..self.0.partition_point(|edge| edge <= last).next_multiple_of(2)
    }

    fn combine(&self, other: &Self, operation: Operation) -> Self {
        let mut points = Vec::new();
        let (mut ours, mut theirs) = (0, 0);
        while let Some(&at) = self.0.get(ours).into_iter().chain(other.0.get(theirs)).min() {
            ours += usize::from(self.0.get(ours) == Some(&at));
            theirs += usize::from(other.0.get(theirs) == Some(&at));
            if operation.keeps(ours % 2 == 1, theirs % 2 == 1) != (points.len() % 2 == 1) {
                points.push(at);
            }
        }
        Self(points)
    }
}

impl BitAnd for &Services {
    type Output = Services;

    fn bitand(self, other: Self) -> Services {
        self.combine(other, Operation::And)
    }
}

impl BitOr for &Services {
    type Output = Services;

    fn bitor(self, other: Self) -> Services {
        self.combine(other, Operation::Or)
    }
}

impl Sub for &Services {
    type Output = Services;

    fn sub(self, other: Self) -> Services {
        self.combine(other, Operation::Minus)
    }
}

impl fmt::Display for Services {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_empty() || *self == Self::all() {
            return f.write_str(if self.is_empty() { "none" } else { "all" });
        }
        let ranges = self.ranges().map(|(protocol, range)| match (range.first(), range.last()) {
            (0, u16::MAX) => protocol.to_string(),
            (first, last) if first == last => format!("{protocol}/{first}"),
            (first, last) => format!("{protocol}/{first}-{last}"),
        });
        let portless = self.has_portless().then(|| "portless".to_owned());
        f.write_str(&Vec::from_iter(ranges.chain(portless)).join(", "))
    }
}

/// Numbers sets, so that millions of pairs of pods can have one each.
#[derive(Debug)]
pub(crate) struct ServiceSets {
    sets: indexmap::IndexSet<Services, foldhash::fast::RandomState>,
    results: foldhash::HashMap<(Operation, Id, Id), Id>,
}

pub(crate) type Id = u32;
pub(crate) const NONE: Id = 0;
pub(crate) const ALL: Id = 1;

impl Default for ServiceSets {
    fn default() -> Self {
        let sets = [Services::default(), Services::all()].into_iter().collect();
        Self { sets, results: Default::default() }
    }
}

impl ServiceSets {
    pub fn id(&mut self, set: Services) -> Id {
        self.sets.insert_full(set).0 as Id
    }

    /// Numbers all the sets of `other`. Returns the number here for each there.
    pub fn adopt(&mut self, other: &Self) -> Vec<Id> {
        other.sets.iter().map(|set| self.id(set.clone())).collect()
    }

    pub fn get(&self, id: Id) -> &Services {
        &self.sets[id as usize]
    }

    pub fn and(&mut self, left: Id, right: Id) -> Id {
        self.combine(Operation::And, left.min(right), left.max(right))
    }

    pub fn or(&mut self, left: Id, right: Id) -> Id {
        self.combine(Operation::Or, left.min(right), left.max(right))
    }

    pub fn minus(&mut self, left: Id, right: Id) -> Id {
        self.combine(Operation::Minus, left, right)
    }

    #[inline]
    fn combine(&mut self, operation: Operation, left: Id, right: Id) -> Id {
        use Operation::*;
        match (operation, left, right) {
            (And | Minus, NONE, _) | (Minus, _, ALL) => NONE,
            (And, ALL, other) | (Or, NONE, other) | (Minus, other, NONE) => other,
            (Or, ALL, _) => ALL,
            _ if left == right => {
                if operation.keeps(true, true) {
                    left
                } else {
                    NONE
                }
            }
            key => self.results.get(&key).copied().unwrap_or_else(|| {
                let id = self.id(self.get(left).combine(self.get(right), operation));
                // The cache only saves time, so it must not outgrow the processor's caches by far.
                if self.results.len() > 1 << 20 {
                    self.results.clear();
                }
                *self.results.entry(key).or_insert(id)
            }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_operations_agree_with_those_on_bits() {
        let set = |bits: u32| {
            Services(Vec::from_iter((0..=6).filter(|at| (bits ^ bits << 1) >> at & 1 == 1)))
        };
        for (a, b) in (0..64).flat_map(|a| (0..64).map(move |b| (a, b))) {
            assert_eq!([&set(a) & &set(b), set(a).within(&set(b))], [set(a & b), set(a & b)]);
            let (mut union, mut rest) = (set(a), set(a));
            union.update(&set(b), Operation::Or);
            rest.update(&set(b), Operation::Minus);
            assert_eq!(
                [&set(a) | &set(b), union, &set(a) - &set(b), rest],
                [a | b, a | b, a & !b, a & !b].map(set)
            );
        }
    }
}
