//! Expresses OVN's match language as types. The database stores any text as a match, and
//! ovn-controller then skips a malformed one, so no text gets into a match but a [`Name`].
//!
//! There is no negation: `!=` on addresses costs OVN a flow for each combination of bits.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use tenantflow_cluster::{Family, IcmpMatch, PortRange, Protocol, Side};

use super::region::Service;
use crate::util::prefix::port_masks;

/// The name of a row of ours, which is one word to OVN.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Name(String);

impl Name {
    pub fn new(text: &str) -> Self {
        Self(text.replace(|character: char| !character.is_ascii_alphanumeric(), "_"))
    }

    pub fn and(&self, suffix: &str) -> Self {
        Self::new(&format!("{self}_{suffix}"))
    }

    /// An address set holds one family.
    pub fn id_of_family(&self, family: Family) -> String {
        [self.0.as_str(), if family == Family::V4 { "_v4" } else { "_v6" }].concat()
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[derive(Debug, Clone, Copy)]
pub(super) enum End {
    Source,
    Destination,
}

impl End {
    pub fn peer(side: Side) -> Self {
        if side == Side::Egress { Self::Destination } else { Self::Source }
    }

    pub fn subject(side: Side) -> Self {
        if side == Side::Egress { Self::Source } else { Self::Destination }
    }
}

#[derive(Debug, Clone)]
pub(super) enum Match {
    All(Vec<Match>),
    Any(Vec<Match>),
    /// The packet comes from (egress) or goes to (ingress) a port of this group.
    Group(Side, Name),
    /// The same for one port.
    Port(Side, Name),
    /// The address is in one of these sets of that family.
    Address(End, Family, Vec<Name>),
    Service(Protocol, Vec<PortRange>),
    Icmp(IcmpMatch),
    /// Whether its MAC is a multicast or broadcast one.
    Multicast(bool),
    Ip,
    Family(Family),
    Arp,
    /// A load balancer has turned the packet back to its sender.
    Hairpin,
    /// A fragment that is not the first, of a datagram that conntrack has seen whole.
    LaterFragment(Family),
    NoLaterFragment,
    /// A TCP segment that cannot be a connection's first, and that conntrack has no entry for.
    MidStream,
    /// Its TCP destination port alone is 32768 or above, where clients' are by default.
    ToEphemeralPort,
    /// A first fragment whose ports the switch hides.
    HiddenPort(Protocol),
    /// The same for the type of ICMP.
    HiddenType(Family),
    /// An ACL has cut the connection.
    Blocked,
    /// The connection is open, and an ACL has given it this label.
    Labelled(u32),
    /// What a DHCP server or a router sends to steer a host, but for router advertisements.
    Steering,
}

impl Match {
    /// The address is in one of these sets, of either family.
    pub fn address(end: End, sets: &[Name]) -> Self {
        Self::Any(Family::ALL.map(|family| Self::Address(end, family, sets.to_vec())).into())
    }

    /// The packet is for one of these ports.
    pub fn services(ports: BTreeMap<Protocol, Vec<PortRange>>) -> Self {
        let services = ports.into_iter().map(|(protocol, ports)| Self::Service(protocol, ports));
        Self::Any(services.collect())
    }

    /// The packet is for one of these services.
    pub fn any_of(services: &[Service]) -> Self {
        let mut ports = BTreeMap::<_, Vec<_>>::new();
        for (protocol, range) in services.iter().filter_map(Service::ports) {
            ports.entry(protocol).or_default().push(range);
        }
        let ports = ports.into_iter().map(|(protocol, ports)| Self::Service(protocol, ports));
        Self::Any(ports.chain(services.iter().filter_map(Service::icmp).map(Self::Icmp)).collect())
    }

    /// The first fragments that might be for one of these services.
    pub fn hidden(services: &[Service]) -> impl Iterator<Item = Self> {
        let protocols = services.iter().filter_map(Service::ports).map(|(protocol, _)| protocol);
        let typed = services.iter().filter_map(Service::icmp);
        let typed = typed.filter(|messages| messages.type_and_code()[0].is_some());
        let families = BTreeSet::from_iter(typed.map(IcmpMatch::family));
        let hidden_ports = BTreeSet::from_iter(protocols).into_iter().map(Self::HiddenPort);
        hidden_ports.chain(families.into_iter().map(Self::HiddenType))
    }

    pub fn and(self, other: Self) -> Self {
        let Self::All(all) = self else { return Self::All(vec![self, other]) };
        Self::All(all.into_iter().chain([other]).collect())
    }
}

impl fmt::Display for Match {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let port = |side| if side == Side::Egress { "inport" } else { "outport" };
        match self {
            Self::All(all) if all.is_empty() => f.write_str("1"),
            Self::Any(any) if any.is_empty() => f.write_str("0"),
            Self::Any(any) if any.len() == 1 => any[0].fmt(f),
            Self::All(all) => join(f, all, " && "),
            // OVN gives the two operators no precedence over each other.
            Self::Any(any) => {
                #[expect(clippy::wildcard_enum_match_arm, reason = "parentheses are always right")]
                let terms = any.iter().map(|term| {
                    fmt::from_fn(move |f| match term {
                        // A list that stands bare among other fields' loses its conjunction: OVN then makes a flow
                        // for each pair of port and address.
                        Self::Address(_, Family::V4, _) => write!(f, "(ip4 && {term})"),
                        Self::Address(_, Family::V6, _) => write!(f, "(ip6 && {term})"),
                        Self::Service(protocol, _) => write!(f, "({protocol} && {term})"),
                        Self::Ip | Self::Arp => term.fmt(f),
                        _ => write!(f, "({term})"),
                    })
                });
                f.write_str("(").and_then(|()| join(f, terms, " || "))?;
                f.write_str(")")
            }
            Self::Group(side, group) => write!(f, "{} == @{group}", port(*side)),
            Self::Port(side, name) => write!(f, "{} == \"{name}\"", port(*side)),
            Self::Address(end, family, sets) => {
                let ip = if *family == Family::V4 { "ip4" } else { "ip6" };
                write!(f, "{ip}.{} == ", if matches!(end, End::Source) { "src" } else { "dst" })?;
                one_of(
                    f,
                    sets.iter().map(|set| format!("${}", set.id_of_family(*family))).collect(),
                )
            }
            Self::Service(protocol, ports) if ports.contains(&PortRange::ALL) => protocol.fmt(f),
            Self::Service(protocol, ports) => {
                // OVN would make more masks of a comparison.
                let masks = ports.iter().flat_map(|&range| port_masks(range));
                let constants = masks.map(|(value, mask)| match mask {
                    u16::MAX => value.to_string(),
                    _ => format!("{value:#x}/{mask:#x}"),
                });
                write!(f, "{protocol}.dst == ")?;
                one_of(f, constants.collect())
            }
            Self::Icmp(messages) => {
                let name = icmp(messages.family());
                f.write_str(name)?;
                let mut parts = ["type", "code"]
                    .into_iter()
                    .zip(messages.type_and_code().into_iter().flatten());
                parts.try_for_each(|(part, value)| write!(f, " && {name}.{part} == {value}"))
            }
            Self::Multicast(is) => write!(f, "eth.mcast == {}", u8::from(*is)),
            Self::HiddenType(family) => write!(f, "ip.first_frag && {}.type == 0", icmp(*family)),
            Self::Ip => f.write_str("ip"),
            Self::Family(Family::V4) => f.write_str("ip4"),
            Self::Family(Family::V6) => f.write_str("ip6"),
            Self::Arp => f.write_str("arp"),
            Self::NoLaterFragment => f.write_str("ip.later_frag == 0"),
            Self::MidStream => f.write_str("ct.new && tcp.flags == 0x10/0x10"),
            Self::ToEphemeralPort => {
                f.write_str("tcp.src == 0x0/0x8000 && tcp.dst == 0x8000/0x8000")
            }
            Self::Hairpin => f.write_str("flags.loopback == 1"),
            Self::LaterFragment(Family::V4) => f.write_str("ip4 && ct.trk && ip.later_frag"),
            Self::LaterFragment(Family::V6) => f.write_str("ip6 && ct.trk && ip.later_frag"),
            Self::HiddenPort(protocol) => write!(f, "ip.first_frag && {protocol}.dst == 0"),
            Self::Blocked => f.write_str("ct_mark.blocked == 1"),
            Self::Labelled(label) => write!(f, "ct_mark.blocked == 0 && ct_label.label == {label}"),
            Self::Steering => f.write_str(
                "((ip4 && udp.src == 67 && udp.dst == 68) || \
                 (ip6 && udp.src == 547 && udp.dst == 546) || icmp6.type == {134, 137})",
            ),
        }
    }
}

fn icmp(family: Family) -> &'static str {
    match family {
        Family::V4 => "icmp4",
        Family::V6 => "icmp6",
    }
}

fn one_of(f: &mut fmt::Formatter<'_>, constants: Vec<String>) -> fmt::Result {
    match &constants[..] {
        [only] => f.write_str(only),
        _ => write!(f, "{{{}}}", constants.join(", ")),
    }
}

fn join(
    f: &mut fmt::Formatter<'_>,
    terms: impl IntoIterator<Item: fmt::Display>,
    separator: &str,
) -> fmt::Result {
    let mut terms = terms.into_iter().enumerate();
    terms.try_for_each(|(at, term)| write!(f, "{}{term}", if at == 0 { "" } else { separator }))
}
