//! Lists and flushes the switch's tracked connections, without holding any update of the flows back.
//!
//! One task sends the requests in turn, as the switch takes few control connections at once. A flush may
//! fail or miss entries, so a listing follows it, and the event loop asks again for what is still there.

pub mod dump;

use std::collections::{BTreeSet, HashMap};
use std::net::IpAddr;
use std::time::{Duration, SystemTime};

use tenantflow::backend::{Control, Options};
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::input::{Inbox, Input};
use super::pipeline::{dns_layout, is_policy_zone, provider_layout};
use crate::retry::RETRY;
use dump::{Connection, Direction, Translation};

/// A listing holds the switch up, so the next waits this many times as long as it took.
const PAUSE_FACTOR: u32 = 10;
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
/// How often in a row one flush is tried. Some entries cannot be flushed at all.
const ATTEMPTS: u32 = 4;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Listing {
    /// Is answered by an [`Input::Tracked`].
    Tracked,
    /// Is answered by an [`Input::Open`].
    Open,
    /// Is answered by an [`Input::Translated`] for the provider network with this id.
    Translated(u16),
}

enum Request {
    Flush {
        arguments: Vec<String>,
        /// The arguments of the flushes to send as well, if that one fails or has missed entries before.
        narrower: Vec<Vec<String>>,
        /// What shows whether it has worked.
        check: Listing,
    },
    List(Listing),
}

pub struct Conntrack(mpsc::UnboundedSender<Request>);

impl Conntrack {
    pub fn new(options: Options, inbox: Inbox) -> Self {
        let (sender, requests) = mpsc::unbounded_channel();
        tokio::spawn(serve(options, requests, inbox));
        Self(sender)
    }

    /// Flushes all connections of an address. The next pod with this address must not inherit its connections.
    pub fn forget_pod(&self, address: IpAddr) {
        let source = format!("{}_src={address}", prefix(address));
        self.flush_protocols(Listing::Tracked, |protocol| vec![format!("{source}{protocol}")]);
        self.flush_protocols(Listing::Tracked, |protocol| {
            vec![protocol.trim_start_matches(',').to_owned(), source.clone()]
        });
    }

    /// Flushes one connection, so that its client's next packet gets an endpoint anew.
    pub fn forget_connection(&self, Connection { zone, protocol, client, server, .. }: Connection) {
        let ct = prefix(client.ip());
        let addresses = format!("{ct}_src={},{ct}_dst={}", client.ip(), server.ip());
        let ports = format!("ct_tp_src={},ct_tp_dst={}", client.port(), server.port());
        let tuple = format!("{addresses},ct_nw_proto={},{ports}", protocol.number());
        self.flush(vec![format!("zone={zone}"), tuple], Listing::Tracked);
    }

    /// Flushes the connections that a router or floating address has translated in this way.
    pub fn forget_translation(&self, network: u16, translation: Translation) {
        let Translation { pod, address, direction } = translation;
        let zone = format!("zone={}", provider_layout().nat_zone(network));
        let outer = format!("{}_dst={address}", prefix(address));
        let inner = format!("{}_src={pod}", prefix(address));
        let (first, second, port) = match direction {
            Direction::Outbound => (inner, outer, None),
            Direction::Inbound(ports) => (outer, inner, ports),
        };
        let arguments =
            |protocol: &str| vec![zone.clone(), format!("{first}{protocol}"), second.clone()];
        let check = Listing::Translated(network);
        match port {
            Some((protocol, port, _)) => {
                self.flush(
                    arguments(&format!(",ct_nw_proto={},ct_tp_dst={port}", protocol.number())),
                    check,
                );
            }
            None => self.flush_protocols(check, arguments),
        }
    }

    pub fn list(&self, listing: Listing) {
        let _ = self.0.send(Request::List(listing));
    }

    fn flush(&self, arguments: Vec<String>, check: Listing) {
        let _ = self.0.send(Request::Flush { arguments, narrower: Vec::new(), check });
    }

    /// `arguments` gets what to add to a tuple so that it is for one protocol.
    fn flush_protocols(&self, check: Listing, arguments: impl Fn(&str) -> Vec<String>) {
        let narrower = PROTOCOLS.map(&arguments).into();
        let _ = self.0.send(Request::Flush { arguments: arguments(""), narrower, check });
    }
}

async fn serve(options: Options, mut requests: mpsc::UnboundedReceiver<Request>, inbox: Inbox) {
    let mut due = BTreeSet::new();
    let mut next_listing = Instant::now();
    // How often each flush has been sent: those since the last listing, and those that it checked.
    let (mut attempts, mut checked) = (HashMap::new(), HashMap::new());
    let mut was_failing = false;
    loop {
        tokio::select! {
            biased;
            request = requests.recv() => match request {
                Some(Request::Flush { arguments, narrower, check }) => {
                    let attempt = checked.get(&arguments).unwrap_or(&0) + 1;
                    if !flush(&options, &arguments).await || attempt > 1 {
                        for arguments in narrower {
                            flush(&options, &arguments).await;
                        }
                    }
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

/// Returns whether it has succeeded. An entry that has just timed out is an error too.
async fn flush(options: &Options, arguments: &[String]) -> bool {
    let outcome = call(options, "flush-conntrack", arguments).await;
    outcome
        .inspect_err(|error| tracing::debug!(%error, ?arguments, "cannot flush connections"))
        .is_ok()
}

/// Answers all the listings that are due from one dump.
async fn list(
    options: &Options,
    due: &mut BTreeSet<Listing>,
    inbox: &Inbox,
) -> std::io::Result<()> {
    let at = SystemTime::now();
    let text = call(options, "dump-conntrack", &[]).await?;
    for listing in std::mem::take(due) {
        let input = match listing {
            Listing::Tracked => Input::Tracked(dump::tracked(&text)),
            Listing::Open => Input::Open(dns_layout().open(&text, at, is_policy_zone)),
            Listing::Translated(network) => {
                Input::Translated(network, dump::translations(&text, network))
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
/// and UDP then get flushes of their own. One for ICMP would have to name each id.
const PROTOCOLS: [&str; 2] = [",ct_nw_proto=6", ",ct_nw_proto=17"];

async fn call(options: &Options, command: &str, arguments: &[String]) -> std::io::Result<String> {
    let missing =
        || std::io::Error::other("ovs-vswitchd has no control socket in its run directory");
    let arguments = Vec::from_iter(arguments.iter().map(String::as_str));
    Control::find(options).ok_or_else(missing)?.call(&format!("dpctl/{command}"), &arguments).await
}
