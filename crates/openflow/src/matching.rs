//! The match of a flow.

use std::fmt;
use std::net::{Ipv4Addr, Ipv6Addr};

use tenantflow_net::address_bits;
use tenantflow_net::{Cidr, Family, Mac};

use super::field::Format;
use super::{Field, FlowError, Subfield};

/// A value for some bits of one field.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct Term {
    /// The field.
    pub field: Field,
    /// The value, which has no bit outside the mask.
    pub value: u128,
    /// The bits that count.
    pub mask: u128,
}

impl Term {
    /// The bits of `value` under `mask`.
    pub fn masked(field: impl Into<Field>, value: u128, mask: u128) -> Self {
        Self { field: field.into(), value: value & mask, mask }
    }

    /// `value` in the bits of `subfield`. A flow refuses the term if the value is too wide.
    pub fn new(subfield: impl Into<Subfield>, value: u128) -> Self {
        let subfield = subfield.into();
        let fits = value <= subfield.mask() >> subfield.offset();
        let value = if fits { value << subfield.offset() } else { u128::MAX };
        Self { field: subfield.field(), value, mask: subfield.mask() }
    }

    /// An Ethernet address.
    pub fn mac(field: Field, mac: Mac) -> Self {
        Self::new(field, mac.0.iter().fold(0, |value, &octet| value << 8 | u128::from(octet)))
    }

    /// An IP address or prefix, in a field of its width.
    pub fn prefix(field: Field, prefix: impl Into<Cidr>) -> Self {
        let prefix = prefix.into();
        let first = address_bits(prefix.first());
        let hosts = first ^ address_bits(prefix.last());
        if field.bits() != prefix.family().bits() {
            return Self { field, value: u128::MAX, mask: 0 };
        }
        Self { field, value: first, mask: field.full_mask() & !hosts }
    }

    pub(super) fn fits(self) -> bool {
        self.value & !self.mask == 0 && self.mask & !self.field.full_mask() == 0
    }

    pub(super) fn check_mask(self) -> Result<(), FlowError> {
        if self.field.spec().maskable || self.mask == self.field.full_mask() {
            return Ok(());
        }
        Err(FlowError::Invalid(format!("{} takes no mask", self.field)))
    }

    /// Writes `value`, or `value/mask`.
    pub(super) fn write_value(self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let exact = self.mask == self.field.full_mask();
        let format = match self.field.spec().format {
            Format::Decimal if !exact => Format::Hex,
            format => format,
        };
        write_number(f, format, self.value)?;
        if exact {
            return Ok(());
        }
        let length = (self.mask << (128 - self.field.bits())).leading_ones();
        if matches!(format, Format::Ipv4 | Format::Ipv6) && length == self.mask.count_ones() {
            return write!(f, "/{length}");
        }
        f.write_str("/")?;
        write_number(f, format, self.mask)
    }
}

fn write_number(f: &mut fmt::Formatter<'_>, format: Format, number: u128) -> fmt::Result {
    match format {
        Format::Decimal => write!(f, "{}", number as u64),
        Format::Hex => write!(f, "{number:#x}"),
        Format::Ipv4 => write!(f, "{}", Ipv4Addr::from_bits(number as u32)),
        Format::Ipv6 => write!(f, "{}", Ipv6Addr::from_bits(number)),
        Format::Mac => {
            let [.., a, b, c, d, e, g] = number.to_be_bytes();
            write!(f, "{}", Mac([a, b, c, d, e, g]))
        }
    }
}

/// The names that `ovs-ofctl` has for matches on `ip_frag`.
fn fragment_name(value: u128, mask: u128) -> Option<&'static str> {
    match (value, mask) {
        (0, 3) => Some("no"),
        (1, 1) => Some("yes"),
        (1, 3) => Some("first"),
        (3, 3) => Some("later"),
        (0, 2) => Some("not_later"),
        _ => None,
    }
}

impl fmt::Display for Term {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.field, self.value) {
            (Field::EthType, Field::IPV4) => f.write_str("ip"),
            (Field::EthType, Field::IPV6) => f.write_str("ipv6"),
            (Field::EthType, Field::ARP) => f.write_str("arp"),
            (Field::IpFrag, _) => {
                write!(f, "ip_frag={}", fragment_name(self.value, self.mask).unwrap_or("?"))
            }
            (Field::CtState, _) if self.mask < 1 << 6 => {
                f.write_str("ct_state=")?;
                let flags = ["new", "est", "rel", "rpl", "inv", "trk"].into_iter().enumerate();
                flags.filter(|(bit, _)| self.mask >> bit & 1 == 1).try_for_each(|(bit, name)| {
                    write!(f, "{}{name}", if self.value >> bit & 1 == 1 { '+' } else { '-' })
                })
            }
            _ => {
                self.field.fmt(f)?;
                f.write_str("=")?;
                self.write_value(f)
            }
        }
    }
}

/// The packets that a flow is for: those that meet every term.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Match(Vec<Term>);

impl Match {
    /// Every packet.
    pub const fn any() -> Self {
        Self(Vec::new())
    }

    /// IP packets of one version.
    pub fn ip(family: Family) -> Self {
        let eth_type = match family {
            Family::V4 => Field::IPV4,
            Family::V6 => Field::IPV6,
        };
        Self::any().exact(Field::EthType, eth_type)
    }

