//! The bridge, its tunnel and host ports, and the host's way into it.

mod netfilter;

use std::collections::BTreeSet;
use std::mem::take;
use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tenantflow::backend::Remote;
use tenantflow::backend::ovsdb::{Client, FailMode, PortSpec, Vswitch};
use tenantflow::model::{Cidr, Family, Mac};
use tokio::sync::watch;
use tokio::task::spawn_blocking;

use super::settings::Settings;
use super::{Inbox, Input, RETRY};
use crate::net::{MAIN_TABLE, Netlink, ROUTER, Route, Veth};
use crate::retry;
use crate::sandbox::Sandbox;
use netfilter::Netfilter;

/// The host's end of the host port, and the bridge's.
const DEVICE: &str = "tenantflow0";
pub const PORT: &str = "tf-host";
pub const MAC: Mac = Mac([0x0a, 0x74, 0x66, 0, 0, 2]);

/// The next hop of the packets that the host itself sends. A mark and a routing rule keep them apart
/// from those that it forwards, which no source address could: it may have masqueraded them.
pub const ORIGIN: Mac = Mac([0x0a, 0x74, 0x66, 0, 0, 3]);
const ORIGIN_TABLE: u32 = 0x7466;

/// How often all is checked, in case someone has changed it.
const INSPECTION: Duration = Duration::from_secs(10);

/// What a link loses to the pods' MTU. Geneve over IPv6 takes 70 bytes, and the rest is a margin.
const OVERHEAD: u32 = 100;
const LEAST_OVERHEAD: u32 = 70;
/// The least that IPv6 takes.
const LEAST_MTU: u32 = 1280;
const USUAL_LINK_MTU: u32 = 1500;

/// The addresses that stand for the bridge.
#[derive(Clone, Copy)]
pub enum Virtual {
    ForwardingHop = 1,
    OriginHop = 2,
    /// The source of what a Service sends back by the port that it came from.
    Hairpin = 3,
}

impl Virtual {
    pub fn address(self, family: Family) -> IpAddr {
        match family {
            Family::V4 => [169, 254, 116, self as u8].into(),
            Family::V6 => [0xfd74, 0x6600, 0, 0, 0, 0, 0, self as u16].into(),
        }
    }
}

#[derive(Clone, PartialEq)]
pub struct Routing {
    /// The node's InternalIPs.
    pub addresses: Vec<IpAddr>,
    pub gateways: Vec<IpAddr>,
    /// Those of all pods and Services.
    pub ranges: Vec<Cidr>,
}

/// Touches nothing until there is a first [`Routing`].
pub async fn keep(
    settings: Settings,
    vswitch: Vswitch,
    mut wanted: watch::Receiver<Option<Routing>>,
    inbox: Inbox,
) {
    let mut netfilter = Netfilter::default();
    loop {
        let (routing, mut pause) = (wanted.borrow_and_update().clone(), INSPECTION);
        if let Some(routing) = routing {
            let outcome = set_up(&settings, &vswitch, &routing, &mut netfilter).await;
            if outcome.is_err() {
                pause = RETRY;
            }
            let _ = inbox.send(Input::Host(outcome.map_err(|error| format!("{error:#}")))).await;
        }
        if let Ok(Err(_)) = tokio::time::timeout(pause, wanted.changed()).await {
            return;
        }
    }
}

