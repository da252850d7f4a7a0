//! Emits each rule's counter: a flow that the rule's other flows call when they decide.
//!
//! Those other flows come and go as ids and priorities change, and the switch forgets a deleted
//! flow's counts. A counter matches on the rule's number alone, so it stays for as long as the rule
//! is active.

use foldhash::HashMap;

use super::effect::{Effect, Next};
use crate::flow::{Action, Flow, FlowKey, Match};
use crate::ovs::pipeline::{Plan, Table, control};
use crate::ovs::store::Store;
use crate::util::count::count;

/// A rule's number, and what it does.
pub(super) type Counter = (u32, Effect);

#[derive(Default)]
pub(super) struct Counters {
    uses: HashMap<Counter, usize>,
    /// Those that have come or gone.
    changed: Vec<Counter>,
}

impl Counters {
    /// Takes note of one more use of a counter, or one less.
    pub fn count(&mut self, counter: Counter, present: bool) {
        if count(&mut self.uses, counter, present) {
            self.changed.push(counter);
        }
    }

    pub fn flush(&mut self, plan: &Plan, store: &mut Store) {
        let changed = std::mem::take(&mut self.changed).into_iter();
        let (present, gone): (Vec<_>, Vec<_>) =
            changed.partition(|counter| self.uses.contains_key(counter));
        // Rules may have traded numbers, so all old counters go before any new one comes.
        for (number, _) in gone {
            store.remove(&key(number, plan));
        }
        store.reserve(present.len());
        for (number, effect) in present {
            let cookie = plan.layout.cookie | u64::from(number);
            store.put(Flow::trusted(key(number, plan), cookie, effect.when_counted(plan)));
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
