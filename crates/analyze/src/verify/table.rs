//! Divides a set of packets by the flow that a table has for them.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use foldhash::HashMap;
use tenantflow_compile::flow::{Action, Field, Flow, FlowTable, Term};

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
    pub behaviours: Vec<Vec<Action>>,
    /// The slots that its matches read, and which bits.
    pub reads: Vec<(usize, u128)>,
    /// Whether it does nothing but set registers.
    pub only_loads: bool,
}

/// Every table that can bear on what becomes of a packet. Without `names_rules`, flows that differ
/// only in the number of their rule behave alike.
pub(super) fn index<'f>(
    flows: &'f FlowTable,
    is_exit: impl Fn(u8) -> bool,
    names_rules: bool,
) -> BTreeMap<u8, Table<'f>> {
    let sorted = Vec::from_iter(flows.iter().filter(|it| !is_exit(it.key().table())));
    let tables = sorted.chunk_by(|a, b| a.key().table() == b.key().table());
    let mut idle = BTreeSet::new();
    let is_idle = |action: &Action, idle: &BTreeSet<u8>| match action {
        Action::Resubmit(table) => idle.contains(table),
        other => matches!(other, Action::Log(_) | Action::Meter(_)),
    };
    idle.extend(
        (0..=u8::MAX).filter(|&it| {
            !is_exit(it) && !tables.clone().any(|flows| flows[0].key().table() == it)
        }),
    );
    while let Some(flows) = tables.clone().find(|flows| {
        !idle.contains(&flows[0].key().table())
            && flows.iter().flat_map(|it| it.actions()).all(|it| is_idle(it, &idle))
    }) {
        idle.insert(flows[0].key().table());
    }
    tables
        .map(|flows| {
            (flows[0].key().table(), Table::new(flows, names_rules, |it| is_idle(it, &idle)))
        })
        .collect()
}

impl<'f> Table<'f> {
    /// `flows` come from the highest priority down.
    fn new(flows: &[&'f Flow], names_rules: bool, is_idle: impl Fn(&Action) -> bool) -> Self {
        let mut table = Self { behaviours: vec![Vec::new()], ..Self::default() };
        let (mut numbers, mut matches, mut reads) =
            (HashMap::from_iter([(Vec::new(), 0)]), HashSet::new(), BTreeMap::<_, u128>::new());
        for &flow in flows {
            let is_clause = flow.is_clause();
            let rule = Some(u128::from(tenantflow_compile::flow::rule_number(flow)))
                .filter(|&it| it != 0 && !names_rules);
            let blur = |action| match action {
                Action::SetField(term @ Term { field: Field::Reg(_), .. })
                    if rule.map(|it| Term::new(term.field, it)) == Some(term) =>
                {
                    Action::Move { from: ANY_RULE.into(), to: term.field.into() }
                }
                // One that the flow itself has becomes an action that cannot be followed.
                Action::Move { from, .. } if from.field() == ANY_RULE => Action::Controller(0),
                other => other,
            };
            let actions = Vec::from_iter(
                flow.actions().iter().copied().filter(|it| !is_clause && !is_idle(it)).map(blur),
            );
            let behaviour = *numbers.entry(actions).or_insert_with_key(|actions| {
                table.behaviours.push(actions.clone());
                table.behaviours.len() - 1
            });
            let wanted = flow.key().matches();
            let terms = wanted.terms().iter().filter(|it| it.field != Field::ConjId);
            let terms = Vec::from_iter(terms.map(|it| (slot(it.field), it.value, it.mask)));
            terms.iter().for_each(|&(slot, _, mask)| *reads.entry(slot).or_default() |= mask);
            let (entry, level) = (
                Entry { flow, terms, behaviour, is_first: matches.insert(wanted) },
                flow.key().priority(),
            );
            match (wanted.term(Field::ConjId).map(|it| it.value as u32), is_clause) {
                (None | Some(0), true) => {
                    table.levels.entry(level).or_default().clauses.push(entry)
                }
                (None | Some(0), false) => table.levels.entry(level).or_default().plain.push(entry),
                (Some(id), false) => table.conjunctions.entry(id).or_default().push(entry),
                (Some(_), true) => {}
            }
        }
        let is_load = |it: &Action| matches!(it, Action::SetField(term) if matches!(term.field, Field::Reg(_)));
        (table.reads, table.only_loads) =
            (Vec::from_iter(reads), table.behaviours.iter().flatten().all(is_load));
        table
    }

    /// The packets `within` for each behaviour. Where a switch has a choice, they overlap.
    pub fn classify(
        &self,
        fields: &[Value],
        within: Set,
        values: &mut Values,
    ) -> Vec<(usize, Set)> {
        let (mut found, mut left) = (Lookup { fields, values, taken: BTreeMap::new() }, within);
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
        let unions = found
            .taken
            .iter()
            .map(|(&behaviour, sets)| (behaviour, found.values.diagrams.union(sets)));
        unions.filter(|it| it.1 != Set::NONE).collect()
    }

    /// Looks packets up again with `conj_id` set. Returns those for which that finds a flow.
    fn conjoin(&self, id: u32, priority: u16, complete: Set, found: &mut Lookup) -> Set {
        let own = self.conjunctions.get(&id).map_or(&[][..], Vec::as_slice);
        let (mut left, mut ceiling) = (complete, u32::MAX);
        while left != Set::NONE {
            let below = |it: &u16| u32::from(*it) < ceiling;
            // A plain flow above the clauses would have matched first.
            let plain = self.levels.range(..=priority).rev().map(|it| *it.0).find(below);
            let Some(next) = own.iter().map(|it| it.flow.key().priority()).find(below).max(plain)
            else {
                break;
            };
            let others = self
                .levels
                .get(&next)
                .filter(|_| next <= priority)
                .into_iter()
                .flat_map(|it| &it.plain);
            let others = others.filter(|it| it.flow.key().matches().term(Field::ConjId).is_none());
            let entries = own.iter().filter(|it| it.flow.key().priority() == next).chain(others);
            let matched =
                entries.filter(|it| it.is_first).map(|entry| found.take(entry, left)).collect();
            (left, ceiling) = (found.without(left, matched), next.into());
        }
        found.values.diagrams.minus(complete, left)
    }
}

struct Lookup<'l> {
    fields: &'l [Value],
    values: &'l mut Values,
    taken: BTreeMap<usize, Vec<Set>>,
}

