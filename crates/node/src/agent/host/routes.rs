//! The host's routes into the bridge.
//!
//! Each range has two routes: one in the main table for what the host forwards, and one in a table of
//! ours for what it sends itself. Their next hops have different MACs, which is how the flows tell the two apart.

use std::collections::BTreeSet;
use std::net::IpAddr;

use anyhow::Result;
use tenantflow::model::{Cidr, Family};

use super::names::{ORIGIN, VirtualIp};
use super::netfilter;
use crate::net::{MAIN_TABLE, Netlink, ROUTER, Route};

const ORIGIN_TABLE: u32 = 0x7466;

/// What the host must route, as the cluster's objects give it.
#[derive(Clone, PartialEq)]
pub struct Routing {
    /// The node's InternalIPs.
    pub addresses: Vec<IpAddr>,
    pub gateways: Vec<IpAddr>,
    /// Those of all pods and Services. In policy-only mode, the addresses of the bridge's pods.
    pub ranges: Vec<Cidr>,
    /// In that mode the other plugin has the gateways and the main table, and only the host's own packets come our way.
    pub is_policy_only: bool,
}

impl Routing {
    /// Gives the host's device `link` these routes and gateway addresses, and no others.
    pub async fn install(&self, netlink: &Netlink, link: u32, sources: &[IpAddr]) -> Result<()> {
        for family in Family::ALL {
            route(netlink, link, family, self, sources).await?;
        }
        netlink.keep_addresses(link, self.own_gateways()).await
    }

    fn own_gateways(&self) -> &[IpAddr] {
        if self.is_policy_only { &[] } else { &self.gateways }
    }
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
    let of_family = |list: &[IpAddr]| list.iter().copied().find(|&ip| Family::of(ip) == family);
    let mut wanted = BTreeSet::new();
    let mut ranges =
        Vec::from_iter(routing.ranges.iter().copied().filter(|range| range.family() == family));
    let mut tables = Vec::new();
    if let Some(gateway) = of_family(routing.own_gateways()) {
        netlink.add_address(link, gateway, family.bits()).await?;
        ranges.push(VirtualIp::Hairpin.address(family).into());
        tables.push((MAIN_TABLE, VirtualIp::ForwardingHop, ROUTER));
    }
    if !tables.is_empty() || routing.is_policy_only && !ranges.is_empty() {
        tables.push((ORIGIN_TABLE, VirtualIp::OriginHop, ORIGIN));
    }
    for (table, hop, mac) in tables {
        let via = hop.address(family);
        netlink.add_neighbour(link, via, mac).await?;
        wanted.extend(ranges.iter().map(|&to| Route {
            table,
            to,
            via,
            source: of_family(sources),
        }));
    }
    let present = netlink.routes(link, family).await?;
    let destination = |route: &Route| (route.table, route.to);
    let [wanted_destinations, present_destinations] =
        [&wanted, &present].map(|routes| BTreeSet::from_iter(routes.iter().map(destination)));
    for &route in present.iter().filter(|route| !wanted_destinations.contains(&destination(route)))
    {
        netlink.delete_route(link, route).await?;
    }
    if wanted.is_empty() {
        return Ok(());
    }
    // One that fails must not keep the others out.
    let mark = Some((netfilter::ORIGINATED, netfilter::MARK_MASK));
    let mut outcome = netlink.set_mark_rule(family, ORIGIN_TABLE, mark).await;
    for &route in wanted.difference(&present) {
        outcome = outcome.and(if present_destinations.contains(&destination(&route)) {
            netlink.replace_route(link, route).await
        } else {
            netlink.add_route(link, route).await
        });
    }
    outcome
}

/// Removes the routing rules. The routes go with the host's device.
pub async fn remove_rules(netlink: &Netlink) -> Result<()> {
    let outcome = netlink.set_mark_rule(Family::V4, ORIGIN_TABLE, None).await;
    if !std::fs::exists("/proc/sys/net/ipv6")? {
        return outcome;
    }
    outcome.and(netlink.set_mark_rule(Family::V6, ORIGIN_TABLE, None).await)
}
