//! The packet and metadata fields that flows read and write, as ovs-fields(7) has them.

use std::fmt;
use std::str::FromStr;

use tenantflow_net::{Family, Protocol};

use super::{FlowError, Match};

/// One of Open vSwitch's sixteen 32-bit registers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Register(u8);

impl Register {
    /// `reg0` to `reg15`.
    pub const ALL: [Self; 16] = {
        let (mut all, mut index) = ([Self(0); 16], 0);
        while index < all.len() {
            all[index] = Self(index as u8);
            index += 1;
        }
        all
    };

    /// The register's number.
    pub fn index(self) -> usize {
        self.0.into()
    }
}

impl fmt::Display for Register {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Field::Reg(*self).fmt(f)
    }
}

/// The bits of [`Field::CtState`].
#[derive(Debug)]
#[non_exhaustive]
pub struct CtState;

impl CtState {
    /// The connection is not committed.
    pub const NEW: u128 = 0x01;
    /// The connection has seen both directions.
    pub const ESTABLISHED: u128 = 0x02;
    /// The packet is about another connection, as an ICMP error is.
    pub const RELATED: u128 = 0x04;
    /// The packet goes towards the connection's client.
    pub const REPLY: u128 = 0x08;
    /// The tracker could not place the packet.
    pub const INVALID: u128 = 0x10;
    /// The packet has been through the tracker.
    pub const TRACKED: u128 = 0x20;
    /// The tracker has just translated the packet's destination.
    pub const DST_NAT: u128 = 0x80;
}

/// What a match must establish before a field means anything.
#[derive(Clone, Copy)]
pub(super) enum Needs {
    Nothing,
    Ip,
    Ipv4,
    Ipv6,
    Arp,
    Tcp,
    Udp,
    Sctp,
    Icmpv6,
    Neighbor,
    Solicitation,
    Advertisement,
    Connection,
    Ipv4Connection,
    Ipv6Connection,
}

impl Needs {
    pub(super) fn check(self, matches: &Match, what: impl fmt::Display) -> Result<(), FlowError> {
        let is = |field, value| matches.value(field) == Some(value);
        let ipv4 = || is(Field::EthType, Field::IPV4);
        let ipv6 = || is(Field::EthType, Field::IPV6);
        let ip = || ipv4() || ipv6();
        let icmpv6 = || ipv6() && is(Field::IpProto, 58);
        let neighbor = |kind| icmpv6() && is(Field::Icmpv6Type, kind) && is(Field::Icmpv6Code, 0);
        let connection = || {
            let known = CtState::NEW | CtState::ESTABLISHED | CtState::RELATED | CtState::REPLY;
            let valid = CtState::TRACKED | CtState::INVALID;
            matches.term(Field::CtState).is_some_and(|state| {
                state.value & known != 0
                    || (state.mask & valid == valid && state.value & valid == CtState::TRACKED)
            })
        };
        let (met, needs) = match self {
            Self::Nothing => (true, ""),
            Self::Ip => (ip(), "ip or ipv6"),
            Self::Ipv4 => (ipv4(), "ip"),
            Self::Ipv6 => (ipv6(), "ipv6"),
            Self::Arp => (is(Field::EthType, Field::ARP), "arp"),
            Self::Tcp => (ip() && is(Field::IpProto, 6), "tcp"),
            Self::Udp => (ip() && is(Field::IpProto, 17), "udp"),
            Self::Sctp => (ip() && is(Field::IpProto, 132), "sctp"),
            Self::Icmpv6 => (icmpv6(), "icmp6"),
            Self::Neighbor => (neighbor(135) || neighbor(136), "icmp6 of type 135 or 136, code 0"),
            Self::Solicitation => (neighbor(135), "icmp6 of type 135, code 0"),
            Self::Advertisement => (neighbor(136), "icmp6 of type 136, code 0"),
            Self::Connection => (ip() && connection(), "ip or ipv6, and a valid ct_state"),
            Self::Ipv4Connection => (ipv4() && connection(), "ip and a valid ct_state"),
            Self::Ipv6Connection => (ipv6() && connection(), "ipv6 and a valid ct_state"),
        };
        if met { Ok(()) } else { Err(FlowError::Prerequisite { what: what.to_string(), needs }) }
    }
}

