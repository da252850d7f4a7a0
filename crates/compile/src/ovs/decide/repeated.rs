//! Looks up a long list of matches once, into a flag, if many rules of a namespace repeat it.
//!
//! A selector without bits is a list of classes, and a named port a list of numbers. How long these
//! get is up to other namespaces, so no budget can charge for it. Without the flags, a namespace's
//! flows would be its rules times that length.
//!
//! The flags are in the peer's identity, and all namespaces use the same bits: only the subject's
//! namespace sets them, and only its rules can match. The lookups stand above all rules in the
//! namespaces' table. Each sets its flag or not, counts a step, and looks the table up again.

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};
use tenantflow_cluster::{REPEATED_LISTS, Side, Tier};

use super::active::{Active, List};
use super::matches::Lists;
use super::port_classes::PortClasses;
use crate::flow::{Action, Flow, Match};
use crate::ovs::encode::{ListBits, Pattern};
use crate::ovs::pipeline::{Chain, Plan, Table};
use crate::ovs::store::Store;
use crate::rules::select::SelectorId;

const MEMBER: u16 = u16::MAX;
const NO_MEMBER: u16 = u16::MAX - 1;
/// A flag costs each first packet a lookup, so it must save this many flows.
const LEAST_SAVING: usize = 32;

/// The flags of one namespace.
#[derive(Default)]
struct Flags {
    /// By side, in the order of their bits.
    lists: [Vec<List>; 2],
    flows: Vec<Flow>,
}

/// Namespaces are known by the selector of their local pods.
#[derive(Default)]
pub(super) struct Repeated {
    bits: Option<ListBits>,
    by_namespace: HashMap<SelectorId, Flags>,
    /// The namespaces whose rules or lists may have changed.
    pub stale: HashSet<SelectorId>,
}

impl Repeated {
    /// Takes note of where the flags are. Returns whether they have moved.
    pub fn set_bits(&mut self, bits: Option<&ListBits>) -> bool {
        let have_moved = self.bits.as_ref() != bits;
        if have_moved {
            self.bits = bits.cloned();
        }
        have_moved
    }

    /// The match that stands for a list of an active rule, if the list has a flag.
    pub fn flag(&self, active: &Active, list: List, lists: &Lists) -> Option<Match> {
        let namespace = active.namespace?;
        let side = active.rule().side;
        let flagged = &self.by_namespace.get(&namespace)?.lists[side as usize];
        let index = flagged.iter().position(|&flagged| flagged == list)?;
        let flag = self.bits.as_ref()?.flag(index).matching(lists.encoding.plan.peer(side));
        // Other namespaces set the same bit, so a subject must still say whose it is.
        Some(match list {
            List::Subject(_) => flag.and(&lists.own_pods(namespace, side)?),
            List::Peer(_) | List::Port(_) => flag,
        })
    }

    /// Brings the stale namespaces' flags up to date. Returns those whose rules must change with them.
    pub fn settle<'a, R: Iterator<Item = &'a Active>>(
        &mut self,
        rules_of: impl Fn(SelectorId) -> R,
        lists: &Lists,
        ports: &mut PortClasses,
        store: &mut Store,
    ) -> Vec<SelectorId> {
        let mut changed = Vec::new();
        let mut new_flows = Vec::new();
        for namespace in std::mem::take(&mut self.stale) {
            let old = self.by_namespace.remove(&namespace).unwrap_or_default();
            let mut new = Flags::default();
            for side in Side::ALL.into_iter().filter(|_| lists.may_be_long()) {
                let Some((bits, own)) = self.bits.as_ref().zip(lists.own_pods(namespace, side))
                else {
                    break;
                };
                let chosen =
                    choose(rules_of(namespace).filter(|active| active.rule().side == side), lists);
                for (index, &list) in chosen.iter().enumerate() {
                    let lookup = Lookup { side, index, own: &own, bits, plan: lists.encoding.plan };
                    new.flows.extend(lookup.flows(lists.matches(list, side)));
                }
                new.lists[side as usize] = chosen;
            }
            if old.lists != new.lists {
                tracing::trace!(namespace, lists = ?new.lists, "chose the lists that get flags");
                changed.push(namespace);
            }
            for (flows, present) in [(&new.flows, true), (&old.flows, false)] {
                for flow in flows {
                    ports.count(flow.key().matches(), present, lists.encoding.plan);
                }
            }
            store.swap(old.flows, []);
            new_flows.extend(new.flows.iter().cloned());
            if !new.flows.is_empty() {
                self.by_namespace.insert(namespace, new);
            }
        }
        // Namespaces may have traded ids, so all old flows go before any new one comes.
        store.swap([], new_flows);
        changed
    }
}

/// The lists whose flags save the most, in an order that depends on what they are alone.
fn choose<'a>(rules: impl Iterator<Item = &'a Active>, lists: &Lists) -> Vec<List> {
    let mut uses = HashMap::<List, usize>::default();
    for list in rules.flat_map(Active::lists) {
        *uses.entry(list).or_default() += 1;
    }
    let repeated = uses.into_iter().filter(|&(_, uses)| uses > 1);
    let savings =
        repeated.map(|(list, uses)| ((uses - 1) * lists.len(list).saturating_sub(1), list));
    let mut savings = Vec::from_iter(savings.filter(|&(saving, _)| saving >= LEAST_SAVING));
    savings.sort_by_key(|&(saving, list)| (Reverse(saving), lists.digest(list)));
    let mut chosen = Vec::from_iter(savings.into_iter().take(REPEATED_LISTS).map(|(_, list)| list));
    chosen.sort_by_key(|&list| lists.digest(list));
    chosen
}

/// The step that sets one flag.
struct Lookup<'a> {
    side: Side,
    index: usize,
    own: &'a Match,
    bits: &'a ListBits,
    plan: &'a Plan,
}

impl Lookup<'_> {
    fn flows(&self, members: Vec<Match>) -> impl Iterator<Item = Flow> {
        let Self { side, index, own, bits, plan } = *self;
        let table = Table::Rules(Chain::new(side, Tier::Namespace), 0);
        let due = own.clone().and(&bits.step(index).matching(plan.peer(side)));
        let flow = move |priority, matches, set: &[Pattern]| {
            let set =
                set.iter().fold(Match::any(), |all, bits| all.and(&bits.matching(plan.peer(side))));
            let actions = set.terms().iter().map(|&term| Action::SetField(term));
            plan.flow(
                table,
                priority,
                matches,
                Vec::from_iter(actions.chain([plan.resubmit(table)])),
            )
        };
        let next = bits.step(index + 1);
        let flag = bits.flag(index);
        let miss = flow(NO_MEMBER, due.clone(), &[next]);
        let hit = move |member: Match| flow(MEMBER, member.and(&due), &[next, flag]);
        members.into_iter().map(hit).chain([miss])
    }
}
