//! This module prices a namespace's selectors on its own pods, and keeps the price current as
//! pods come and go.
//!
//! A selector that gets no register bits takes a flow for each class of pods that it matches, in
//! each rule that lists it, and a named port one for each number that those classes give it. Whether
//! it gets bits depends on the node, and other namespaces' selectors can give each pod a class of its
//! own. So the price is that of the worst case.

use foldhash::HashMap;

use super::index::Index;
use super::selectors::{Scope, SelectorTally, Term};
use crate::{Cluster, NAME_LABEL, Pod, Requirement};

/// How many tests of a pod against a selector cost as much time and memory as one flow.
const TESTS_PER_FLOW: u64 = 64;
/// The worst case is rare, so this many of its flows cost one.
const DISCOUNT: u64 = 4;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct OwnPods {
    /// The selectors that reach this namespace, without their requirements on the namespace.
    entries: Vec<SelectorTally>,
    index: Index,
    tests: u64,
    /// Past so many tests the price is too high whatever matches, so no more are made.
    most_tests: u64,
    /// `None` once the tests have been past that.
    flows: Option<u64>,
}

impl OwnPods {
    /// Prices `entries` on the namespace's pods. Work stops where the price passes `most`.
    pub fn new(entries: &[SelectorTally], cluster: &Cluster, namespace: &str, most: u64) -> Self {
        let labels = cluster.namespace(namespace).map(|namespace| &namespace.labels);
        let holds = |wanted: &Requirement| match wanted.key.as_str() {
            NAME_LABEL => wanted.holds(Some(namespace)),
            key => wanted.holds(labels.and_then(|labels| labels.get(key))),
        };
        let selecting = entries.iter().filter(|entry| {
            entry.terms.iter().all(|(scope, wanted)| *scope != Scope::Namespace || holds(wanted))
        });
        let mut entries = Vec::from_iter(selecting.cloned());
        for entry in &mut entries {
            entry.terms.retain(|(scope, _)| *scope != Scope::Namespace);
        }
        let most_tests = most.saturating_add(1).saturating_mul(TESTS_PER_FLOW);
        let index = Index::new(&entries);
        let mut own_pods = Self { index, entries, tests: 0, most_tests, flows: Some(0) };
        // A pod counts before it has an address, because nodes learn of addresses at different times.
        for pod in cluster.pods_in(namespace).filter(|pod| pod.is_live()) {
            own_pods.follow(pod, true);
        }
        own_pods
    }

    /// The price in flows. Once counting has stopped, the tests alone put it past the limit.
    pub fn price(&self) -> u64 {
        self.tests / TESTS_PER_FLOW + self.flows.unwrap_or(0) / DISCOUNT
    }

    /// Whether it stopped counting flows, and pods have gone since, so that it must start again.
    pub fn is_stale(&self) -> bool {
        self.flows.is_none() && self.tests <= self.most_tests
    }

    /// Takes note of a pod that came or went.
    pub fn follow(&mut self, pod: &Pod, present: bool) {
        let count = |total: u64, more: u64| if present { total + more } else { total - more };
        let labels = pod.labels.iter().map(|(key, value)| (Scope::Pod, key, value));
        let buckets = self.index.candidates(labels.chain([(Scope::Account, "", pod.account())]));
        self.tests = count(self.tests, buckets.iter().map(|bucket| bucket.tests).sum());
        let positions = buckets.iter().flat_map(|bucket| &bucket.entries);
        let candidates = positions.map(|&position| &self.entries[position]);
        let known = self.flows.filter(|_| self.tests <= self.most_tests);
        self.flows = known.map(|total| count(total, flows(pod, candidates)));
    }
}

/// The flows that the pod takes with a class of its own.
fn flows<'a>(pod: &Pod, candidates: impl Iterator<Item = &'a SelectorTally>) -> u64 {
    let holds = |(scope, wanted): &Term| match scope {
        Scope::Account => wanted.holds(Some(pod.account())),
        Scope::Pod | Scope::Namespace => wanted.holds(pod.labels.get(&wanted.key)),
    };
    let mut numbers = HashMap::<&str, u64>::default();
    for port in &pod.ports {
        *numbers.entry(&port.name).or_default() += 1;
    }
    let of_entry = |entry: &SelectorTally| {
        let count = |name: &str| numbers.get(name).unwrap_or(&0);
        let ports = entry.ports.iter().map(|((name, _), times)| times * count(name));
        entry.listed.iter().sum::<u64>() + ports.sum::<u64>()
    };
    candidates.filter(|entry| entry.terms.iter().all(holds)).map(of_entry).sum()
}