    /// IP packets of one version and protocol number.
    pub fn protocol(family: Family, number: u8) -> Self {
        Self::ip(family).exact(Field::IpProto, number.into())
    }

    /// ICMP packets of one IP version.
    pub fn icmp(family: Family) -> Self {
        match family {
            Family::V4 => Self::protocol(family, 1),
            Family::V6 => Self::protocol(family, 58),
        }
    }

    /// ICMPv6 packets of one type.
    pub fn icmpv6(icmp_type: u8) -> Self {
        Self::icmp(Family::V6).exact(Field::Icmpv6Type, icmp_type.into())
    }

    /// Neighbor discovery messages of one type. The fields `nd_*` need the code 0 that this adds.
    pub fn neighbor_discovery(icmp_type: u8) -> Self {
        Self::icmpv6(icmp_type).exact(Field::Icmpv6Code, 0)
    }

    /// ARP packets.
    pub fn arp() -> Self {
        Self::any().exact(Field::EthType, Field::ARP)
    }

    /// IP packets from an address or a prefix.
    pub fn source(range: impl Into<Cidr>) -> Self {
        let range = range.into();
        Self::ip(range.family()).with(Term::prefix(Field::source(range.family()), range))
    }

    /// Those to one.
    pub fn destination(range: impl Into<Cidr>) -> Self {
        let range = range.into();
        Self::ip(range.family()).with(Term::prefix(Field::destination(range.family()), range))
    }

    /// Packets that came in by a port.
    pub fn in_port(port: u16) -> Self {
        Self::any().exact(Field::InPort, port.into())
    }

    /// Also asks for `value` in `subfield`.
    #[must_use]
    pub fn exact(self, subfield: impl Into<Subfield>, value: u128) -> Self {
        self.with(Term::new(subfield, value))
    }

    /// Also asks for `term`. A flow refuses the result if the terms contradict each other.
    #[must_use]
    pub fn with(mut self, mut term: Term) -> Self {
        // A switch keeps only these bits, and would report the flow as another.
        if term.field == Field::CtState {
            term.mask &= 0xff;
        }
        match self.0.binary_search_by_key(&term.field, |have| have.field) {
            Ok(at) => {
                let have = &mut self.0[at];
                if have.fits() && (have.value ^ term.value) & have.mask & term.mask == 0 {
                    have.value |= term.value;
                    have.mask |= term.mask;
                } else {
                    (have.value, have.mask) = (u128::MAX, 0);
                }
            }
            Err(_) if term.mask == 0 && term.value == 0 => {}
            Err(at) => self.0.insert(at, term),
        }
        self
    }

    /// Also asks for all that `other` does.
    #[must_use]
    pub fn and(self, other: &Self) -> Self {
        other.0.iter().copied().fold(self, Self::with)
    }

    /// The terms, one for each field, in the order of [`Field`].
    pub fn terms(&self) -> &[Term] {
        &self.0
    }

    /// A field's value in what a switch reports of a packet, which leaves out those that are zero.
    #[doc(hidden)]
    pub fn reported(&self, field: Field) -> u128 {
        self.term(field).map_or(0, |term| term.value)
    }

    /// Whether a packet with these [values](Self::reported) meets every term.
    #[doc(hidden)]
    pub fn holds_for(&self, packet: &Self) -> bool {
        self.0.iter().all(|term| packet.reported(term.field) & term.mask == term.value)
    }

    /// Whether some packet can meet every term.
    pub fn is_satisfiable(&self) -> bool {
        self.0.iter().all(|term| term.fits())
    }

    /// Frees spare memory, which matters in a large table.
    pub fn shrink_to_fit(&mut self) {
        self.0.shrink_to_fit();
    }

    /// The term for `field`, if there is one.
    pub fn term(&self, field: Field) -> Option<&Term> {
        self.0.iter().find(|term| term.field == field)
    }

    pub(super) fn value(&self, field: Field) -> Option<u128> {
        self.term(field).filter(|term| term.mask == field.full_mask()).map(|term| term.value)
    }

    pub(super) fn check(&self) -> Result<(), FlowError> {
        if !self.is_satisfiable() {
            return Err(FlowError::Unsatisfiable);
        }
        for term in &self.0 {
            term.field.check(self)?;
            term.check_mask()?;
            // A switch would obey the flow, but leave the port out when it reports it.
            if term.field == Field::CtTpDst && self.value(Field::CtIpProto).unwrap_or(0) == 0 {
                return Err(FlowError::Prerequisite {
                    what: term.field.to_string(),
                    needs: "ct_nw_proto",
                });
            }
            let (priority, tagged) = (term.mask & 0xe000, term.value & 0x1000 != 0);
            if term.field == Field::VlanTci && priority != 0 && !(priority == 0xe000 && tagged) {
                let cause = "OpenFlow 1.5 matches a VLAN priority only whole, and with its tag";
                return Err(FlowError::Invalid(cause.to_owned()));
            }
            if term.field == Field::IpFrag && fragment_name(term.value, term.mask).is_none() {
                return Err(FlowError::Invalid("ip_frag has no such form".to_owned()));
            }
        }
        Ok(())
    }
}

impl From<Term> for Match {
    fn from(term: Term) -> Self {
        Self::any().with(term)
    }
}
