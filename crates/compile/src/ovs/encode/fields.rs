//! Gives a field of the identity to each label key that selectors compare, and a flag to each other
//! condition.
//!
//! A pod has one value for a key, so all selectors on that key share its field whatever pods exist,
//! and no pod's arrival changes the assignment. The platform's fields are placed first, so no
//! namespace can move them.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::{HashMap, HashSet};
use tenantflow_cluster::REPEATED_LISTS;

use super::identity::{FieldBits, FreeBits, Pattern};
use crate::rules::select::{Condition, Key, Rank, Selector, SelectorId};
use crate::rules::symbol::Symbol;
use crate::util::count::unlink;
use crate::util::digest::Digest;
use crate::util::slots::Slots;

/// How many fields may fail to fit before the rest are not tried, which bounds the cost of an edit.
const MAX_UNPLACED: usize = 64;
/// While wide selectors ask for at most this many values of a key, each value has a flag. That takes
/// fewer bits than a byte, and one more value leaves the pods that have the others alone.
const FEW_VALUES: usize = 4;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Content {
    Value(Key),
    Flag(Condition),
}

/// A field can move only those after it, and a move rewrites the flows of all that it matches.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Precedence {
    Platform,
    /// The name of the namespace, in namespaces' selectors. Budgets count on its having bits.
    Namespace,
    /// The flags of [`Rank::Wide`], which may well match every pod.
    WideFlag,
    Wide,
    Confined,
}

/// Fields get their bits in this order.
type FieldKey = (Precedence, Content);

/// The field of each condition, and the value that it asks for. None, if the selector gets no bits.
fn fields_of(selector: &Selector) -> impl Iterator<Item = (FieldKey, Option<&Symbol>)> {
    selector.conditions.iter().map_while(|condition| {
        let precedence = match (selector.rank, condition) {
            (Rank::Classes, _) => return None,
            (Rank::Platform, _) => Precedence::Platform,
            (_, Condition::Equals(Key::Namespace, _)) => Precedence::Namespace,
            (Rank::Wide, Condition::Equals(..)) => Precedence::Wide,
            (Rank::Wide, _) => Precedence::WideFlag,
            (Rank::Confined, _) => Precedence::Confined,
        };
        Some(if let Condition::Equals(key, value) = condition {
            ((precedence, Content::Value(key.clone())), Some(value))
        } else {
            ((precedence, Content::Flag(condition.clone())), None)
        })
    })
}

struct Field {
    /// The selectors that ask for each value. A flag has the one value `None`.
    users: HashMap<Option<Symbol>, HashSet<SelectorId>>,
    ids: Slots<Symbol>,
}

impl Field {
    fn has_flags(&self, (precedence, _): &FieldKey) -> bool {
        *precedence == Precedence::Wide && self.ids.len() <= FEW_VALUES
    }
}

/// Where a field is.
#[derive(PartialEq)]
enum Place {
    Whole(FieldBits),
    /// A bit for each value.
    Flags(BTreeMap<Symbol, FieldBits>),
}

/// Two bytes that lookups leave zero, for a step counter and the flags of repeated lists.
#[derive(Clone, PartialEq)]
pub(crate) struct ListBits(FieldBits);

impl ListBits {
    const STEP_BITS: usize = 16 - REPEATED_LISTS;
    /// An identity with fewer free bytes needs them all for fields.
    const LEAST_FREE_BYTES: usize = 10;

    fn take(space: &mut FreeBits) -> Option<Self> {
        const { assert!(REPEATED_LISTS < 1 << Self::STEP_BITS) };
        (space.free_bytes() >= Self::LEAST_FREE_BYTES).then(|| space.take_bytes(2, 0))?.map(Self)
    }

    pub fn step(&self, step: usize) -> Pattern {
        self.pattern(step as u32, (1 << Self::STEP_BITS) - 1)
    }

    pub fn flag(&self, index: usize) -> Pattern {
        let bit = 1 << (Self::STEP_BITS + index);
        self.pattern(bit, bit)
    }

    fn pattern(&self, value: u32, mask: u32) -> Pattern {
        Pattern { value: self.0.holding(value).value, mask: self.0.holding(mask).value }
    }
}

#[derive(Default)]
pub(super) struct Fields {
    pub list_bits: Option<ListBits>,
    wanted: BTreeMap<FieldKey, Field>,
    touched: HashSet<FieldKey>,
    places: HashMap<FieldKey, Place>,
    /// The space in which `places` was laid out, or `None` if they must be laid out again.
    laid_out_in: Option<FreeBits>,
}

