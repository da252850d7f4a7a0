//! A protocol with its server port.

use std::fmt;
use std::str::FromStr;

use crate::{Family, Protocol, ValueError};

/// What a client asks of a server, written `tcp/80`, `icmp`, `icmp6` or `ip/47`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Service {
    /// A server port.
    Port(Protocol, u16),
    /// The number of an IP protocol other than TCP, UDP and SCTP. Only rules without ports match.
    Other(u8),
}

impl Service {
    const ICMP: Self = Self::Other(1);
    const ICMP6: Self = Self::Other(58);

    /// The ICMP of `family`.
    pub fn icmp(family: Family) -> Self {
        match family {
            Family::V4 => Self::ICMP,
            Family::V6 => Self::ICMP6,
        }
    }

    /// The IP protocol number.
    pub fn protocol_number(self) -> u8 {
        match self {
            Self::Port(protocol, _) => protocol.number(),
            Self::Other(number) => number,
        }
    }

    /// The same service in `family`. People write `icmp` for both families.
    #[must_use]
    pub fn in_family(self, family: Family) -> Self {
        if self == Self::ICMP { Self::icmp(family) } else { self }
    }
}

impl FromStr for Service {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        let bad = |why: &str| ValueError(format!("{text:?} is not a service: {why}"));
        let shapes = || bad("write tcp/PORT, udp/PORT, sctp/PORT, icmp or ip/PROTOCOL-NUMBER");
        let no_port = |protocol| bad(&format!("{protocol} needs a port, as in {protocol}/80"));
        let lower = text.to_ascii_lowercase();
        match lower.split_once('/') {
            None if lower == "icmp" => Ok(Self::ICMP),
            None if lower == "icmp6" || lower == "icmpv6" => Ok(Self::ICMP6),
            None => Err(lower.parse::<Protocol>().map_or_else(|_| shapes(), no_port)),
            Some(("ip", number)) => {
                let number =
                    decimal(number).ok_or_else(|| bad("a protocol number is from 0 to 255"))?;
                let with_ports = Protocol::from_number(number);
                with_ports.map_or(Ok(Self::Other(number)), |protocol| Err(no_port(protocol)))
            }
            Some((protocol, port)) => {
                let protocol = protocol.parse().map_err(|_| shapes())?;
                let port = decimal(port).ok_or_else(|| bad("a port is from 0 to 65535"))?;
                Ok(Self::Port(protocol, port))
            }
        }
    }
}

/// The standard parser also takes a sign.
fn decimal<T: FromStr>(text: &str) -> Option<T> {
    text.parse().ok().filter(|_| text.bytes().all(|byte| byte.is_ascii_digit()))
}

impl fmt::Display for Service {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Port(protocol, port) => write!(f, "{protocol}/{port}"),
            Self::ICMP => f.write_str("icmp"),
            Self::ICMP6 => f.write_str("icmp6"),
            Self::Other(number) => write!(f, "ip/{number}"),
        }
    }
}
