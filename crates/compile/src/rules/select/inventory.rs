//! The namespaces and pods that selectors can match, indexed by label. A search starts from the
//! condition that the fewest pods can meet, and tests every condition on what it finds. So the
//! index changes how long a search takes, and never its result.

use std::hash::Hash;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use foldhash::{HashMap, HashSet};
use slab::Slab;
use smallvec::SmallVec;

use super::{Condition, Conditions, Key, LabelSet, NamespaceLabels, SelectorId};
use crate::rules::symbol::Symbol;
use crate::util::count::unlink;

pub(crate) type PodId = usize;

/// A pod that is on the pod network and has an address.
pub(crate) struct PodState {
    pub namespace: Arc<NamespaceLabels>,
    pub labels: LabelSet,
    pub local: bool,
    /// The registered selectors that match it.
    pub matched: SmallVec<[SelectorId; 6]>,
}

impl PodState {
    pub fn meets(&self, conditions: &Conditions) -> bool {
        conditions.hold(&self.namespace, Some(&self.labels))
    }
}

/// A namespace that is defined or has pods.
pub(crate) struct NamespaceState {
    pub labels: Arc<NamespaceLabels>,
    pub pods: HashSet<PodId>,
    local: HashSet<PodId>,
}

/// What has each value of each key.
struct Postings<T>(HashMap<Key, HashMap<Symbol, HashSet<T>>>);

impl<T> Default for Postings<T> {
    fn default() -> Self {
        Self(HashMap::default())
    }
}

impl<T: Hash + Eq + Clone> Postings<T> {
    fn insert(&mut self, labels: &LabelSet, holder: &T) {
        for (key, value) in labels.iter() {
            let values = self.0.entry(key.clone()).or_default();
            values.entry(value.clone()).or_default().insert(holder.clone());
        }
    }

    fn remove(&mut self, labels: &LabelSet, holder: &T) {
        for (key, value) in labels.iter() {
            let Some(values) = self.0.get_mut(key) else { continue };
            if unlink(values, value, holder) && values.is_empty() {
                self.0.remove(key);
            }
        }
    }

    /// The disjoint lists of all that can meet `condition`, or `None` if it needs no label.
    fn lists(&self, condition: &Condition) -> Option<Vec<&HashSet<T>>> {
        let (key, values) = condition.required_label()?;
        Some(match (self.0.get(key), values) {
            (None, _) => Vec::new(),
            (Some(have), None) => have.values().collect(),
            (Some(have), Some(values)) => {
                values.iter().filter_map(|value| have.get(value)).collect()
            }
        })
    }
}

#[derive(Default)]
pub(crate) struct Inventory {
    pub pods: Slab<PodState>,
    namespaces: HashMap<Symbol, NamespaceState>,
    /// The namespaces that have a local pod.
    local: HashSet<Symbol>,
    pods_by_label: Postings<PodId>,
    namespaces_by_label: Postings<Symbol>,
    tests: AtomicU64,
}

impl Inventory {
    /// How many conditions have been tested.
    pub fn tests(&self) -> u64 {
        self.tests.load(Ordering::Relaxed)
    }

    pub fn namespaces(&self) -> impl Iterator<Item = &NamespaceState> {
        self.namespaces.values()
    }

    pub fn local_namespaces(&self) -> impl Iterator<Item = &NamespaceLabels> {
        self.local.iter().map(|name| self.namespaces[name].labels.as_ref())
    }

    pub fn pods_in(&self, namespace: &Symbol) -> Vec<PodId> {
        self.namespaces.get(namespace).into_iter().flat_map(|state| &state.pods).copied().collect()
    }

    /// Gives a namespace and its pods new labels. The caller matches those pods anew.
    pub fn set_namespace(&mut self, labels: NamespaceLabels) {
        let name = labels.name.clone();
        let labels = Arc::new(labels);
        let old = std::mem::replace(&mut self.namespace(&name).labels, labels.clone());
        self.namespaces_by_label.remove(&old.labels, &name);
        self.namespaces_by_label.insert(&labels.labels, &name);
        for &pod in &self.namespaces[&name].pods {
            self.pods[pod].namespace = labels.clone();
        }
        self.forget_if_unused(&name);
    }

