//! Merges the flows of rules that share a match and a priority, as NetworkPolicies' rules may. A
//! switch keeps only one flow for those, so a shared clause lists every rule's conjunction, and a
//! shared decision goes to the rule with the lowest number. No rule overwrites another's flow.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::active::RuleId;
use super::counter::{Counter, Counters, count_then};
use super::effect::Effect;
use super::port_classes::PortClasses;
use super::product::Shape;
use crate::error::Limit;
use crate::flow::{Action, CtState, Field, Flow, FlowKey, Match, Term};
use crate::ovs::pipeline::{Plan, Table, control};
use crate::ovs::store::Store;
use crate::util::count::count;

/// Into how many flows one shared clause can be split.
const MAX_SPLIT: usize = 4 << control::ZERO_IN_TIERS.1;

/// Who has a share in some flows.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Owner {
    Rule(RuleId),
    /// A conjunction that rules have in [common](super::common).
    Common(usize),
}

/// Where a rule's flows stand, and what they do when it matches.
#[derive(Clone, Copy)]
pub(super) struct Decision {
    pub table: Table,
    pub priority: u16,
    /// The number of its counter, which is in its flows' cookies.
    pub counter: u32,
    pub effect: Effect,
    /// Whether the counter is there even while no flow calls it.
    pub keeps_counter: bool,
}

/// What an owner wants of a flow.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Share {
    Decide(Effect),
    Clause { id: u32, clause: u8, clauses: u8 },
}

#[derive(Default)]
struct Shared {
    /// By rule number, which is 0 for no rule. The lowest gives the cookie.
    shares: Shares,
    /// How many flows the store has for it.
    installed: usize,
    /// The counter of the isolation that it decides for.
    isolation: Option<Counter>,
}

struct Contribution {
    number: u32,
    counter: Option<Counter>,
    own: Vec<(Arc<FlowKey>, Share)>,
}

#[derive(Default)]
pub(super) struct Merger {
    shared: HashMap<Arc<FlowKey>, Shared>,
    by_owner: HashMap<Owner, Contribution>,
    stale: HashSet<Arc<FlowKey>>,
    by_table: HashMap<u8, usize>,
    /// The matches that more rules share than their flows can hold, with how many do.
    overfull: HashMap<Arc<FlowKey>, usize>,
    counters: Counters,
}

impl Merger {
    /// Sets the flows of a rule that has no conjunction in common with others. Its own has this `id`.
    pub fn put_rule(
        &mut self,
        rule: RuleId,
        decision: Decision,
        id: u32,
        shape: Shape,
        plan: &Plan,
    ) {
        let decide = Share::Decide(decision.effect);
        let owner = Owner::Rule(rule);
        match shape {
            Shape::Plain(list) => {
                self.put(owner, decision, list.into_iter().map(|matches| (matches, decide)), plan);
            }
            Shape::Conjunction(lists) => {
                let complete = (Match::any().exact(Field::ConjId, id.into()), decide);
                self.put(owner, decision, clauses(id, 1, lists).chain([complete]), plan);
            }
        }
    }

    /// Replaces an owner's shares. Of `decision`, a conjunction's have only the table and priority.
    pub fn put(
        &mut self,
        owner: Owner,
        decision: Decision,
        shares: impl IntoIterator<Item = (Match, Share)>,
        plan: &Plan,
    ) {
        self.withdraw(owner);
        let is_rule = matches!(owner, Owner::Rule(_));
        let number = if is_rule { decision.counter } else { 0 };
        let add = |(mut matches, share): (Match, Share)| {
            matches.shrink_to_fit();
            let key = Arc::new(plan.key(decision.table, decision.priority, matches));
            self.shared.entry(key.clone()).or_default().shares.insert((number, share, owner));
            self.stale.insert(key.clone());
            (key, share)
        };
        let own = shares.into_iter().map(add).collect();
        let counter = (is_rule && decision.keeps_counter).then_some((number, decision.effect));
        if let Some(counter) = counter {
            self.counters.count(counter, true);
        }
        self.by_owner.insert(owner, Contribution { number, counter, own });
    }

    pub fn withdraw(&mut self, owner: Owner) {
        let Some(Contribution { number, counter, own }) = self.by_owner.remove(&owner) else {
            return;
        };
        if let Some(counter) = counter {
            self.counters.count(counter, false);
        }
        for (key, share) in own {
            let shared = self.shared.get_mut(&key).expect("a flow stays while a rule shares it");
            shared.shares.remove(&(number, share, owner));
            self.stale.insert(key);
        }
    }

    pub fn flush(&mut self, ports: &mut PortClasses, plan: &Plan, store: &mut Store) {
        for key in std::mem::take(&mut self.stale) {
            let shared = self.shared.get_mut(&key).expect("a flow stays until it is flushed");
            let flows = flows(&key, &shared.shares, plan);
            for part in flows.len()..shared.installed {
                store.remove(&split(&key, part, plan));
            }
            let is_present = !flows.is_empty();
            if (std::mem::replace(&mut shared.installed, flows.len()) > 0) != is_present {
                count(&mut self.by_table, key.table(), is_present);
                ports.count(key.matches(), is_present, plan);
            }
            let isolation = decider(&shared.shares).filter(|(_, effect)| effect.isolates);
            let old = std::mem::replace(&mut shared.isolation, isolation);
            for (counter, present) in [(isolation, true), (old, false)] {
                counter.into_iter().for_each(|counter| self.counters.count(counter, present));
            }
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
        self.counters.flush(plan, store);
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

/// The shares of a conjunction's last clauses, of which the first has the number `first`.
pub(super) fn clauses(
    id: u32,
    first: u8,
    lists: Vec<Vec<Match>>,
) -> impl Iterator<Item = (Match, Share)> {
    let clauses = first - 1 + lists.len() as u8;
    (first..).zip(lists).flat_map(move |(clause, list)| {
        list.into_iter().map(move |matches| (matches, Share::Clause { id, clause, clauses }))
    })
}

type Shares = BTreeSet<(u32, Share, Owner)>;

/// The rule that a flow decides for, unless it is a clause.
fn decider(shares: &Shares) -> Option<Counter> {
    match *shares.first()? {
        (number, Share::Decide(effect), _) => Some((number, effect)),
        (_, Share::Clause { .. }, _) => None,
    }
}

fn flows(key: &FlowKey, shares: &Shares, plan: &Plan) -> Vec<Flow> {
    let Some(&(number, ..)) = shares.first() else { return Vec::new() };
    let cookie = plan.layout.cookie | u64::from(number);
    if let Some((number, effect)) = decider(shares) {
        let actions = count_then(effect.next(key.table(), plan), number, plan);
        return vec![Flow::trusted(key.clone(), cookie, actions)];
    }
    let mut conjunctions = Vec::from_iter(shares.iter().filter_map(|&(_, share, _)| match share {
        Share::Clause { id, clause, clauses } => Some((id, clause, clauses)),
        Share::Decide(..) => None,
    }));
    conjunctions.sort_unstable();
    conjunctions.dedup();
    let parts = conjunctions.chunks(Flow::MAX_ACTIONS).take(MAX_SPLIT).enumerate();
    let flow = |(part, conjunctions): (usize, &[(u32, u8, u8)])| {
        let action = |&(id, clause, clauses)| Action::Conjunction { id, clause, clauses };
        let actions = Vec::from_iter(conjunctions.iter().map(action));
        Flow::trusted(split(key, part, plan), cookie, actions)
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
