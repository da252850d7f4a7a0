//! Ranges of addresses, and the order in which an allocator looks for a free one.

use std::fmt;
use std::net::IpAddr;

use ipnet::{IpSubnets, Ipv4Subnets, Ipv6Subnets};
use tenantflow_net::{Cidr, Family, ValueError, address_bits};

/// Consecutive addresses, both ends included.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AddressRange {
    first: IpAddr,
    last: IpAddr,
}

impl AddressRange {
    /// The addresses from `first` to `last`.
    pub fn new(first: IpAddr, last: IpAddr) -> Result<Self, ValueError> {
        if Family::of(first) != Family::of(last) || first > last {
            return Err(ValueError(format!("there are no addresses from {first} to {last}")));
        }
        Ok(Self { first, last })
    }

    /// The lowest address.
    pub fn first(self) -> IpAddr {
        self.first
    }

    /// The highest address.
    pub fn last(self) -> IpAddr {
        self.last
    }

    /// Whether `address` is one of them.
    pub fn contains(self, address: IpAddr) -> bool {
        (self.first..=self.last).contains(&address)
    }

    /// The fewest prefixes that hold just these addresses.
    pub fn prefixes(self) -> Vec<Cidr> {
        let subnets: IpSubnets = match (self.first, self.last) {
            (IpAddr::V4(first), IpAddr::V4(last)) => Ipv4Subnets::new(first, last, 0).into(),
            (IpAddr::V6(first), IpAddr::V6(last)) => Ipv6Subnets::new(first, last, 0).into(),
            _ => unreachable!("both ends of a range are of one family"),
        };
        subnets.filter_map(|subnet| Cidr::new(subnet.addr(), subnet.prefix_len()).ok()).collect()
    }

    /// How many prefixes of `length` bits it holds, if it starts at one. It counts to 2^64 at most.
    fn count(self, length: u8) -> u128 {
        let span = (address_bits(self.last) - address_bits(self.first))
            .checked_shr(self.host_bits(length));
        span.unwrap_or(0).min(u64::MAX.into()) + 1
    }

    /// The range without its lowest address, unless that is its only one.
    pub fn without_first(self) -> Option<Self> {
        let second =
            (self.first != self.last).then(|| self.nth(Family::of(self.first).bits(), 1))??;
        Some(Self { first: second.first(), ..self })
    }

    fn host_bits(self, length: u8) -> u32 {
        Family::of(self.first).bits().saturating_sub(length).into()
    }

    fn nth(self, length: u8, index: u128) -> Option<Cidr> {
        let bits =
            address_bits(self.first) + index.checked_shl(self.host_bits(length)).unwrap_or(0);
        Cidr::new(Family::of(self.first).address(bits), length).ok()
    }
}

impl From<Cidr> for AddressRange {
    fn from(cidr: Cidr) -> Self {
        Self { first: cidr.first(), last: cidr.last() }
    }
}

impl fmt::Display for AddressRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.first, self.last)
    }
}

/// The prefixes of `length` bits in `ranges`, in a circle from a place that `seed` picks. So one that
/// is freed is seldom the next to be given out, while a node may not have heard of that yet.
pub fn candidates(ranges: &[AddressRange], length: u8, seed: u64) -> impl Iterator<Item = Cidr> {
    // Far more than a network has allocations, and few enough to keep addresses short.
    let total = ranges.iter().map(|range| range.count(length)).sum::<u128>().min(1 << 16);
    (0..total).filter_map(move |step| {
        let mut index = (u128::from(seed) + step) % total;
        let holds = |range: &&AddressRange| match index.checked_sub(range.count(length)) {
            Some(rest) => {
                index = rest;
                false
            }
            None => true,
        };
        ranges.iter().find(holds)?.nth(length, index)
    })
}
