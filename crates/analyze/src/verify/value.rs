//! A value is what one field holds across a set of packets.
//!
//! For each bit, it has the set of the packets in which that bit is one. So a match on the field is an
//! intersection of sets, and an action that writes it is exact for every packet at once. Equal values are
//! stored once, which lets paths that reach the same state merge.

use std::cell::Cell;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexSet;

use super::diagram::{Bdd, Set, Variable, Witness};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Value(u32);

impl Value {
    /// Stands for any rule's number.
    pub const RULE: Self = Self(0);
}

#[derive(PartialEq, Eq, Hash)]
struct Bits {
    /// The bits that are one in all packets.
    ones: u128,
    /// The bits that are one in only some.
    varying: u128,
    /// For each varying bit from the lowest, the packets in which it is one.
    sets: Box<[Set]>,
}

pub(super) struct Values {
    pub bdd: Bdd,
    all: IndexSet<Bits, RandomState>,
    matches: HashMap<(Value, u128, u128), Set>,
    parts: HashMap<(Value, u128), Value>,
    /// Whether any bit of [`Value::RULE`] has been looked at, so that it did matter which rule it is.
    pub has_read_rule: Cell<bool>,
}

/// The places of the bits that are set, from the lowest.
pub(super) fn places(mask: u128) -> impl DoubleEndedIterator<Item = usize> {
    (0..128 - mask.leading_zeros() as usize).filter(move |place| mask >> place & 1 == 1)
}

impl Values {
    pub fn new(endpoints: usize) -> Self {
        // No other value has a bit that is both.
        let rule = Bits { ones: 1, varying: 1, sets: [Set::ALL].into() };
        let all = [rule].into_iter().collect();
        let (matches, parts, has_read_rule) = Default::default();
        Self { bdd: Bdd::new(endpoints), all, matches, parts, has_read_rule }
    }

    fn get(&self, value: Value) -> &Bits {
        if value == Value::RULE {
            self.has_read_rule.set(true);
        }
        &self.all[value.0 as usize]
    }

    pub fn fixed(&mut self, ones: u128) -> Value {
        Value(self.all.insert_full(Bits { ones, varying: 0, sets: Box::default() }).0 as u32)
    }

    /// Any number of this width. Its highest bit is the variable `first`.
    pub fn free(&mut self, first: Variable, width: u8) -> Value {
        let variables = (first..first + Variable::from(width)).rev();
        let sets =
            Vec::from_iter(variables.map(|variable| self.bdd.node(variable, Set::NONE, Set::ALL)));
        self.join(&sets)
    }

    /// From its bits, the lowest first.
    pub fn join(&mut self, sets: &[Set]) -> Value {
        let varies = |set: &Set| ![Set::NONE, Set::ALL].contains(set);
        let mask = |has: &dyn Fn(&Set) -> bool| {
            sets.iter().rev().fold(0, |mask, set| mask << 1 | u128::from(has(set)))
        };
        let ones = mask(&|set| *set == Set::ALL);
        let bits = Bits {
            ones,
            varying: mask(&varies),
            sets: sets.iter().copied().filter(varies).collect(),
        };
        Value(self.all.insert_full(bits).0 as u32)
    }

    /// The packets in which one bit is one.
    pub fn bit(&self, value: Value, place: usize) -> Set {
        let Bits { ones, varying, sets } = self.get(value);
        match varying >> place & 1 {
            0 => (ones >> place & 1 == 1).into(),
            _ => sets[(varying & ((1 << place) - 1)).count_ones() as usize],
        }
    }

    /// The bits that all packets have.
    pub fn ones(&self, value: Value) -> u128 {
        if value == Value::RULE { 0 } else { self.get(value).ones }
    }

    /// The number, if all packets have the same.
    pub fn constant(&self, value: Value) -> Option<u128> {
        let bits = self.get(value);
        (bits.varying == 0).then_some(bits.ones)
    }

    /// With the bits outside `mask` clear.
    pub fn masked(&mut self, value: Value, mask: u128) -> Value {
        if let Some(&known) = self.parts.get(&(value, mask)) {
            return known;
        }
        let zero = self.fixed(0);
        let part = self.write(zero, value, 0, mask);
        *self.parts.entry((value, mask)).or_insert(part)
    }

