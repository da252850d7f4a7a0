//! A set of packets is a reduced, ordered binary decision diagram (BDD).
//!
//! A variable is one header bit. A leaf is not true or false, but a set of the known addresses at the far
//! end, because pods' addresses have no pattern that a diagram could compress. A packet is in a set if
//! its bits lead to a leaf that has its address.
//!
//! # Why it is right
//!
//! Variables increase along every path, no node has two equal children, and equal nodes and leaves are
//! stored once. So each set has exactly one [`Set`], and a set is empty only if it is [`Set::NONE`]. An
//! operation splits both operands on their first variable until it reaches leaves, where it is the same
//! operation on bits. Nothing is approximated, and the cache only saves work.
//!
//! A `Set` means nothing outside the [`Bdd`] that made it. Nothing is freed, so the caller starts afresh
//! when [`Bdd::size`] grows large.

use fixedbitset::FixedBitSet;
use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexSet;

use crate::services::Operation;

pub(super) type Variable = u32;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Set(u32);

const LEAF: u32 = 1 << 31;

impl Set {
    pub const NONE: Self = Self(LEAF);
    pub const ALL: Self = Self(LEAF | 1);

    pub fn is_leaf(self) -> bool {
        self.0 & LEAF != 0
    }
}

impl From<bool> for Set {
    fn from(holds: bool) -> Self {
        if holds { Self::ALL } else { Self::NONE }
    }
}

/// One packet: a known address, and the variables that are true.
pub(super) struct Witness {
    endpoint: usize,
    ones: Vec<Variable>,
}

pub(super) struct Bdd {
    /// Each with what follows if its variable is false, and if it is true.
    nodes: IndexSet<(Variable, Set, Set), RandomState>,
    leaves: IndexSet<FixedBitSet, RandomState>,
    results: HashMap<(Operation, Set, Set), Set>,
}

impl Bdd {
    /// `endpoints` is the number of known addresses, at least one.
    pub fn new(endpoints: usize) -> Self {
        let none = FixedBitSet::with_capacity(endpoints);
        let mut all = none.clone();
        all.insert_range(..);
        let (nodes, results) = Default::default();
        Self { nodes, leaves: [none, all].into_iter().collect(), results }
    }

    /// About how many bytes it holds.
    pub fn size(&self) -> usize {
        32 * (self.nodes.len() + self.results.len())
            + self.leaves.len() * (64 + self.leaves[0].len() / 8)
    }

    pub fn leaf(&mut self, endpoints: FixedBitSet) -> Set {
        Set(LEAF | self.leaves.insert_full(endpoints).0 as u32)
    }

    /// `low` and `high` have only later variables.
    pub fn node(&mut self, variable: Variable, low: Set, high: Set) -> Set {
        if low == high { low } else { Set(self.nodes.insert_full((variable, low, high)).0 as u32) }
    }

    pub fn and(&mut self, left: Set, right: Set) -> Set {
        self.apply(Operation::And, left, right)
    }

    pub fn or(&mut self, left: Set, right: Set) -> Set {
        self.apply(Operation::Or, left, right)
    }

    pub fn minus(&mut self, left: Set, right: Set) -> Set {
        self.apply(Operation::Minus, left, right)
    }

    /// The same as repeated `or`, but it stores none of the thousands of leaves on the way.
    pub fn union(&mut self, sets: &[Set]) -> Set {
        if let [only] = sets {
            return *only;
        }
        let mut endpoints = self.leaves[0].clone();
        for &leaf in sets.iter().filter(|set| set.is_leaf()) {
            endpoints.union_with(self.leaf_members(leaf));
        }
        let leaf = self.leaf(endpoints);
        sets.iter().filter(|set| !set.is_leaf()).fold(leaf, |all, &set| self.or(all, set))
    }

    fn leaf_members(&self, leaf: Set) -> &FixedBitSet {
        &self.leaves[(leaf.0 & !LEAF) as usize]
    }

    fn top(&self, set: Set) -> (Variable, Set, Set) {
        if set.is_leaf() { (Variable::MAX, set, set) } else { self.nodes[set.0 as usize] }
    }

    fn apply(&mut self, operation: Operation, left: Set, right: Set) -> Set {
        use Operation::*;
        let (left, right) = match (operation, left, right) {
            (And, Set::NONE, _)
            | (And, _, Set::NONE)
            | (Minus, Set::NONE, _)
            | (Minus, _, Set::ALL) => return Set::NONE,
            (Or, Set::ALL, _) | (Or, _, Set::ALL) => return Set::ALL,
            (And, Set::ALL, other)
            | (And, other, Set::ALL)
            | (Or, Set::NONE, other)
            | (Or | Minus, other, Set::NONE) => return other,
            (Minus, ..) if left == right => return Set::NONE,
            (Minus, ..) => (left, right),
            (And | Or, ..) if left == right => return left,
            (And | Or, ..) => (left.min(right), left.max(right)),
        };
        if let Some(&known) = self.results.get(&(operation, left, right)) {
            return known;
        }
        let result = if left.is_leaf() && right.is_leaf() {
            let mut endpoints = self.leaf_members(left).clone();
            let other = self.leaf_members(right);
            match operation {
                And => endpoints.intersect_with(other),
                Or => endpoints.union_with(other),
                Minus => endpoints.difference_with(other),
            }
            self.leaf(endpoints)
        } else {
            let variable = self.top(left).0.min(self.top(right).0);
            let [left, right] = [left, right].map(|set| match self.top(set) {
                (own, low, high) if own == variable => (low, high),
                _ => (set, set),
            });
            let low = self.apply(operation, left.0, right.0);
            let high = self.apply(operation, left.1, right.1);
            self.node(variable, low, high)
        };
        self.results.insert((operation, left, right), result);
        result
    }

    /// The member whose bits are lowest. The set must not be empty.
    pub fn witness(&self, mut set: Set) -> Witness {
        let mut ones = Vec::new();
        while !set.is_leaf() {
            let (variable, low, high) = self.top(set);
            ones.extend((low == Set::NONE).then_some(variable));
            set = if low == Set::NONE { high } else { low };
        }
        let endpoint = self.leaf_members(set).minimum().expect("only an empty set has no witness");
        Witness { endpoint, ones }
    }

    pub fn contains(&self, mut set: Set, witness: &Witness) -> bool {
        while !set.is_leaf() {
            let (variable, low, high) = self.top(set);
            set = if witness.ones.contains(&variable) { high } else { low };
        }
        self.leaf_members(set).contains(witness.endpoint)
    }
}
