//! Closes a logical port in the pod ranges until its pod is planned.
//!
//! A new port is in no group, so only an ACL of its switch governs it from the start, and a match
//! cannot ask for the ports outside a group. So the switch drops what any port sends from the pod
//! ranges or gets for them, and the ports that are known are exempt at the next priority.

use tenantflow_cluster::{Code, Diagnostic, Side};

use super::expression::{End, Match, Name};
use super::guards::NodeRows;
use super::ports::primary_name;
use super::rows::{Acl, Position, Rows, Verdict};

use super::index::ClusterIndex;
use super::{PodPorts, Role, Settings};
use crate::util::prefix::{covers, outermost};

/// `nodes` has the group of each node's pods, and the node's addresses.
pub(super) fn add(nodes: &[NodeRows], index: &ClusterIndex, rows: &mut Rows) {
    let _span = tracing::debug_span!("close_new_ports").entered();
    let settings = rows.settings;
    let ranges = outermost(index.cluster.pod_cidrs().iter().copied());
    if ranges.is_empty() {
        return;
    }
    let own =
        rows.ports.by_name.iter().filter(|(_, port)| !port.is_ours).map(|(name, _)| name.clone());
    let mut pod_ports = PodPorts {
        ranges: ranges.clone(),
        nodes: outermost(index.nodes().into_values().flatten()),
        patterns: [settings.port_name.clone(), settings.attachment_name.clone()],
        planned: own.collect(),
        elsewhere: Default::default(),
    };
    for pod in index.cluster.pods().filter(|pod| settings.is_elsewhere(pod)) {
        let name = primary_name(settings, &pod.namespace, &pod.name);
        pod.addresses.iter().for_each(|&address| pod_ports.count_elsewhere(&name, address, true));
    }
    let meaning = "ports in the pod ranges whose pod is not planned";
    let unplanned = rows.group_in_role(meaning, Role::Unplanned(Box::new(pod_ports)));
    rows.uses.guards.unplanned = Some(unplanned.clone());
    for side in Side::ALL {
        rows.forbid(&unplanned, side, meaning, Match::Ip);
    }
    if !settings.closes_new_ports {
        let message =
            "a new logical port is closed only from the next time that the plan is applied";
        let help = "unset default_acl_drop, and give your ACLs that drop a priority above 1";
        return rows
            .diagnostics
            .push(Diagnostic::warning(Code::NewPortsOpen, message).with_help(help));
    }

    let (position, verdict) = floor(settings);
    let above = Position { priority: position.priority + 1, ..position };
    let set = rows.addresses("the pod ranges", &ranges);
    let meaning = "ports that wait for no pod";
    let exempt = rows.group_in_role(meaning, Role::Exempt);
    for side in Side::ALL {
        let own = |set: &Name| Match::address(End::subject(side), std::slice::from_ref(set));
        let origin = "a new port is closed until its pod is planned";
        let closed = Acl::new(side, position, Verdict::Drop, origin);
        rows.acl_on_switches(&unplanned, &closed, &own(&set));
        rows.acl(&exempt, &Acl::new(side, above, verdict, meaning), [own(&set)]);
        // A management port works from its creation too.
        for node in nodes {
            if node.addresses.iter().any(|&address| covers(&ranges, address)) {
                let acl = Acl::new(side, above, verdict, "a node's address is no new pod's");
                rows.acl_on(&Rows::key_of(&node.group), &acl, &own(&node.set));
            }
        }
    }
}

/// Where the ACL that drops goes, and the verdict that exempts a port from it and from no other ACL.
fn floor(settings: &Settings) -> (Position, Verdict) {
    match (*settings.tiers.start(), *settings.tiers.end()) {
        (first, last) if first < last => {
            (Position { tier: first, priority: *settings.priorities.start() }, Verdict::Pass)
        }
        (_, 0) => (Position { tier: 0, priority: 0 }, Verdict::AllowUntracked),
        (_, only) => (Position { tier: only - 1, priority: 0 }, Verdict::Pass),
    }
}