/// Returns the pods' MTU.
async fn set_up(
    settings: &Settings,
    vswitch: &Vswitch,
    routing: &Routing,
    netfilter: &mut Netfilter,
) -> Result<u32> {
    let name = &settings.bridge;
    let datapath = match &settings.datapath {
        Some(datapath) => datapath.clone(),
        None => vswitch.usual_datapath().await?,
    };
    vswitch.add_bridge(name, &datapath).await?;
    let bridge = vswitch.bridge(name).await?;
    ensure!(
        bridge.fail_mode == FailMode::Secure,
        "bridge {name} would forward everything after a restart; run `ovs-vsctl set-fail-mode {name} secure`"
    );

    let (netlink, userspace) = (Netlink::open(None)?, bridge.is_userspace());
    let (mut sources, mut link_mtus) = (Vec::new(), Vec::new());
    for &address in &routing.addresses {
        if let Some(link) = netlink.link_at(address).await? {
            sources.push(address);
            link_mtus.extend(netlink.mtu(link).await?);
        }
    }
    sources.extend(&routing.gateways);
    let link_mtu = link_mtus.into_iter().min().unwrap_or(USUAL_LINK_MTU);
    let mut most = pod_mtu(link_mtu);
    // Pods keep the MTU that they started with, and the bridge cannot make a packet fit one.
    let has_pods = bridge.interfaces.iter().any(|port| Sandbox::read(port).is_some());
    if let Some((device, _)) = netlink.link(DEVICE).await?.filter(|_| has_pods) {
        most = most.min(netlink.mtu(device).await?.unwrap_or(most));
    }
    let mtu = settings.mtu.unwrap_or(most);

    let veth = Veth { outer: PORT, inner: DEVICE, mac: MAC, mtu, namespace: None, userspace };
    let is_intact = netlink.link(DEVICE).await?.is_some_and(|(_, mac)| mac == MAC.0)
        && netlink.link(PORT).await?.is_some();
    let has_port = is_intact && bridge.ofport(PORT).is_some();
    if !has_port {
        // The switch does not open a device again that has come back under its port's name.
        vswitch.remove_port(name, PORT).await?;
    }
    if !is_intact {
        netlink.delete_link(PORT).await?;
        netlink.delete_link(DEVICE).await?;
        netlink.add_veth(&veth).await?;
    }
    let link = netlink.start_veth(&veth, &netlink).await?;

    let ((kind, port), tunnel) = (settings.tunnel(), settings.tunnel_name());
    let spec = PortSpec::new(&tunnel).with_type(kind).with_option("dst_port", port.to_string());
    let spec = spec
        .with_option("local_ip", "flow")
        .with_option("remote_ip", "flow")
        .with_option("key", "flow");
    if !has_port {
        vswitch.add_port(name, &PortSpec::new(PORT)).await?;
    }
    if bridge.ofport(&tunnel).is_none() {
        vswitch.add_port(name, &spec).await?;
    }
    // The plugin adds the filter, but a pod may be older than this plugin.
    for port in bridge.interfaces.iter().filter(|port| Sandbox::read(port).is_some()) {
        let filtered = netlink.filter_port(&port.name, userspace).await;
        filtered.unwrap_or_else(|error| tracing::warn!("{error:#}"));
    }
    // The rules come before the routes, so that the host's own packets always have their mark.
    let (mut rules, addresses, masquerade) =
        (take(netfilter), sources.clone(), settings.masquerade);
    let install = move || rules.install(&addresses, masquerade).map(|()| rules);
    *netfilter = spawn_blocking(install).await??;
    if settings.masquerade {
        // That of IPv6 is left alone, as a host that forwards stops heeding router advertisements.
        let path = "/proc/sys/net/ipv4/ip_forward";
        if std::fs::read_to_string(path).is_ok_and(|value| value.trim() == "0") {
            std::fs::write(path, "1").with_context(|| format!("cannot write {path}"))?;
        }
    }
    for family in Family::ALL {
        route(&netlink, link, family, routing, &sources).await?;
    }
    netlink.keep_addresses(link, &routing.gateways).await?;
    // The pod network does without an uplink, so one that fails does not make the node unready.
    for (_, device) in &settings.uplinks {
        let added = async {
            netlink.start_uplink(device).await?;
            if bridge.ofport(device).is_none() {
                vswitch.add_port(name, &PortSpec::new(device)).await?;
            }
            anyhow::Ok(())
        };
        added
            .await
            .unwrap_or_else(|error| tracing::warn!("cannot add the uplink {device}: {error:#}"));
    }
    Ok(mtu)
}

