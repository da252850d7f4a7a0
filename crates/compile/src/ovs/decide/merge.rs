//! Merges the flows of rules that share a match and a priority, as NetworkPolicies' rules may. A
//! switch keeps only one flow for those, so a shared clause lists every rule's conjunction, and a
//! shared decision goes to the rule with the lowest number. No rule overwrites another's flow.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::active::{Active, RuleId};
use super::counter::{Counters, count_then};
use super::delegated;
use super::effect::Effect;
use super::order::Position;
use super::product::Shape;
use crate::error::Limit;
use crate::flow::{Action, CtState, Field, Flow, FlowKey, Match, Term};
use crate::ovs::pipeline::{Plan, Table, control};
use crate::ovs::store::Store;
use crate::util::count::{decrement, increment};

/// Into how many flows one shared clause can be split.
const MAX_SPLIT: usize = 4 << control::ZERO_IN_TIERS.1;

/// What one rule wants of a flow.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Share {
    Decide(Effect),
    Clause { clause: u8, clauses: u8 },
}

#[derive(Default)]
struct Shared {
    /// By rule number. The lowest gives the cookie.
    shares: BTreeSet<(u32, Share)>,
    /// How many flows the store has for it.
    installed: usize,
}

struct Contribution {
    number: u32,
    own: Vec<(Arc<FlowKey>, Share)>,
}

#[derive(Default)]
pub(super) struct Merger {
    shared: HashMap<Arc<FlowKey>, Shared>,
    by_rule: HashMap<RuleId, Contribution>,
    stale: HashSet<Arc<FlowKey>>,
    by_table: HashMap<u8, usize>,
    /// The matches that more rules share than their flows can hold, with how many do.
    overfull: HashMap<Arc<FlowKey>, usize>,
    counters: Counters,
}

impl Merger {
    pub fn contribute(
        &mut self,
        id: RuleId,
        number: u32,
        active: &Active,
        position: Option<Position>,
        shape: Shape,
        plan: &Plan,
    ) {
        let effect = Effect::of(&active.policy, active.rule());
        let is_plain = matches!(shape, Shape::Plain(_));
        let priority = delegated::priority(&active.policy, active.rule(), position, is_plain);
        let table = Table::Rules(effect.chain, position.map_or(0, |position| position.table));
        let decide = Share::Decide(effect);
        let mut own = Vec::new();
        let mut add = |mut matches: Match, share| {
            matches.shrink_to_fit();
            let key = Arc::new(plan.key(table, priority, matches));
            self.shared.entry(key.clone()).or_default().shares.insert((number, share));
            self.stale.insert(key.clone());
            own.push((key, share));
        };
        match shape {
            Shape::Plain(list) => {
                for matches in list {
                    add(matches, decide);
                }
            }
            Shape::Conjunction(lists) => {
                add(Match::any().exact(Field::ConjId, number.into()), decide);
                let clauses = lists.len() as u8;
                for (clause, list) in (1..).zip(lists) {
                    for matches in list {
                        add(matches, Share::Clause { clause, clauses });
                    }
                }
            }
        }
        self.counters.add(number, effect);
        self.by_rule.insert(id, Contribution { number, own });
    }

    pub fn withdraw(&mut self, id: RuleId) {
        let Some(Contribution { number, own }) = self.by_rule.remove(&id) else { return };
        self.counters.retire(number);
        for (key, share) in own {
            let shared = self.shared.get_mut(&key).expect("a flow stays while a rule shares it");
            shared.shares.remove(&(number, share));
            self.stale.insert(key);
        }
    }

    pub fn flush(&mut self, plan: &Plan, store: &mut Store) {
        self.counters.flush(plan, store);
        for key in std::mem::take(&mut self.stale) {
            let shared = self.shared.get_mut(&key).expect("a flow stays until it is flushed");
            let flows = flows(&key, &shared.shares, plan);
            for part in flows.len()..shared.installed {
                store.remove(&split(&key, part, plan));
            }
            let _ = match (std::mem::replace(&mut shared.installed, flows.len()), flows.len()) {
                (0, 1..) => increment(&mut self.by_table, key.table()),
                (1.., 0) => decrement(&mut self.by_table, &key.table()),
                _ => false,
            };
            if flows.len() == MAX_SPLIT && shared.shares.len() > MAX_SPLIT * Flow::MAX_ACTIONS {
                self.overfull.insert(key.clone(), shared.shares.len());
            } else if !self.overfull.is_empty() {
                self.overfull.remove(&key);
            }
            if flows.is_empty() {
                self.shared.remove(&key);
            }
            store.swap([], flows);
        }
    }

    pub fn occupied(&self) -> impl Iterator<Item = u8> {
        self.by_table.keys().copied()
    }

    pub fn check(&self) -> Result<(), Limit> {
        let count = self.overfull.values().copied().max().unwrap_or(0);
        let what = "rules of one namespace that share a peer, subject or port";
        Limit::check(what, count, MAX_SPLIT * Flow::MAX_ACTIONS, "merge some of them")
    }
}

fn flows(key: &FlowKey, shares: &BTreeSet<(u32, Share)>, plan: &Plan) -> Vec<Flow> {
    let cookie = |number: u32| plan.layout.cookie | u64::from(number);
    if let Some(&(number, Share::Decide(effect))) = shares.first() {
        let actions = count_then(effect.next(key.table(), plan), number, plan);
        return vec![Flow::trusted(key.clone(), cookie(number), actions)];
    }
    let conjunctions = shares.iter().filter_map(|&(id, share)| match share {
        Share::Clause { clause, clauses } => {
            Some((id, Action::Conjunction { id, clause, clauses }))
        }
        Share::Decide(..) => None,
    });
    let conjunctions: Vec<_> = conjunctions.collect();
    let parts = conjunctions.chunks(Flow::MAX_ACTIONS).take(MAX_SPLIT).enumerate();
    let flow = |(part, conjunctions): (usize, &[(u32, Action)])| {
        let actions: Vec<_> = conjunctions.iter().map(|(_, action)| action.clone()).collect();
        Flow::trusted(split(key, part, plan), cookie(conjunctions[0].0), actions)
    };
    parts.map(flow).collect()
}

/// One message cannot hold more conjunctions than [`Flow::MAX_ACTIONS`], so each further part of
/// a clause gets a match that differs, but only in bits that are always the same.
fn split(key: &FlowKey, part: usize, plan: &Plan) -> FlowKey {
    let zero = Term::masked(plan.control, 0, (part as u128 >> 2) << control::ZERO_IN_TIERS.0);
    let valid =
        Term::masked(Field::CtState, CtState::TRACKED, (part as u128 & 3) * CtState::INVALID);
    FlowKey::trusted(key.table(), key.priority(), key.matches().clone().with(zero).with(valid))
}
