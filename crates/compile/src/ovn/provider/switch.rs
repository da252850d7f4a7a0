//! Plans a provider network's logical switch, and the ports of the pods that are attached to it.
//! OVN's own port security holds each pod to its addresses, and ACLs add what that leaves out.

use std::collections::BTreeSet;
use std::net::IpAddr;

use tenantflow_cluster::provider::{PodPort, Segment};
use tenantflow_cluster::{Kind, ObjectKey, Side, Tenant};

use super::unsupported;
use crate::ovn::expression::{End, Match};
use crate::ovn::ports::further_name;
use crate::ovn::rows::{Rows, Verdict};
use crate::ovn::tenancy::Codes;
use crate::ovn::{Datum, Key, Row, Table};
use crate::util::digest::Digest;
use crate::util::prefix::subtract;

pub(super) fn add(segment: &Segment, is_separated: bool, rows: &mut Rows) -> Key {
    let origin = ObjectKey::new(Kind::ProviderNetwork, &segment.network).to_string();
    let name = rows.name("network", &origin);
    let switch = rows.named(Table::Switch, &name, Row::new(&origin));
    let uplink = Row::new(&origin).text("type", "localnet").set("addresses", ["unknown"]);
    let uplink = uplink.map("options", [("network_name", &segment.physical_network)]);
    let uplink = uplink.with("tag_request", Datum::Optional(segment.vlan.map(i64::from)));
    // ovn-northd keeps a port's tag when the request goes, so another VLAN gets another port.
    let suffix = segment.vlan.map_or("uplink".to_owned(), |vlan| format!("vlan{vlan}"));
    let uplink = rows.named(Table::SwitchPort, name.and(&suffix), uplink);
    rows.refer(&switch, uplink);

    let mut attached = Vec::new();
    for port in segment.ports.iter().filter(|port| !port.is_routed) {
        let name = further_name(rows.settings, &port.pod, &segment.network, &port.interface);
        if rows.ports.by_name.get(&name).is_some_and(|port| port.is_ours)
            && let Some(row) = attachment(segment, port, rows)
        {
            let key = rows.named(Table::SwitchPort, &name, row);
            rows.refer(&switch, key);
            attached.push((name, &port.tenant));
        }
    }
    guard(segment, &origin, &attached, rows);
    if is_separated {
        separate(segment, &origin, &attached, rows);
    }
    switch
}

fn attachment(segment: &Segment, port: &PodPort, rows: &mut Rows) -> Option<Row> {
    // OVN lets router advertisements by all ACLs. Port security stops them if it has no IPv6 address.
    let bars_ipv6 = segment.port_security && !rows.settings.allow_router_advertisements;
    let is_kept = |address: &&IpAddr| address.is_ipv4() || !bars_ipv6;
    if !port.addresses.iter().chain(&port.pairs).all(|address| is_kept(&address)) {
        let message = format!(
            "OVN cannot keep {:?} from sending router advertisements, so it gets no IPv6 there",
            port.interface
        );
        let help = "allow router advertisements in the settings for OVN, if the provider filters them or all attached tenants are trusted";
        rows.diagnostics.push(unsupported(port.pod.clone(), message).with_help(help));
    }
    let list = |addresses: &[IpAddr]| {
        String::from_iter(addresses.iter().filter(is_kept).map(|address| format!(" {address}")))
    };
    let own = format!("{}{}", port.mac, list(&port.addresses));
    let pairs = list(&port.pairs);
    let row = Row::new(format_args!("{}, interface {:?}", port.pod, port.interface));
    // Port security with no address would allow them all.
    port.addresses.iter().any(|address| is_kept(&address)).then(|| match segment.port_security {
        true => row.set("addresses", [&own]).set("port_security", [own + &pairs]),
        false => row.set("addresses", [&own, "unknown"]),
    })
}

/// What port security leaves to ACLs.
fn guard(segment: &Segment, origin: &str, attached: &[(String, &Tenant)], rows: &mut Rows) {
    let meaning = format!("pods that are attached to {origin}");
    let group = rows.group(&meaning, attached.iter().map(|(name, _)| name));
    if segment.port_security {
        rows.forbid(&group, Side::Egress, &meaning, Match::Steering);
    }
    let carried = Match::Any(vec![Match::Ip, Match::Arp]);
    rows.acl(&group, &rows.last(Side::Egress, Verdict::Allow, &meaning), [carried]);
    rows.acl(&group, &rows.last(Side::Egress, Verdict::Drop, &meaning), []);

    let routers = segment.routers.iter().flat_map(|router| &router.addresses);
    let pods = segment.ports.iter().flat_map(|port| port.addresses.iter().chain(&port.pairs));
    let held = routers.chain(pods).chain(segment.floating.iter().map(|floating| &floating.address));
    let meaning = format!("the free addresses of {origin}");
    let free =
        rows.addresses(&meaning, &subtract(segment.pool_prefixes(), held.map(|&ip| ip.into())));
    rows.forbid(&group, Side::Ingress, &meaning, Match::address(End::Source, &[free]));
}

/// A router carries nothing between its own pods and another tenant's attached ones.
fn separate(segment: &Segment, origin: &str, attached: &[(String, &Tenant)], rows: &mut Rows) {
    let routed = segment.routers.iter().map(|router| &router.tenant);
    let tenants = routed.chain(attached.iter().map(|(_, tenant)| *tenant));
    let tenants = Vec::from_iter(BTreeSet::from_iter(tenants));
    let codes = Codes::new(tenants.iter().map(|tenant| Digest::of(&tenant.to_string())));
    for bit in (0..codes.width).filter(|_| !attached.is_empty()) {
        let has = |tenant| tenants.binary_search(&tenant).is_ok_and(|at| codes.has(at, bit));
        let meaning = format!("attached pods of {origin} whose tenant has bit {bit}");
        let having = attached.iter().filter(|(_, tenant)| has(tenant));
        let group = rows.group(&meaning, having.map(|(name, _)| name));

        let routers = segment.routers.iter().filter(|router| !has(&router.tenant));
        let prefixes = routers.clone().flat_map(|router| &router.prefixes);
        let routed = Vec::from_iter(prefixes.map(|prefix| prefix.cidr));
        let floating =
            segment.floating.iter().filter(|port| !has(&port.tenant)).map(|port| &port.address);
        let translated =
            routers.flat_map(|router| &router.addresses).chain(floating).map(|&ip| ip.into());
        let sources = Vec::from_iter(translated.chain(routed.iter().copied()));
        for (side, addresses) in [(Side::Egress, routed), (Side::Ingress, sources)] {
            let meaning = format!("{side} by the routers on {origin} whose tenant lacks bit {bit}");
            let others = Match::address(End::peer(side), &[rows.addresses(&meaning, &addresses)]);
            let origin = "tenancy keeps attached pods from other tenants' routers";
            rows.forbid(&group, side, origin, others);
        }
    }
}
