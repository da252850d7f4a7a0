//! What a namespace's selectors cost on the pods of other namespaces.
//!
//! Those pods must not bear on the price, or one tenant could push another over its budget. So the
//! price is that of the worst pods there could be, as far as the selectors themselves tell.

use std::collections::{HashMap, HashSet};

use super::selectors::{Entry, Index, Scope};
use crate::Operator;

/// The most classes that one selector is taken to match.
const MAX_CLASSES: u64 = 1024;
/// Real pods fill few of the classes that selectors could tell apart, so this many cost one flow.
const CLASSES_PER_FLOW: u64 = 8;

pub(super) fn price(entries: &[Entry]) -> u64 {
    let reaching = entries.iter().filter(|entry| entry.reaches_beyond);
    let reaching = Vec::from_iter(reaching.cloned());
    // Each pod of the cluster may take these tests, and with a class of its own these flows. The
    // squares keep them under twice and four times the root of the budget.
    let index = Index::new(&reaching);
    let each_pod = index.most(|bucket| bucket.tests).saturating_pow(2) / 4
        + index.most(|bucket| bucket.flows).saturating_pow(2) / 16;
    let keys = Keys::of(&reaching);
    let flows = |entry: &Entry| entry.rules * (keys.classes(entry) / CLASSES_PER_FLOW);
    each_pod + reaching.iter().map(flows).sum::<u64>()
}

/// What the selectors ask of one label.
#[derive(Default)]
struct Asked<'a> {
    /// Each value that they list, and how many of them it is one of the wanted values of.
    values: HashMap<&'a str, usize>,
    /// How many want some values.
    wanting: usize,
    tests_presence: bool,
}

struct Keys<'a> {
    selectors: usize,
    asked: HashMap<(Scope, &'a str), Asked<'a>>,
}

impl<'a> Keys<'a> {
    fn of(entries: &'a [Entry]) -> Self {
        let mut all = HashMap::<_, Asked>::new();
        for entry in entries {
            let mut wanted_keys = HashSet::new();
            for (scope, requirement) in &entry.terms {
                let key = (*scope, requirement.key.as_str());
                let asked = all.entry(key).or_default();
                let (values, wants) = match &requirement.operator {
                    Operator::In(values) => (&values[..], wanted_keys.insert(key)),
                    Operator::NotIn(values) => (&values[..], false),
                    Operator::Exists | Operator::DoesNotExist => {
                        asked.tests_presence = true;
                        continue;
                    }
                };
                asked.wanting += usize::from(wants);
                for value in values {
                    *asked.values.entry(value).or_default() += usize::from(wants);
                }
            }
        }
        Self { selectors: entries.len(), asked: all }
    }

    /// Into how many classes the other selectors can divide the pods of this one. Each label can
    /// divide them by its values, and each selector that can share a pod with it can halve them.
    fn classes(&self, entry: &Entry) -> u64 {
        let (mut fixed, mut overlapping) = (HashMap::new(), self.selectors);
        for (scope, requirement) in &entry.terms {
            let Operator::In(values) = &requirement.operator else { continue };
            let key = (*scope, requirement.key.as_str());
            let asked = &self.asked[&key];
            let sharing: usize = values.iter().map(|value| asked.values[value.as_str()]).sum();
            overlapping = overlapping.min(self.selectors - asked.wanting + sharing);
            fixed.insert(key, values.len());
        }
        let most = 2u64.saturating_pow(overlapping.saturating_sub(1) as u32).min(MAX_CLASSES);
        let mut classes = 1u64;
        for (key, asked) in &self.asked {
            let any = asked.values.len() + 1 + usize::from(asked.tests_presence);
            classes = classes.saturating_mul(fixed.get(key).copied().unwrap_or(any).max(1) as u64);
            if classes >= most {
                return most;
            }
        }
        classes
    }
}
