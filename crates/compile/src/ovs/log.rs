//! Makes the flows that send a denied packet to the log, through the meter of its tenant.
//!
//! A packet is charged to the local pod that sends it, or else to the one that it is for. So one
//! tenant's flood cannot use up another's log rate. Audits have meters of their own, so that they
//! never displace a denial.

use tenantflow_cluster::{Cluster, Family};

use crate::Layout;
use crate::flow::{Action, CtState, Field, Flow, Match, Meter, Term};
use crate::ovs::address::NetworkIds;
use crate::ovs::pipeline::{Plan, Table, control};
use crate::rules::owners::AddressOwners;
use crate::rules::tenant::payer;

use crate::util::slots::Slots;

/// Each tenant has two meters.
const SLOTS: u32 = Layout::METERS / 2;

pub(crate) fn flows(
    cluster: &Cluster,
    owners: &AddressOwners,
    networks: &NetworkIds,
    plan: &Plan,
) -> Vec<Flow> {
    let _span = tracing::debug_span!("emit_meters").entered();
    let Some(first) = plan.layout.log else { return Vec::new() };
    let mut addresses = Vec::new();
    for (network, &id) in networks {
        for (pod, ip, _) in owners.local_addresses(network.as_str()) {
            let namespace = pod.namespace.expect("a pod has a namespace");
            addresses.push((plan.network(id), ip, payer(cluster, &namespace)));
        }
    }
    let slots = Slots::of_names(SLOTS.ilog2() as u8, addresses.iter().map(|(_, _, payer)| payer));
    let mut flows = Vec::new();
    let mut add = |priority, matches: Match, slot: u32| {
        let meter = |offset| [Action::Log(Meter::new(first.id + 2 * slot + offset, first.rate))];
        let dry_run = |bit| matches.clone().exact(plan.control(control::DRY_RUN), bit);
        flows.push(plan.flow(Table::Log, priority, dry_run(0), meter(0)));
        // What an audit lets by goes on, and one line a connection is enough.
        let opening = dry_run(1).with(Term::masked(Field::CtState, CtState::NEW, CtState::NEW));
        flows.push(plan.flow(Table::Log, priority, opening, meter(1)));
    };
    for (network, ip, payer) in &addresses {
        let family = Family::of(*ip);
        for (priority, field) in [(200, Field::source(family)), (100, Field::destination(family))] {
            let matches = Match::ip(family).with(Term::prefix(field, *ip)).and(network);
            add(priority, matches, slots[payer] % SLOTS);
        }
    }
    flows
}
