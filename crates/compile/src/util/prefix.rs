//! Arithmetic on prefixes of addresses and of ports. Every list of prefixes that it returns is
//! sorted and disjoint, so lists can be searched and compared directly.

pub(crate) use tenantflow_cluster::outermost;
use tenantflow_cluster::{Cidr, PortRange, Protocol};

/// Whether one of some sorted and disjoint prefixes holds all of `inner`.
pub(crate) fn covers(prefixes: &[Cidr], inner: Cidr) -> bool {
    let after = prefixes.partition_point(|&prefix| prefix <= inner);
    prefixes[..after].last().is_some_and(|prefix| prefix.contains(inner))
}

/// What two sorted and disjoint lists have in common.
pub(crate) fn intersect(one: &[Cidr], other: &[Cidr]) -> Vec<Cidr> {
    let both = [(one, other), (other, one)].into_iter();
    outermost(
        both.flat_map(|(own, outer)| own.iter().copied().filter(|&prefix| covers(outer, prefix))),
    )
}

/// The prefixes, each split as little as it takes to leave out the holes.
pub(crate) fn subtract(
    prefixes: impl IntoIterator<Item = Cidr>,
    holes: impl IntoIterator<Item = Cidr>,
) -> Vec<Cidr> {
    let holes = outermost(holes);
    let mut kept = Vec::new();
    let mut open = outermost(prefixes);
    open.reverse();
    while let Some(cidr) = open.pop() {
        if covers(&holes, cidr) {
            continue;
        }
        match holes.get(holes.partition_point(|&hole| hole < cidr)) {
            // The hole lies strictly inside, so there are halves.
            Some(&hole) if cidr.contains(hole) => {
                let ends = [cidr.last(), cidr.first()];
                open.extend(ends.into_iter().flat_map(|end| Cidr::new(end, cidr.length() + 1)));
            }
            _ => kept.push(cidr),
        }
    }
    kept
}

/// The same ports, as ranges that neither overlap nor touch.
pub(crate) fn join_ranges(mut ranges: Vec<(Protocol, PortRange)>) -> Vec<(Protocol, PortRange)> {
    ranges.sort_unstable_by_key(|&(protocol, ports)| (protocol, ports.first()));
    ranges.dedup_by(|(protocol, next), (kept_protocol, kept)| {
        let joins = protocol == kept_protocol && next.first() <= kept.last().saturating_add(1);
        if joins && let Ok(joined) = PortRange::new(kept.first(), kept.last().max(next.last())) {
            *kept = joined;
        }
        joins
    });
    ranges
}

/// The fewest (value, mask) prefixes that cover a range.
pub(crate) fn port_masks(ports: PortRange) -> impl Iterator<Item = (u16, u16)> {
    let mut next = u32::from(ports.first());
    let end = u32::from(ports.last()) + 1;
    std::iter::from_fn(move || {
        let size = 1 << (end - next).checked_ilog2()?.min(next.trailing_zeros());
        next += size;
        Some(((next - size) as u16, !(size - 1) as u16))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn port_masks_cover_exactly_their_range() {
        for (first, last) in [(0, 65535), (1, 65535), (80, 80), (1000, 1999), (65535, 65535)] {
            let masks: Vec<_> = port_masks(PortRange::new(first, last).unwrap()).collect();
            for port in 0..=u16::MAX {
                let hits = masks.iter().filter(|&&(value, mask)| port & mask == value).count();
                assert_eq!(hits, usize::from((first..=last).contains(&port)), "{port}");
            }
        }
    }

    #[test]
    fn ranges_join_where_they_touch_and_only_within_a_protocol() {
        let range = |(protocol, first, last)| (protocol, PortRange::new(first, last).unwrap());
        let (tcp, udp) = (Protocol::Tcp, Protocol::Udp);
        let given = [(tcp, 81, 81), (udp, 82, 82), (tcp, 70, 80), (tcp, 72, 73), (tcp, 83, 65535)];
        let joined = [(tcp, 70, 81), (tcp, 83, 65535), (udp, 82, 82)];
        assert_eq!(join_ranges(given.map(range).into()), joined.map(range));
    }

    #[test]
    fn subtraction_ignores_holes_elsewhere_and_empties_a_covered_block() {
        let left = |except: &[&str]| {
            let except = except.iter().map(|cidr| cidr.parse().unwrap());
            let left = subtract(["10.0.0.0/8".parse().unwrap()], except);
            left.iter().map(Cidr::to_string).collect::<Vec<_>>()
        };
        assert_eq!(left(&["10.64.0.0/10", "11.0.0.0/8", "::/0"]), ["10.0.0.0/10", "10.128.0.0/9"]);
        assert!(left(&["0.0.0.0/0"]).is_empty());
    }
}
