//! An address pool is a set of ranges from which single addresses, or prefixes of one length, are
//! given out. It does not know which of them are taken.
//!
//! Each holder searches a pool from a place of its own. So an address that was just freed is seldom
//! the next to be given out, which matters while some node has yet to hear that it is free.

use std::net::IpAddr;

use tenantflow_objects::{
    AddressRange, Cidr, Code, Family, Kind, ObjectKey, SubnetPool, address_bits,
};

use crate::fault::{Fault, fail};

/// This is far more than a network has allocations, and few enough to keep IPv6 addresses short.
const MAX_CANDIDATES: u128 = 1 << 16;

pub struct AddressPool {
    /// The ProviderNetwork or SubnetPool that messages name.
    pub owner: ObjectKey,
    pub family: Family,
    pub ranges: Vec<AddressRange>,
    /// The prefix length of what it gives out.
    pub length: u8,
}

impl AddressPool {
    /// The single addresses in those `ranges` that are of `family`.
    pub fn of_addresses(owner: ObjectKey, family: Family, mut ranges: Vec<AddressRange>) -> Self {
        ranges.retain(|range| Family::of(range.first()) == family);
        Self { owner, family, ranges, length: family.bits() }
    }

    /// The prefixes that `pool` gives to routers.
    pub fn of_prefixes(pool: &SubnetPool) -> Self {
        let ranges = pool.prefixes.iter().copied().map(AddressRange::from).collect();
        Self { owner: pool_key(&pool.name), family: pool.family(), ranges, length: pool.length() }
    }

    pub fn check_contains(&self, cidr: Cidr) -> Result<(), Fault> {
        let holds =
            |range: &AddressRange| range.contains(cidr.first()) && range.contains(cidr.last());
        if self.ranges.iter().any(holds) {
            return Ok(());
        }
        fail(Code::OutOfRange, format!("{} is not in what {} gives out", show(cidr), self.owner))
    }

    /// What the pool gives out, in a circle that starts at a place which `seed` picks.
    pub fn candidates(&self, seed: u64) -> impl Iterator<Item = Cidr> {
        let total: u128 = self.ranges.iter().map(|range| self.count_in(range)).sum();
        let total = total.min(MAX_CANDIDATES);
        (0..total).filter_map(move |step| self.nth((u128::from(seed) + step) % total))
    }

    fn nth(&self, mut index: u128) -> Option<Cidr> {
        for range in &self.ranges {
            if index < self.count_in(range) {
                let offset = index.unbounded_shl(self.host_bits());
                let first = self.family.address(address_bits(range.first()) + offset);
                return Cidr::new(first, self.length).ok();
            }
            index -= self.count_in(range);
        }
        None
    }

    /// How many addresses or prefixes `range` holds. It counts to 2^64 at most.
    fn count_in(&self, range: &AddressRange) -> u128 {
        let span = address_bits(range.last()) - address_bits(range.first());
        span.unbounded_shr(self.host_bits()).min(u64::MAX.into()) + 1
    }

    fn host_bits(&self) -> u32 {
        self.family.bits().saturating_sub(self.length).into()
    }
}

pub fn pool_key(name: &str) -> ObjectKey {
    ObjectKey::new(Kind::SubnetPool, name)
}

/// The first of `addresses` that is of `family`.
pub fn first_of(family: Family, addresses: &[IpAddr]) -> Option<IpAddr> {
    addresses.iter().copied().find(|&address| Family::of(address) == family)
}

/// Writes a prefix, or a single address without its length.
pub fn show(cidr: Cidr) -> String {
    if cidr.first() == cidr.last() { cidr.first().to_string() } else { cidr.to_string() }
}
