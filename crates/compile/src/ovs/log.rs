//! Makes the flows that send a denied packet to the log and to the program that answers rejected
//! packets, through the meters of its tenant.
//!
//! A packet is charged to the local pod that sends it, or else to the one that it is for. So one
//! tenant's flood cannot use up another's log rate. Audits have meters of their own, so that they
//! never displace a denial. So have the packets that a tenant's pods reject, so that no one else can use
//! up the answers to its own connections.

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
    let Layout { log, reject, .. } = plan.layout;
    if log.or(reject).is_none() {
        return Vec::new();
    }
    let mut addresses = Vec::new();
    for (network, &id) in networks {
        for (pod, ip, _) in owners.local_addresses(network.as_str()) {
            let namespace = pod.namespace.expect("a pod has a namespace");
            let is_default = *network == owners.default_network;
            addresses.push((plan.network(id), is_default, ip, payer(cluster, &namespace)));
        }
    }
    let slots = Slots::of_names(SLOTS.ilog2() as u8, addresses.iter().map(|(.., payer)| payer));
    let mut flows = Vec::new();
    for (network, is_default, ip, payer) in &addresses {
        let family = Family::of(*ip);
        let meter = |first: Meter, second: bool| {
            Meter::new(first.id + 2 * (slots[payer] % SLOTS) + u32::from(second), first.rate)
        };
        for (priority, is_receiver) in [(200, false), (100, true)] {
            let field =
                if is_receiver { Field::destination(family) } else { Field::source(family) };
            let mut packets = Match::ip(family).with(Term::prefix(field, *ip)).and(network);
            let mut add =
                |matches, action| flows.push(plan.flow(Table::Log, priority, matches, [action]));
            if let Some(first) = reject {
                // On another network, the port that a packet came in by may not lead back to its sender.
                if *is_default || !is_receiver {
                    let rejected = packets.clone().exact(plan.control(control::REJECTS), 1);
                    add(rejected, Action::Reject(meter(first, is_receiver)));
                }
                packets = packets.exact(plan.control(control::REJECTS), 0);
            }
            let Some(first) = log else { continue };
            let dry_run = |bit| packets.clone().exact(plan.control(control::DRY_RUN), bit);
            add(dry_run(0), Action::Log(meter(first, false)));
            // What an audit lets by goes on, and one line a connection is enough.
            let opening = dry_run(1).with(Term::masked(Field::CtState, CtState::NEW, CtState::NEW));
            add(opening, Action::Log(meter(first, true)));
        }
    }
    flows
}
