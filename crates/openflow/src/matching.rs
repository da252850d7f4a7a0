//! The match of a flow, and the key that identifies the flow in a switch.
//!
//! A [`Match`] holds at most one term for each field, in the order of the fields, so two matches
//! for the same terms are equal however they were built. Terms that contradict each other leave a
//! match that no packet meets, and a flow refuses that match.

use tenantflow_net::{Cidr, Family, Mac, address_bits};

use crate::{Field, Subfield};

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

    /// A term that does not fit stands for a contradiction, which no packet meets.
    pub(crate) fn fits(self) -> bool {
        self.value & !self.mask == 0 && self.mask & !self.field.full_mask() == 0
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
        Self::any().exact(Field::EthType, Field::eth_type(family))
    }

    /// IP packets of one version and protocol number.
    pub fn protocol(family: Family, number: u8) -> Self {
        Self::ip(family).exact(Field::IpProto, number.into())
    }

    /// ICMP packets of one IP version.
    pub fn icmp(family: Family) -> Self {
        Self::protocol(family, if family == Family::V4 { 1 } else { 58 })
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

    /// IP packets to an address or a prefix.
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
        match self.0.binary_search_by_key(&term.field, |present| present.field) {
            Ok(at) => {
                let present = &mut self.0[at];
                if present.fits() && (present.value ^ term.value) & present.mask & term.mask == 0 {
                    present.value |= term.value;
                    present.mask |= term.mask;
                } else {
                    (present.value, present.mask) = (u128::MAX, 0);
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

    /// The value of a field that is matched exactly.
    pub(crate) fn value(&self, field: Field) -> Option<u128> {
        self.term(field).filter(|term| term.mask == field.full_mask()).map(|term| term.value)
    }
}

impl From<Term> for Match {
    fn from(term: Term) -> Self {
        Self::any().with(term)
    }
}

/// What identifies a flow in a switch. It displays as `ovs-ofctl --strict del-flows` reads it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FlowKey {
    pub(crate) table: u8,
    pub(crate) priority: u16,
    pub(crate) matches: Match,
}

impl FlowKey {
    /// A key that is not checked, for a generator whose matches are right by construction.
    #[doc(hidden)]
    pub fn trusted(table: u8, priority: u16, matches: Match) -> Self {
        Self { table, priority, matches }
    }

    /// The table number.
    pub fn table(&self) -> u8 {
        self.table
    }

    /// The priority. The highest wins.
    pub fn priority(&self) -> u16 {
        self.priority
    }

    /// The match.
    pub fn matches(&self) -> &Match {
        &self.matches
    }
}
