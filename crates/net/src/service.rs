//! A protocol with its server port.

use std::fmt;
use std::str::FromStr;

use crate::{Family, Icmp, Protocol, ValueError};

/// What a client asks of a server, written `tcp/80`, `icmp`, `icmp6`, `icmp/13` or `ip/47`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Service {
    /// A server port.
    Port(Protocol, u16),
    /// An exchange of ICMP messages.
    Icmp(Icmp),
    /// The number of any other IP protocol. Only rules without ports match.
    Other(u8),
}

impl Service {
    /// A ping in `family`.
    pub const fn icmp(family: Family) -> Self {
        Self::Icmp(Icmp::echo(family))
    }

    /// That of a connection in `family` whose first packet has this protocol and this header of it.
    /// The header's first four bytes hold the ports, or ICMP's type and code.
    pub fn opened_by(family: Family, protocol: u8, header: [u8; 4]) -> Self {
        let [r#type, code, port @ ..] = header;
        match Protocol::from_number(protocol) {
            Some(protocol) => Self::Port(protocol, u16::from_be_bytes(port)),
            None if protocol == Icmp::protocol_number(family) => {
                Self::Icmp(Icmp { family, r#type, code })
            }
            None => Self::Other(protocol),
        }
    }

    /// The IP protocol number.
    pub fn protocol_number(self) -> u8 {
        match self {
            Self::Port(protocol, _) => protocol.number(),
            Self::Icmp(message) => Icmp::protocol_number(message.family),
            Self::Other(number) => number,
        }
    }

    /// The same service in `family`. People write `icmp` for both families.
    #[must_use]
    pub fn in_family(self, family: Family) -> Self {
        if self == Self::icmp(Family::V4) { Self::icmp(family) } else { self }
    }
}

impl FromStr for Service {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        let bad = |why: &str| ValueError(format!("{text:?} is not a service: {why}"));
        let shapes =
            || bad("write tcp/PORT, udp/PORT, sctp/PORT, icmp, icmp/TYPE or ip/PROTOCOL-NUMBER");
        let no_port = |protocol| bad(&format!("{protocol} needs a port, as in {protocol}/80"));
        let lower = text.to_ascii_lowercase();
        let (name, rest) =
            lower.split_once('/').map_or((&*lower, None), |(name, rest)| (name, Some(rest)));
        let icmp = |family| {
            let Some(rest) = rest else { return Ok(Self::icmp(family)) };
            let (r#type, code) = rest.split_once('/').unwrap_or((rest, "0"));
            let (r#type, code) = decimal(r#type)
                .zip(decimal(code))
                .ok_or_else(|| bad("a type and a code are from 0 to 255"))?;
            let message = Icmp { family, r#type, code };
            let types = Vec::from_iter(Icmp::exchanges(family).iter().map(|(request, _)| request));
            let cause = || bad(&format!("only the types {types:?} open an exchange"));
            message.opens_exchange().then_some(Self::Icmp(message)).ok_or_else(cause)
        };
        match (name, rest) {
            ("icmp", _) => icmp(Family::V4),
            ("icmp6" | "icmpv6", _) => icmp(Family::V6),
            ("ip", Some("1")) => Ok(Self::icmp(Family::V4)),
            ("ip", Some("58")) => Ok(Self::icmp(Family::V6)),
            (_, None) => Err(lower.parse::<Protocol>().map_or_else(|_| shapes(), no_port)),
            ("ip", Some(number)) => {
                let number =
                    decimal(number).ok_or_else(|| bad("a protocol number is from 0 to 255"))?;
                let with_ports = Protocol::from_number(number);
                with_ports.map_or(Ok(Self::Other(number)), |protocol| Err(no_port(protocol)))
            }
            (protocol, Some(port)) => {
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
            Self::Icmp(message) => message.fmt(f),
            Self::Other(number) => write!(f, "ip/{number}"),
        }
    }
}
