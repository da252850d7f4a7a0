//! Takes one address out of a set of prefixes, or puts it back.
//!
//! A set that has unknown pods lists the pod ranges, less the pods that are not in it. Each range is split as
//! little as that takes. These functions keep to that form, so their result is that of a fresh plan.

use std::net::IpAddr;

use tenantflow_cluster::{Cidr, Family};

/// The prefix of this length that has the address, and the other half of the next shorter one.
fn halves(address: IpAddr, length: u8) -> Option<[Cidr; 2]> {
    let parent = Cidr::new(address, length.checked_sub(1)?).ok()?;
    let [low, high] = [parent.first(), parent.last()].map(|end| Cidr::new(end, length).ok());
    Some(if low?.contains(address) { [low?, high?] } else { [high?, low?] })
}

/// The prefixes that go (`false`) and come (`true`) when `address` leaves a set. `range` is the one that has it.
pub(super) fn open(address: IpAddr, range: Cidr, has: impl Fn(Cidr) -> bool) -> Vec<(Cidr, bool)> {
    let longest = Family::of(address).bits();
    let mut covering =
        (range.length()..=longest).filter_map(|length| Cidr::new(address, length).ok());
    let Some(split) = covering.find(|&prefix| has(prefix)) else { return Vec::new() };
    let others = (split.length()..longest).filter_map(|length| halves(address, length + 1));
    others.map(|[_, other]| (other, true)).chain([(split, false)]).collect()
}

/// The same when it comes back.
pub(super) fn close(address: IpAddr, range: Cidr, has: impl Fn(Cidr) -> bool) -> Vec<(Cidr, bool)> {
    let mut changes = Vec::new();
    let mut length = Family::of(address).bits();
    while length > range.length()
        && let Some([_, other]) = halves(address, length).filter(|&[_, other]| has(other))
    {
        changes.push((other, false));
        length -= 1;
    }
    changes.extend(Cidr::new(address, length).map(|joined| (joined, true)));
    changes
}
