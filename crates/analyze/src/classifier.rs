//! The classifier finds a packet's flow in one table, as `classifier_lookup` in Open vSwitch's
//! lib/classifier.c does.
//!
//! Where Open vSwitch leaves the choice among several flows open, it returns them all.

use std::cmp::{Ordering, Reverse};
use std::collections::BTreeMap;

use tenantflow_compile::flow::{Action, Field, Flow};

use crate::Packet;
use crate::packet::slot;

/// The flows of one table, by mask and then by value.
#[derive(Debug, Default)]
pub(crate) struct Classifier<'a> {
    subtables: Vec<Subtable<'a>>,
}

#[derive(Debug)]
struct Subtable<'a> {
    /// Each term's slot in a packet, and its mask.
    masks: Vec<(usize, u128)>,
    /// By value. The flows of each have one match, and the highest priority comes first.
    buckets: Vec<(Vec<u128>, Vec<&'a Flow>)>,
}

impl<'a> Subtable<'a> {
    fn find(&self, packet: &Packet) -> Option<&[&'a Flow]> {
        let at = self.buckets.binary_search_by(|(values, _)| {
            for (value, &(slot, mask)) in values.iter().zip(&self.masks) {
                let have = packet.slots[slot] & mask;
                if *value != have {
                    return value.cmp(&have);
                }
            }
            Ordering::Equal
        });
        at.ok().map(|at| self.buckets[at].1.as_slice())
    }
}

impl<'a> Classifier<'a> {
    /// `flows` come from the highest priority down.
    pub(crate) fn new(flows: &[&'a Flow]) -> Self {
        let mut by_mask: BTreeMap<Vec<_>, BTreeMap<Vec<_>, Vec<_>>> = BTreeMap::new();
        for &flow in flows {
            let terms = flow.key().matches().terms().iter();
            let (masks, values) =
                terms.map(|term| ((slot(term.field), term.mask), term.value)).unzip();
            by_mask.entry(masks).or_default().entry(values).or_default().push(flow);
        }
        let subtable = |(masks, buckets)| Subtable { masks, buckets: Vec::from_iter(buckets) };
        Self { subtables: by_mask.into_iter().map(subtable).collect() }
    }

    /// Every flow that a switch may choose for `packet`: none on a miss, and several in a tie.
    pub(crate) fn lookup(&self, packet: &Packet) -> Vec<&'a Flow> {
        let (mut clauses, plain): (Vec<_>, Vec<_>) =
            self.matching(packet).flatten().copied().partition(|flow| flow.is_clause());
        let mut best = highest(plain);
        let floor = best.first().map(|flow| priority(flow));

        clauses.sort_by_key(|flow| Reverse(priority(flow)));
        for level in clauses.chunk_by(|left, right| priority(left) == priority(right)) {
            let level_priority = Some(priority(level[0]));
            if level_priority < floor {
                break;
            }
            let mut found = Vec::new();
            for id in complete_conjunctions(level) {
                // This second lookup sees only the first flow of each match, and no clause.
                let marked = packet.clone().with(Field::ConjId, id.into());
                let firsts = self.matching(&marked).map(|flows| flows[0]);
                found.extend(highest(firsts.filter(|flow| !flow.is_clause()).collect()));
            }
            if !found.is_empty() {
                // ovs-fields(7) leaves a tie between a plain flow and a conjunction open.
                best.retain(|_| level_priority == floor);
                for flow in found {
                    if !best.contains(&flow) {
                        best.push(flow);
                    }
                }
                break;
            }
        }
        best
    }

    fn matching(&self, packet: &Packet) -> impl Iterator<Item = &[&'a Flow]> {
        self.subtables.iter().filter_map(move |subtable| subtable.find(packet))
    }
}

fn priority(flow: &Flow) -> u16 {
    flow.key().priority()
}

fn highest(mut flows: Vec<&Flow>) -> Vec<&Flow> {
    let top = flows.iter().map(|flow| priority(flow)).max();
    flows.retain(|flow| Some(priority(flow)) == top);
    flows
}

/// The conjunctions of which `level`, the matching flows of one priority, has every clause.
fn complete_conjunctions(level: &[&Flow]) -> impl Iterator<Item = u32> {
    let mut missing: BTreeMap<u32, u64> = BTreeMap::new();
    for action in level.iter().flat_map(|flow| flow.actions()) {
        // Open vSwitch passes over a conjunction that has more clauses than flows match.
        if let Action::Conjunction { id, clause, clauses } = *action
            && usize::from(clauses) <= level.len()
        {
            *missing.entry(id).or_insert(u64::MAX >> (64 - clauses)) &= !(1 << (clause - 1));
        }
    }
    missing.into_iter().filter_map(|(id, missing)| (missing == 0).then_some(id))
}