/// How a field's values are written.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Format {
    Decimal,
    Hex,
    Mac,
    Ipv4,
    Ipv6,
}

pub(super) struct Spec {
    pub name: &'static str,
    pub bits: u8,
    pub format: Format,
    pub needs: Needs,
    pub maskable: bool,
    pub writable: bool,
}

const REGISTER_NAMES: [&str; 16] = [
    "reg0", "reg1", "reg2", "reg3", "reg4", "reg5", "reg6", "reg7", "reg8", "reg9", "reg10",
    "reg11", "reg12", "reg13", "reg14", "reg15",
];

macro_rules! fields {
    ($($field:ident: $name:literal $bits:literal $format:ident $needs:ident $mask:literal $write:literal;)*) => {
        /// A field that a flow can match.
        ///
        /// A field sorts after its prerequisites, as OpenFlow wants them on the wire.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Field {
            $(#[doc = concat!("`", $name, "`.")] $field,)*
            /// `reg0` to `reg15`.
            Reg(Register),
        }

        impl Field {
            /// Every field.
            pub fn all() -> impl Iterator<Item = Self> {
                [$(Self::$field),*].into_iter().chain(Register::ALL.map(Self::Reg))
            }

            pub(super) fn spec(self) -> Spec {
                let (name, bits, format, needs, maskable, writable) = match self {
                    $(Self::$field => ($name, $bits, Format::$format, Needs::$needs, $mask, $write),)*
                    Self::Reg(register) => {
                        (REGISTER_NAMES[register.index()], 32, Format::Hex, Needs::Nothing, true, true)
                    }
                };
                Spec { name, bits, format, needs, maskable, writable }
            }
        }
    };
}

