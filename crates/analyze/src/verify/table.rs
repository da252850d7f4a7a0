//! A table divides a set of packets by the flow that they hit, as the classifier does for one packet.
//!
//! It goes down the priorities, and each takes what it matches of the packets that are left, so every packet
//! ends in some part. Flows of one priority all see the same packets, so a tie puts a packet in each.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexSet;
use tenantflow_compile::flow::{Action, Field, Flow, FlowTable, Term, rule_number};

use super::diagram::Set;
use super::value::{Value, Values};
use crate::packet::slot;

/// A `move` from this field stands for loading the number of the flow's own rule.
pub(super) const ANY_RULE: Field = Field::ConjId;

struct Entry<'f> {
    flow: &'f Flow,
    /// The slot, value and mask of each term but that of `conj_id`.
    terms: Vec<(usize, u128, u128)>,
    /// Its place in [`Table::behaviours`].
    behaviour: usize,
    /// Whether no flow of a higher priority has its match. The lookup after a conjunction sees only those.
    is_first: bool,
}

#[derive(Default)]
struct Level<'f> {
    plain: Vec<Entry<'f>>,
    clauses: Vec<Entry<'f>>,
}

#[derive(Default)]
pub(super) struct Table<'f> {
    levels: BTreeMap<u16, Level<'f>>,
    /// The flows that match `conj_id`, by that.
    conjunctions: HashMap<u32, Vec<Entry<'f>>>,
    /// The distinct lists of actions, less what only counts or logs. The first is empty.
    pub behaviours: IndexSet<Vec<Action>, RandomState>,
    /// The slots that its matches read, and which bits.
    pub reads: Vec<(usize, u128)>,
}

/// Every table that can bear on what becomes of a packet. Without `names_rules`, flows that differ
/// only in the number of their rule behave alike.
pub(super) fn index<'f>(
    flows: &'f FlowTable,
    is_exit: impl Fn(u8) -> bool,
    names_rules: bool,
) -> BTreeMap<u8, Table<'f>> {
    let mut tables = BTreeMap::<u8, Vec<&Flow>>::new();
    for flow in flows.iter().filter(|flow| !is_exit(flow.key().table())) {
        tables.entry(flow.key().table()).or_default().push(flow);
    }
    // An action is idle if it only logs, meters, or resubmits to a table whose actions are all idle.
    let is_idle = |action: &Action, idle: &BTreeSet<u8>| {
        matches!(action, Action::Log(_) | Action::Reject(_) | Action::Meter(_))
            || matches!(action, Action::Resubmit(table) if idle.contains(table))
    };
    let mut idle = BTreeSet::new();
    while let Some(number) = (0..=u8::MAX).find(|&number| {
        let mut actions = tables.get(&number).into_iter().flatten().flat_map(|flow| flow.actions());
        !is_exit(number) && !idle.contains(&number) && actions.all(|action| is_idle(action, &idle))
    }) {
        idle.insert(number);
    }
    let table = |flows| Table::new(flows, names_rules, |action| is_idle(action, &idle));
    tables.iter().map(|(&number, flows)| (number, table(flows))).collect()
}

impl<'f> Table<'f> {
    /// `flows` come from the highest priority down.
    fn new(flows: &[&'f Flow], names_rules: bool, is_idle: impl Fn(&Action) -> bool) -> Self {
        let mut table = Self::default();
        let mut behaviours = IndexSet::<_, RandomState>::from_iter([Vec::new()]);
        let mut matches = HashSet::new();
        let mut reads = BTreeMap::<_, u128>::new();
        for &flow in flows {
            let is_clause = flow.is_clause();
            let rule =
                Some(u128::from(rule_number(flow))).filter(|&rule| rule != 0 && !names_rules);
            #[expect(
                clippy::wildcard_enum_match_arm,
                reason = "all other actions stay as they are"
            )]
            let anonymize = |action| match action {
                Action::SetField(term @ Term { field: Field::Reg(_), .. })
                    if rule.map(|rule| Term::new(term.field, rule)) == Some(term) =>
                {
                    Action::Move { from: ANY_RULE.into(), to: term.field.into() }
                }
                // Such a move of the flow's own becomes an action that cannot be followed.
                Action::Move { from, .. } if from.field() == ANY_RULE => Action::Controller(0),
                other => other,
            };
            let actions = flow.actions().iter().filter(|action| !is_clause && !is_idle(action));
            let (behaviour, _) = behaviours.insert_full(actions.cloned().map(anonymize).collect());
            let wanted = flow.key().matches();
            let terms = wanted.terms().iter().filter(|term| term.field != Field::ConjId);
            let terms = Vec::from_iter(terms.map(|term| (slot(term.field), term.value, term.mask)));
            for &(slot, _, mask) in &terms {
                *reads.entry(slot).or_default() |= mask;
            }
            // A port that is copied counts as read, for the sake of `Executor::loads`.
            for action in flow.actions() {
                if let Action::Move { from, .. } = action
                    && [slot(Field::TcpSrc), slot(Field::TcpDst)].contains(&slot(from.field()))
                {
                    *reads.entry(slot(from.field())).or_default() |= from.mask();
                }
            }
            let level = flow.key().priority();
            let entries =
                match (wanted.term(Field::ConjId).map(|term| term.value as u32), is_clause) {
                    (None | Some(0), true) => &mut table.levels.entry(level).or_default().clauses,
                    (None | Some(0), false) => &mut table.levels.entry(level).or_default().plain,
                    (Some(id), false) => table.conjunctions.entry(id).or_default(),
                    // The lookup that has `conj_id` set sees no clause.
                    (Some(_), true) => &mut Vec::new(),
                };
            entries.push(Entry { flow, terms, behaviour, is_first: matches.insert(wanted) });
        }
        Self { behaviours, reads: Vec::from_iter(reads), ..table }
    }

    /// The packets `within` for each behaviour. Where a switch has a choice, they overlap.
    pub fn classify(
        &self,
        fields: &[Value],
        within: Set,
        values: &mut Values,
    ) -> Vec<(usize, Set)> {
        let mut found = Lookup { fields, values, taken: BTreeMap::new() };
        let mut left = within;
        for (&priority, level) in self.levels.iter().rev() {
            let mut matched =
                Vec::from_iter(level.plain.iter().map(|entry| found.take(entry, left)));
            for (id, complete) in found.conjunctions(&level.clauses, left) {
                matched.push(self.conjoin(id, priority, complete, &mut found));
            }
            left = found.without(left, matched);
            if left == Set::NONE {
                break;
            }
        }
        found.taken.entry(0).or_default().push(left);
        let union =
            |(behaviour, sets): (usize, Vec<Set>)| (behaviour, found.values.bdd.union(&sets));
        found.taken.into_iter().map(union).filter(|&(_, packets)| packets != Set::NONE).collect()
    }

    /// Looks packets up again with `conj_id` set. Returns those for which that finds a flow.
    fn conjoin(&self, id: u32, priority: u16, complete: Set, found: &mut Lookup) -> Set {
        let own = self.conjunctions.get(&id).map_or(&[][..], Vec::as_slice);
        let priority_of = |entry: &Entry| entry.flow.key().priority();
        let mut left = complete;
        let mut ceiling = u32::MAX;
        while left != Set::NONE {
            let below = |level: &u16| u32::from(*level) < ceiling;
            // A plain flow above the clauses would have matched first.
            let plain = self.levels.range(..=priority).rev().map(|(&level, _)| level).find(below);
            let Some(next) = own.iter().map(priority_of).find(below).max(plain) else { break };
            let level = self.levels.get(&next).filter(|_| next <= priority);
            let others = level.into_iter().flat_map(|level| &level.plain);
            let others =
                others.filter(|entry| entry.flow.key().matches().term(Field::ConjId).is_none());
            let entries = own.iter().filter(|entry| priority_of(entry) == next).chain(others);
            let matched = entries
                .filter(|entry| entry.is_first)
                .map(|entry| found.take(entry, left))
                .collect();
            left = found.without(left, matched);
            ceiling = next.into();
        }
        found.values.bdd.minus(complete, left)
    }
}

