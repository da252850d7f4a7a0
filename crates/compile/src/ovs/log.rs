//! The flows that send a denied packet to the log, through the meter of its tenant.
//!
//! A packet is charged to the local pod that sends it, else to the one that it is for. Audits have
//! meters of their own, so that they never crowd out a denial.

use foldhash::HashMap;
use tenantflow_model::{Cluster, Family};

use crate::flow::{Action, CtState, Field, Flow, Match, Meter, Term};
use crate::ovs::pipeline::{Plan, Table, control};
use crate::rules::owners::AddressOwners;
use crate::rules::symbol::Symbol;
use crate::rules::tenant::payer;
use crate::util::digest::Digest;
use crate::util::slots::Slots;

const SLOT_BITS: u8 = 12;
/// How many ids the meters take, from the layout's on.
pub(crate) const METERS: u32 = 2 << SLOT_BITS;

pub(crate) fn flows(
    cluster: &Cluster,
    owners: &AddressOwners,
    networks: &HashMap<Symbol, u32>,
    plan: &Plan,
) -> Vec<Flow> {
    let Some(first) = plan.layout.log else { return Vec::new() };
    let mut addresses = Vec::new();
    for (network, &id) in networks {
        addresses.extend(owners.local_addresses(network.as_str()).into_iter().map(
            |(pod, ip, _)| {
                (plan.network(id), ip, payer(cluster, &pod.namespace.unwrap_or_default()))
            },
        ));
    }
    let payers = addresses.iter().map(|it| (Digest::default().text(&it.2).finish(), &it.2));
    let slots = HashMap::from_iter(Slots::assign(SLOT_BITS, payers));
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
            add(priority, matches, slots[payer] % (METERS / 2));
        }
    }
    flows
}
