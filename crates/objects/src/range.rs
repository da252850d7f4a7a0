//! An address range is what a subnet's allocation pool holds. It is never empty, and both of its ends
//! are of one family.

use std::fmt;
use std::net::IpAddr;

use ipnet::{IpSubnets, Ipv4Subnets, Ipv6Subnets};
use tenantflow_net::{Cidr, Family, ValueError};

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
