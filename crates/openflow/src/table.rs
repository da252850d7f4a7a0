//! A set of flows and groups, and the difference between two sets.
//!
//! A [`FlowTable`] holds at most one flow for each key, as a switch does. Its iteration order and
//! its deltas depend only on the flows, never on the order in which they were added.

use std::borrow::Borrow;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};

use foldhash::HashSet;

use crate::{Flow, FlowError, FlowKey, Group};

/// A flow that a set finds by its key.
#[derive(Debug, Clone)]
struct Keyed(Flow);

impl Borrow<FlowKey> for Keyed {
    fn borrow(&self) -> &FlowKey {
        &self.0.key
    }
}

impl Hash for Keyed {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.key.hash(state);
    }
}

impl PartialEq for Keyed {
    fn eq(&self, other: &Self) -> bool {
        self.0.key == other.0.key
    }
}

impl Eq for Keyed {}

/// The flows of any number of OpenFlow tables, at most one for each [`FlowKey`], and the groups that they run.
#[derive(Debug, Clone, Default)]
pub struct FlowTable {
    flows: HashSet<Keyed>,
    groups: BTreeMap<u32, Group>,
}

impl FlowTable {
    /// Adds a flow, unless one has its key.
    pub fn insert(&mut self, flow: Flow) -> Result<(), FlowError> {
        if self.flows.contains(&flow.key) {
            return Err(FlowError::Collision(flow.key));
        }
        self.replace(flow);
        Ok(())
    }

    /// Makes room for `more` flows.
    pub fn reserve(&mut self, more: usize) {
        self.flows.reserve(more);
    }

    /// Adds a flow as a switch would, and returns the one that had its key.
    pub fn replace(&mut self, mut flow: Flow) -> Option<Flow> {
        flow.key.matches.shrink_to_fit();
        self.flows.replace(Keyed(flow)).map(|old| old.0)
    }

    /// Removes a flow and returns it.
    pub fn remove(&mut self, key: &FlowKey) -> Option<Flow> {
        self.flows.take(key).map(|old| old.0)
    }

    /// The flow with this key.
    pub fn get(&self, key: &FlowKey) -> Option<&Flow> {
        self.flows.get(key).map(|flow| &flow.0)
    }

    /// How many flows there are.
    pub fn len(&self) -> usize {
        self.flows.len()
    }

    /// Whether there is no flow and no group.
    pub fn is_empty(&self) -> bool {
        self.flows.is_empty() && self.groups.is_empty()
    }

    /// Adds a group, and returns the one that had its id.
    pub fn replace_group(&mut self, group: Group) -> Option<Group> {
        self.groups.insert(group.id(), group)
    }

    /// Removes a group and returns it. The flows that run it stay, and a backend refuses them.
    pub fn remove_group(&mut self, id: u32) -> Option<Group> {
        self.groups.remove(&id)
    }

    /// The group with this id.
    pub fn group(&self, id: u32) -> Option<&Group> {
        self.groups.get(&id)
    }

    /// The groups, by id.
    pub fn groups(&self) -> impl ExactSizeIterator<Item = &Group> {
        self.groups.values()
    }

    /// The flows by table, then from the highest priority down, then in a fixed order. This sorts them.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Flow> + ExactSizeIterator {
        let mut flows: Vec<_> =
            self.flows.iter().map(|flow| (rank(&flow.0.key), &flow.0)).collect();
        flows.sort_unstable_by_key(|&(rank, flow)| (rank, &flow.key.matches));
        flows.into_iter().map(|(_, flow)| flow)
    }

    /// The flows in no order, which costs no sorting.
    pub fn unordered(&self) -> impl ExactSizeIterator<Item = &Flow> {
        self.flows.iter().map(|flow| &flow.0)
    }

    /// What turns this table into `wanted`.
    pub fn delta_to(&self, wanted: &Self) -> Delta {
        let gone = self.flows.difference(&wanted.flows).map(|flow| flow.0.key.clone());
        let new = wanted.flows.iter().filter(|flow| self.get(&flow.0.key) != Some(&flow.0));
        Delta {
            add_groups: wanted
                .groups()
                .filter(|&group| self.group(group.id()) != Some(group))
                .cloned()
                .collect(),
            delete_groups: self
                .groups
                .keys()
                .copied()
                .filter(|&id| wanted.group(id).is_none())
                .collect(),
            ..Delta::new(new.map(|flow| flow.0.clone()).collect(), gone.collect())
        }
    }

    /// Applies `delta` as a switch would.
    pub fn apply(&mut self, delta: &Delta) {
        for key in &delta.delete {
            self.remove(key);
        }
        for flow in &delta.add {
            self.replace(flow.clone());
        }
        for id in &delta.delete_groups {
            self.groups.remove(id);
        }
        self.groups.extend(delta.add_groups.iter().map(|group| (group.id(), group.clone())));
    }
}

impl PartialEq for FlowTable {
    fn eq(&self, other: &Self) -> bool {
        self.len() == other.len()
            && self.groups == other.groups
            && self.flows.iter().all(|Keyed(flow)| other.get(&flow.key) == Some(flow))
    }
}

impl Eq for FlowTable {}

/// Most of a flow's place in the order, in a form that compares without following a pointer.
fn rank(key: &FlowKey) -> impl Ord + Copy + use<> {
    let last = key.matches.terms().last().map(|term| (term.field, term.value as u64));
    (key.table, Reverse(key.priority), last)
}

/// A change to a [`FlowTable`]. It is safe only as a whole, so send it in one atomic bundle.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Delta {
    /// The flows to add. Each replaces any flow with its key.
    pub add: Vec<Flow>,
    /// The flows to delete, strictly. No key is also in `add`.
    pub delete: Vec<FlowKey>,
    /// The groups to add before that. Each replaces any group with its id.
    pub add_groups: Vec<Group>,
    /// The ids of the groups to delete afterwards. None is also in `add_groups`.
    pub delete_groups: Vec<u32>,
}

impl Delta {
    /// Sorts by ascending priority, in which Open vSwitch loads flows that share a match fastest.
    pub fn new(mut add: Vec<Flow>, mut delete: Vec<FlowKey>) -> Self {
        add.sort_unstable_by(|left, right| left.key.cmp(&right.key));
        delete.sort_unstable();
        Self { add, delete, ..Self::default() }
    }

    /// Makes it the delta that does what it did, and then what `later` does.
    pub fn append(&mut self, later: Self) {
        let keys = later.add.iter().map(Flow::key).chain(&later.delete);
        let overruled = HashSet::from_iter(keys);
        self.add.retain(|flow| !overruled.contains(flow.key()));
        self.delete.retain(|key| !overruled.contains(key));
        self.add.extend(later.add);
        self.delete.extend(later.delete);
        let overruled = HashSet::from_iter(
            later.add_groups.iter().map(Group::id).chain(later.delete_groups.iter().copied()),
        );
        self.add_groups.retain(|group| !overruled.contains(&group.id()));
        self.delete_groups.retain(|id| !overruled.contains(id));
        self.add_groups.extend(later.add_groups);
        self.delete_groups.extend(later.delete_groups);
    }

    /// How many flows and groups change.
    pub fn len(&self) -> usize {
        self.add.len() + self.delete.len() + self.add_groups.len() + self.delete_groups.len()
    }

    /// Whether none does.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}
