//! Tracks what is wrong with each object, and what its owner has yet to be told.
//!
//! An object's own faults are found when it is read. Others come from other objects or from the switch, and are
//! worked out again when those change. It reports the same faults of one generation only once.
//!
//! Every node would write the same condition. So each waits for a random time that grows with the cluster, and
//! writes only if the condition is still missing then. That makes one or two writes, however many nodes there are.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::{Duration, Instant};

use serde_json::Value;

use tenantflow_cluster::{Cluster, Code, Diagnostic, Kind, Mode, Object, ObjectKey, Role};

use crate::{CONDITION, Event, Manifest, Report};

/// The mean time between two nodes' turns to write a condition.
const TURN: Duration = Duration::from_millis(250);

#[derive(Default)]
struct State {
    uid: Box<str>,
    generation: i64,
    /// The faults of this version alone.
    found: Vec<Diagnostic>,
    /// What the object's condition says of this generation, if anything.
    shown: Option<bool>,
    /// What this process last made of this generation.
    reported: Option<Vec<Diagnostic>>,
}

/// Knows what is wrong with each object, and what its owner has yet to be told.
#[derive(Default)]
pub struct Faults {
    /// Those of policies, and of other objects that have a fault.
    states: HashMap<ObjectKey, State>,
    /// The faults that come from other objects or from the switch.
    external: BTreeMap<ObjectKey, Vec<Diagnostic>>,
    /// What policies had against them at the last report, beside their own faults and those of tenancy.
    delegated: Vec<Diagnostic>,
    changed: HashSet<ObjectKey>,
    /// The conditions to write unless another node does, and when.
    unwritten: HashMap<ObjectKey, (bool, Instant)>,
}

/// The platform's policies have conditions from the agents. The controller sets those of other kinds.
fn has_condition(key: &ObjectKey) -> bool {
    key.kind.role() == Role::ClusterPolicy
}

impl Faults {
    /// Takes note of each event of a watch.
    pub fn note(&mut self, event: &Event) {
        match (event.key(), &event.manifest) {
            (Some(key), Some(manifest)) => self.read(key, manifest, event.diagnostics.clone()),
            (Some(key), None) => self.forget(&key),
            (None, _) => {}
        }
    }

    /// Takes a new version of an object, with the faults that the reader has found in it.
    fn read(&mut self, key: ObjectKey, manifest: &Manifest, found: Vec<Diagnostic>) {
        let is_policy = key.kind.is_policy() || key.kind == Kind::PolicySuspension;
        if found.is_empty() && !is_policy {
            return self.forget(&key);
        }
        let state = self.states.entry(key.clone()).or_default();
        let metadata = &manifest.metadata;
        if (&state.uid, state.generation) != (&metadata.uid, metadata.generation) {
            state.uid = metadata.uid.clone();
            state.generation = metadata.generation;
            state.reported = None;
            self.unwritten.remove(&key);
        }
        let earlier = state.shown;
        state.shown = has_condition(&key).then(|| shown(manifest)).flatten();
        // Another node's refusal stands.
        if earlier.is_none() && state.shown == Some(false) {
            self.unwritten.remove(&key);
        }
        state.found = found;
        self.changed.insert(key);
    }

    /// Takes what the compiler has refused. It has had the changes to `offered` a second time.
    pub fn refuse(&mut self, offered: &[ObjectKey], refusals: Vec<Diagnostic>) {
        for key in offered {
            if let Some(state) = self.states.get_mut(key) {
                state.found.retain(|fault| ![Code::Limit, Code::Refused].contains(&fault.code));
                self.changed.insert(key.clone());
            }
        }
        for refusal in refusals {
            match refusal.object.clone().and_then(|key| Some((self.states.get_mut(&key)?, key))) {
                Some((state, key)) => {
                    state.found.push(refusal);
                    self.changed.insert(key);
                }
                None => tracing::warn!("{refusal}"),
            }
        }
    }

    fn forget(&mut self, key: &ObjectKey) {
        self.unwritten.remove(key);
        if self.states.remove(key).is_some() {
            self.changed.insert(key.clone());
        }
    }

    /// How many objects have a fault, as of the last reports.
    pub fn count(&self) -> usize {
        let reported = self.states.values().filter_map(|state| state.reported.as_ref());
        reported.filter(|faults| !faults.is_empty()).count()
    }

    /// The policies that are not enforced as they are written, as of the last reports. Each has its fault's code.
    pub fn out_of_force(&self, cluster: &Cluster) -> BTreeMap<ObjectKey, Code> {
        let mut codes = BTreeMap::new();
        for (key, state) in self.states.iter().filter(|(key, _)| key.kind.is_policy()) {
            for fault in state.reported.iter().flatten() {
                // A budget's fault names only the costliest policy, but holds for the whole namespace.
                let is_budget = [Code::OverBudget, Code::AuditOverBudget].contains(&fault.code);
                let others = key
                    .namespace
                    .iter()
                    .filter(|_| is_budget)
                    .flat_map(|namespace| cluster.policies_in(namespace));
                let others = others
                    .filter(|other| fault.code == Code::OverBudget || other.mode() == Mode::Audit);
                let itself =
                    (fault.is_error() || fault.code == Code::Suspended).then(|| key.clone());
                for key in itself.into_iter().chain(others.map(Object::key)) {
                    codes
                        .entry(key)
                        .and_modify(|code| *code = fault.code.min(*code))
                        .or_insert(fault.code);
                }
            }
        }
        codes
    }

