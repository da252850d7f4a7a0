//! Gives keys small unique ids that depend on the set of keys alone, not on the order in which they
//! came.
//!
//! Keys are sorted by their digests. Each takes the id that its digest's top bits name, which is
//! its *home*, or the id after its predecessor's if that is higher. Ids therefore rise strictly, so
//! they are unique. A new key moves only the keys that directly follow it.

use std::collections::BTreeMap;

use super::digest::Digest;

/// Ids from 1 up that fit in `bits` bits, while there are no more keys than [`Slots::capacity`].
#[derive(Debug)]
pub(crate) struct Slots<K> {
    bits: u8,
    ids: BTreeMap<(u64, K), u32>,
    moved: Vec<K>,
}

impl<K: Ord + Clone> Slots<K> {
    pub fn new(bits: u8) -> Self {
        Self { bits, ids: BTreeMap::new(), moved: Vec::new() }
    }

    /// The ids of all of `keys`, each of which comes with its digest.
    pub fn assign(
        bits: u8,
        keys: impl IntoIterator<Item = (u64, K)>,
    ) -> impl Iterator<Item = (K, u32)> {
        let mut slots = Self::new(bits);
        slots.ids = keys.into_iter().map(|key| (key, 0)).collect();
        slots.resize(bits);
        slots.ids.into_iter().map(|((_, key), id)| (key, id))
    }

    /// Homes take the lower half of the ids, so that no run can pass the end.
    pub const fn capacity(bits: u8) -> usize {
        1 << (bits - 1)
    }

    pub fn bits(&self) -> u8 {
        self.bits
    }

    pub fn len(&self) -> usize {
        self.ids.len()
    }

    /// The id of a key that has been inserted.
    pub fn id(&self, digest: u64, key: K) -> u32 {
        self.ids[&(digest, key)]
    }

    pub fn insert(&mut self, digest: u64, key: K) {
        self.ids.insert((digest, key.clone()), 0);
        self.renumber_from((digest, key));
    }

    pub fn remove(&mut self, digest: u64, key: K) {
        let entry = (digest, key);
        self.ids.remove(&entry);
        self.renumber_from(entry);
    }

    pub fn resize(&mut self, bits: u8) {
        self.bits = bits;
        let mut previous = 0u32;
        for ((digest, key), id) in &mut self.ids {
            previous = home(bits, *digest).max(previous.saturating_add(1));
            *id = previous;
            self.moved.push(key.clone());
        }
    }

    /// The keys that got an id or another id since the last call. Some may be gone again.
    pub fn take_moved(&mut self) -> Vec<K> {
        std::mem::take(&mut self.moved)
    }

    fn renumber_from(&mut self, from: (u64, K)) {
        let mut previous = self.ids.range(..&from).next_back().map_or(0, |(_, &id)| id);
        for ((digest, key), id) in self.ids.range_mut(from..) {
            previous = home(self.bits, *digest).max(previous.saturating_add(1));
            if *id == previous {
                break;
            }
            *id = previous;
            self.moved.push(key.clone());
        }
    }
}

/// Ids of 32 bits.
impl<K: Ord + Clone> Default for Slots<K> {
    fn default() -> Self {
        Self::new(32)
    }
}

impl<'a> Slots<&'a String> {
    /// The ids of some names, which may repeat.
    pub fn of_names(
        bits: u8,
        names: impl Iterator<Item = &'a String>,
    ) -> BTreeMap<&'a String, u32> {
        Self::assign(bits, names.map(|name| (Digest::of(name), name))).collect()
    }
}

impl Slots<usize> {
    /// The key that has `id`.
    pub fn owner(&self, id: u32) -> Option<usize> {
        let home = u64::from(id.checked_sub(1)?).min(Self::capacity(self.bits) as u64 - 1);
        let last_digest = home << (65 - self.bits) | u64::MAX >> (self.bits - 1);
        let mut before = self.ids.range(..=(last_digest, usize::MAX)).rev();
        before.find(|(_, have)| **have <= id).filter(|(_, have)| **have == id).map(|(key, _)| key.1)
    }
}

/// The id that a key gets unless others have taken it.
pub(crate) fn home(bits: u8, digest: u64) -> u32 {
    1 + (digest >> 1 >> (64 - bits)) as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    fn digest(key: usize) -> u64 {
        Digest::default().number(key as u64).finish()
    }

    #[test]
    fn ids_are_unique_and_fit_whatever_the_history() {
        let mut slots = Slots::new(6);
        for key in (0..64).rev() {
            slots.insert(digest(key), key);
        }
        for key in 32..64 {
            slots.remove(digest(key), key);
        }
        let fresh: BTreeMap<_, _> =
            Slots::assign(6, (0..32).map(|key| (digest(key), key))).collect();
        for (&key, &id) in &fresh {
            assert!((1..64).contains(&id));
            assert_eq!(slots.id(digest(key), key), id);
            assert_eq!(slots.owner(id), Some(key));
        }
        assert_eq!((0..100).filter_map(|id| slots.owner(id)).count(), 32);
    }

    #[test]
    fn equal_digests_get_distinct_ids_and_moves_are_reported() {
        let mut slots = Slots::new(32);
        slots.insert(u64::MAX, 2);
        assert_eq!(slots.take_moved(), [2]);
        slots.insert(u64::MAX, 1);
        assert_eq!(slots.take_moved(), [1, 2]);
        assert_eq!([slots.owner(1 << 31), slots.owner((1 << 31) + 1)], [Some(1), Some(2)]);
    }
}
