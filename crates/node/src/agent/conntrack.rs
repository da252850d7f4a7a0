//! What the agent asks of the connection tracker. None of it holds an update back.

use std::collections::HashSet;
use std::net::IpAddr;
use std::time::SystemTime;

use tenantflow::backend::{Control, Options};

use super::cluster::Route;
use super::pipeline::{ANSWER_MARK, POLICY_ZONE, SERVICE_ZONE};
use super::{Inbox, Input};

/// The servers of the connections that DNS answers had let open, at one time.
pub struct Open {
    pub servers: HashSet<IpAddr>,
    pub at: SystemTime,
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
        let source = format!("{}_src={address}", prefix(address));
        self.flush(vec![source.clone()]);
        self.flush(vec![String::new(), source]);
    }

    /// A UDP client that keeps sending would otherwise never get another endpoint.
    pub fn forget_route(&self, Route { service, endpoint }: Route) {
        let (ct, address, port) = (prefix(service.ip()), service.ip(), service.port());
        self.flush(vec![
            format!("zone={SERVICE_ZONE}"),
            format!("{ct}_dst={address},ct_nw_proto=17,ct_tp_dst={port}"),
            format!("{ct}_src={},ct_tp_src={}", endpoint.ip(), endpoint.port()),
        ]);
    }

    /// The answer comes as an [`Input::Open`].
    pub fn list_open(&self) {
        let (options, inbox, at) = (self.options.clone(), self.inbox.clone(), SystemTime::now());
        tokio::spawn(async move {
            let zone = vec![format!("zone={POLICY_ZONE}")];
            if let Some(dump) = call(&options, "dpctl/dump-conntrack", zone).await {
                let servers = dump.lines().filter_map(marked_server).collect();
                let _ = inbox.send(Input::Open(Open { servers, at })).await;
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

async fn call(options: &Options, command: &str, arguments: Vec<String>) -> Option<String> {
    let Some(control) = Control::find(options) else {
        tracing::warn!("cannot run {command}: ovs-vswitchd has no pidfile in its run directory");
        return None;
    };
    let outcome =
        control.call(command, &Vec::from_iter(arguments.iter().map(String::as_str))).await;
    outcome.inspect_err(|error| tracing::warn!(%error, "cannot run {command}")).ok()
}

/// Reads a line such as `udp,orig=(src=A,dst=B,...),reply=(...),zone=1,mark=1`.
fn marked_server(line: &str) -> Option<IpAddr> {
    let value = |key| line.split(',').find_map(|part: &str| part.strip_prefix(key));
    let mark: u32 = value("mark=")?.parse().ok()?;
    value("dst=")?.parse().ok().filter(|_| mark >> ANSWER_MARK & 1 == 1)
}
