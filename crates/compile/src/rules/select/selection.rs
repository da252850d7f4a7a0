//! The selectors in use, and their members.
//!
//! A new selector finds its pods through the inventory's index. A new pod finds its selectors
//! through their *anchors*: each selector is filed under one label that all of its members have, so
//! the pod needs to try only those that are filed under one of its own labels.

use foldhash::{HashMap, HashSet};
use slab::Slab;
use smallvec::SmallVec;

use super::{Condition, Conditions, Inventory, Key, PodId, PodState};
use crate::rules::symbol::Symbol;
use crate::util::count::{count, unlink};
use crate::util::digest::Digest;

pub(crate) type SelectorId = usize;

/// What a selector can match.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Reach {
    /// This node's pods: a subject.
    Local,
    /// Any pod: a peer.
    Cluster,
    /// The addresses of nodes or names, which [`Listed`](super::Listed) tracks.
    Listed,
}

/// Whose claim on register bits goes first. Ranks share no bits, so none disturbs a higher one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Rank {
    Platform,
    /// A namespace's selector that reaches into others.
    Wide,
    /// A namespace's selector within one namespace, which has few classes if it gets no bits.
    Confined,
    /// A selector that gets no bits, as its namespace asks for too many.
    Classes,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Selector {
    pub conditions: Conditions,
    pub reach: Reach,
    pub rank: Rank,
}

impl Selector {
    fn digest(&self) -> u64 {
        let digest = Digest::default().number(self.reach as u64).number(self.rank as u64);
        self.conditions.digest(digest).finish()
    }

    /// The named port whose values are counted, if it asks for one to exist.
    fn counted_port(&self) -> Option<&Key> {
        self.conditions.iter().find_map(|condition| {
            let Condition::Exists(key @ Key::Port(_)) = condition else { return None };
            Some(key)
        })
    }
}

/// A key with one value, or with any; or nothing, which every pod has.
type Label = Option<(Key, Option<Symbol>)>;

/// A label, in one namespace or in any. So no pod is tested against another namespace's selectors
/// for that namespace's pods, however many it has.
type Anchor = (Option<Symbol>, Label);

struct Entry {
    selector: Selector,
    digest: u64,
    references: usize,
    members: usize,
    anchors: Vec<Anchor>,
    /// How many members have each value of the counted port.
    port_values: HashMap<Symbol, usize>,
}

impl Entry {
    /// Counts a member in or out. Returns whether that was its first or last member, or its first or
    /// last with that port value.
    fn count(&mut self, pod: &PodState, joins: bool) -> bool {
        self.members = if joins { self.members + 1 } else { self.members - 1 };
        match self.selector.counted_port().and_then(|key| pod.labels.get(key)) {
            Some(value) => count(&mut self.port_values, value.clone(), joins),
            None => self.members == usize::from(joins),
        }
    }
}

#[derive(Default)]
pub(crate) struct Selection {
    entries: Slab<Entry>,
    ids: HashMap<Selector, SelectorId>,
    /// By whether they are for local pods only, which spares remote pods the subjects.
    anchored: [HashMap<Anchor, HashSet<SelectorId>>; 2],
    changed: HashSet<SelectorId>,
    released: HashSet<SelectorId>,
    /// How many conditions new pods have been tested against, at most.
    pub tests: u64,
}

impl Selection {
    pub fn get(&self, id: SelectorId) -> &Selector {
        &self.entries[id].selector
    }

    pub fn digest(&self, id: SelectorId) -> u64 {
        self.entries[id].digest
    }

    pub fn has_members(&self, id: SelectorId) -> bool {
        self.entries[id].members > 0
    }

    /// The values that the members have for the named port which the selector asks to exist.
    pub fn port_values(&self, id: SelectorId) -> impl Iterator<Item = &Symbol> {
        self.entries[id].port_values.keys()
    }

    pub fn members(&self, id: SelectorId, inventory: &Inventory) -> Vec<PodId> {
        let selector = self.get(id);
        match selector.reach {
            Reach::Listed => Vec::new(),
            Reach::Local => inventory.select(&selector.conditions, true),
            Reach::Cluster => inventory.select(&selector.conditions, false),
        }
    }

