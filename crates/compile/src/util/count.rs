//! Maps of counts and maps of sets. They keep no empty entry, so memory follows the current state
//! and not its history.

use std::hash::Hash;

use foldhash::{HashMap, HashSet};

/// Returns whether `key` is new.
pub(crate) fn increment<K: Hash + Eq>(counts: &mut HashMap<K, usize>, key: K) -> bool {
    let count = counts.entry(key).or_default();
    *count += 1;
    *count == 1
}

/// Returns whether `key` is now gone.
pub(crate) fn decrement<K: Hash + Eq>(counts: &mut HashMap<K, usize>, key: &K) -> bool {
    let Some(count) = counts.get_mut(key) else { return false };
    *count -= 1;
    *count == 0 && counts.remove(key).is_some()
}

/// Counts `key` once more or once less. Returns whether it came or went by that.
pub(crate) fn count<K: Hash + Eq>(counts: &mut HashMap<K, usize>, key: K, up: bool) -> bool {
    if up { increment(counts, key) } else { decrement(counts, &key) }
}

/// Takes `member` out of the set of `key`. Returns whether that set is now gone.
pub(crate) fn unlink<K: Hash + Eq, T: Hash + Eq>(
    sets: &mut HashMap<K, HashSet<T>>,
    key: &K,
    member: &T,
) -> bool {
    let emptied = sets.get_mut(key).is_some_and(|set| set.remove(member) && set.is_empty());
    emptied && sets.remove(key).is_some()
}
