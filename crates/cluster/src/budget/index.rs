//! An [`Index`] finds the selectors that may match a pod, without testing the pod against them all.
//!
//! Each selector is indexed under one label that every pod it matches must have. So the buckets of a
//! pod's labels hold every selector that matches it, and their sizes bound the work for that pod.

use foldhash::HashMap;

use super::selectors::{Scope, SelectorTally};
use crate::{Operator, Requirement};

/// Some selectors, by their positions in the indexed list, and the sums of their tests and flows.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Bucket {
    pub entries: Vec<usize>,
    pub tests: u64,
    pub flows: u64,
}

/// The selectors that are indexed under one label key.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
struct KeyBuckets {
    any_value: Bucket,
    by_value: HashMap<String, Bucket>,
}

/// Selectors by label. Of the labels that a selector requires, the one that the fewest others ask
/// for is used, which keeps the buckets small.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Index {
    /// By [`Scope`].
    by_key: [HashMap<String, KeyBuckets>; 3],
    /// Those that ask for no label, and so are candidates for every pod.
    unindexed: Bucket,
}

/// The values under which a term can be indexed, where `None` is any. Empty if it requires no label.
fn wanted_values(requirement: &Requirement) -> Vec<Option<&str>> {
    match &requirement.operator {
        Operator::In(values) => values.iter().map(|value| Some(value.as_str())).collect(),
        Operator::Exists => vec![None],
        Operator::NotIn(_) | Operator::DoesNotExist => Vec::new(),
    }
}

impl Index {
    pub fn new(entries: &[SelectorTally]) -> Self {
        let mut demand = HashMap::<_, usize>::default();
        for (scope, wanted) in entries.iter().flat_map(|entry| &entry.terms) {
            for value in wanted_values(wanted) {
                *demand.entry((*scope, &wanted.key, value)).or_default() += 1;
            }
        }
        let mut index = Self::default();
        for (position, entry) in entries.iter().enumerate() {
            let add_to = |bucket: &mut Bucket| {
                bucket.entries.push(position);
                bucket.tests += entry.tests();
                bucket.flows += entry.flows();
            };
            let choices = entry.terms.iter().filter_map(|(scope, wanted)| {
                let values = wanted_values(wanted);
                let demands = values.iter().map(|&value| demand[&(*scope, &wanted.key, value)]);
                Some((demands.max()?, *scope, &wanted.key, values))
            });
            let Some((_, scope, key, values)) = choices.min_by_key(|&(demand, ..)| demand) else {
                add_to(&mut index.unindexed);
                continue;
            };
            let of_key = index.by_key[scope as usize].entry(key.clone()).or_default();
            for value in values {
                add_to(match value {
                    Some(value) => of_key.by_value.entry(value.to_owned()).or_default(),
                    None => &mut of_key.any_value,
                });
            }
        }
        index
    }

    /// The entries that may match what has these labels.
    pub fn candidates<'a>(
        &self,
        labels: impl Iterator<Item = (Scope, &'a str, &'a str)>,
    ) -> Vec<&Bucket> {
        let mut buckets = vec![&self.unindexed];
        for (scope, key, value) in labels {
            if let Some(of_key) = self.by_key[scope as usize].get(key) {
                buckets.push(&of_key.any_value);
                buckets.extend(of_key.by_value.get(value));
            }
        }
        buckets
    }

    /// The most that the candidates of one pod can add up to, whatever its labels.
    pub fn most(&self, amount: fn(&Bucket) -> u64) -> u64 {
        let of_key = |key: &KeyBuckets| {
            amount(&key.any_value) + key.by_value.values().map(amount).max().unwrap_or(0)
        };
        amount(&self.unindexed)
            + self.by_key.iter().flat_map(HashMap::values).map(of_key).sum::<u64>()
    }
}
