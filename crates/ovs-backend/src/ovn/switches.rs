//! Sorts the integrator's logical switches and ports by what they are to a plan.
//!
//! A port can appear in OVN before the planner hears of its pod. This module finds such ports, so
//! that they stay closed until their policy is planned, and finds the ports that must never be
//! closed. It does no I/O.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::net::IpAddr;

use tenantflow_cluster::Cidr;
use tenantflow_compile::ovn::{Datum, Key, Plan, PodPorts, Role, Table};

use super::hazard::Hazard;
use super::replica::{OWNER, Replica, Stored};

/// The UUIDs of the rows that a plan's [`Role`]s stand for.
#[derive(Default)]
pub(super) struct Switches<'a> {
    /// The switches that have pods, or may get some.
    pub for_pods: HashSet<&'a str>,
    pub unplanned: Vec<&'a String>,
    pub exempt: Vec<&'a String>,
}

/// What an integrator's logical port is to policy.
enum PortClass {
    /// A known pod's port, or one that will never be a pod's.
    Exempt,
    /// A port with a pod's kind of name and address.
    Unplanned,
    /// One with such a name and no address yet. Only the switch's ACLs govern it.
    Unaddressed,
}

impl<'a> Switches<'a> {
    pub fn new(plan: &Plan, replica: &'a Replica) -> Self {
        let mut found = Self::default();
        let pods = plan.rows().find_map(|(_, row)| match row.role()? {
            Role::Unplanned(pods) => Some(pods),
            Role::Exempt | Role::OnSwitches => None,
        });
        let Some(pods) = pods else { return found };
        let router_ports = replica.integrators(Table::RouterPort).map(|(_, port)| port);
        let router_ports =
            HashMap::from_iter(router_ports.filter_map(|port| Some((port.text("name")?, port))));
        for (uuid, switch) in replica.integrators(Table::Switch) {
            let ports = switch.ports().filter_map(|uuid| replica.rows.get_key_value(uuid));
            if only_links_routers(ports.clone().map(|(_, port)| port), &router_ports, pods) {
                continue;
            }
            found.for_pods.insert(uuid);
            for (uuid, port) in ports {
                match classify(port, pods) {
                    PortClass::Exempt => found.exempt.push(uuid),
                    PortClass::Unplanned => found.unplanned.push(uuid),
                    PortClass::Unaddressed => {}
                }
            }
        }
        // Another owner may plan a pod that ours has not heard of. Its exemption overrides the ACLs
        // that we have on the switch, but would not override those of the group.
        let mut owners = replica.rows.values().filter_map(|row| row.external_id(OWNER));
        let closes_switches = || plan.rows().any(|(_, row)| row.role() == Some(&Role::OnSwitches));
        if !found.unplanned.is_empty()
            && closes_switches()
            && owners.any(|owner| owner != replica.owner)
        {
            found.unplanned.clear();
        }
        found
    }
}

/// Whether a switch has no workload, and is routed, but not for the pod ranges. A join or transit
/// switch gains a port with each node, which must carry the pods' traffic at once.
fn only_links_routers<'a>(
    mut ports: impl Iterator<Item = &'a Stored> + Clone,
    router_ports: &HashMap<&str, &Stored>,
    pods: &PodPorts,
) -> bool {
    let peers =
        ports.clone().filter_map(|port| router_ports.get(port.value("options", "router-port")?));
    let subnets = peers.flat_map(|peer| peer.members("networks"));
    let mut subnets = subnets.filter_map(|text| {
        let (address, length) = text.split_once('/')?;
        Cidr::new(address.parse().ok()?, length.parse().ok()?).ok()
    });
    !ports.any(Stored::is_workload)
        && subnets.clone().next().is_some()
        && !subnets.any(|subnet| pods.overlaps(subnet))
}

fn classify(port: &Stored, pods: &PodPorts) -> PortClass {
    let name = port.text("name").unwrap_or_default();
    if !port.is_workload() || pods.is_planned(name) || !pods.may_be_named(name) {
        return PortClass::Exempt;
    }
    let entries = port.members("addresses").chain(port.members("port_security"));
    let mut words = entries.flat_map(|entry| entry.split([' ', ',', '/']));
    let mut addresses = words.clone().filter_map(|word| word.parse::<IpAddr>().ok());
    if addresses.clone().any(|address| pods.may_have(address) && !pods.is_elsewhere(name, address))
    {
        PortClass::Unplanned
    } else if addresses.next().is_some() || words.any(|word| word == "unknown") {
        PortClass::Exempt
    } else {
        PortClass::Unaddressed
    }
}

/// The hazards that let denied traffic through, on the switches that have ports of the plan's pods.
pub(super) fn bypasses(plan: &Plan, replica: &Replica) -> BTreeSet<Hazard> {
    let bypass_in = |row: &Stored| row.hazard.filter(|hazard| hazard.is_bypass());
    let all_pods = plan.rows().find_map(|(_, row)| row.takes_ports_leaving());
    let all_pods =
        all_pods.and_then(|id| plan.get(&Key { table: Table::PortGroup, id: id.into() }));
    let Some(Datum::Ports(names)) = all_pods.and_then(|group| group.get("ports")) else {
        return BTreeSet::new();
    };
    let global = Hazard::of_global(&replica.options);
    let mut found = BTreeSet::from_iter(global.filter(|hazard| hazard.is_bypass()));
    if !replica.rows.values().any(|row| bypass_in(row).is_some()) {
        return found;
    }

    let is_pods = |uuid: &String| {
        let name = replica.rows.get(uuid).and_then(|port| port.text("name"));
        name.is_some_and(|name| names.contains(name))
    };
    let of_table = |table| replica.rows.values().filter(move |row| row.table == table);
    let switches =
        Vec::from_iter(of_table(Table::Switch).filter(|switch| switch.ports().any(is_pods)));
    // A group's ACLs apply to the whole of each switch on which it has a port.
    let ports = HashSet::<_>::from_iter(switches.iter().flat_map(|switch| switch.ports()));
    let groups =
        of_table(Table::PortGroup).filter(|group| group.ports().any(|port| ports.contains(port)));
    for holder in switches.iter().copied().chain(groups) {
        let acls = holder.members("acls").filter_map(|uuid| replica.rows.get(uuid));
        found.extend(acls.chain([holder]).filter_map(bypass_in));
    }
    found
}
