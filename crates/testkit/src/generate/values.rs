//! All generated objects are made from the few names, labels, prefixes and ports in this module.
//! There are so few that selectors, prefixes and ranges often overlap.

use std::net::IpAddr;

use tenantflow_cluster::{
    Cidr, Family, Icmp, IcmpMatch, Labels, NAME_LABEL, OneOf, Operator, PortMatch, PortRange,
    Protocol, Requirement, Selector,
};

use super::random::{Random, draw_variant};

/// The nodes of generated clusters.
pub const NODES: [&str; 3] = ["node-1", "node-2", "node-3"];
/// The networks beside the default one. Their addresses overlap with its, and with each other's.
pub const SECONDARY_NETWORKS: [&str; 2] = ["blue", "green"];

/// `a-b/x` sorts before `a/x`, although `a` sorts before `a-b`.
pub(super) const NAMESPACES: [&str; 5] = ["a", "a-b", "c", "d", "e"];
pub(super) const PORT_NAMES: [&str; 2] = ["web", "dns"];
pub(super) const ACCOUNTS: [&str; 2] = ["default", "api"];
pub(super) const PORTS: [u16; 6] = [80, 81, 53, 443, 8080, 65535];

/// Label keys, each with its values.
pub(super) type Vocabulary = [(&'static str, &'static [&'static str])];

pub(super) const NAMESPACE_LABELS: &Vocabulary =
    &[("user", &["u1", "u2", ""]), ("org", &["o1", "o2"]), (NAME_LABEL, &NAMESPACES)];
pub(super) const POD_LABELS: &Vocabulary =
    &[("app", &["web", "db", "cache"]), ("role", &["front", "back"])];
pub(super) const NODE_LABELS: &Vocabulary = &[("zone", &["east", "west"])];

const PREFIXES: [&str; 24] = [
    "0.0.0.0/0",
    "10.0.0.0/8",
    "10.0.0.0/22",
    "10.0.1.0/24",
    "10.0.2.0/24",
    "10.0.1.0/28",
    "10.0.1.8/29",
    "10.0.2.4/30",
    "10.0.1.99/32",
    "192.168.0.0/30",
    "192.168.0.2/31",
    "192.0.2.0/24",
    "192.0.2.128/25",
    "192.0.2.200/32",
    "::/0",
    "fd00::/16",
    "fd00:10::/64",
    "fd00:10::1:0/112",
    "fd00:10::2:0/112",
    "fd00:10::1:8/125",
    "fd00:10::1:63/128",
    "fd00:192::2/127",
    "2001:db8::/32",
    "2001:db8:0:1::/64",
];

/// Host number `host` in the pod range of node `node`, counted from 0.
pub(super) fn pod_address(family: Family, node: usize, host: u8) -> IpAddr {
    let subnet = node as u8 + 1;
    match family {
        Family::V4 => [10, 0, subnet, host].into(),
        Family::V6 => [0xfd00, 0x10, 0, 0, 0, 0, u16::from(subnet), host.into()].into(),
    }
}

pub(super) fn node_address(family: Family, node: usize) -> IpAddr {
    let host = node as u8 + 1;
    match family {
        Family::V4 => [192, 168, 0, host].into(),
        Family::V6 => [0xfd00, 0x192, 0, 0, 0, 0, 0, u16::from(host)].into(),
    }
}

pub(super) fn families(rng: &mut Random) -> &'static [Family] {
    rng.pick(&[&Family::ALL[..], &Family::ALL, &[Family::V4], &[Family::V6]])
}

pub(super) fn cidr(rng: &mut Random) -> Cidr {
    rng.pick(&PREFIXES).parse().expect("the list holds prefixes")
}

pub(super) fn cidrs_inside(rng: &mut Random, outer: Cidr) -> Vec<Cidr> {
    let all = PREFIXES.iter().map(|text| text.parse().expect("the list holds prefixes"));
    all.filter(|&inner| inner != outer && outer.contains(inner) && rng.one_in(4)).collect()
}

pub(super) fn labels(rng: &mut Random, vocabulary: &Vocabulary) -> Labels {
    let mut labels = Labels::default();
    for &(key, values) in vocabulary {
        // A namespace that lies about its name is rare.
        if if key == NAME_LABEL { rng.one_in(8) } else { !rng.one_in(4) } {
            labels.insert(key, rng.pick(values));
        }
    }
    labels
}

pub(super) fn selector(rng: &mut Random, vocabulary: &Vocabulary) -> Selector {
    let count = rng.pick(&[0, 0, 0, 1, 1, 1, 1, 2]);
    let requirement = |_| {
        let (key, values) = rng.pick(vocabulary);
        let values = rng.several(1, 2, |rng| rng.pick(values).to_owned());
        let operator = draw_variant!(rng;
            3, Operator::In(_) => Operator::In(values);
            2, Operator::NotIn(_) => Operator::NotIn(values);
            1, Operator::Exists => Operator::Exists;
            1, Operator::DoesNotExist => Operator::DoesNotExist;
        );
        Requirement { key: key.to_owned(), operator }
    };
    (0..count).map(requirement).collect()
}

/// The label keys of a tenant comparison.
pub(super) fn tenant_keys(rng: &mut Random) -> Vec<String> {
    let keys: [&[&str]; 8] = [
        &["user"],
        &["user"],
        &["user"],
        &["user"],
        &["org"],
        &["user", "org"],
        &["org", "user"],
        &[NAME_LABEL],
    ];
    let keys = if rng.one_in(24) { &[] } else { rng.pick(&keys) };
    keys.iter().map(|&key| key.to_owned()).collect()
}

pub(super) fn protocol(rng: &mut Random) -> Protocol {
    draw_variant!(rng; 3 => Protocol::Tcp, 1 => Protocol::Udp, 1 => Protocol::Sctp)
}

/// Anything, or a list that is now and then empty.
pub(super) fn one_of<T>(
    rng: &mut Random,
    any_one_in: usize,
    draw: impl FnMut(&mut Random) -> T,
) -> OneOf<T> {
    if rng.below(any_one_in) == 0 {
        return OneOf::Any;
    }
    let least = usize::from(!rng.one_in(8));
    OneOf::Only(rng.several(least, 3, draw))
}

/// An entry of `ports` that every kind takes.
pub(super) fn port_match(rng: &mut Random) -> PortMatch {
    draw_port_match(rng, 0)
}

/// An entry of the `ports` of tenantflow's own kinds.
pub(super) fn own_port_match(rng: &mut Random) -> PortMatch {
    draw_port_match(rng, 4)
}

fn icmp_match(rng: &mut Random) -> IcmpMatch {
    let family = rng.pick(&Family::ALL);
    let (request, reply) = rng.pick(Icmp::exchanges(family));
    let echo = Icmp::echo(family).r#type;
    // The last two open no exchange, and must not be taken for a type that does.
    let r#type = rng.pick(&[echo, echo, echo, request, reply, echo ^ 0x80]);
    draw_variant!(rng;
        1, IcmpMatch::Any(_) => IcmpMatch::Any(family);
        2, IcmpMatch::Type(..) => IcmpMatch::Type(family, r#type);
        1, IcmpMatch::Exact(_) => IcmpMatch::Exact(Icmp { family, r#type, code: rng.pick(&[0, 0, 255]) });
    )
}

fn draw_port_match(rng: &mut Random, icmp: usize) -> PortMatch {
    let protocol = protocol(rng);
    let range = |(first, last)| PortRange::new(first, last).expect("the ends are in order");
    let ranges = [(80, 81), (53, 443), (81, 8079), (1, 65535), (1024, 65534), (64, 127)];
    draw_variant!(rng;
        3, PortMatch::Range(..) => PortMatch::Range(protocol, rng.pick(&PORTS).into());
        2, PortMatch::Range(..) => PortMatch::Range(protocol, range(rng.pick(&ranges)));
        1, PortMatch::Range(..) => PortMatch::Range(protocol, PortRange::ALL);
        1, PortMatch::Named(..) => PortMatch::Named(Some(protocol), rng.pick(&PORT_NAMES).into());
        1, PortMatch::Named(..) => PortMatch::Named(None, rng.pick(&PORT_NAMES).into());
        icmp, PortMatch::Icmp(_) => PortMatch::Icmp(icmp_match(rng));
    )
}
