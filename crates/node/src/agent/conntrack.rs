//! What the agent asks of the connection tracker. None of it holds an update back.
//!
//! One task sends the requests in turn, as the switch takes few connections at once. A flush may
//! fail or miss, so a listing follows it, and the node asks again for what is still there.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, SystemTime};

use tenantflow::backend::{Control, Options};
use tenantflow::model::Protocol;
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::pipeline::{ANSWER_MARK, is_policy_zone, is_service_zone, provider_layout};
use super::translations::{Translation, Way};
use super::{Inbox, Input, RETRY};

/// A listing holds the switch up, so the next waits this many times as long as it took.
const PAUSE_FACTOR: u32 = 10;
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
/// How often in a row one flush is tried. Some entries cannot be flushed at all.
const ATTEMPTS: u32 = 4;

/// The servers of the connections that DNS answers had let open, at one time.
pub struct Open {
    pub servers: HashSet<IpAddr>,
    pub at: SystemTime,
}

/// What the connections of one time have.
pub struct Tracked {
    /// Those of clients and servers.
    pub addresses: BTreeSet<IpAddr>,
    pub connections: Vec<Connection>,
}

/// A connection that would never leave an endpoint that has gone: one of UDP, which its client may
/// keep alive for ever, or one of TCP that has had no answer.
#[derive(Clone, Copy)]
pub struct Connection {
    zone: u16,
    pub protocol: Protocol,
    client: SocketAddr,
    /// Where the client sends.
    pub server: SocketAddr,
    /// Where that arrives.
    pub endpoint: SocketAddr,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Listing {
    Tracked,
    Open,
    /// Of the provider network with this id.
    Translated(u16),
}

enum Request {
    /// The arguments, and the listing that shows whether it has worked.
    Flush(Vec<String>, Listing),
    List(Listing),
}

pub struct Conntrack(mpsc::UnboundedSender<Request>);

impl Conntrack {
    pub fn new(options: Options, inbox: Inbox) -> Self {
        let (sender, requests) = mpsc::unbounded_channel();
        tokio::spawn(serve(options, requests, inbox));
        Self(sender)
    }

    /// The next pod with this address must not inherit its connections.
    pub fn forget_pod(&self, address: IpAddr) {
        for protocol in PROTOCOLS {
            let source = format!("{}_src={address}", prefix(address));
            self.flush(vec![format!("{source}{protocol}")], Listing::Tracked);
            self.flush(vec![protocol.trim_start_matches(',').to_owned(), source], Listing::Tracked);
        }
    }

    /// Its client's next packet then gets an endpoint anew.
    pub fn forget_connection(&self, Connection { zone, protocol, client, server, .. }: Connection) {
        let ct = prefix(client.ip());
        let addresses = format!("{ct}_src={},{ct}_dst={}", client.ip(), server.ip());
        let ports = format!("ct_tp_src={},ct_tp_dst={}", client.port(), server.port());
        let tuple = format!("{addresses},ct_nw_proto={},{ports}", protocol.number());
        self.flush(vec![format!("zone={zone}"), tuple], Listing::Tracked);
    }

    /// Likewise for what a router or floating address no longer translates so.
    pub fn forget_translation(&self, network: u16, Translation { pod, address, way }: Translation) {
        let (zone, ct) = (format!("zone={}", provider_layout().nat_zone(network)), prefix(address));
        let (outer, inner) = (format!("{ct}_dst={address}"), format!("{ct}_src={pod}"));
        let (first, second, protocols) = match way {
            Way::Out => (inner, outer, PROTOCOLS.map(String::from).into()),
            Way::In(None) => (outer, inner, PROTOCOLS.map(String::from).into()),
            Way::In(Some((protocol, port, _))) => {
                (outer, inner, vec![format!(",ct_nw_proto={},ct_tp_dst={port}", protocol.number())])
            }
        };
        for protocol in protocols {
            let arguments = vec![zone.clone(), format!("{first}{protocol}"), second.clone()];
            self.flush(arguments, Listing::Translated(network));
        }
    }

    /// The answer comes as an [`Input::Translated`].
    pub fn list_translated(&self, network: u16) {
        let _ = self.0.send(Request::List(Listing::Translated(network)));
    }

    /// The answer comes as an [`Input::Open`].
    pub fn list_open(&self) {
        let _ = self.0.send(Request::List(Listing::Open));
    }

    /// The answer comes as an [`Input::Tracked`].
    pub fn list_tracked(&self) {
        let _ = self.0.send(Request::List(Listing::Tracked));
    }

