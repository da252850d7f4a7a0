//! Takes the answer to a rejected packet back to its sender.
//!
//! The answer is routed and translated as a reply from the packet's receiver would be, but passes no policy.

use tenantflow::compile::flow::{Action, Field, Match, Subfield};
use tenantflow::kube::to_in_port;

use super::builder::{Flows, next};
use super::layout::*;

/// Leads answers round the stage, and all else into it.
pub fn around_policy(flows: &mut Flows) {
    flows.goto(Table::Policy, 100, Match::in_port(Action::CONTROLLER_PORT), Table::UndoDnat);
    flows.on_miss(Table::Policy, Table::Stage);
}

/// The actions for the answer to a packet that had these fields.
pub fn deliver_answer(rejected: &Match) -> Vec<Action> {
    let read = |bits: Subfield| (rejected.reported(bits.field()) & bits.mask()) >> bits.offset();
    // On a provider network, only a pod of this node gets an answer.
    if read(network()) != POLICY_ZONE.into() {
        return to_in_port(rejected);
    }
    // What the host has sent or passed on goes back to the host, and never through a tunnel or a router.
    let came_by_host = read(sender_zone()) == SERVICE_ZONES.host.into();
    let origin = if came_by_host { Origin::Forwarded } else { Origin::Pod };
    vec![
        Action::set(network(), POLICY_ZONE.into()),
        Action::SetField(origin.term()),
        // In policy-only mode, this stands unless the sender is a pod of this node.
        Action::set(OUTPUT, rejected.reported(Field::InPort)),
        next(Table::Route),
    ]
}
