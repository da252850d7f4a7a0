//! ICMP as policy sees it: the type and code of the message that opens an exchange.

use std::fmt;
use std::ops::RangeInclusive;

use crate::Family;

/// The message that opens an exchange, such as an echo request.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Icmp {
    /// Whether it is ICMP or ICMPv6.
    pub family: Family,
    /// Its type.
    pub r#type: u8,
    /// Its code.
    pub code: u8,
}

impl Icmp {
    /// What `ping` sends.
    pub const fn echo(family: Family) -> Self {
        Self { family, r#type: Self::exchanges(family)[0].0, code: 0 }
    }

    /// The type of each request for which conntrack opens a connection, and that of its reply.
    /// Echo is the first.
    pub const fn exchanges(family: Family) -> &'static [(u8, u8)] {
        match family {
            Family::V4 => &[(8, 0), (13, 14), (15, 16), (17, 18)],
            Family::V6 => &[(128, 129), (139, 140)],
        }
    }

    /// Whether it is the request of one of the [exchanges](Self::exchanges).
    pub fn opens_exchange(self) -> bool {
        Self::exchanges(self.family).iter().any(|&(request, _)| request == self.r#type)
    }

    /// The request that has this reply. A message that is no reply stands for itself.
    pub fn answered_by(reply: Self) -> Self {
        let exchange =
            Self::exchanges(reply.family).iter().find(|(_, known)| *known == reply.r#type);
        Self { r#type: exchange.map_or(reply.r#type, |&(request, _)| request), ..reply }
    }

    /// The reply to this request. A message that has none stands for itself.
    pub fn reply(self) -> Self {
        let exchange = Self::exchanges(self.family).iter().find(|(known, _)| *known == self.r#type);
        Self { r#type: exchange.map_or(self.r#type, |&(_, reply)| reply), ..self }
    }

    /// The half of all types in which requests are. In ICMPv6 the others are errors, and in ICMP
    /// they are unassigned or for experiments.
    pub const fn request_types(family: Family) -> RangeInclusive<u8> {
        match family {
            Family::V4 => 0..=127,
            Family::V6 => 128..=255,
        }
    }

    /// The IP protocol number of a family's ICMP.
    pub const fn protocol_number(family: Family) -> u8 {
        match family {
            Family::V4 => 1,
            Family::V6 => 58,
        }
    }

    /// `icmp` or `icmp6`.
    pub const fn name(family: Family) -> &'static str {
        match family {
            Family::V4 => "icmp",
            Family::V6 => "icmp6",
        }
    }

    /// The type and the code, as the first two bytes of the header have them.
    pub fn bits(self) -> u16 {
        u16::from_be_bytes([self.r#type, self.code])
    }

    /// The message that has these [bits](Self::bits).
    pub fn from_bits(family: Family, bits: u16) -> Self {
        let [r#type, code] = bits.to_be_bytes();
        Self { family, r#type, code }
    }
}

/// As in `icmp` for an echo request, `icmp/13` for another type, and `icmp/8/1` with a code.
impl fmt::Display for Icmp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = Self::name(self.family);
        match self.code {
            _ if *self == Self::echo(self.family) => f.write_str(name),
            0 => write!(f, "{name}/{}", self.r#type),
            code => write!(f, "{name}/{}/{code}", self.r#type),
        }
    }
}

/// The messages that an entry of a rule's `ports` names.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum IcmpMatch {
    /// All of a family's.
    Any(Family),
    /// Those of one type.
    Type(Family, u8),
    /// Those of one type and code.
    Exact(Icmp),
}

impl IcmpMatch {
    /// Whether it is for ICMP or ICMPv6.
    pub fn family(self) -> Family {
        match self {
            Self::Any(family) | Self::Type(family, _) | Self::Exact(Icmp { family, .. }) => family,
        }
    }

    /// The type and the code, where it names them.
    pub fn type_and_code(self) -> [Option<u8>; 2] {
        match self {
            Self::Any(_) => [None, None],
            Self::Type(_, r#type) => [Some(r#type), None],
            Self::Exact(message) => [Some(message.r#type), Some(message.code)],
        }
    }

    /// The [bits](Icmp::bits) of its messages.
    pub fn bits(self) -> RangeInclusive<u16> {
        let end =
            |unnamed| u16::from_be_bytes(self.type_and_code().map(|part| part.unwrap_or(unnamed)));
        end(0)..=end(u8::MAX)
    }

    /// Whether it names this message.
    pub fn contains(self, message: Icmp) -> bool {
        self.family() == message.family && self.bits().contains(&message.bits())
    }

    /// The messages that both name, if any.
    pub fn and(self, other: Self) -> Option<Self> {
        // The variants are in order from the widest, and two matches nest or are apart.
        let (wider, narrower) = (self.min(other), self.max(other));
        wider
            .contains(Icmp::from_bits(narrower.family(), *narrower.bits().start()))
            .then_some(narrower)
    }
}

/// As in `icmp`, `icmp/8` or `icmp6/128/0`.
impl fmt::Display for IcmpMatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(Icmp::name(self.family()))?;
        self.type_and_code().into_iter().flatten().try_for_each(|part| write!(f, "/{part}"))
    }
}
