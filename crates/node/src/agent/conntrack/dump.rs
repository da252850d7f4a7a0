//! Reads the text of `ovs-appctl dpctl/dump-conntrack`.
//!
//! Each reader takes only the lines of the agent's own zones, so the connections of the host and of
//! other bridges are never flushed. A line that cannot be read is left out.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

use tenantflow::model::Protocol;

use crate::agent::pipeline::{is_policy_zone, is_service_zone, provider_layout};

/// The connections of the pod network, at one time.
pub struct Tracked {
    /// The addresses of their clients and servers.
    pub addresses: BTreeSet<IpAddr>,
    pub connections: Vec<Connection>,
}

/// A connection that would never leave an endpoint that has gone: one of UDP, which its client may
/// keep alive for ever, or one of TCP that has had no answer.
#[derive(Clone, Copy)]
pub struct Connection {
    pub zone: u16,
    pub protocol: Protocol,
    pub client: SocketAddr,
    /// Where the client sends.
    pub server: SocketAddr,
    /// Where that arrives.
    pub endpoint: SocketAddr,
}

/// What some connections of one provider network have in common.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Translation {
    pub pod: IpAddr,
    /// The address on the provider network.
    pub address: IpAddr,
    pub direction: Direction,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Direction {
    Outbound,
    /// With the protocol, the external port and the internal one, if it has ports.
    Inbound(Option<(Protocol, u16, u16)>),
}

pub fn tracked(dump: &str) -> Tracked {
    let sources = |line| values(line, "src=").filter_map(|text| text.parse().ok());
    let connections = within(dump, is_service_zone).filter_map(connection).collect();
    Tracked { addresses: within(dump, is_policy_zone).flat_map(sources).collect(), connections }
}

pub fn translations(dump: &str, network: u16) -> BTreeSet<Translation> {
    let nat_zone = provider_layout().nat_zone(network);
    within(dump, move |zone| zone == nat_zone).filter_map(translation).collect()
}

/// The values of a key in a line such as `udp,orig=(src=A,dst=B,...),reply=(...),zone=1,mark=1`.
fn values<'a>(line: &'a str, key: &'a str) -> impl Iterator<Item = &'a str> {
    line.split([',', '(', ')']).filter_map(move |part| part.strip_prefix(key))
}

/// A line has each key of the tuple twice: for the original direction, and then for the reply.
const ORIGINAL: usize = 0;
const REPLY: usize = 1;

fn value<T: FromStr>(line: &str, key: &str, direction: usize) -> Option<T> {
    values(line, key).nth(direction)?.parse().ok()
}

fn protocol(line: &str) -> Option<Protocol> {
    line.split(',').next()?.parse().ok()
}

/// The lines of a dump whose zones pass.
fn within(dump: &str, passes: impl Fn(u16) -> bool + Copy) -> impl Iterator<Item = &str> {
    dump.lines().filter(move |line| value(line, "zone=", ORIGINAL).is_some_and(passes))
}

fn connection(line: &str) -> Option<Connection> {
    let is_unanswered = || values(line, "state=").next() == Some("SYN_SENT");
    let end = |address, port, direction| {
        Some(SocketAddr::new(value(line, address, direction)?, value(line, port, direction)?))
    };
    Some(Connection {
        protocol: protocol(line)
            .filter(|&protocol| protocol == Protocol::Udp || is_unanswered())?,
        zone: value(line, "zone=", ORIGINAL)?,
        client: end("src=", "sport=", ORIGINAL)?,
        server: end("dst=", "dport=", ORIGINAL)?,
        endpoint: end("src=", "sport=", REPLY)?,
    })
}

fn translation(line: &str) -> Option<Translation> {
    let (source, seen_as) = (value(line, "src=", ORIGINAL)?, value(line, "dst=", REPLY)?);
    if source != seen_as {
        return Some(Translation { pod: source, address: seen_as, direction: Direction::Outbound });
    }
    let port = |key, direction| value(line, key, direction);
    let ports = || Some((protocol(line)?, port("dport=", ORIGINAL)?, port("sport=", REPLY)?));
    let (address, pod) = (value(line, "dst=", ORIGINAL)?, value(line, "src=", REPLY)?);
    Some(Translation { pod, address, direction: Direction::Inbound(ports()) })
}
