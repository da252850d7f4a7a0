//! A PolicySuspension lets the platform switch off one policy of a namespace. This module says which
//! suspensions are in force at the cluster's time. One that is unreadable or has ended suspends nothing.

use std::collections::BTreeMap;
use std::time::SystemTime;

use crate::{Cluster, ObjectKey, Suspension};

impl Cluster {
    /// The suspensions that hold now, and whose targets are there.
    pub fn suspensions_in_force(&self) -> impl Iterator<Item = &Suspension> {
        self.suspensions().filter(|suspension| self.is_in_force(suspension))
    }

    /// Whether a suspension in force has this target.
    pub fn is_suspended(&self, policy: &ObjectKey) -> bool {
        self.suspensions().any(|entry| entry.target == *policy && self.is_in_force(entry))
    }

    /// When a suspended policy next comes back into force by itself.
    pub fn next_change(&self) -> Option<SystemTime> {
        // A policy comes back when the last of its suspensions ends, and never if one has no end.
        let mut ends = BTreeMap::new();
        for Suspension { target, until, .. } in self.suspensions_in_force() {
            let end = ends.entry(target).or_insert(*until);
            *end = end.zip(*until).map(|(one, other)| one.max(other));
        }
        ends.into_values().flatten().min()
    }

    fn is_in_force(&self, suspension: &Suspension) -> bool {
        !suspension.unreadable
            && suspension.target.kind.is_delegated()
            && !suspension.has_ended(self.now())
            && self.get(&suspension.target).is_some()
    }
}