    /// What must be written now. Call it about once a second, and only once the whole cluster has been listed. `found` has
    /// what the compiler and the backend have against policies, and `writers` says how many processes would write the same.
    pub fn take_reports(
        &mut self,
        cluster: &Cluster,
        mut found: Vec<Diagnostic>,
        writers: usize,
    ) -> Vec<Report> {
        found.extend(delegated(cluster));
        if found != self.delegated || self.changed.iter().any(has_condition) {
            self.delegated = found;
            self.review(cluster);
        }
        self.reports_at(Instant::now(), writers)
    }

    fn reports_at(&mut self, now: Instant, nodes: usize) -> Vec<Report> {
        let mut reports = Vec::new();
        for key in self.changed.drain() {
            let Some(state) = self.states.get_mut(&key) else { continue };
            let external = self.external.get(&key).into_iter().flatten();
            let faults = Vec::from_iter(state.found.iter().chain(external).cloned());
            let earlier = state.reported.replace(faults.clone());
            if earlier.as_ref() == Some(&faults) {
                continue;
            }
            // Every node judges each policy, and two that disagree must not take turns at its condition.
            // So a node says "accepted" only if there is no condition yet, or to withdraw its own refusal.
            let accepted = !faults.iter().any(Diagnostic::is_error);
            let had_refused = earlier.is_some_and(|faults| faults.iter().any(Diagnostic::is_error));
            let is_news =
                state.shown.is_none_or(|shown| shown != accepted && (!accepted || had_refused));
            self.unwritten.remove(&key);
            if is_news && has_condition(&key) {
                let turn = TURN.mul_f64(fastrand::f64() * nodes as f64);
                self.unwritten.insert(key.clone(), (accepted, now + turn));
            }
            if !faults.is_empty() {
                let (uid, generation) = (state.uid.to_string(), state.generation);
                reports.push(Report { key, uid, generation, faults, accepted: None });
            }
        }
        for (key, (accepted, _)) in self.unwritten.extract_if(|_, (_, due)| *due <= now) {
            let Some(state) = self.states.get(&key).filter(|state| state.shown != Some(accepted))
            else {
                continue;
            };
            let faults = state.reported.clone().unwrap_or_default();
            let (uid, generation) = (state.uid.to_string(), state.generation);
            reports.push(Report { key, uid, generation, faults, accepted: Some(accepted) });
        }
        reports
    }

    /// Works out the external faults again.
    fn review(&mut self, cluster: &Cluster) {
        let mut found = cluster.validate_tenancy();
        found.extend(self.delegated.iter().cloned());
        self.changed.extend(std::mem::take(&mut self.external).into_keys());
        for fault in found {
            let Some(key) = fault.object.clone() else { continue };
            self.changed.insert(key.clone());
            self.external.entry(key).or_default().push(fault);
        }
    }
}

/// What is suspended, and what refers to nothing.
fn delegated(cluster: &Cluster) -> Vec<Diagnostic> {
    let mut found = Vec::new();
    let own_key = |name: &str| ObjectKey::new(Kind::PolicySuspension, name);
    for suspension in cluster.suspensions_in_force() {
        let notice = Diagnostic::warning(Code::Suspended, suspension.to_string());
        let told = [suspension.target.clone(), own_key(&suspension.name)];
        found.extend(told.map(|key| notice.clone().about(key, &Default::default())));
    }
    let targets = cluster.traffic_targets();
    let targets = targets
        .map(|target| ObjectKey::namespaced(Kind::TrafficTarget, &target.namespace, &target.name));
    let keys = cluster.suspensions().map(|suspension| own_key(&suspension.name)).chain(targets);
    for object in keys.filter_map(|key| cluster.get(&key)) {
        cluster.validate_references(object, &mut found);
    }
    found
}

/// Whether our condition says that this generation is accepted, if there is such a condition.
fn shown(manifest: &Manifest) -> Option<bool> {
    let status: Value = manifest.status()?;
    let ours = status["conditions"].as_array()?.iter().find(|condition| {
        condition["type"] == CONDITION
            && condition["observedGeneration"] == manifest.metadata.generation
    });
    Some(ours?["status"] == "True")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_condition_costs_a_few_writes_however_many_nodes_there_are() {
        fastrand::seed(1);
        let key = ObjectKey::new(Kind::AdminNetworkPolicy, "gate");
        let manifest = |conditions: Value| {
            let object = json!({"metadata": {"uid": "1", "generation": 1}, "status": {"conditions": conditions}});
            Manifest::parse(&object.to_string()).unwrap()
        };
        let written =
            manifest(json!([{"type": CONDITION, "status": "True", "observedGeneration": 1}]));
        let mut nodes = Vec::from_iter((0..1000).map(|_| Faults::default()));
        nodes.iter_mut().for_each(|node| node.read(key.clone(), &manifest(json!([])), Vec::new()));
        let start = Instant::now();
        let mut writes = 0;
        // A write reaches the other nodes only after a whole second.
        for second in (0..5).chain([1000]) {
            let now = start + Duration::from_secs(second);
            writes += nodes.iter_mut().map(|node| node.reports_at(now, 1000).len()).sum::<usize>();
            if writes > 0 {
                nodes.iter_mut().for_each(|node| node.read(key.clone(), &written, Vec::new()));
            }
        }
        assert!((1..=12).contains(&writes), "{writes}");
    }
}
