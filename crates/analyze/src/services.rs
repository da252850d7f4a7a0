//! A set of services holds server ports of TCP, UDP and SCTP, ICMP messages, and perhaps all other protocols.
//!
//! All services lie on one line, and a set is the sorted points at which it starts and stops. Each set
//! has exactly one such form, so equal sets compare equal.

use std::fmt;
use std::ops::{BitAnd, BitOr, Range, Sub};

use tenantflow_cluster::{Family, Icmp, IcmpMatch, PortRange, Protocol};
use tenantflow_evaluate::Service;

/// The ports of each protocol lie on one line, and then the messages of ICMP and of ICMPv6. The point
/// after them is all other protocols, which no rule tells apart.
pub(crate) const PORTLESS: u32 = 5 << 16;

/// A set of server ports, and perhaps of the protocols that have none. It displays as
/// `tcp/80-89, udp, icmp/8`, `tcp, portless except icmp/8`, `all` or `none`.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Services(
    /// The points at which it starts and stops, in turn.
    pub(crate) Vec<u32>,
);

/// The protocol that stands for all others in an example.
const GRE: u8 = 47;

/// The place of a service on the line.
pub(crate) fn point(service: Service) -> u32 {
    match service {
        Service::Port(protocol, port) => (protocol as u32) << 16 | u32::from(port),
        Service::Icmp(message) => (3 + message.family as u32) << 16 | u32::from(message.bits()),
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

    /// Some ICMP messages.
    pub fn icmp(messages: IcmpMatch) -> Self {
        let at = |&bits| point(Service::Icmp(Icmp::from_bits(messages.family(), bits)));
        Self(vec![at(messages.bits().start()), at(messages.bits().end()) + 1])
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether it has this one.
    pub fn contains(&self, service: Service) -> bool {
        self.0.partition_point(|&edge| edge <= point(service)) % 2 == 1
    }

    /// Whether it has the protocols without ports. That includes ICMP, but for the
    /// [exceptions](Self::icmp_exceptions).
    pub fn has_portless(&self) -> bool {
        self.contains(Service::Other(0))
    }

    /// The ICMP messages that it lacks although it [has](Self::has_portless) the protocols without
    /// ports, or has although it lacks those. Each is written as `icmp`, `icmp/8`, `icmp/9-12` or
    /// `icmp6/128/1-255`.
    pub fn icmp_exceptions(&self) -> Vec<String> {
        let mut words = Vec::new();
        for family in Family::ALL {
            let all = Self::icmp(IcmpMatch::Any(family));
            let exceptions = if self.has_portless() { &all - self } else { &all & self };
            for ends in exceptions.0.chunks(2) {
                let (mut first, end) = (ends[0] - all.0[0], ends[1] - all.0[0]);
                // A run is some codes of one type, then whole types, and then some codes again.
                while first < end {
                    let whole_types = first % 256 == 0 && end - first >= 256;
                    let next = if whole_types {
                        end / 256 * 256
                    } else {
                        end.min(first / 256 * 256 + 256)
                    };
                    let parts = match (first, next - 1) {
                        (0, 0xffff) => String::new(),
                        (first, last) if whole_types => {
                            format!("/{}", span(first / 256, last / 256))
                        }
                        (first, last) => {
                            format!("/{}/{}", first / 256, span(first % 256, last % 256))
                        }
                    };
                    words.push(format!("{}{parts}", Icmp::name(family)));
                    first = next;
                }
            }
        }
        words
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
            None if self.contains(Service::icmp(family)) => Service::icmp(family),
            None => match self.within(&Self::icmp(IcmpMatch::Any(family))).0.first() {
                Some(&first) if !self.has_portless() => {
                    Service::Icmp(Icmp::from_bits(family, first as u16))
                }
                Some(_) | None => Service::Other(GRE),
            },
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
            (first, last) => format!("{protocol}/{}", span(first.into(), last.into())),
        });
        let portless = match self.icmp_exceptions() {
            exceptions if !self.has_portless() => exceptions,
            exceptions if exceptions.is_empty() => vec!["portless".to_owned()],
            exceptions => vec![format!("portless except {}", exceptions.join(" and "))],
        };
        f.write_str(&Vec::from_iter(ranges.chain(portless)).join(", "))
    }
}

fn span(first: u32, last: u32) -> String {
    if first == last { first.to_string() } else { format!("{first}-{last}") }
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
    fn icmp_is_shown_where_it_fares_otherwise_than_other_protocols() {
        let ping = Services::icmp(IcmpMatch::Type(Family::V4, 8));
        let one_code = Services::icmp(IcmpMatch::Exact(Icmp::echo(Family::V6)));
        let all_v6 = Services::icmp(IcmpMatch::Any(Family::V6));
        for (set, text) in [
            (&ping | &one_code, "icmp/8, icmp6/128/0"),
            (&all_v6 - &one_code, "icmp6/0-127, icmp6/128/1-255, icmp6/129-255"),
            (
                &Services::all() - &(&ping | &all_v6),
                "tcp, udp, sctp, portless except icmp/8 and icmp6",
            ),
        ] {
            assert_eq!(set.to_string(), text);
        }
    }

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