    pub fn acquire(&mut self, selector: Selector, inventory: &mut Inventory) -> SelectorId {
        if let Some(&id) = self.ids.get(&selector) {
            self.entries[id].references += 1;
            return id;
        }
        let id = self.entries.vacant_key();
        let anchors = self.choose_anchors(&selector, inventory);
        let anchored = &mut self.anchored[usize::from(selector.reach == Reach::Local)];
        for anchor in &anchors {
            anchored.entry(anchor.clone()).or_default().insert(id);
        }
        self.ids.insert(selector.clone(), id);
        let digest = selector.digest();
        let port_values = HashMap::default();
        let entry = Entry { selector, digest, references: 1, members: 0, anchors, port_values };
        self.entries.insert(entry);
        for pod in self.members(id, inventory) {
            let pod = &mut inventory.pods[pod];
            pod.matched.push(id);
            self.entries[id].count(pod, true);
        }
        id
    }

    /// The selector stays until [`Self::sweep`], so that an edited policy finds it as it was.
    pub fn release(&mut self, id: SelectorId) {
        self.entries[id].references -= 1;
        if self.entries[id].references == 0 {
            self.released.insert(id);
        }
    }

    pub fn sweep(&mut self, inventory: &mut Inventory) {
        let mut unused = std::mem::take(&mut self.released);
        unused.retain(|&id| self.entries[id].references == 0);
        let members = unused.iter().flat_map(|&id| self.members(id, inventory));
        for pod in members.collect::<HashSet<_>>() {
            inventory.pods[pod].matched.retain(|id| !unused.contains(id));
        }
        for id in unused {
            let Entry { selector, anchors, .. } = self.entries.remove(id);
            let anchored = &mut self.anchored[usize::from(selector.reach == Reach::Local)];
            for anchor in &anchors {
                unlink(anchored, anchor, &id);
            }
            self.ids.remove(&selector);
        }
    }

    /// Matches a pod that is new, or that has [left](Self::leave).
    pub fn join(&mut self, pod: &mut PodState) {
        for id in self.matching(pod) {
            pod.matched.push(id);
            if self.entries[id].count(pod, true) {
                self.changed.insert(id);
            }
        }
    }

    /// The selectors that match a pod. It does not become their member.
    pub fn matching(&mut self, pod: &PodState) -> SmallVec<[SelectorId; 6]> {
        let labels = pod.labels.iter().chain(pod.namespace.labels.iter());
        let labels = labels.flat_map(|(key, value)| {
            [Some((key.clone(), Some(value.clone()))), Some((key.clone(), None))]
        });
        let namespace = &pod.namespace.name;
        let anchors = labels
            .chain([None])
            .flat_map(|label| [(Some(namespace.clone()), label.clone()), (None, label)]);
        let mut matched = SmallVec::new();
        for anchor in anchors {
            let indexes = &self.anchored[..=usize::from(pod.local)];
            for &id in indexes.iter().filter_map(|index| index.get(&anchor)).flatten() {
                let conditions = &self.entries[id].selector.conditions;
                self.tests += conditions.iter().len() as u64;
                matched.extend(pod.meets(conditions).then_some(id));
            }
        }
        matched
    }

    pub fn leave(&mut self, pod: &mut PodState) {
        for id in std::mem::take(&mut pod.matched) {
            if self.entries[id].count(pod, false) {
                self.changed.insert(id);
            }
        }
    }

    /// The selectors whose [`Self::has_members`] or [`Self::port_values`] may have changed.
    pub fn take_changed(&mut self) -> HashSet<SelectorId> {
        std::mem::take(&mut self.changed)
    }

    /// Anchors of which a member has exactly one, and which few other pods and selectors share.
    fn choose_anchors(&self, selector: &Selector, inventory: &Inventory) -> Vec<Anchor> {
        if selector.reach == Reach::Listed {
            return Vec::new();
        }
        let anchored = &self.anchored[usize::from(selector.reach == Reach::Local)];
        let namespace = selector.conditions.namespace().cloned();
        let choices = selector.conditions.iter().filter_map(|condition| {
            let (key, values) = condition.required_label()?;
            let anchor =
                |value: Option<&Symbol>| (namespace.clone(), Some((key.clone(), value.cloned())));
            let anchors = match values {
                Some(values) => values.iter().map(Some).map(anchor).collect(),
                None => vec![anchor(None)],
            };
            let sharing: usize =
                anchors.iter().filter_map(|anchor| anchored.get(anchor)).map(HashSet::len).sum();
            Some((inventory.estimate(condition)? + sharing, anchors))
        });
        let cheapest = choices.min_by_key(|(cost, _)| *cost);
        cheapest.map_or_else(|| vec![(None, None)], |(_, anchors)| anchors)
    }
}