impl Fields {
    pub fn demand(&mut self, id: SelectorId, selector: &Selector) {
        for (key, value) in fields_of(selector) {
            let field = self.wanted.entry(key.clone()).or_insert_with(|| {
                self.laid_out_in = None;
                Field { users: HashMap::default(), ids: Slots::new(width(&key, 0)) }
            });
            let users = field.users.entry(value.cloned()).or_default();
            if let Some(value) = value.filter(|_| users.is_empty()) {
                // At once, or a batch of values would squeeze into the old width and push each other.
                let bits = width(&key, field.ids.len() + 1);
                if bits > field.ids.bits() {
                    field.ids.resize(bits);
                    self.laid_out_in = None;
                }
                field.ids.insert(value.digest(), value.clone());
                self.touched.insert(key);
            }
            users.insert(id);
        }
    }

    pub fn withdraw(&mut self, id: SelectorId, selector: &Selector) {
        for (key, value) in fields_of(selector) {
            let field = self.wanted.get_mut(&key).expect("a selector withdraws what it demanded");
            if unlink(&mut field.users, &value.cloned(), &id) {
                if let Some(value) = value {
                    field.ids.remove(value.digest(), value.clone());
                }
                self.touched.insert(key);
            }
        }
    }

    /// Returns the selectors whose pattern may have changed.
    pub fn settle(&mut self, space: &FreeBits) -> Vec<SelectorId> {
        let mut stale = Vec::new();
        for key in std::mem::take(&mut self.touched) {
            let Some(field) = self.wanted.get_mut(&key) else { continue };
            let bits = width(&key, field.ids.len());
            if bits != field.ids.bits() {
                field.ids.resize(bits);
                self.laid_out_in = None;
            }
            for value in field.ids.take_moved() {
                stale.extend(field.users.get(&Some(value)).into_iter().flatten());
            }
            if field.has_flags(&key) || matches!(self.places.get(&key), Some(Place::Flags(_))) {
                self.laid_out_in = None;
            }
            if field.users.is_empty() {
                self.wanted.remove(&key);
                self.laid_out_in = None;
            }
        }
        if self.laid_out_in.as_ref() != Some(space) {
            let mut left = space.clone();
            self.list_bits = ListBits::take(&mut left);
            let new = self.lay_out(left);
            let keys: HashSet<_> = new.keys().chain(self.places.keys()).collect();
            let moved = keys.into_iter().filter(|&key| new.get(key) != self.places.get(key));
            let fields = moved.filter_map(|key| self.wanted.get(key));
            stale.extend(fields.flat_map(|field| field.users.values().flatten()));
            (self.places, self.laid_out_in) = (new, Some(space.clone()));
        }
        stale
    }

    /// The selector as one pattern, if all of its fields have bits and it does not contradict itself.
    pub fn pattern(&self, selector: &Selector) -> Option<Pattern> {
        if selector.rank == Rank::Classes {
            return None;
        }
        fields_of(selector).try_fold(Pattern::default(), |pattern, (key, value)| {
            let id = |value: &Symbol| self.wanted[&key].ids.id(value.digest(), value.clone());
            pattern.and(match self.places.get(&key)? {
                Place::Whole(bits) => bits.holding(value.map_or(1, id)),
                Place::Flags(flags) => flags.get(value?)?.holding(1),
            })
        })
    }

    fn lay_out(&self, mut space: FreeBits) -> HashMap<FieldKey, Place> {
        let mut places = HashMap::default();
        let mut unplaced = 0;
        for (key, field) in &self.wanted {
            let digest = Digest::default().number(key.0 as u64);
            let place = match &key.1 {
                Content::Value(label) if field.has_flags(key) => {
                    let values = BTreeSet::from_iter(field.users.keys().flatten());
                    let flags = values.into_iter().map(|value| {
                        let digest = label.digest(digest).number(value.digest()).finish();
                        Some((value.clone(), space.take_bit(digest)?))
                    });
                    flags.collect::<Option<_>>().map(Place::Flags)
                }
                Content::Value(label) => {
                    match (field.ids.bits() / 8, label.digest(digest).finish()) {
                        (0, digest) => space.take_bit(digest),
                        (bytes, digest) => space.take_bytes(bytes.into(), digest),
                    }
                    .map(Place::Whole)
                }
                Content::Flag(condition) => {
                    space.take_bit(condition.digest(digest).finish()).map(Place::Whole)
                }
            };
            match place {
                Some(place) => drop(places.insert(key.clone(), place)),
                None if unplaced == MAX_UNPLACED => break,
                None => unplaced += 1,
            }
        }
        places
    }
}

/// The bits for so many values, with room to keep collisions rare.
///
/// A change of width rewrites every user, so fields whose values come and go with local pods skip
/// the middle one.
fn width((precedence, content): &FieldKey, values: usize) -> u8 {
    let follows_pods =
        *precedence == Precedence::Confined || *content == Content::Value(Key::Namespace);
    match values {
        0..=1 => 1,
        2..=48 if !follows_pods => 8,
        2..=16_384 => 16,
        _ => 32,
    }
}
