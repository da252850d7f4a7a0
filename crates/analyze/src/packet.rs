//! A packet is a value for each header field and each piece of metadata.
//!
//! Fields share storage, and have prerequisites, as they do in Open vSwitch. Both the interpreter and
//! `verify` take those rules from here.

use std::fmt;
use std::net::IpAddr;
use std::sync::LazyLock;

use tenantflow_cluster::{Family, Icmp, Protocol, address_bits};
use tenantflow_compile::flow::{CtState, Field, Subfield, Term};
use tenantflow_evaluate::{Connection, Service};

static FIELDS: LazyLock<Vec<Field>> = LazyLock::new(|| Field::all().collect());

/// What the connection tracker sets.
pub(crate) const CT_FIELDS: [Field; 9] = {
    use Field::*;
    [CtState, CtZone, CtIpv4Src, CtIpv4Dst, CtIpv6Src, CtIpv6Dst, CtIpProto, CtTpSrc, CtTpDst]
};

/// Where a packet keeps `field`. Fields share storage as they do in Open vSwitch's `struct flow`,
/// which shows through `push` and `pop`.
#[expect(clippy::wildcard_enum_match_arm, reason = "most fields have storage of their own")]
pub(crate) fn slot(field: Field) -> usize {
    let stored = match field {
        Field::Reg(register) => return FIELDS.len() - 16 + register.index(),
        Field::UdpSrc | Field::SctpSrc | Field::IcmpType | Field::Icmpv6Type => Field::TcpSrc,
        Field::UdpDst | Field::SctpDst | Field::IcmpCode | Field::Icmpv6Code => Field::TcpDst,
        Field::ArpSpa => Field::Ipv4Src,
        Field::ArpTpa => Field::Ipv4Dst,
        Field::ArpOp => Field::IpProto,
        Field::NdSll => Field::ArpSha,
        Field::ArpTha => Field::NdTll,
        other => other,
    };
    FIELDS.partition_point(|&before| before < stored)
}

/// What the connection tracker says of a packet.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Tracking {
    /// It opens a connection.
    New,
    /// The client of a known connection sends it.
    Established,
    /// The server of a known connection sends it.
    Reply,
    /// It is an ICMP error on its way to this connection's server.
    RelatedToServer(Connection),
    /// It is an ICMP error on its way to this connection's client.
    RelatedToClient(Connection),
    /// It belongs to no connection and cannot open one.
    Invalid,
}

/// A value for every [`Field`]. The default has all of them zero.
#[derive(Clone, PartialEq, Eq)]
pub struct Packet {
    pub(crate) slots: Vec<u128>,
}

impl Default for Packet {
    fn default() -> Self {
        Self { slots: vec![0; FIELDS.len()] }
    }
}

impl Packet {
    /// An IP packet with this protocol number, or `None` if the addresses differ in family.
    #[doc(hidden)]
    pub fn ip(source: IpAddr, destination: IpAddr, protocol: u8) -> Option<Self> {
        let (eth_type, from, to) = match (source, destination) {
            (IpAddr::V4(_), IpAddr::V4(_)) => (Field::IPV4, Field::Ipv4Src, Field::Ipv4Dst),
            (IpAddr::V6(_), IpAddr::V6(_)) => (Field::IPV6, Field::Ipv6Src, Field::Ipv6Dst),
            _ => return None,
        };
        let packet = Self::default().with(Field::EthType, eth_type);
        let packet = packet.with(Field::IpProto, protocol.into());
        Some(packet.with(from, address_bits(source)).with(to, address_bits(destination)))
    }

    /// Sets the ports of TCP, UDP or SCTP, or the type and code of ICMP.
    #[must_use]
    #[doc(hidden)]
    pub fn with_ports(self, source: u16, destination: u16) -> Self {
        self.with(Field::TcpSrc, source.into()).with(Field::TcpDst, destination.into())
    }

    /// Sets `subfield` to as many low bits of `value` as it has.
    #[must_use]
    #[doc(hidden)]
    pub fn with(mut self, subfield: impl Into<Subfield>, value: u128) -> Self {
        self.write(subfield.into(), value);
        self
    }

    /// Sets the bits of `term`.
    #[must_use]
    #[doc(hidden)]
    pub fn with_term(mut self, term: Term) -> Self {
        self.write_term(term);
        self
    }

    /// The value of `subfield`.
    pub fn get(&self, subfield: impl Into<Subfield>) -> u128 {
        let subfield = subfield.into();
        (self.slots[slot(subfield.field())] & subfield.mask()) >> subfield.offset()
    }

