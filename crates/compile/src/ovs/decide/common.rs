//! Gives one conjunction to all the rules that accept the same peers on the same ports.
//!
//! Namespaces often have the same policies. Their peers and ports then take flows only once, and the
//! clauses that a first packet matches stay short.
//!
//! # Why it is right
//!
//! The first clause has the subjects of all those rules. Each rule has a flow that matches the
//! conjunction's id and its own subject, so it decides exactly where its subject, one of its peers
//! and one of its ports match. Whichever subject has completed the conjunction, its rule's flow is
//! there. Rules share a conjunction only if their lists of matches are equal.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use slab::Slab;

use super::active::{Active, List, RuleId};
use super::matches::Lists;
use super::merge::{Decision, Merger, Owner, Share, clauses};
use super::repeated::Repeated;
use crate::flow::{Field, Match};
use crate::ovs::pipeline::{Plan, Table};
use crate::rules::rule::Rule;
use crate::util::digest::Digest;
use crate::util::slots::Slots;

/// The ids start here, far above the numbers of rules, which other conjunctions have as their ids.
const FIRST_ID: u32 = 3 << ID_BITS;
const ID_BITS: u8 = 30;

/// What rules have in common.
#[derive(PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Key {
    /// Of what the rules say, so that the id stays while the bits of their peers change.
    digest: u64,
    table: Table,
    priority: u16,
    /// The peers and the services, unless they are "any".
    clauses: Vec<Vec<Match>>,
}

struct Conjunction {
    key: Arc<Key>,
    /// Each with its subject.
    rules: HashMap<RuleId, (Decision, Match)>,
}

pub(super) struct Common {
    conjunctions: Slab<Conjunction>,
    by_key: HashMap<Arc<Key>, usize>,
    by_rule: HashMap<RuleId, usize>,
    ids: Slots<Arc<Key>>,
    joined: Vec<RuleId>,
    /// The conjunctions that may have lost their last rule.
    left: HashSet<usize>,
}

impl Default for Common {
    fn default() -> Self {
        let (conjunctions, by_key, by_rule, joined, left) = Default::default();
        Self { conjunctions, by_key, by_rule, ids: Slots::new(ID_BITS), joined, left }
    }
}

/// Whether a rule's subject is one match, and its other lists are the same in any namespace.
pub(super) fn may_share(
    active: &Active,
    [subject, ..]: &[Vec<Match>; 3],
    repeated: &Repeated,
    lists: &Lists,
) -> bool {
    let mut peers = active.peers.iter().flatten();
    subject.len() == 1
        && !active.rule().has_named_port()
        && peers.all(|&peer| repeated.flag(active, List::Peer(peer), lists).is_none())
}

impl Common {
    /// Takes in a rule that [may share](may_share). It gets its flows from [`Self::flush`].
    pub fn join(&mut self, id: RuleId, rule: &Rule, decision: Decision, lists: [Vec<Match>; 3]) {
        let [mut subject, peers, services] = lists;
        let digest = Digest::default().number(rule.side as u64).number(decision.priority.into());
        let clauses = [peers, services].into_iter().filter(|list| list[..] != [Match::any()]);
        let key = Key {
            digest: rule.content_digest(digest).finish(),
            table: decision.table,
            priority: decision.priority,
            clauses: clauses.collect(),
        };
        let index = self.by_key.get(&key).copied().unwrap_or_else(|| {
            let key = Arc::new(key);
            self.ids.insert(key.digest, key.clone());
            self.by_key.insert(key.clone(), self.conjunctions.vacant_key());
            self.conjunctions.insert(Conjunction { key, rules: HashMap::default() })
        });
        self.conjunctions[index].rules.insert(id, (decision, subject.remove(0)));
        self.by_rule.insert(id, index);
        self.joined.push(id);
    }

    pub fn leave(&mut self, id: RuleId) {
        if let Some(index) = self.by_rule.remove(&id) {
            self.conjunctions[index].rules.remove(&id);
            self.left.insert(index);
        }
    }

    /// Gives the merger the flows of what has joined, and of the conjunctions that have a new id.
    pub fn flush(&mut self, merger: &mut Merger, plan: &Plan) {
        for index in std::mem::take(&mut self.left) {
            if self.conjunctions[index].rules.is_empty() {
                let key = self.conjunctions.remove(index).key;
                self.by_key.remove(&key);
                self.ids.remove(key.digest, key);
                merger.withdraw(Owner::Common(index));
            }
        }
        let moved = self.ids.take_moved();
        let moved =
            HashSet::from_iter(moved.iter().filter_map(|key| self.by_key.get(key).copied()));
        let id_of = |key: &Arc<Key>| FIRST_ID + self.ids.id(key.digest, key.clone());
        let mut stale = HashSet::from_iter(std::mem::take(&mut self.joined));
        for index in moved {
            let Conjunction { key, rules } = &self.conjunctions[index];
            stale.extend(rules.keys());
            let Some(&(decision, _)) = rules.values().next() else { continue };
            let shares = clauses(id_of(key), 2, key.clauses.clone());
            merger.put(Owner::Common(index), decision, shares, plan);
        }
        for rule in stale {
            let Conjunction { key, rules } = &self.conjunctions[self.by_rule[&rule]];
            let (decision, subject) = &rules[&rule];
            let id = id_of(key);
            let clause = Share::Clause { id, clause: 1, clauses: 1 + key.clauses.len() as u8 };
            let complete = subject.clone().exact(Field::ConjId, id.into());
            let shares = [(subject.clone(), clause), (complete, Share::Decide(decision.effect))];
            merger.put(Owner::Rule(rule), *decision, shares, plan);
        }
    }
}