    pub fn add_pod(&mut self, namespace: &Symbol, labels: LabelSet, local: bool) -> PodId {
        let id = self.pods.vacant_key();
        self.pods_by_label.insert(&labels, &id);
        if local {
            self.local.insert(namespace.clone());
        }
        let state = self.namespace(namespace);
        state.pods.insert(id);
        if local {
            state.local.insert(id);
        }
        let namespace = state.labels.clone();
        self.pods.insert(PodState { namespace, labels, local, matched: SmallVec::new() })
    }

    pub fn remove_pod(&mut self, id: PodId) {
        let pod = self.pods.remove(id);
        self.pods_by_label.remove(&pod.labels, &id);
        let name = &pod.namespace.name;
        let state = self.namespace(name);
        state.pods.remove(&id);
        if state.local.remove(&id) && state.local.is_empty() {
            self.local.remove(name);
        }
        self.forget_if_unused(name);
    }

    /// About how many pods the index yields for `condition`, or `None` if it cannot narrow them.
    pub fn estimate(&self, condition: &Condition) -> Option<usize> {
        if let Condition::Equals(Key::Namespace, name) = condition {
            Some(self.namespaces.get(name).map_or(0, |namespace| namespace.pods.len()))
        } else if condition.is_of_namespace() {
            let lists = self.namespaces_by_label.lists(condition)?;
            let namespaces: usize = lists.iter().map(|list| list.len()).sum();
            Some(namespaces * self.pods.len().div_ceil(self.namespaces.len().max(1)))
        } else {
            Some(self.pods_by_label.lists(condition)?.iter().map(|list| list.len()).sum())
        }
    }

    /// The pods, or the local pods, that meet `conditions`.
    pub fn select(&self, conditions: &Conditions, local_only: bool) -> Vec<PodId> {
        let estimates =
            conditions.iter().filter_map(|condition| Some((self.estimate(condition)?, condition)));
        let narrowest = estimates.min_by_key(|&(estimate, _)| estimate);
        let (of_namespace, of_pod): (Vec<_>, Vec<_>) =
            conditions.iter().partition(|condition| condition.is_of_namespace());
        let mut found = Vec::new();
        let mut tested = 0;
        let consider_namespace = |name: &Symbol| {
            let namespace = &self.namespaces[name];
            let holds = |condition: &&Condition, pod| condition.holds(&namespace.labels, pod);
            tested += 1;
            if of_namespace.iter().all(|condition| holds(condition, None)) {
                let pods = if local_only { &namespace.local } else { &namespace.pods };
                tested += pods.len();
                let meets = |&pod: &PodId| {
                    of_pod.iter().all(|condition| holds(condition, Some(&self.pods[pod].labels)))
                };
                found.extend(pods.iter().copied().filter(meets));
            }
        };
        match narrowest {
            Some((estimate, _))
                if local_only && !conditions.is_confined() && estimate > self.local.len() =>
            {
                self.local.iter().for_each(consider_namespace);
            }
            Some((_, condition)) if condition.is_of_namespace() => {
                let lists = self.namespaces_by_label.lists(condition);
                lists.into_iter().flatten().flatten().for_each(consider_namespace);
            }
            Some((estimate, condition)) => {
                tested = estimate;
                let meets = |pod: &PodState| (pod.local || !local_only) && pod.meets(conditions);
                let listed = self.pods_by_label.lists(condition).into_iter().flatten().flatten();
                found.extend(listed.copied().filter(|&pod| meets(&self.pods[pod])));
            }
            None if local_only => self.local.iter().for_each(consider_namespace),
            None => self.namespaces.keys().for_each(consider_namespace),
        }
        self.tests.fetch_add((tested * conditions.iter().len()) as u64, Ordering::Relaxed);
        found
    }

    fn namespace(&mut self, name: &Symbol) -> &mut NamespaceState {
        self.namespaces.entry(name.clone()).or_insert_with(|| {
            let labels = Arc::new(NamespaceLabels::undefined(name.clone()));
            self.namespaces_by_label.insert(&labels.labels, name);
            NamespaceState { labels, pods: HashSet::default(), local: HashSet::default() }
        })
    }

    fn forget_if_unused(&mut self, name: &Symbol) {
        let namespace = &self.namespaces[name];
        if !namespace.labels.defined && namespace.pods.is_empty() {
            self.namespaces_by_label.remove(&namespace.labels.labels, name);
            self.namespaces.remove(name);
        }
    }
}