fields! {
    //          name          bits format  needs          maskable writable
    InPort:     "in_port"     16   Decimal Nothing        false    true;
    Metadata:   "metadata"    64   Hex     Nothing        true     true;
    PktMark:    "pkt_mark"    32   Hex     Nothing        true     true;
    ConjId:     "conj_id"     32   Decimal Nothing        false    false;
    CtState:    "ct_state"    32   Hex     Nothing        true     false;
    CtZone:     "ct_zone"     16   Decimal Nothing        false    false;
    CtMark:     "ct_mark"     32   Hex     Nothing        true     false;
    CtLabel:    "ct_label"    128  Hex     Nothing        true     false;
    TunId:      "tun_id"      64   Hex     Nothing        true     true;
    TunIpv4Src: "tun_src"     32   Ipv4    Nothing        true     true;
    TunIpv4Dst: "tun_dst"     32   Ipv4    Nothing        true     true;
    TunIpv6Src: "tun_ipv6_src" 128 Ipv6    Nothing        true     true;
    TunIpv6Dst: "tun_ipv6_dst" 128 Ipv6    Nothing        true     true;
    EthSrc:     "eth_src"     48   Mac     Nothing        true     true;
    EthDst:     "eth_dst"     48   Mac     Nothing        true     true;
    VlanTci:    "vlan_tci"    16   Hex     Nothing        true     true;
    EthType:    "eth_type"    16   Hex     Nothing        false    false;
    IpProto:    "nw_proto"    8    Decimal Ip             false    false;
    IpTtl:      "nw_ttl"      8    Decimal Ip             false    true;
    IpFrag:     "ip_frag"     2    Hex     Ip             true     false;
    Ipv4Src:    "nw_src"      32   Ipv4    Ipv4           true     true;
    Ipv4Dst:    "nw_dst"      32   Ipv4    Ipv4           true     true;
    Ipv6Src:    "ipv6_src"    128  Ipv6    Ipv6           true     true;
    Ipv6Dst:    "ipv6_dst"    128  Ipv6    Ipv6           true     true;
    TcpSrc:     "tcp_src"     16   Decimal Tcp            true     true;
    TcpDst:     "tcp_dst"     16   Decimal Tcp            true     true;
    TcpFlags:   "tcp_flags"   12   Hex     Tcp            true     false;
    UdpSrc:     "udp_src"     16   Decimal Udp            true     true;
    UdpDst:     "udp_dst"     16   Decimal Udp            true     true;
    SctpSrc:    "sctp_src"    16   Decimal Sctp           true     true;
    SctpDst:    "sctp_dst"    16   Decimal Sctp           true     true;
    Icmpv6Type: "icmpv6_type" 8    Decimal Icmpv6         false    true;
    Icmpv6Code: "icmpv6_code" 8    Decimal Icmpv6         false    true;
    NdTarget:   "nd_target"   128  Ipv6    Neighbor       true     true;
    NdSll:      "nd_sll"      48   Mac     Solicitation   true     true;
    NdTll:      "nd_tll"      48   Mac     Advertisement  true     true;
    ArpOp:      "arp_op"      16   Decimal Arp            false    true;
    ArpSpa:     "arp_spa"     32   Ipv4    Arp            true     true;
    ArpTpa:     "arp_tpa"     32   Ipv4    Arp            true     true;
    ArpSha:     "arp_sha"     48   Mac     Arp            true     true;
    ArpTha:     "arp_tha"     48   Mac     Arp            true     true;
    CtIpProto:  "ct_nw_proto" 8    Decimal Connection     false    false;
    CtIpv4Src:  "ct_nw_src"   32   Ipv4    Ipv4Connection true     false;
    CtIpv4Dst:  "ct_nw_dst"   32   Ipv4    Ipv4Connection true     false;
    CtIpv6Src:  "ct_ipv6_src" 128  Ipv6    Ipv6Connection true     false;
    CtIpv6Dst:  "ct_ipv6_dst" 128  Ipv6    Ipv6Connection true     false;
    CtTpDst:    "ct_tp_dst"   16   Decimal Connection     true     false;
}

impl Field {
    /// The [`Field::EthType`] of IPv4.
    pub const IPV4: u128 = 0x0800;
    /// The [`Field::EthType`] of IPv6.
    pub const IPV6: u128 = 0x86dd;
    /// The [`Field::EthType`] of ARP.
    pub const ARP: u128 = 0x0806;
    /// The bit of [`Field::IpFrag`] that every fragment has.
    pub const FRAGMENT: u128 = 1;
    /// The bit of [`Field::IpFrag`] that every fragment but the first has.
    pub const LATER_FRAGMENT: u128 = 2;

    /// The SYN bit of [`Field::TcpFlags`].
    pub const SYN: u128 = 0x02;
    /// The RST bit of [`Field::TcpFlags`].
    pub const RST: u128 = 0x04;
    /// The ACK bit of [`Field::TcpFlags`].
    pub const ACK: u128 = 0x10;

    /// The source address of an IP version.
    pub fn source(family: Family) -> Self {
        if family == Family::V4 { Self::Ipv4Src } else { Self::Ipv6Src }
    }

    /// Its destination address.
    pub fn destination(family: Family) -> Self {
        if family == Family::V4 { Self::Ipv4Dst } else { Self::Ipv6Dst }
    }

    /// The source and destination of a tunnel that runs over an IP version.
    pub fn tunnel_ends(family: Family) -> [Self; 2] {
        match family {
            Family::V4 => [Self::TunIpv4Src, Self::TunIpv4Dst],
            Family::V6 => [Self::TunIpv6Src, Self::TunIpv6Dst],
        }
    }

    /// The client and the server of the tracked connection.
    pub fn tracked_ends(family: Family) -> [Self; 2] {
        match family {
            Family::V4 => [Self::CtIpv4Src, Self::CtIpv4Dst],
            Family::V6 => [Self::CtIpv6Src, Self::CtIpv6Dst],
        }
    }

