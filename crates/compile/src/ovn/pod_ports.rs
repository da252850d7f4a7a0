//! Tells a backend which of the integrator's logical ports wait for a pod. Only the database knows
//! which ports exist, so the plan carries this test and not a list of them.

use std::collections::BTreeSet;
use std::net::IpAddr;

use foldhash::HashMap;
use tenantflow_cluster::Cidr;

use super::settings::fits;
use crate::util::count::count;
use crate::util::prefix::covers;

/// Tells which of the integrator's logical ports wait for a pod.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PodPorts {
    pub(super) ranges: Vec<Cidr>,
    /// The nodes' addresses, their gateways' included.
    pub(super) nodes: Vec<Cidr>,
    pub(super) patterns: [String; 2],
    /// The names of the integrator's ports for the zone's pods.
    pub(super) planned: BTreeSet<String>,
    /// Those for the pods of other zones, with each address, and how many pods have both.
    pub(super) elsewhere: HashMap<(String, IpAddr), usize>,
}

impl PodPorts {
    pub(super) fn set_planned(&mut self, name: &str, is_planned: bool) {
        if is_planned {
            self.planned.insert(name.to_owned())
        } else {
            self.planned.remove(name)
        };
    }

    pub(super) fn count_elsewhere(&mut self, name: &str, address: IpAddr, comes: bool) {
        count(&mut self.elsewhere, (name.to_owned(), address), comes);
    }

    /// Whether it is the name of the port of one of the zone's pods.
    pub fn is_planned(&self, name: &str) -> bool {
        self.planned.contains(name)
    }

    /// Whether a pod of another zone has this port and address. The name alone does not tell, as
    /// the port may be that of the pod's successor in this zone.
    pub fn is_elsewhere(&self, name: &str, address: IpAddr) -> bool {
        self.elsewhere.contains_key(&(name.to_owned(), address))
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
