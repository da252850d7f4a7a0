//! Closes a logical port in the pod ranges until its pod is planned.
//!
//! A new port is in no group, so only an ACL of its switch governs it from the start, and a match
//! cannot ask for the ports outside a group. So the switch drops what any port sends from the pod
//! ranges or gets for them, and the ports that are known are exempt at the next priority.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use tenantflow_model::{Cidr, Diagnostic, Pod, Side};

use super::expression::{End, Match, Name};
use super::ports::{Ports, primary_name};
use super::rows::{Acl, Rows, Seat, Verdict};
use super::settings::fits;
use super::world::World;
use super::{Role, Settings, guards};
use crate::util::prefix::{covers, outermost};

/// Tells which of the integrator's logical ports wait for a pod.
#[derive(Debug, PartialEq, Eq)]
pub struct PodPorts {
    ranges: Vec<Cidr>,
    /// The nodes' addresses, their gateways' included.
    nodes: Vec<Cidr>,
    patterns: [String; 2],
    /// The names of the integrator's ports for the zone's pods.
    planned: BTreeSet<String>,
    /// Those for the pods of other zones, each with its pod's addresses.
    elsewhere: BTreeMap<String, Vec<IpAddr>>,
}

impl PodPorts {
    /// Whether it is the name of the port of one of the zone's pods.
    pub fn is_planned(&self, name: &str) -> bool {
        self.planned.contains(name)
    }

    /// Whether a pod of another zone has this port and address. The name alone does not tell, as
    /// the port may be that of the pod's successor in this zone.
    pub fn is_elsewhere(&self, name: &str, address: IpAddr) -> bool {
        self.elsewhere.get(name).is_some_and(|addresses| addresses.contains(&address))
    }

    /// Whether a pod's port can have this name. No pod will ever be planned for another.
    pub fn may_be_named(&self, name: &str) -> bool {
        self.patterns.iter().any(|pattern| fits(pattern, name))
    }

    /// Whether the address is in the pod ranges, and is no node's.
    pub fn may_have(&self, address: IpAddr) -> bool {
        covers(&self.ranges, address.into()) && !covers(&self.nodes, address.into())
    }

    /// Whether a subnet has addresses of the pod ranges.
    pub fn overlaps(&self, subnet: Cidr) -> bool {
        self.ranges.iter().any(|range| range.overlaps(subnet))
    }
}

/// `nodes` has the group of each node's pods, and the node's addresses.
pub(super) fn add(
    nodes: &[guards::NodeRows],
    world: &World,
    ports: &Ports,
    rows: &mut Rows,
) -> Option<Diagnostic> {
    let (settings, ranges) = (rows.settings, outermost(world.cluster.pod_cidrs().iter().copied()));
    if ranges.is_empty() {
        return None;
    }
    let is_elsewhere = |pod: &&Pod| pod.node.is_some() && !settings.has_node(pod.node.as_deref());
    let elsewhere = world.cluster.pods().filter(is_elsewhere);
    let elsewhere = elsewhere
        .map(|pod| (primary_name(settings, &pod.namespace, &pod.name), pod.addresses.clone()));
    let own = ports.by_name.iter().filter(|(_, port)| !port.is_ours).map(|(name, _)| name.clone());
    let pod_ports = PodPorts {
        ranges: ranges.clone(),
        nodes: outermost(world.nodes().into_values().flatten()),
        patterns: [settings.port_name.clone(), settings.attachment_name.clone()],
        planned: own.collect(),
        elsewhere: elsewhere.collect(),
    };
    let meaning = "ports in the pod ranges whose pod is not planned";
    let unplanned = rows.group_in_role(meaning, Role::Unplanned(Arc::new(pod_ports)));
    for side in Side::ALL {
        rows.acl(&unplanned, &guards::first(settings, side, Verdict::Drop, meaning), [Match::Ip]);
    }
    if !settings.closes_new_ports {
        let message =
            "a new logical port is closed only from the next time that the plan is applied";
        let help = "unset default_acl_drop, and give your ACLs that drop a priority above 1";
        return Some(Diagnostic::warning("new-ports-open", message).with_help(help));
    }

    let (seat, verdict) = floor(settings);
    let above = Seat { priority: seat.priority + 1, ..seat };
    let set = rows.addresses("the pod ranges", &ranges);
    let meaning = "ports that wait for no pod";
    let exempt = rows.group_in_role(meaning, Role::Exempt);
    for side in Side::ALL {
        let own = |set: &Name| Match::address(End::subject(side), std::slice::from_ref(set));
        let origin = "a new port is closed until its pod is planned";
        rows.acl_on_switches(&unplanned, &Acl::new(side, seat, Verdict::Drop, origin), &own(&set));
        rows.acl(&exempt, &Acl::new(side, above, verdict, meaning), [own(&set)]);
        // A management port works from its creation too.
        for node in nodes {
            if node.addresses.iter().any(|&address| covers(&ranges, address)) {
                let acl = Acl::new(side, above, verdict, "a node's address is no new pod's");
                rows.acl_on(&Rows::key_of(&node.group), &acl, &own(&node.set));
            }
        }
    }
    None
}

/// Where the ACL that drops goes, and the verdict that exempts a port from it and from no other ACL.
fn floor(settings: &Settings) -> (Seat, Verdict) {
    match (*settings.tiers.start(), *settings.tiers.end()) {
        (first, last) if first < last => {
            (Seat { tier: first, priority: *settings.priorities.start() }, Verdict::Pass)
        }
        (_, 0) => (Seat { tier: 0, priority: 0 }, Verdict::AllowUntracked),
        (_, only) => (Seat { tier: only - 1, priority: 0 }, Verdict::Pass),
    }
}
