//! What the agent asks of the connection tracker. None of it holds an update back.

use std::collections::{BTreeSet, HashSet};
use std::net::{IpAddr, SocketAddr};
use std::time::SystemTime;

use tenantflow::backend::{Control, Options};

use super::cluster::Route;
use super::pipeline::{ANSWER_MARK, is_policy_zone, is_service_zone, provider_layout};
use super::translations::{Translation, Way};
use super::{Inbox, Input};

/// The servers of the connections that DNS answers had let open, at one time.
pub struct Open {
    pub servers: HashSet<IpAddr>,
    pub at: SystemTime,
}

/// What the connections of one time have.
pub struct Tracked {
    /// Those of clients and servers.
    pub addresses: BTreeSet<IpAddr>,
    pub routes: BTreeSet<Route>,
}

pub struct Conntrack {
    options: Options,
    inbox: Inbox,
}

impl Conntrack {
    pub fn new(options: Options, inbox: Inbox) -> Self {
        Self { options, inbox }
    }

    /// The next pod with this address must not inherit its connections.
    pub fn forget_pod(&self, address: IpAddr) {
        for protocol in PROTOCOLS {
            let source = format!("{}_src={address}", prefix(address));
            self.flush(vec![format!("{source}{protocol}")]);
            self.flush(vec![protocol.trim_start_matches(',').to_owned(), source]);
        }
    }

    /// A UDP client that keeps sending would otherwise never get another endpoint.
    pub fn forget_route(&self, Route { service, endpoint }: Route) {
        let (ct, address, port) = (prefix(service.ip()), service.ip(), service.port());
        self.flush(vec![
            format!("{ct}_dst={address},ct_nw_proto=17,ct_tp_dst={port}"),
            format!("{ct}_src={},ct_tp_src={}", endpoint.ip(), endpoint.port()),
        ]);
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
            self.flush(vec![zone.clone(), format!("{first}{protocol}"), second.clone()]);
        }
    }

    /// The answer comes as an [`Input::Translated`].
    pub fn list_translated(&self, network: u16) {
        self.list(Some(provider_layout().nat_zone(network)), move |dump| {
            Input::Translated(network, dump.lines().filter_map(translation).collect())
        });
    }

    /// The answer comes as an [`Input::Open`].
    pub fn list_open(&self) {
        let at = SystemTime::now();
        self.list(None, move |dump| {
            Input::Open(Open {
                servers: within(dump, is_policy_zone).filter_map(marked_server).collect(),
                at,
            })
        });
    }

    /// The answer comes as an [`Input::Tracked`].
    pub fn list_tracked(&self) {
        self.list(None, |dump| {
            let ends = |line| values(line, "src=").filter_map(|it| it.parse().ok());
            let addresses = within(dump, is_policy_zone).flat_map(ends).collect();
            let routes = within(dump, is_service_zone).filter_map(udp_route).collect();
            Input::Tracked(Tracked { addresses, routes })
        });
    }

    /// Lists one zone, or all.
    fn list(&self, zone: Option<u16>, read: impl FnOnce(&str) -> Input + Send + 'static) {
        let (options, inbox) = (self.options.clone(), self.inbox.clone());
        tokio::spawn(async move {
            let zone = Vec::from_iter(zone.map(|zone| format!("zone={zone}")));
            if let Some(dump) = call(&options, "dpctl/dump-conntrack", zone).await {
                let _ = inbox.send(read(&dump)).await;
            }
        });
    }

    fn flush(&self, arguments: Vec<String>) {
        let options = self.options.clone();
        tokio::spawn(async move { call(&options, "dpctl/flush-conntrack", arguments).await });
    }
}

fn prefix(address: IpAddr) -> &'static str {
    if address.is_ipv4() { "ct_nw" } else { "ct_ipv6" }
}

/// On the kernel's datapath a flush stops at the first connection that is not TCP, UDP or ICMP. So TCP
/// and UDP have flushes of their own, beside that for all. One for ICMP would have to name each id.
const PROTOCOLS: [&str; 3] = [",ct_nw_proto=6", ",ct_nw_proto=17", ""];

async fn call(options: &Options, command: &str, arguments: Vec<String>) -> Option<String> {
    let Some(control) = Control::find(options) else {
        tracing::warn!(
            "cannot run {command}: ovs-vswitchd has no control socket in its run directory"
        );
        return None;
    };
    let outcome =
        control.call(command, &Vec::from_iter(arguments.iter().map(String::as_str))).await;
    outcome.inspect_err(|error| tracing::warn!(%error, "cannot run {command}")).ok()
}

/// The values of a key in a line such as `udp,orig=(src=A,dst=B,...),reply=(...),zone=1,mark=1`.
fn values<'a>(line: &'a str, key: &'a str) -> impl Iterator<Item = &'a str> {
    line.split([',', '(', ')']).filter_map(move |part| part.strip_prefix(key))
}

/// The lines of a dump whose zones pass.
fn within(dump: &str, passes: fn(u16) -> bool) -> impl Iterator<Item = &str> {
    dump.lines()
        .filter(move |line| values(line, "zone=").filter_map(|zone| zone.parse().ok()).any(passes))
}

fn marked_server(line: &str) -> Option<IpAddr> {
    let mark: u32 = values(line, "mark=").next()?.parse().ok()?;
    values(line, "dst=").next()?.parse().ok().filter(|_| mark >> ANSWER_MARK & 1 == 1)
}

fn udp_route(line: &str) -> Option<Route> {
    let end = |address, port, direction| {
        let address = values(line, address).nth(direction)?.parse().ok()?;
        Some(SocketAddr::new(address, values(line, port).nth(direction)?.parse().ok()?))
    };
    let (service, endpoint) = (end("dst=", "dport=", 0)?, end("src=", "sport=", 1)?);
    (line.starts_with("udp,") && service != endpoint).then_some(Route { service, endpoint })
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
