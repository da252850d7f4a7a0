//! Decisions are what one side of one pod does with many peers and all services at once.
//!
//! Peers that have matched the same rules so far form a group, and share the set of services that is
//! still undecided. Each rule, in the evaluator's order, takes from that set what it matches, and splits
//! a group of which it matches only some peers. So each pair of a peer and a service is taken by the first
//! rule of a tier that matches it, as in a single verdict. What a Pass takes returns in the next tier.

use std::rc::Rc;
use std::{iter, mem};

use fixedbitset::FixedBitSet;
use tenantflow_cluster::{Action, Tier};
use tenantflow_evaluate::Rule;

use crate::Services;
use crate::services::{Id, NONE, Operation, ServiceSets};

/// Some peers and services that a rule matches in every combination. A named port gives a rule several.
#[derive(Clone)]
pub(crate) struct Term {
    /// The index in [`SideRules::rules`].
    pub rule: usize,
    pub peers: Rc<FixedBitSet>,
    pub services: Id,
}

/// The enforced rules of one side of a pod, in order, and what they match.
#[derive(Clone, Default)]
pub(crate) struct SideRules<'a> {
    pub rules: Vec<&'a Rule<'a>>,
    pub terms: Vec<Term>,
    /// Whether they are asked about connections that a Service turns back to the pod.
    pub is_hairpin: bool,
}

impl SideRules<'_> {
    pub fn action(&self, rule: usize) -> Action {
        if self.is_hairpin { self.rules[rule].hairpin_action() } else { self.rules[rule].action }
    }

    pub fn denies(&self, rule: usize) -> bool {
        match self.action(rule) {
            Action::Deny => true,
            Action::Accept | Action::Pass => false,
        }
    }

    /// Whether a rule ends the side, rather than its tier alone.
    pub fn is_final(&self, rule: usize) -> bool {
        match self.action(rule) {
            Action::Accept | Action::Deny => true,
            Action::Pass => false,
        }
    }

    /// Whether they are sure to decide as others do, whatever the rules are called.
    pub fn decide_like(&self, other: &Self) -> bool {
        let effect = |side: &Self, term: &Term| {
            let tier = side.rules[term.rule].origin.tier;
            (term.services, side.action(term.rule), tier, term.peers.clone())
        };
        let ours = self.terms.iter().map(|term| effect(self, term));
        ours.eq(other.terms.iter().map(|term| effect(other, term)))
    }
}

/// A rule that was the first in its tier to match some services for a group.
struct Hit {
    /// The group's hit before this one.
    earlier: Option<usize>,
    rule: usize,
    services: Id,
}

/// The peers that have matched the same rules so far.
#[derive(Clone)]
struct Group {
    size: usize,
    last_hit: Option<usize>,
    /// The tier that it has come to.
    tier: Tier,
    /// What the rest of that tier is asked about.
    open: Services,
    /// What waits for the next tier.
    passed: Services,
    denied: Services,
}

pub(crate) struct Decisions {
    hits: Vec<Hit>,
    groups: Vec<Group>,
    /// Each endpoint's group. Those that match nothing, or were not asked about, stay in the first.
    group_of: Vec<usize>,
}

impl Decisions {
    pub fn new(side: &SideRules, peers: &FixedBitSet, sets: &mut ServiceSets) -> Self {
        Self::before(side, usize::MAX, peers, sets)
    }

    /// The decisions of the rules before `end`.
    pub fn before(
        side: &SideRules,
        end: usize,
        peers: &FixedBitSet,
        sets: &mut ServiceSets,
    ) -> Self {
        let open = Services::all();
        let (passed, denied) = Default::default();
        let first =
            Group { size: usize::MAX, last_hit: None, tier: Tier::Admin, open, passed, denied };
        let mut groups = vec![first];
        let mut hits = Vec::new();
        let mut group_of = vec![0; peers.len()];
        // For each group, first how many of its peers match the term, and then the group that they join.
        let mut scratch = vec![0];
        let mut touched = Vec::new();
        for term in side.terms.iter().take_while(|term| term.rule < end) {
            let tier = side.rules[term.rule].origin.tier;
            let matching = &*term.peers & peers;
            for peer in matching.ones() {
                touched.extend((scratch[group_of[peer]] == 0).then_some(group_of[peer]));
                scratch[group_of[peer]] += 1;
            }
            for &old in &touched {
                let size = mem::replace(&mut scratch[old], old);
                let group = &mut groups[old];
                if mem::replace(&mut group.tier, tier) != tier {
                    group.open = &group.open | &mem::take(&mut group.passed);
                }
                let taken = group.open.within(sets.get(term.services));
                if taken.is_empty() {
                    continue;
                }
                if size < group.size {
                    group.size -= size;
                    let part = Group { size, ..group.clone() };
                    scratch[old] = groups.len();
                    groups.push(part);
                    scratch.push(0);
                }
                let group = &mut groups[scratch[old]];
                group.open.update(&taken, Operation::Minus);
                match side.action(term.rule) {
                    Action::Accept => {}
                    Action::Deny => group.denied.update(&taken, Operation::Or),
                    Action::Pass => group.passed.update(&taken, Operation::Or),
                }
                let earlier = group.last_hit.replace(hits.len());
                hits.push(Hit { earlier, rule: term.rule, services: sets.id(taken) });
            }
            for peer in matching.ones() {
                group_of[peer] = scratch[group_of[peer]];
            }
            for old in touched.drain(..) {
                scratch[old] = 0;
            }
        }
        Self { hits, groups, group_of }
    }

    /// What is allowed with each endpoint.
    pub fn allowed(&self, sets: &mut ServiceSets) -> Vec<Id> {
        let all = Services::all();
        let allowed = Vec::from_iter(self.groups.iter().map(|group| sets.id(&all - &group.denied)));
        self.group_of.iter().map(|&group| allowed[group]).collect()
    }

    /// The rules that accept, deny or pass something for any peer.
    pub fn used_rules(&self) -> impl Iterator<Item = usize> {
        self.hits.iter().map(|hit| hit.rule)
    }

    /// Each rule that accepts, denies or passes something for this peer, with those services, from the last.
    pub fn hits(&self, peer: usize) -> impl Iterator<Item = (usize, Id)> {
        let last = self.groups[self.group_of[peer]].last_hit;
        let indices = iter::successors(last, |&index| self.hits[index].earlier);
        indices.map(|index| (self.hits[index].rule, self.hits[index].services))
    }

    /// Divides `services` by the rule that decides, which is `None` where the side accepts by default.
    pub fn by_rule(
        &self,
        side: &SideRules,
        peer: usize,
        mut services: Id,
        sets: &mut ServiceSets,
    ) -> Vec<(Option<usize>, Id)> {
        let mut parts = Vec::new();
        for (rule, taken) in self.hits(peer).filter(|&(rule, _)| side.is_final(rule)) {
            parts.push((Some(rule), sets.and(services, taken)));
            services = sets.minus(services, taken);
        }
        parts.push((None, services));
        parts.retain(|&(_, services)| services != NONE);
        parts
    }
}