fn pod_mtu(link_mtu: u32) -> u32 {
    let most = link_mtu.saturating_sub(LEAST_OVERHEAD);
    link_mtu.saturating_sub(OVERHEAD).max(most.min(LEAST_MTU)).min(65_000)
}

/// The host sends from the first of `sources`. That is its InternalIP if it has one in this family,
/// by which policies know it and to which pods send.
async fn route(
    netlink: &Netlink,
    link: u32,
    family: Family,
    routing: &Routing,
    sources: &[IpAddr],
) -> Result<()> {
    let of_family = |list: &[IpAddr]| list.iter().copied().find(|&it| Family::of(it) == family);
    let mut wanted = BTreeSet::new();
    if let Some(gateway) = of_family(&routing.gateways) {
        netlink.add_address(link, gateway, family.bits()).await?;
        for (table, hop, mac) in [
            (MAIN_TABLE, Virtual::ForwardingHop, ROUTER),
            (ORIGIN_TABLE, Virtual::OriginHop, ORIGIN),
        ] {
            let (via, hairpin) = (hop.address(family), Virtual::Hairpin.address(family));
            netlink.add_neighbour(link, via, mac).await?;
            let ranges = routing.ranges.iter().copied().filter(|range| range.family() == family);
            let route = |to| Route { table, to, via, source: of_family(sources) };
            wanted.extend(ranges.chain([hairpin.into()]).map(route));
        }
    }
    let present = netlink.routes(link, family).await?;
    let place = |route: &Route| (route.table, route.to);
    let [wanted_places, present_places] =
        [&wanted, &present].map(|routes| BTreeSet::from_iter(routes.iter().map(place)));
    for &route in present.iter().filter(|route| !wanted_places.contains(&place(route))) {
        netlink.delete_route(link, route).await?;
    }
    if wanted.is_empty() {
        return Ok(());
    }
    // One that fails must not keep the others out.
    let mark = Some((netfilter::ORIGINATED, netfilter::MARK_MASK));
    let mut outcome = netlink.set_mark_rule(family, ORIGIN_TABLE, mark).await;
    for &route in wanted.difference(&present) {
        outcome = outcome.and(if present_places.contains(&place(&route)) {
            netlink.replace_route(link, route).await
        } else {
            netlink.add_route(link, route).await
        });
    }
    outcome
}

/// Takes away all that [`keep`] has added. It goes on past an error, and returns the first.
pub async fn remove(settings: &Settings) -> Result<()> {
    let vswitch = Vswitch::new(Client::new(Remote::database()));
    let mut outcome = match vswitch.remove_bridge(&settings.bridge).await {
        // A node may have no switch.
        Err(tenantflow::backend::ovsdb::Error::Connect(_)) => Ok(()),
        outcome => outcome.map_err(Into::into),
    };
    let netlink = Netlink::open(None)?;
    // Its addresses, neighbours and routes go with it.
    outcome = outcome.and(netlink.delete_link(DEVICE).await);
    outcome = outcome.and(netlink.set_mark_rule(Family::V4, ORIGIN_TABLE, None).await);
    if std::fs::exists("/proc/sys/net/ipv6")? {
        outcome = outcome.and(netlink.set_mark_rule(Family::V6, ORIGIN_TABLE, None).await);
    }
    outcome.and(spawn_blocking(netfilter::remove).await?)
}

/// While the database is away, the last ports stand.
pub async fn watch_ports(bridge: String, vswitch: Vswitch, inbox: Inbox) {
    let mut watch = retry("watch the bridge", RETRY, || vswitch.watch(&bridge)).await;
    loop {
        match watch.next().await {
            Ok(bridge) => drop(inbox.send(Input::Ports(bridge)).await),
            Err(error) => tracing::debug!(%error, "cannot watch the bridge"),
        }
    }
}