    /// The bits under a mask of consecutive ones, as a number.
    pub fn read(&mut self, value: Value, mask: u128) -> Value {
        let &Bits { ones, varying, .. } = self.get(value);
        if mask & 1 == 1 && (ones | varying) & !mask == 0 {
            return value;
        }
        self.join(&Vec::from_iter(places(mask).map(|place| self.bit(value, place))))
    }

    /// Puts `new`, moved up by `offset`, into the bits of `old` under `mask`.
    pub fn write(&mut self, old: Value, new: Value, offset: u8, mask: u128) -> Value {
        let (ours, theirs) = (self.get(old), self.get(new));
        let kept = (ours.ones | ours.varying) & !mask;
        if kept == 0 && offset == 0 && (theirs.ones | theirs.varying) & !mask == 0 {
            return new;
        }
        let bit = |place: usize| match mask >> place & 1 {
            0 => self.bit(old, place),
            _ => self.bit(new, place - usize::from(offset)),
        };
        self.join(&Vec::from_iter((0..128 - (kept | mask).leading_zeros() as usize).map(bit)))
    }

    /// `then` in the packets of `condition`, and `otherwise` in the rest.
    pub fn choose(&mut self, condition: Set, then: Value, otherwise: Value, width: usize) -> Value {
        let sets = Vec::from_iter((0..width).map(|place| {
            let then = self.bdd.and(condition, self.bit(then, place));
            let otherwise = self.bdd.minus(self.bit(otherwise, place), condition);
            self.bdd.or(then, otherwise)
        }));
        self.join(&sets)
    }

    /// A byte, with the second of each pair in place of the first.
    pub fn replace(&mut self, byte: Value, pairs: impl Iterator<Item = (u8, u8)>) -> Value {
        pairs.fold(byte, |others, (old, new)| {
            let (has_old, new) = (self.equal_to(byte, old.into()), self.fixed(new.into()));
            self.choose(has_old, new, others, 8)
        })
    }

    /// Whether some bit under `mask` is never that of `wanted`. This is quick.
    pub fn rules_out(&self, value: Value, wanted: u128, mask: u128) -> bool {
        let Bits { ones, varying, .. } = self.get(value);
        (ones ^ wanted) & mask & !varying != 0
    }

    /// The packets in which the bits under `mask` are those of `wanted`.
    pub fn matching(&mut self, value: Value, wanted: u128, mask: u128) -> Set {
        let open = mask & self.get(value).varying;
        if open == 0 || self.rules_out(value, wanted, mask) {
            return (!self.rules_out(value, wanted, mask)).into();
        }
        // Values that differ only in other bits, as for each tenant, share their answers.
        let value = self.masked(value, open);
        if let Some(&known) = self.matches.get(&(value, wanted & open, open)) {
            return known;
        }
        let (leaves, nodes): (Vec<_>, Vec<_>) =
            places(open).partition(|&place| self.bit(value, place).is_leaf());
        // Addresses share their high bits' leaves, and a diagram grows cheaply from its last variable.
        let set = leaves.into_iter().rev().chain(nodes).fold(Set::ALL, |set, place| {
            let bit = self.bit(value, place);
            if wanted >> place & 1 == 1 { self.bdd.and(set, bit) } else { self.bdd.minus(set, bit) }
        });
        self.matches.insert((value, wanted & open, open), set);
        set
    }

    pub fn equal_to(&mut self, value: Value, wanted: u128) -> Set {
        self.matching(value, wanted, u128::MAX)
    }

    /// Some of the packets `within` in which two values differ, if they do in any.
    pub fn differing(&mut self, left: Value, right: Value, within: Set) -> Set {
        for place in (0..128).filter(|_| left != right) {
            let (left, right) = (self.bit(left, place), self.bit(right, place));
            for (one, other) in [(left, right), (right, left)] {
                let only = self.bdd.minus(one, other);
                let only = self.bdd.and(only, within);
                if only != Set::NONE {
                    return only;
                }
            }
        }
        Set::NONE
    }

    pub fn evaluate(&self, value: Value, witness: &Witness) -> u128 {
        let Bits { ones, varying, sets } = self.get(value);
        let set = places(*varying).zip(sets).filter(|&(_, &set)| self.bdd.contains(set, witness));
        set.fold(*ones, |number, (place, _)| number | 1 << place)
    }
}
