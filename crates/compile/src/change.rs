//! Applies changes to a cluster, for either target, and decides which of them to refuse.
//!
//! A batch that goes past a limit is undone and tried again in halves, so only the changes at fault
//! are refused. Undoing is exact, because a target's result is a function of the objects alone.

use std::collections::BTreeSet;
use std::time::SystemTime;

pub use tenantflow_cluster::Change;
use tenantflow_cluster::{Cidr, Cluster, Code, Diagnostic, Kind, Object, ObjectKey};

use crate::error::Limit;

/// What a cluster is compiled into.
pub(crate) trait Target {
    /// Takes note that `cluster` now has `new` where it had `old`.
    fn change(&mut self, old: Option<&Object>, new: Option<&Object>, cluster: &Cluster);

    fn change_pod_cidrs(&mut self);

    /// Brings the result up to date. Past a limit it is wrong, until the change is undone.
    fn settle(&mut self, cluster: &Cluster) -> Result<(), Limit>;
}

/// Makes the changes, and returns an error for each that it refuses.
pub(crate) fn apply(
    changes: impl IntoIterator<Item = impl Into<Change>>,
    cluster: &mut Cluster,
    target: &mut impl Target,
) -> Vec<Diagnostic> {
    let mut changes: Vec<Change> = changes.into_iter().map(Into::into).collect();
    // Whether a policy is readable depends on the definitions, wherever in the batch they are.
    changes.sort_by_key(|change| !is_definition(change));
    let mut refused = Vec::new();
    Batch { cluster, target }.apply_within_limits(changes, &mut refused);
    refused
}

/// Gives each diagnostic the position that its object has in the latest version.
pub(crate) fn locate(mut diagnostics: Vec<Diagnostic>, cluster: &Cluster) -> Vec<Diagnostic> {
    for diagnostic in &mut diagnostics {
        let object = diagnostic.object.as_ref().and_then(|key| cluster.get(key));
        diagnostic.position = object.and_then(|object| object.source().0.clone());
    }
    diagnostics
}

struct Batch<'a, T> {
    cluster: &'a mut Cluster,
    target: &'a mut T,
}

impl<T: Target> Batch<'_, T> {
    /// Past a limit, undoes the batch and tries each half, to refuse no more than it must.
    fn apply_within_limits(&mut self, changes: Vec<Change>, refused: &mut Vec<Diagnostic>) {
        let mut undo = Vec::with_capacity(changes.len());
        for change in changes {
            match self.objection(&change) {
                Some(objection) => refused.push(objection),
                None => undo.push(self.make(change)),
            }
        }
        let Err(limit) = self.target.settle(self.cluster) else { return };
        tracing::trace!(%limit, changes = undo.len(), "undoing a batch that is past a limit");
        let mut changes: Vec<Change> = undo.into_iter().rev().map(|undo| self.make(undo)).collect();
        changes.reverse();
        let restored = self.target.settle(self.cluster);
        debug_assert_eq!(restored, Ok(()));
        if changes.len() > 1 {
            let later = changes.split_off(changes.len() / 2);
            self.apply_within_limits(changes, refused);
            self.apply_within_limits(later, refused);
            return;
        }
        let mut refusal = Diagnostic::error(Code::Limit, format!("the change is refused: {limit}"));
        match changes.pop() {
            Some(Change::Put(object)) => refusal = refusal.about(object.key(), object.source()),
            Some(Change::Remove(key)) => refusal.object = Some(key),
            Some(Change::PodCidrs(_) | Change::Now(_)) | None => {}
        }
        refused.push(refusal);
    }

    /// Refuses to replace a readable version of a policy with one that cannot be understood.
    fn objection(&self, change: &Change) -> Option<Diagnostic> {
        let Change::Put(object) = change else { return None };
        let readable = |object| !self.cluster.is_unreadable(object);
        if readable(object) || !self.cluster.get(&object.key()).is_some_and(readable) {
            return None;
        }
        let message = "this version cannot be understood, so the earlier one stays";
        Some(Diagnostic::error(Code::Refused, message).about(object.key(), object.source()))
    }

    /// Makes a change, and returns the one that undoes it.
    fn make(&mut self, change: Change) -> Change {
        let (key, old) = match change {
            Change::Put(object) => (object.key(), self.cluster.insert(object)),
            Change::Remove(key) => {
                let old = self.cluster.remove(&key);
                (key, old)
            }
            Change::PodCidrs(cidrs) => {
                let old = self.cluster.given_pod_cidrs().to_vec();
                self.cluster.set_pod_cidrs(cidrs);
                self.target.change_pod_cidrs();
                return Change::PodCidrs(old);
            }
            Change::Now(now) => return Change::Now(self.set_now(now)),
        };
        let new = self.cluster.get(&key);
        if node_ranges(old.as_ref()) != node_ranges(new) {
            self.target.change_pod_cidrs();
        }
        if old.as_ref() != new {
            self.target.change(old.as_ref(), new, self.cluster);
        }
        old.map_or(Change::Remove(key), Change::Put)
    }

    /// Returns the earlier time. To the target, a suspension that ends is one that changes.
    fn set_now(&mut self, now: Option<SystemTime>) -> Option<SystemTime> {
        let in_force = |cluster: &Cluster| {
            let suspensions = cluster.suspensions_in_force();
            BTreeSet::from_iter(suspensions.map(|suspension| suspension.name.clone()))
        };
        let old = self.cluster.now();
        let before = in_force(self.cluster);
        self.cluster.set_now(now);
        for name in before.symmetric_difference(&in_force(self.cluster)) {
            let suspension = self.cluster.get(&ObjectKey::new(Kind::PolicySuspension, name));
            self.target.change(suspension, suspension, self.cluster);
        }
        old
    }
}

fn node_ranges(object: Option<&Object>) -> &[Cidr] {
    if let Some(Object::Node(node)) = object { &node.pod_cidrs } else { &[] }
}

fn is_definition(change: &Change) -> bool {
    match change {
        Change::Put(object) => matches!(object, Object::TenantDefinition(_)),
        Change::Remove(key) => key.kind == Kind::TenantDefinition,
        Change::PodCidrs(_) | Change::Now(_) => false,
    }
}