    /// A protocol's source and destination ports.
    pub fn ports(protocol: Protocol) -> [Self; 2] {
        match protocol {
            Protocol::Tcp => [Self::TcpSrc, Self::TcpDst],
            Protocol::Udp => [Self::UdpSrc, Self::UdpDst],
            Protocol::Sctp => [Self::SctpSrc, Self::SctpDst],
        }
    }

    /// The width.
    pub fn bits(self) -> u8 {
        self.spec().bits
    }

    /// The mask of an exact match.
    pub fn full_mask(self) -> u128 {
        Subfield::from(self).mask()
    }

    pub(super) fn check(self, matches: &Match) -> Result<(), FlowError> {
        self.spec().needs.check(matches, self)
    }
}

impl From<Register> for Field {
    fn from(register: Register) -> Self {
        Self::Reg(register)
    }
}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.spec().name)
    }
}

impl FromStr for Field {
    type Err = FlowError;

    fn from_str(name: &str) -> Result<Self, FlowError> {
        let found = Self::all().find(|field| field.spec().name == name);
        found.ok_or_else(|| FlowError::Invalid(format!("{name:?} is not a field such as reg3")))
    }
}

/// Consecutive bits of a field, written `reg3[0..15]`, `reg3[7]` or, for all of them, `reg3`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Subfield {
    field: Field,
    offset: u8,
    bits: u8,
}

impl Subfield {
    /// The `bits` bits of `field` from `offset` up, where bit 0 is the least significant.
    pub fn new(field: impl Into<Field>, offset: u8, bits: u8) -> Result<Self, FlowError> {
        let field = field.into();
        if bits == 0 || offset.saturating_add(bits) > field.bits() {
            let width = field.bits();
            return Err(FlowError::Invalid(format!("{field} has bits 0 to {} only", width - 1)));
        }
        Ok(Self { field, offset, bits })
    }

    /// For ranges that the compiler itself lays out.
    #[doc(hidden)]
    pub fn trusted(field: impl Into<Field>, offset: u8, bits: u8) -> Self {
        let subfield = Self { field: field.into(), offset, bits };
        debug_assert_eq!(Self::new(subfield.field, offset, bits), Ok(subfield));
        subfield
    }

    /// The field.
    pub fn field(self) -> Field {
        self.field
    }

    /// The lowest bit.
    pub fn offset(self) -> u8 {
        self.offset
    }

    /// The width.
    pub fn bits(self) -> u8 {
        self.bits
    }

    /// These bits, as a mask of the field.
    pub fn mask(self) -> u128 {
        (u128::MAX >> (128 - self.bits)) << self.offset
    }
}

impl<F: Into<Field>> From<F> for Subfield {
    fn from(field: F) -> Self {
        let field = field.into();
        Self { field, offset: 0, bits: field.bits() }
    }
}

impl fmt::Display for Subfield {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { field, offset, bits } = *self;
        match bits {
            _ if bits == field.bits() => write!(f, "{field}[]"),
            1 => write!(f, "{field}[{offset}]"),
            _ => write!(f, "{field}[{offset}..{}]", offset + (bits - 1)),
        }
    }
}

impl FromStr for Subfield {
    type Err = FlowError;

    fn from_str(text: &str) -> Result<Self, FlowError> {
        let bad = || FlowError::Invalid(format!("{text:?} is not a subfield such as reg3[0..15]"));
        let (name, range) = text.split_once('[').unwrap_or((text, "]"));
        let (field, range) = (name.parse::<Field>()?, range.strip_suffix(']').ok_or_else(bad)?);
        if range.is_empty() {
            return Ok(field.into());
        }
        let (first, last) = range.split_once("..").unwrap_or((range, range));
        let [first, last] = [first, last].map(|bit| bit.parse::<u8>().map_err(|_| bad()));
        let (first, last) = (first?, last?);
        Self::new(field, first, last.checked_sub(first).ok_or_else(bad)?.saturating_add(1))
    }
}
