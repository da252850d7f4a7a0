//! Sets of protocols and ports, with which hairpins are judged rule by rule.

use std::collections::BTreeMap;
use std::fmt;

use tenantflow_cluster::{OneOf, PortRange, Protocol};

use super::region::{Region, Service};

/// Sorted, disjoint and half-open ranges of numbers, each a protocol's and then a port.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Services(Vec<(u32, u32)>);

impl Services {
    const ALL: (u32, u32) = (0, 1 << 24);

    pub fn of(region: &Region) -> Self {
        let OneOf::Only(services) = &region.services else { return Self(vec![Self::ALL]) };
        // No Service turns ICMP back.
        let ports = services.iter().filter_map(Service::ports);
        Self::merged(ports.map(|(protocol, ports)| Self::range(protocol, ports)))
    }

    fn range(protocol: Protocol, ports: PortRange) -> (u32, u32) {
        let base = u32::from(protocol.number()) << 16;
        (base + u32::from(ports.first()), base + u32::from(ports.last()) + 1)
    }

    fn merged(ranges: impl IntoIterator<Item = (u32, u32)>) -> Self {
        let mut ranges = Vec::from_iter(ranges);
        ranges.sort_unstable();
        ranges.dedup_by(|next, kept| {
            let touches = next.0 <= kept.1;
            if touches {
                kept.1 = kept.1.max(next.1);
            }
            touches
        });
        Self(ranges)
    }

    pub fn is_all(&self) -> bool {
        self.0 == [Self::ALL]
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add(&mut self, other: &Self) {
        *self = Self::merged(self.0.iter().chain(&other.0).copied());
    }

    pub fn without(&self, holes: &Self) -> Self {
        let mut kept = Vec::new();
        for &(mut start, end) in &self.0 {
            let later = &holes.0[holes.0.partition_point(|hole| hole.1 <= start)..];
            for hole in later.iter().take_while(|hole| hole.0 < end) {
                kept.extend((start < hole.0).then_some((start, hole.0)));
                start = hole.1;
            }
            kept.extend((start < end).then_some((start, end)));
        }
        Self(kept)
    }

    /// The ports of the protocols that a Service can have.
    pub fn ports(&self) -> BTreeMap<Protocol, Vec<PortRange>> {
        let mut ports = BTreeMap::<_, Vec<_>>::new();
        for protocol in Protocol::ALL {
            let (base, limit) = Self::range(protocol, PortRange::ALL);
            for &(start, end) in self.0.iter().filter(|range| range.0 < limit && range.1 > base) {
                let (first, last) = (start.max(base) - base, end.min(limit) - 1 - base);
                let range = PortRange::new(first as u16, last as u16);
                ports.entry(protocol).or_default().extend(range);
            }
        }
        ports
    }
}

impl fmt::Display for Services {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut texts = Vec::new();
        for (protocol, ranges) in self.ports() {
            for ports in ranges {
                texts.push(format!("{protocol}/{}-{}", ports.first(), ports.last()));
            }
        }
        f.write_str(&texts.join(", "))
    }
}
