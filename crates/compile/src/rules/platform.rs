//! Keeps the platform's cluster-scoped policies lowered. Some of them lower differently when
//! another object changes, such as a tenant definition. This module knows those dependencies, so it
//! lowers exactly the policies that a change can affect.

use foldhash::{HashMap, HashSet};
use tenantflow_cluster::{Cluster, Kind, Object, ObjectKey, Role};

use crate::rules::lower::{Inputs, lower};
use crate::rules::rule::PolicyChange;
use crate::rules::symbol::Symbols;
use crate::util::count::count;

#[derive(Default)]
pub(crate) struct PlatformPolicies {
    /// The policies that came, went or were edited since the last lowering.
    stale: HashSet<ObjectKey>,
    /// What else has changed since then.
    pub changed: Inputs,
    /// In how many DNS answers each namespace has addresses of its own.
    answered: HashMap<String, usize>,
}

impl PlatformPolicies {
    /// Takes note that the cluster has `new` where it had `old`.
    pub fn notice(&mut self, old: Option<&Object>, new: Option<&Object>) {
        // The new version counts first, so that a namespace in both is no change.
        for (object, present) in [(new, true), (old, false)] {
            let Some(Object::DnsAnswer(answer)) = object else { continue };
            for namespace in answer.namespaces.keys() {
                self.changed.answers |= count(&mut self.answered, namespace.clone(), present);
            }
        }
        if let Some(policy) =
            new.or(old).filter(|object| object.kind().role() == Role::ClusterPolicy)
        {
            self.stale.insert(policy.key());
            self.changed.definitions |= policy.kind() == Kind::TenantDefinition;
            self.changed.defaults |= policy.kind() == Kind::ClusterDefaultPolicy;
        }
    }

    /// Lowers the policies that have changed, and those that read something that has.
    pub fn lower(&mut self, cluster: &Cluster, symbols: &mut Symbols) -> Vec<PolicyChange> {
        let _span = tracing::debug_span!("lower_platform").entered();
        let changed = std::mem::take(&mut self.changed);
        if changed != Inputs::default() {
            let policies =
                Kind::with_role(Role::ClusterPolicy).flat_map(|kind| cluster.of_kind(kind));
            self.stale.extend(policies.filter(|policy| changed.affect(policy)).map(Object::key));
        }
        let change = |key: ObjectKey| {
            let lowered = cluster.get(&key).and_then(|policy| lower(policy, cluster, symbols));
            lowered.map_or(PolicyChange::Remove(key), PolicyChange::Put)
        };
        std::mem::take(&mut self.stale).into_iter().map(change).collect()
    }
}
