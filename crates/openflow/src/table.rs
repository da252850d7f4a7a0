//! A set of flows, and the difference between two sets.
//!
//! A [`FlowTable`] holds at most one flow for each key, as a switch does. Its iteration order and
//! its deltas depend only on the flows, never on the order in which they were added.

use std::borrow::Borrow;
use std::cmp::Reverse;
use std::hash::{Hash, Hasher};

use foldhash::HashSet;

use crate::{Flow, FlowError, FlowKey};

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

/// The flows of any number of OpenFlow tables, at most one for each [`FlowKey`].
#[derive(Debug, Clone, Default)]
pub struct FlowTable(HashSet<Keyed>);

impl FlowTable {
    /// Adds a flow, unless one has its key.
    pub fn insert(&mut self, flow: Flow) -> Result<(), FlowError> {
        if self.0.contains(&flow.key) {
            return Err(FlowError::Collision(flow.key));
        }
        self.replace(flow);
        Ok(())
    }

    /// Makes room for `more` flows.
    pub fn reserve(&mut self, more: usize) {
        self.0.reserve(more);
    }

    /// Adds a flow as a switch would, and returns the one that had its key.
    pub fn replace(&mut self, mut flow: Flow) -> Option<Flow> {
        flow.key.matches.shrink_to_fit();
        self.0.replace(Keyed(flow)).map(|old| old.0)
    }

    /// Removes a flow and returns it.
    pub fn remove(&mut self, key: &FlowKey) -> Option<Flow> {
        self.0.take(key).map(|old| old.0)
    }

    /// The flow with this key.
    pub fn get(&self, key: &FlowKey) -> Option<&Flow> {
        self.0.get(key).map(|flow| &flow.0)
    }

    /// How many flows there are.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The flows by table, then from the highest priority down, then in a fixed order. This sorts them.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Flow> + ExactSizeIterator {
        let mut flows: Vec<_> = self.0.iter().map(|flow| (rank(&flow.0.key), &flow.0)).collect();
        flows.sort_unstable_by_key(|&(rank, flow)| (rank, &flow.key.matches));
        flows.into_iter().map(|(_, flow)| flow)
    }

    /// The flows in no order, which costs no sorting.
    pub fn unordered(&self) -> impl ExactSizeIterator<Item = &Flow> {
        self.0.iter().map(|flow| &flow.0)
    }

    /// What turns this table into `wanted`.
    pub fn delta_to(&self, wanted: &Self) -> Delta {
        let gone = self.0.difference(&wanted.0).map(|flow| flow.0.key.clone());
        let new = wanted.0.iter().filter(|flow| self.get(&flow.0.key) != Some(&flow.0));
        Delta::new(new.map(|flow| flow.0.clone()).collect(), gone.collect())
    }

    /// Applies `delta` as a switch would.
    pub fn apply(&mut self, delta: &Delta) {
        for key in &delta.delete {
            self.remove(key);
        }
        for flow in &delta.add {
            self.replace(flow.clone());
        }
    }
}

impl PartialEq for FlowTable {
    fn eq(&self, other: &Self) -> bool {
        self.len() == other.len()
            && self.0.iter().all(|Keyed(flow)| other.get(&flow.key) == Some(flow))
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
}

impl Delta {
    /// Sorts by ascending priority, in which Open vSwitch loads flows that share a match fastest.
    pub fn new(mut add: Vec<Flow>, mut delete: Vec<FlowKey>) -> Self {
        add.sort_unstable_by(|left, right| left.key.cmp(&right.key));
        delete.sort_unstable();
        Self { add, delete }
    }

    /// Makes it the delta that does what it did, and then what `later` does.
    pub fn append(&mut self, later: Self) {
        let keys = later.add.iter().map(Flow::key).chain(&later.delete);
        let overruled = HashSet::from_iter(keys);
        self.add.retain(|flow| !overruled.contains(flow.key()));
        self.delete.retain(|key| !overruled.contains(key));
        self.add.extend(later.add);
        self.delete.extend(later.delete);
    }

    /// How many flows change.
    pub fn len(&self) -> usize {
        self.add.len() + self.delete.len()
    }

    /// Whether none does.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}