impl Lookup<'_> {
    fn matching(&mut self, entry: &Entry) -> Set {
        if entry
            .terms
            .iter()
            .any(|&(slot, wanted, mask)| self.values.rules_out(self.fields[slot], wanted, mask))
        {
            return Set::NONE;
        }
        entry.terms.iter().rev().fold(Set::ALL, |set, &(slot, wanted, mask)| {
            let matching = if set == Set::NONE {
                set
            } else {
                self.values.matching(self.fields[slot], wanted, mask)
            };
            self.values.diagrams.and(set, matching)
        })
    }

    fn take(&mut self, entry: &Entry, within: Set) -> Set {
        let matching = self.matching(entry);
        let taken = self.values.diagrams.and(matching, within);
        if taken != Set::NONE {
            self.taken.entry(entry.behaviour).or_default().push(taken);
        }
        taken
    }

    fn without(&mut self, left: Set, mut matched: Vec<Set>) -> Set {
        matched.retain(|&it| it != Set::NONE);
        if matched.is_empty() {
            return left;
        }
        let matched = self.values.diagrams.union(&matched);
        self.values.diagrams.minus(left, matched)
    }

    /// For each conjunction, the packets that meet all its clauses.
    fn conjunctions(&mut self, entries: &[Entry], within: Set) -> Vec<(u32, Set)> {
        let mut all = BTreeMap::<u32, Vec<Vec<Set>>>::new();
        for entry in entries {
            let matching = self.matching(entry);
            for action in entry.flow.actions().iter().filter(|_| matching != Set::NONE) {
                let &Action::Conjunction { id, clause, clauses } = action else { continue };
                let lists = all.entry(id).or_insert_with(|| vec![Vec::new(); clauses.into()]);
                lists.get_mut(usize::from(clause) - 1).into_iter().for_each(|it| it.push(matching));
            }
        }
        all.retain(|_, lists| !lists.iter().any(Vec::is_empty));
        let diagrams = &mut self.values.diagrams;
        let mut complete = |lists: Vec<Vec<Set>>| {
            lists.iter().fold(within, |set, list| {
                let clause = diagrams.union(list);
                diagrams.and(set, clause)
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
