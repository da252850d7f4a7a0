//! What a namespace's selectors cost on its own pods.
//!
//! A selector that gets no register bits takes a flow for each class of pods that it matches, in
//! each rule that uses it. A named port takes one for each number that those classes give it.
//! Whether it gets bits depends on the node, so the price is that of getting none.

use std::collections::{BTreeMap, HashMap};

use super::selectors::{Entry, Index, Scope};
use crate::{Labels, NAME_LABEL, Pod, Protocol, Requirement};

/// How many tests of a pod against a selector cost as much time and memory as one flow.
pub(super) const TESTS_PER_FLOW: u64 = 64;

/// What the selectors can tell about a pod: which match it, and its ports that those resolve.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
struct Class {
    entries: Vec<usize>,
    ports: Vec<(String, Protocol, u16)>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct OwnPods {
    /// Those that select this namespace, less what they ask of it.
    entries: Vec<Entry>,
    index: Index,
    tests: u64,
    /// Past so many tests the price is too high whatever the classes are, so they are not worked out.
    most_tests: u64,
    /// How many pods each class has.
    classes: Option<HashMap<Class, usize>>,
    flows: u64,
    /// The flows that the policies' own price covers: one for each use of a selector.
    prepaid: u64,
}

impl OwnPods {
    /// With no pod yet. Work stops where the price passes `most`.
    pub fn new(entries: &[Entry], namespace: &str, labels: Option<&Labels>, most: u64) -> Self {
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
        Self {
            index: Index::new(&entries),
            tests: 0,
            most_tests: most.saturating_add(1).saturating_mul(TESTS_PER_FLOW),
            classes: Some(HashMap::new()),
            flows: 0,
            prepaid: entries.iter().map(Entry::flows).sum(),
            entries,
        }
    }

    pub fn price(&self) -> u64 {
        let flows = self.classes.as_ref().map_or(0, |_| self.flows.saturating_sub(self.prepaid));
        self.tests / TESTS_PER_FLOW + flows
    }

    /// Whether it gave up on the classes, and pods have gone since, so that it must start again.
    pub fn is_stale(&self) -> bool {
        self.classes.is_none() && self.tests <= self.most_tests
    }

    /// Takes note of a pod that came or went.
    pub fn follow(&mut self, pod: &Pod, present: bool) {
        let labels = pod.labels.iter().map(|(key, value)| (Scope::Pod, key, value));
        let buckets = self.index.candidates(labels.chain([(Scope::Account, "", pod.account())]));
        // Other namespaces' selectors may give each pod a class of its own, so its flows count too.
        let tests: u64 = buckets.iter().map(|bucket| bucket.tests + bucket.flows).sum();
        self.tests = if present { self.tests + tests } else { self.tests - tests };
        if self.tests > self.most_tests {
            self.classes = None;
        }
        let Some(classes) = &mut self.classes else { return };
        let candidates = buckets.into_iter().flat_map(|bucket| &bucket.entries).copied();
        let (class, flows) = classify(pod, candidates, &self.entries);
        let pods = classes.get(&class).copied().unwrap_or(0);
        match (present, pods) {
            (true, 0) => self.flows += flows,
            (false, 1) => self.flows -= flows,
            _ => {}
        }
        match if present { pods + 1 } else { pods - 1 } {
            0 => classes.remove(&class),
            pods => classes.insert(class, pods),
        };
    }
}

/// The pod's class, and the flows that the class takes.
fn classify(pod: &Pod, candidates: impl Iterator<Item = usize>, entries: &[Entry]) -> (Class, u64) {
    let holds = |(scope, wanted): &(Scope, Requirement)| match scope {
        Scope::Account => wanted.holds(Some(pod.account())),
        Scope::Pod | Scope::Namespace => wanted.holds(pod.labels.get(&wanted.key)),
    };
    let mut matched = Vec::from_iter(candidates.filter(|&at| entries[at].terms.iter().all(holds)));
    matched.sort_unstable();

    // For each name, how many numbers the pod gives it, and whether any rule resolves it.
    let mut names = BTreeMap::<&str, (u64, bool)>::new();
    for port in &pod.ports {
        names.entry(&port.name).or_default().0 += 1;
    }
    let mut flows = 0;
    for entry in matched.iter().map(|&at| &entries[at]) {
        flows += entry.rules;
        for (name, rules) in &entry.ports {
            if let Some((numbers, is_resolved)) = names.get_mut(name.as_str()) {
                flows += rules * *numbers;
                *is_resolved = true;
            }
        }
    }
    let resolved = pod.ports.iter().filter(|port| names[port.name.as_str()].1);
    let ports = resolved.map(|port| (port.name.clone(), port.protocol, port.port)).collect();
    (Class { entries: matched, ports }, flows)
}
