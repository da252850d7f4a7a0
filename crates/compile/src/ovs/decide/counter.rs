//! Emits each rule's counter: a flow that the rule's other flows call when they decide.
//!
//! Those other flows come and go as ids and priorities change, and the switch forgets a deleted
//! flow's counts. A counter matches on the rule's number alone, so it stays for as long as the rule
//! is active.

use super::effect::{Effect, Next};
use crate::flow::{Action, Flow, FlowKey, Match};
use crate::ovs::pipeline::{Plan, Table, control};
use crate::ovs::store::Store;

/// The counters that are to go and to come.
#[derive(Default)]
pub(super) struct Counters {
    retired: Vec<u32>,
    new: Vec<(u32, Effect)>,
}

impl Counters {
    pub fn add(&mut self, number: u32, effect: Effect) {
        self.new.push((number, effect));
    }

    pub fn retire(&mut self, number: u32) {
        self.retired.push(number);
    }

    pub fn flush(&mut self, plan: &Plan, store: &mut Store) {
        let Self { retired, new } = std::mem::take(self);
        for number in retired {
            store.remove(&key(number, plan));
        }
        store.reserve(new.len());
        for (number, effect) in new {
            let cookie = plan.layout.cookie | u64::from(number);
            store.put(Flow::trusted(key(number, plan), cookie, effect.log(plan)));
        }
    }
}

fn key(number: u32, plan: &Plan) -> FlowKey {
    plan.key(Table::Count, 100, Match::any().exact(plan.rule, number.into()))
}

/// Counts the packet, and then does `next`. After a denial, the rule's number stays in its register.
pub(super) fn count_then(next: Next, number: u32, plan: &Plan) -> Vec<Action> {
    let [name, count] = [Action::set(plan.rule, number.into()), plan.resubmit(Table::Count)];
    // The register is part of the server's identity, which later rules read.
    let [save, restore] = [Action::Push, Action::Pop].map(|action| action(plan.rule.into()));
    match next {
        Next::Deny => vec![name, count],
        // The verdict table counts it or accepts it, so that hairpins cost no flow for each policy.
        Next::Isolate(side) => {
            let call = Action::set(plan.control(control::ISOLATED), control::isolated(side));
            vec![name, call, plan.resubmit(Table::Verdict)]
        }
        Next::Run(actions) => [vec![save, name, count, restore], actions].concat(),
    }
}