    /// The packet as it leaves the connection tracker with this answer.
    #[must_use]
    #[doc(hidden)]
    pub fn tracked(mut self, tracking: &Tracking) -> Self {
        self.untrack();
        let (state, parent) = match tracking {
            Tracking::New => (CtState::NEW, None),
            Tracking::Established => (CtState::ESTABLISHED, None),
            Tracking::Reply => (CtState::ESTABLISHED | CtState::REPLY, None),
            Tracking::RelatedToServer(parent) => (CtState::RELATED, Some(parent)),
            Tracking::RelatedToClient(parent) => (CtState::RELATED | CtState::REPLY, Some(parent)),
            Tracking::Invalid => {
                return self.with(Field::CtState, CtState::INVALID | CtState::TRACKED);
            }
        };
        let source = parent.and_then(Self::opening).unwrap_or_else(|| self.clone());
        for (from, to) in source.tuple(*tracking == Tracking::Reply) {
            self.write(to.into(), source.get(from));
        }
        if let Some(reply) = self.icmp().filter(|_| *tracking == Tracking::Reply) {
            self.write(Field::CtTpSrc.into(), Icmp::answered_by(reply).r#type.into());
        }
        self.with(Field::CtState, state | CtState::TRACKED)
    }

    /// A connection's first packet, from the port 0. `None` if its addresses differ in family.
    #[doc(hidden)]
    pub fn opening(connection: &Connection) -> Option<Self> {
        let (from, to) = match connection.service {
            Service::Port(_, port) => (0, port),
            Service::Icmp(message) => (message.r#type.into(), message.code.into()),
            Service::Other(_) => (0, 0),
        };
        let protocol = connection.service.protocol_number();
        Some(Self::ip(connection.client, connection.server, protocol)?.with_ports(from, to))
    }

    /// Its type and code, if it is its family's ICMP.
    pub(crate) fn icmp(&self) -> Option<Icmp> {
        let family = Family::ALL.into_iter().find(|&family| self.has(Field::icmp(family)[0]))?;
        let [r#type, code] = Field::icmp(family).map(|field| self.get(field) as u8);
        Some(Icmp { family, r#type, code })
    }

    /// Which of its fields the connection tracker copies, and to where. For an ICMP reply, the tracker
    /// has the type of the request instead.
    pub(crate) fn tuple(&self, reply: bool) -> Vec<(Field, Field)> {
        let (family, client, server) = match self.get(Field::EthType) {
            Field::IPV4 => (Family::V4, Field::CtIpv4Src, Field::CtIpv4Dst),
            _ => (Family::V6, Field::CtIpv6Src, Field::CtIpv6Dst),
        };
        let (from, to) = if reply { (server, client) } else { (client, server) };
        let is_icmp = self.icmp().is_some();
        let mut ports = [Field::CtTpSrc, Field::CtTpDst];
        if reply && !is_icmp {
            ports.reverse();
        }
        let has_ports =
            Protocol::ALL.iter().any(|known| self.get(Field::IpProto) == known.number().into());
        let header = [
            (Field::source(family), from),
            (Field::destination(family), to),
            (Field::IpProto, Field::CtIpProto),
        ];
        let ports = [Field::TcpSrc, Field::TcpDst].into_iter().zip(ports);
        header.into_iter().chain(ports.filter(|_| has_ports || is_icmp)).collect()
    }

    pub(crate) fn untrack(&mut self) {
        for field in CT_FIELDS {
            self.slots[slot(field)] = 0;
        }
    }

    pub(crate) fn write(&mut self, subfield: Subfield, value: u128) {
        let value = value << subfield.offset();
        self.write_term(Term::masked(subfield.field(), value, subfield.mask()));
    }

    pub(crate) fn write_term(&mut self, term: Term) {
        let stored = &mut self.slots[slot(term.field)];
        *stored = *stored & !term.mask | term.value & term.mask;
    }

    /// Whether `move` and `set_field` can use `field`: `mf_are_prereqs_ok` in lib/meta-flow.c.
    #[expect(clippy::wildcard_enum_match_arm, reason = "most fields have no prerequisite")]
    pub(crate) fn has(&self, field: Field) -> bool {
        let is = |field: Field, value| self.get(field) == value;
        let family = |family| match family {
            Family::V4 => is(Field::EthType, Field::IPV4),
            Family::V6 => is(Field::EthType, Field::IPV6),
        };
        let ip = || Family::ALL.into_iter().any(family);
        let ports = |protocol: Protocol| {
            let later = self.get(Field::IpFrag) & Field::LATER_FRAGMENT != 0;
            ip() && is(Field::IpProto, protocol.number().into()) && !later
        };
        let icmpv6 = || family(Family::V6) && is(Field::IpProto, 58);
        let neighbor = |kind| icmpv6() && is(Field::Icmpv6Type, kind) && is(Field::Icmpv6Code, 0);
        match field {
            Field::IpProto | Field::IpTtl | Field::IpFrag => ip(),
            Field::Ipv4Src | Field::Ipv4Dst => family(Family::V4),
            Field::Ipv6Src | Field::Ipv6Dst => family(Family::V6),
            Field::TcpSrc | Field::TcpDst | Field::TcpFlags => ports(Protocol::Tcp),
            Field::UdpSrc | Field::UdpDst => ports(Protocol::Udp),
            Field::SctpSrc | Field::SctpDst => ports(Protocol::Sctp),
            Field::IcmpType | Field::IcmpCode => family(Family::V4) && is(Field::IpProto, 1),
            Field::Icmpv6Type | Field::Icmpv6Code => icmpv6(),
            Field::NdTarget => neighbor(135) || neighbor(136),
            Field::NdSll => neighbor(135),
            Field::NdTll => neighbor(136),
            Field::ArpOp | Field::ArpSpa | Field::ArpTpa | Field::ArpSha | Field::ArpTha => {
                is(Field::EthType, Field::ARP)
            }
            // `rel` alone is not enough here, although a match accepts it.
            Field::CtIpProto
            | Field::CtIpv4Src
            | Field::CtIpv4Dst
            | Field::CtIpv6Src
            | Field::CtIpv6Dst
            | Field::CtTpSrc
            | Field::CtTpDst => {
                self.get(Field::CtState) & (CtState::NEW | CtState::ESTABLISHED | CtState::REPLY)
                    != 0
            }
            _ => true,
        }
    }
}

/// The fields that the packet has and that are not zero, as `ovs-appctl ofproto/trace` reads them.
impl fmt::Display for Packet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut separator = "";
        for &field in FIELDS.iter().filter(|&&field| self.has(field) && self.get(field) != 0) {
            let mask = match (field, self.get(field)) {
                (Field::CtState, flags) => flags,
                _ => field.full_mask(),
            };
            write!(f, "{separator}{}", Term::masked(field, self.get(field), mask))?;
            separator = ",";
        }
        Ok(())
    }
}

impl fmt::Debug for Packet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Packet({self})")
    }
}
