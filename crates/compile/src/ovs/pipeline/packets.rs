//! Matches that several stages have.

use tenantflow_model::Family;

use crate::flow::{Field, Match};

/// The ICMPv6 types of neighbour discovery (RFC 4861).
pub(crate) const NEIGHBOR_DISCOVERY: std::ops::RangeInclusive<u8> = 133..=137;
pub(crate) const SOLICITATION: u8 = 135;
pub(crate) const ADVERTISEMENT: u8 = 136;

pub(crate) fn icmp(family: Family) -> Match {
    Match::protocol(family, if family == Family::V4 { 1 } else { 58 })
}

pub(crate) fn icmpv6(kind: u8) -> Match {
    icmp(Family::V6).exact(Field::Icmpv6Type, kind.into())
}

pub(crate) fn neighbor(kind: u8) -> Match {
    icmpv6(kind).exact(Field::Icmpv6Code, 0)
}

pub(crate) fn arp() -> Match {
    Match::any().exact(Field::EthType, Field::ARP)
}