struct Lookup<'l> {
    fields: &'l [Value],
    values: &'l mut Values,
    taken: BTreeMap<usize, Vec<Set>>,
}

impl Lookup<'_> {
    fn matching(&mut self, entry: &Entry) -> Set {
        let rules_out = |&(slot, wanted, mask): &(usize, _, _)| {
            self.values.rules_out(self.fields[slot], wanted, mask)
        };
        let mut set = Set::from(!entry.terms.iter().any(rules_out));
        for &(slot, wanted, mask) in entry.terms.iter().rev() {
            if set == Set::NONE {
                break;
            }
            let matching = self.values.matching(self.fields[slot], wanted, mask);
            set = self.values.bdd.and(set, matching);
        }
        set
    }

    /// Gives a flow the packets `within` that it matches, and returns them.
    fn take(&mut self, entry: &Entry, within: Set) -> Set {
        let matching = self.matching(entry);
        let taken = self.values.bdd.and(matching, within);
        if taken != Set::NONE {
            self.taken.entry(entry.behaviour).or_default().push(taken);
        }
        taken
    }

    fn without(&mut self, left: Set, mut matched: Vec<Set>) -> Set {
        matched.retain(|&set| set != Set::NONE);
        if matched.is_empty() {
            return left;
        }
        let matched = self.values.bdd.union(&matched);
        self.values.bdd.minus(left, matched)
    }

    /// For each conjunction, the packets that meet all its clauses.
    fn conjunctions(&mut self, entries: &[Entry], within: Set) -> Vec<(u32, Set)> {
        let mut all = BTreeMap::<u32, Vec<Vec<Set>>>::new();
        for entry in entries {
            let matching = self.matching(entry);
            for action in entry.flow.actions().iter().filter(|_| matching != Set::NONE) {
                let &Action::Conjunction { id, clause, clauses } = action else { continue };
                let lists = all.entry(id).or_insert_with(|| vec![Vec::new(); clauses.into()]);
                // `irregular_clause` has made sure that the flows agree on the number of clauses.
                if let Some(list) = lists.get_mut(usize::from(clause) - 1) {
                    list.push(matching);
                }
            }
        }
        all.retain(|_, lists| !lists.iter().any(Vec::is_empty));
        let bdd = &mut self.values.bdd;
        let mut complete = |lists: Vec<Vec<Set>>| {
            lists.iter().fold(within, |set, list| {
                let clause = bdd.union(list);
                bdd.and(set, clause)
            })
        };
        all.into_iter().map(|(id, lists)| (id, complete(lists))).collect()
    }
}

/// A flow with which a conjunction is not simply "one of each clause": Open vSwitch counts the flows
/// that match, and takes the number of clauses from whichever it finds first.
pub(super) fn irregular_clause(flows: &FlowTable) -> Option<&Flow> {
    let mut counts = HashMap::default();
    flows.iter().find(|flow| {
        let mut own = HashMap::default();
        flow.actions().iter().any(|action| {
            let &Action::Conjunction { id, clause, clauses } = action else { return false };
            let key = (flow.key().table(), flow.key().priority(), id);
            *own.entry(id).or_insert(clause) != clause
                || *counts.entry(key).or_insert(clauses) != clauses
        })
    })
}
