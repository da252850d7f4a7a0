//! What is wrong with each object, and what its owner has yet to be told.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde_json::Value;
use serde_json::value::RawValue;
use tenantflow::compile::Compiler;
use tenantflow::model::{Cluster, Diagnostic, Kind, ObjectKey};

use crate::api::{CONDITION, Metadata, Report, placeless};

#[derive(Default)]
struct State {
    uid: Box<str>,
    generation: i64,
    /// The faults of this version alone.
    found: Vec<Diagnostic>,
    /// What the object's condition says of this generation, if anything.
    shown: Option<bool>,
    /// What this agent last made of this generation.
    reported: Option<Vec<Diagnostic>>,
}

#[derive(Default)]
pub struct Faults {
    /// Those of policies, and of other objects that have a fault.
    states: HashMap<ObjectKey, State>,
    /// The faults that come from other objects or from the switch.
    standing: BTreeMap<ObjectKey, Vec<Diagnostic>>,
    refusal: Option<(ObjectKey, String)>,
    /// What the namespaces' policies had against them at the last report.
    delegated: Vec<Diagnostic>,
    changed: HashSet<ObjectKey>,
}

/// The platform's policies have conditions from the agents. The controller sets those of other kinds.
fn has_condition(key: &ObjectKey) -> bool {
    use Kind::*;
    [
        AdminNetworkPolicy,
        BaselineAdminNetworkPolicy,
        ClusterNetworkPolicy,
        TenantDefinition,
        ClusterDefaultPolicy,
    ]
    .contains(&key.kind)
}

impl Faults {
    pub fn read(
        &mut self,
        key: ObjectKey,
        metadata: &Metadata,
        object: &RawValue,
        found: Vec<Diagnostic>,
    ) {
        let is_policy =
            has_condition(&key) || key.kind.is_delegated() || key.kind == Kind::PolicySuspension;
        if found.is_empty() && !is_policy {
            return self.forget(&key);
        }
        let state = self.states.entry(key.clone()).or_default();
        if (&state.uid, state.generation) != (&metadata.uid, metadata.generation) {
            (state.uid, state.generation, state.reported) =
                (metadata.uid.clone(), metadata.generation, None);
        }
        state.shown = has_condition(&key).then(|| shown(object, metadata.generation)).flatten();
        state.found = found.into_iter().map(placeless).collect();
        self.changed.insert(key);
    }

    pub fn refuse<'a>(
        &mut self,
        offered: impl Iterator<Item = &'a ObjectKey>,
        refusals: Vec<Diagnostic>,
    ) {
        for key in offered {
            if let Some(state) = self.states.get_mut(key) {
                state.found.retain(|it| !["limit", "refused"].contains(&it.code));
                self.changed.insert(key.clone());
            }
        }
        for refusal in refusals {
            match refusal.object.clone().and_then(|key| Some((self.states.get_mut(&key)?, key))) {
                Some((state, key)) => {
                    state.found.push(placeless(refusal));
                    self.changed.insert(key);
                }
                None => tracing::warn!("{}", placeless(refusal)),
            }
        }
    }

    pub fn forget(&mut self, key: &ObjectKey) {
        if self.states.remove(key).is_some() {
            self.changed.insert(key.clone());
        }
    }

    pub fn count(&self) -> usize {
        let is_faulty = |state: &&State| state.reported.as_ref().is_some_and(|it| !it.is_empty());
        self.states.values().filter(is_faulty).count()
    }

    pub fn take_reports(
        &mut self,
        compiler: &Compiler,
        refusal: Option<(ObjectKey, String)>,
        warnings: Vec<Diagnostic>,
    ) -> Vec<Report> {
        let delegated = [delegated(compiler), warnings].concat();
        if (&refusal, &delegated) != (&self.refusal, &self.delegated)
            || self.changed.iter().any(has_condition)
        {
            (self.refusal, self.delegated) = (refusal, delegated);
            self.review(compiler.cluster());
        }
        let mut reports = Vec::new();
        for key in self.changed.drain() {
            let Some(state) = self.states.get_mut(&key) else { continue };
            let faults = Vec::from_iter(
                state.found.iter().chain(self.standing.get(&key).into_iter().flatten()).cloned(),
            );
            let earlier = state.reported.replace(faults.clone());
            if earlier.as_ref() == Some(&faults) {
                continue;
            }
            // Every node judges each policy. So that two that differ do not take turns, one says
            // "accepted" only if none has spoken, or to take back its own word.
            let accepted = !faults.iter().any(Diagnostic::is_error);
            let had_refused = earlier.is_some_and(|it| it.iter().any(Diagnostic::is_error));
            let is_news =
                state.shown.is_none_or(|shown| shown != accepted && (!accepted || had_refused));
            let accepted = (is_news && has_condition(&key)).then_some(accepted);
            if accepted.is_some() || !faults.is_empty() {
                let (uid, generation) = (state.uid.to_string(), state.generation);
                reports.push(Report { key, uid, generation, faults, accepted });
            }
        }
        reports
    }

    fn review(&mut self, cluster: &Cluster) {
        let mut found = cluster.validate_tenancy();
        found.extend(self.delegated.iter().cloned());
        found.extend(self.refusal.clone().map(|(policy, cause)| {
            Diagnostic::error("backend", cause).about(policy, &Default::default())
        }));
        self.changed.extend(std::mem::take(&mut self.standing).into_keys());
        for fault in found {
            let Some(key) = fault.object.clone() else { continue };
            self.changed.insert(key.clone());
            self.standing.entry(key).or_default().push(placeless(fault));
        }
    }
}

/// What is over budget on this node, what is suspended, and what refers to nothing.
fn delegated(compiler: &Compiler) -> Vec<Diagnostic> {
    let (cluster, mut found) = (compiler.cluster(), compiler.diagnostics());
    found.retain(|it| it.code.ends_with("over-budget"));
    let own_key = |name: &str| ObjectKey::new(Kind::PolicySuspension, name);
    for suspension in cluster.suspensions_in_force() {
        let notice = Diagnostic::warning("suspended", suspension.to_string());
        let told = [suspension.target.clone(), own_key(&suspension.name)];
        found.extend(told.map(|key| notice.clone().about(key, &Default::default())));
    }
    let targets = cluster
        .traffic_targets()
        .map(|it| ObjectKey::namespaced(Kind::TrafficTarget, &it.namespace, &it.name));
    for key in cluster.suspensions().map(|it| own_key(&it.name)).chain(targets) {
        cluster.get(&key).into_iter().for_each(|it| cluster.validate_references(it, &mut found));
    }
    found
}

fn shown(object: &RawValue, generation: i64) -> Option<bool> {
    #[derive(serde::Deserialize)]
    struct Object {
        status: Value,
    }
    let Object { status } = serde_json::from_str(object.get()).ok()?;
    let is_ours = |it: &&Value| it["type"] == CONDITION && it["observedGeneration"] == generation;
    Some(status["conditions"].as_array()?.iter().find(is_ours)?["status"] == "True")
}
