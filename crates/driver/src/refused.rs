//! Keeps the changes that the compiler refused because they went past a limit.
//!
//! They are offered again every ten seconds, since other changes may have made room. A newer change to the same
//! object takes the place of the refused one.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use tenantflow_cluster::{Change, Code, ObjectKey};
use tenantflow_kube::Faults;

use crate::Engine;

const PAUSE: Duration = Duration::from_secs(10);

/// Keeps the changes that went past a limit, and offers them to the engine again every ten seconds.
#[derive(Default)]
pub struct Refused {
    changes: BTreeMap<ObjectKey, Change>,
    tried: Option<Instant>,
}

fn key(change: &Change) -> Option<ObjectKey> {
    match change {
        Change::Put(object) => Some(object.key()),
        Change::Remove(key) => Some(key.clone()),
        Change::PodCidrs(_) | Change::Now(_) => None,
    }
}

impl Refused {
    /// Makes the changes, after the earlier ones if those are due. `faults` hears of those that are refused.
    pub fn apply<E: Engine>(
        &mut self,
        engine: &mut E,
        new: Vec<Change>,
        faults: &mut Faults,
    ) -> E::Delta {
        if !self.changes.is_empty() {
            for key in new.iter().filter_map(key) {
                self.changes.remove(&key);
            }
        }
        let mut again = BTreeMap::new();
        if self.tried.is_none_or(|at| at.elapsed() >= PAUSE) {
            again = std::mem::take(&mut self.changes);
            self.tried = Some(Instant::now());
        }
        let (delta, refused) = engine.apply(again.values().chain(&new).cloned().collect());
        for refusal in refused.iter().filter(|refusal| refusal.code == Code::Limit) {
            let change = again.values().chain(&new).rfind(|change| key(change) == refusal.object);
            self.changes.extend(refusal.object.clone().zip(change.cloned()));
        }
        faults.refuse(&Vec::from_iter(again.into_keys()), refused);
        delta
    }

    /// Whether the last change to this object is among them.
    pub fn has(&self, key: &ObjectKey) -> bool {
        self.changes.contains_key(key)
    }

    /// A policy of this namespace that is not in force.
    pub fn policy_in(&self, namespace: &str) -> Option<&ObjectKey> {
        let is_there = |key: &&ObjectKey| key.namespace.as_deref() == Some(namespace);
        self.changes.keys().filter(is_there).find(|key| key.kind.is_delegated())
    }
}

#[cfg(test)]
mod tests {
    use tenantflow_cluster::{Cluster, Kind, Namespace, Pod, TenancyType, TenantDefinition};
    use tenantflow_compile::{Compiler, Config, Layout};

    use super::*;

    #[test]
    fn a_change_is_made_once_there_is_room() {
        let mut cluster =
            Cluster::from_iter([Pod::new("shop", "web").running("n", [[10, 0, 0, 1].into()])]);
        let names = Vec::from_iter((0..40).map(|number| format!("d{number:02}")));
        cluster.insert(Namespace::new(
            "shop",
            names.iter().map(|name| (name, "x")).collect::<tenantflow_cluster::Labels>(),
        ));
        let mut compiler = Compiler::new(cluster, Config::stage("n", Layout::default())).unwrap();
        let define = |name| TenantDefinition::new(name, [name]).with_type(TenancyType::Hard).into();
        let mut refused = Refused::default();
        let faults = &mut Faults::default();
        let _ = refused.apply(&mut compiler, names.iter().map(define).collect(), faults);
        let late = refused.changes.keys().next().unwrap().clone();

        let first = compiler.cluster().tenant_definitions().next().unwrap();
        let room = Change::Remove(ObjectKey::new(Kind::TenantDefinition, &first.name));
        let _ = refused.apply(&mut compiler, vec![room], faults);
        assert_eq!(compiler.cluster().get(&late), None);
        refused.tried = None;
        let _ = refused.apply(&mut compiler, Vec::new(), faults);
        assert!(compiler.cluster().get(&late).is_some());
    }
}
