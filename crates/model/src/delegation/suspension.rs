//! PolicySuspension.

use std::collections::BTreeMap;
use std::fmt;
use std::time::SystemTime;

use crate::write::timestamp;
use crate::{Cluster, ObjectKey, Source};

/// A PolicySuspension: while it holds, a namespace's policy counts as absent.
///
/// It displays on one line, as what it suspends, by whom, since and until when, and why.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Suspension {
    /// The name.
    pub name: String,
    /// A DenyPolicy, NetworkPolicy or TrafficTarget. Any other gives it no effect.
    pub target: ObjectKey,
    /// Who answers for it.
    pub by: String,
    /// Why.
    pub reason: String,
    /// Its `creationTimestamp`.
    pub since: Option<SystemTime>,
    /// When it ends. With one, it holds only in a cluster that [has a time](Cluster::set_now).
    pub until: Option<SystemTime>,
    /// Something could not be understood, so it is left out.
    pub unreadable: bool,
    /// Where it was read.
    pub source: Source,
}

impl Suspension {
    /// One with no end.
    pub fn new(
        name: impl Into<String>,
        target: ObjectKey,
        by: impl Into<String>,
        reason: impl Into<String>,
    ) -> Self {
        Self {
            name: name.into(),
            target,
            by: by.into(),
            reason: reason.into(),
            since: None,
            until: None,
            unreadable: false,
            source: Source::default(),
        }
    }

    pub fn has_ended(&self, now: Option<SystemTime>) -> bool {
        self.until.is_some_and(|until| now.is_none_or(|now| until <= now))
    }
}

impl fmt::Display for Suspension {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} is suspended by {:?}", self.target, self.by)?;
        self.since.iter().try_for_each(|&since| write!(f, " since {}", timestamp(since)))?;
        match self.until {
            Some(until) => write!(f, " until {}", timestamp(until))?,
            None => f.write_str(" with no end")?,
        }
        write!(f, ": {:?}", self.reason)
    }
}

impl Cluster {
    /// The suspensions that hold now, and whose targets are there.
    pub fn suspensions_in_force(&self) -> impl Iterator<Item = &Suspension> {
        self.suspensions().filter(|it| self.holds(it))
    }

    /// Whether one of them has this target.
    pub fn is_suspended(&self, policy: &ObjectKey) -> bool {
        self.suspensions().any(|it| it.target == *policy && self.holds(it))
    }

    /// When a suspended policy next comes back into force by itself.
    pub fn next_change(&self) -> Option<SystemTime> {
        let mut ends = BTreeMap::new();
        for Suspension { target, until, .. } in self.suspensions_in_force() {
            let end = ends.entry(target).or_insert(*until);
            *end = end.zip(*until).map(|(one, other)| one.max(other));
        }
        ends.into_values().flatten().min()
    }

    fn holds(&self, it: &Suspension) -> bool {
        !it.unreadable
            && it.target.kind.is_delegated()
            && !it.has_ended(self.now())
            && self.get(&it.target).is_some()
    }
}
