//! What the passes note of each row that has pods as its members, so that a later pod can find its rows.

use foldhash::HashMap;
use tenantflow_cluster::{Family, Side};

use crate::ovn::expression::Name;
use crate::ovn::hairpin::Steps;
use crate::ovn::region::Set;
use crate::rules::select::Key;

/// What follows for a pod of the pod network from being in a [`Set`].
pub(in crate::ovn) enum Use {
    /// Its port is in this group.
    Group(Name),
    /// The same for a group that the plan has only while it has a port. It has this many.
    OptionalGroup(Option<Name>, usize),
    /// Its addresses are in this pair of address sets.
    Addresses(Name),
    /// The same, if it is in the zone.
    ZoneAddresses(Name),
    /// The plan has ACLs for its value of this named port.
    PortValues(Key),
    /// Its namespace's policies isolate it.
    Isolation(Side),
}

/// The groups that go by a pod's place, and not by its labels.
#[derive(Default)]
pub(in crate::ovn) struct Guards {
    /// For the port of each pod in the zone.
    pub all: Vec<Name>,
    /// For the ports of those that hold no address.
    pub closed: Vec<Name>,
    /// For the ports of those that hold one.
    pub open: Vec<Name>,
    pub by_family: Vec<(Family, Name)>,
    pub by_node: HashMap<String, Name>,
    /// The group whose role knows the names of all pods' ports.
    pub unplanned: Option<Name>,
}

#[derive(Default)]
pub(in crate::ovn) struct Uses {
    pub of_sets: Vec<(Set, Use)>,
    pub guards: Guards,
    pub hairpins: Vec<Steps>,
}
