//! PolicySuspension.

use std::collections::BTreeMap;
use std::time::SystemTime;

use crate::{Cluster, ObjectKey, Suspension};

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
