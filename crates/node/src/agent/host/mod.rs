//! The bridge, its tunnel and host ports, and the host's routes into it.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Result, ensure};
use tenantflow::backend::ovsdb::{FailMode, PortSpec, Vswitch};
use tenantflow::model::{Cidr, Family, Mac};
use tokio::sync::watch;

use super::settings::Settings;
use super::{Inbox, Input, RETRY};
use crate::net::{MAIN_TABLE, Netlink, ROUTER, Route, Veth};
use crate::retry;
use crate::sandbox::Sandbox;

/// The host's end of the host port, and the bridge's.
const DEVICE: &str = "tenantflow0";
pub const PORT: &str = "tf-host";
pub const MAC: Mac = Mac([0x0a, 0x74, 0x66, 0, 0, 2]);

/// The next hop of the packets that the host itself sends. A routing rule keeps them apart from
/// those that it forwards, which no source address could: it may have masqueraded them.
pub const ORIGIN: Mac = Mac([0x0a, 0x74, 0x66, 0, 0, 3]);
const ORIGIN_TABLE: u32 = 0x7466;

/// How often all is checked, in case someone has changed it.
const INSPECTION: Duration = Duration::from_secs(10);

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
    loop {
        let (routing, mut pause) = (wanted.borrow_and_update().clone(), INSPECTION);
        if let Some(routing) = routing {
            let outcome = set_up(&settings, &vswitch, &routing).await;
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

async fn set_up(settings: &Settings, vswitch: &Vswitch, routing: &Routing) -> Result<()> {
    let name = &settings.bridge;
    vswitch.add_bridge(name, &settings.datapath).await?;
    let bridge = vswitch.bridge(name).await?;
    ensure!(
        bridge.fail_mode == FailMode::Secure,
        "bridge {name} would forward everything after a restart; run `ovs-vsctl set-fail-mode {name} secure`"
    );

    let (netlink, userspace) = (Netlink::open(None)?, bridge.is_userspace());
    let veth = Veth {
        outer: PORT,
        inner: DEVICE,
        mac: MAC,
        mtu: settings.mtu,
        namespace: None,
        userspace,
    };
    if netlink.link(DEVICE).await?.is_none() {
        netlink.add_veth(&veth).await?;
    }
    let link = netlink.start_veth(&veth, &netlink).await?;

    let ((kind, port), tunnel) = (settings.tunnel(), settings.tunnel_name());
    let spec = PortSpec::new(&tunnel).with_type(kind).with_option("dst_port", port.to_string());
    let spec = spec
        .with_option("local_ip", "flow")
        .with_option("remote_ip", "flow")
        .with_option("key", "flow");
    for (port, spec) in [(PORT, PortSpec::new(PORT)), (&tunnel, spec)] {
        if bridge.ofport(port).is_none() {
            vswitch.add_port(name, &spec).await?;
        }
    }
    // The plugin adds the filter, but a pod may be older than this plugin.
    for port in bridge.interfaces.iter().filter(|port| Sandbox::read(port).is_some()) {
        let filtered = netlink.filter_port(&port.name, userspace).await;
        filtered.unwrap_or_else(|error| tracing::warn!("{error:#}"));
    }
    for &gateway in &routing.gateways {
        route(&netlink, link, gateway, &routing.ranges).await?;
    }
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
    Ok(())
}

async fn route(netlink: &Netlink, link: u32, gateway: IpAddr, ranges: &[Cidr]) -> Result<()> {
    let (family, mut wanted) = (Family::of(gateway), BTreeSet::new());
    netlink.add_address(link, gateway, family.bits()).await?;
    for (table, hop, mac) in
        [(MAIN_TABLE, Virtual::ForwardingHop, ROUTER), (ORIGIN_TABLE, Virtual::OriginHop, ORIGIN)]
    {
        let (via, hairpin) = (hop.address(family), Virtual::Hairpin.address(family));
        netlink.add_neighbour(link, via, mac).await?;
        let ranges =
            ranges.iter().copied().filter(|it| it.family() == family).chain([hairpin.into()]);
        wanted.extend(ranges.map(|to| Route { table, to, via, source: Some(gateway) }));
    }
    let present = netlink.routes(link, family).await?;
    for &route in present.difference(&wanted) {
        netlink.delete_route(link, route).await?;
    }
    // One that fails must not keep the others out.
    let mut outcome = netlink.add_local_rule(family, ORIGIN_TABLE).await;
    for &route in wanted.difference(&present) {
        outcome = outcome.and(netlink.add_route(link, route).await);
    }
    outcome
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