    fn flush(&self, arguments: Vec<String>, check: Listing) {
        let _ = self.0.send(Request::Flush(arguments, check));
    }
}

async fn serve(options: Options, mut requests: mpsc::UnboundedReceiver<Request>, inbox: Inbox) {
    let (mut due, mut next_listing) = (BTreeSet::new(), Instant::now());
    // How often each flush has been sent: those since the last listing, and those that it checked.
    let (mut attempts, mut checked) = (HashMap::new(), HashMap::new());
    let mut was_failing = false;
    loop {
        tokio::select! {
            biased;
            request = requests.recv() => match request {
                Some(Request::Flush(arguments, check)) => {
                    // An entry that has just timed out is an error too.
                    if let Err(error) = call(&options, "flush-conntrack", &arguments).await {
                        tracing::debug!(%error, ?arguments, "cannot flush connections");
                    }
                    let attempt = checked.get(&arguments).unwrap_or(&0) + 1;
                    if attempt < ATTEMPTS {
                        due.insert(check);
                    } else if attempt == ATTEMPTS {
                        tracing::warn!(?arguments, "some connections cannot be flushed");
                    }
                    attempts.insert(arguments, attempt);
                }
                Some(Request::List(listing)) => drop(due.insert(listing)),
                None => return,
            },
            () = tokio::time::sleep_until(next_listing), if !due.is_empty() => {
                let start = Instant::now();
                let outcome = list(&options, &mut due, &inbox).await;
                let least = if outcome.is_ok() { SHORTEST_PAUSE } else { RETRY };
                next_listing = Instant::now() + (start.elapsed() * PAUSE_FACTOR).clamp(least, 10 * RETRY);
                if let (Err(error), false) = (&outcome, was_failing) {
                    tracing::warn!(%error, "cannot list connections, and will try again");
                }
                was_failing = outcome.is_err();
                if outcome.is_ok() {
                    checked = std::mem::take(&mut attempts);
                }
            }
        }
    }
}

/// Answers all the listings that are due from one dump.
async fn list(
    options: &Options,
    due: &mut BTreeSet<Listing>,
    inbox: &Inbox,
) -> std::io::Result<()> {
    let at = SystemTime::now();
    let dump = call(options, "dump-conntrack", &[]).await?;
    for listing in std::mem::take(due) {
        let input = match listing {
            Listing::Tracked => {
                let ends = |line| values(line, "src=").filter_map(|text| text.parse().ok());
                Input::Tracked(Tracked {
                    addresses: within(&dump, is_policy_zone).flat_map(ends).collect(),
                    connections: within(&dump, is_service_zone).filter_map(connection).collect(),
                })
            }
            Listing::Open => {
                let servers = within(&dump, is_policy_zone).filter_map(marked_server).collect();
                Input::Open(Open { servers, at })
            }
            Listing::Translated(network) => {
                let nat_zone = provider_layout().nat_zone(network);
                let lines = within(&dump, move |zone| zone == nat_zone);
                Input::Translated(network, lines.filter_map(translation).collect())
            }
        };
        let _ = inbox.send(input).await;
    }
    Ok(())
}

fn prefix(address: IpAddr) -> &'static str {
    if address.is_ipv4() { "ct_nw" } else { "ct_ipv6" }
}

/// On the kernel's datapath a flush stops at the first connection that is not TCP, UDP or ICMP. So TCP
/// and UDP have flushes of their own, beside that for all. One for ICMP would have to name each id.
const PROTOCOLS: [&str; 3] = [",ct_nw_proto=6", ",ct_nw_proto=17", ""];

async fn call(options: &Options, command: &str, arguments: &[String]) -> std::io::Result<String> {
    let missing =
        || std::io::Error::other("ovs-vswitchd has no control socket in its run directory");
    let arguments = Vec::from_iter(arguments.iter().map(String::as_str));
    Control::find(options).ok_or_else(missing)?.call(&format!("dpctl/{command}"), &arguments).await
}

/// The values of a key in a line such as `udp,orig=(src=A,dst=B,...),reply=(...),zone=1,mark=1`.
fn values<'a>(line: &'a str, key: &'a str) -> impl Iterator<Item = &'a str> {
    line.split([',', '(', ')']).filter_map(move |part| part.strip_prefix(key))
}

/// The lines of a dump whose zones pass.
fn within(dump: &str, passes: impl Fn(u16) -> bool + Copy) -> impl Iterator<Item = &str> {
    dump.lines()
        .filter(move |line| values(line, "zone=").filter_map(|zone| zone.parse().ok()).any(passes))
}

fn marked_server(line: &str) -> Option<IpAddr> {
    let mark: u32 = values(line, "mark=").next()?.parse().ok()?;
    values(line, "dst=").next()?.parse().ok().filter(|_| mark >> ANSWER_MARK & 1 == 1)
}

fn connection(line: &str) -> Option<Connection> {
    let protocol = line.split(',').next()?.parse().ok()?;
    if protocol != Protocol::Udp && values(line, "state=").next() != Some("SYN_SENT") {
        return None;
    }
    let end = |address, port, direction| {
        let address = values(line, address).nth(direction)?.parse().ok()?;
        Some(SocketAddr::new(address, values(line, port).nth(direction)?.parse().ok()?))
    };
    Some(Connection {
        zone: values(line, "zone=").next()?.parse().ok()?,
        protocol,
        client: end("src=", "sport=", 0)?,
        server: end("dst=", "dport=", 0)?,
        endpoint: end("src=", "sport=", 1)?,
    })
}

fn translation(line: &str) -> Option<Translation> {
    let value = |key, direction| values(line, key).nth(direction);
    let address = |key, direction| value(key, direction)?.parse::<IpAddr>().ok();
    if address("src=", 0)? != address("dst=", 1)? {
        return Some(Translation {
            pod: address("src=", 0)?,
            address: address("dst=", 1)?,
            way: Way::Out,
        });
    }
    let ports = || {
        Some((
            line.split(',').next()?.parse().ok()?,
            value("dport=", 0)?.parse().ok()?,
            value("sport=", 1)?.parse().ok()?,
        ))
    };
    Some(Translation {
        pod: address("src=", 1)?,
        address: address("dst=", 0)?,
        way: Way::In(ports()),
    })
}
