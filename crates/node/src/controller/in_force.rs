//! The leader keeps the condition `tenantflow.dev/InForce` on each policy that has a status.
//!
//! A generation usually costs one write, however many nodes there are. The condition then stays when nodes
//! come, go or restart, because a node takes no pod before it has all policy. It turns false again only
//! for a fault. A rollout that is stuck shows its progress at intervals that double.
//!
//! An annotation can turn an audit into enforcement without a new generation, and `kubectl wait` would take the
//! old condition for the answer. So the condition of a policy that only audits is never true.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::future::join_all;
use serde_json::{Value, json};
use tenantflow::model::{Change, Kind, Object, ObjectKey, Role};
use tenantflow_report::ObjectName;
use tokio::sync::{RwLock, watch};
use tokio::time::{Instant, sleep};

use super::lease::Term;
use super::rollout::Nodes;
use super::state::State;
use crate::retry::RETRY;
use tenantflow::kube::{Manifest, Reporter, Resource, Watch, reason_of, tolerate};

const CONDITION: &str = "tenantflow.dev/InForce";
/// When an unfinished rollout is first shown, and the longest time between two such writes.
const FIRST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);
/// The least time between two rounds, in which many nodes' news gathers.
const ROUND: Duration = Duration::from_millis(20);
/// The most writes in one round.
const WRITES: usize = 16;

/// The kinds whose status we may write. NetworkPolicy and TrafficTarget have none.
fn resources() -> impl Iterator<Item = Resource> {
    let is_ours = |kind: Kind| kind.is_policy() && kind.group() == "tenantflow.dev";
    let kinds = Kind::ALL
        .into_iter()
        .filter(move |&kind| kind.role() == Role::ClusterPolicy || is_ours(kind));
    kinds.map(Resource::Model)
}

/// One generation of a policy.
struct Generation {
    name: ObjectName,
    uid: String,
    number: i64,
    /// What it says, which its annotations can change within a generation.
    object: Option<Object>,
    /// Whether they have, so that a true condition is out of date.
    is_changed: bool,
    /// The earliest `resourceVersion` at which it was seen.
    revision: u64,
    /// Our condition, if it is about this generation.
    shown: Value,
    /// When an unfinished rollout may next be shown, and the pause after that.
    due: Instant,
    pause: Duration,
    /// After a failed write, when to try again.
    not_before: Instant,
}

impl Generation {
    fn new(
        key: &ObjectKey,
        manifest: &Manifest,
        changes: Vec<Change>,
        earlier: Option<Self>,
    ) -> Self {
        let metadata = &manifest.metadata;
        let status: Value = manifest.status().unwrap_or_default();
        let mut conditions = status["conditions"].as_array().into_iter().flatten();
        let is_ours = |found: &&Value| {
            found["type"] == CONDITION && found["observedGeneration"] == metadata.generation
        };
        let shown = conditions.find(is_ours).cloned().unwrap_or_default();
        let object = changes
            .into_iter()
            .find_map(|change| if let Change::Put(object) = change { Some(object) } else { None });
        match earlier.filter(|old| *old.uid == *metadata.uid && old.number == metadata.generation) {
            Some(old) if old.object == object => {
                Self { shown, revision: old.revision.min(metadata.revision()), ..old }
            }
            earlier => Self {
                object,
                is_changed: earlier.is_some(),
                name: key.into(),
                uid: metadata.uid.to_string(),
                number: metadata.generation,
                revision: metadata.revision(),
                shown,
                due: Instant::now() + FIRST_PAUSE,
                pause: FIRST_PAUSE,
                not_before: Instant::now(),
            },
        }
    }

    /// The condition to write now, if any. `is_faulty` says whether some node has a fault in the policy.
    fn next_condition(&mut self, nodes: &Nodes, is_faulty: bool, now: Instant) -> Option<Value> {
        let was_in_force = self.shown["status"] == "True";
        let audits = self.object.as_ref().is_some_and(|object| !object.mode().enforces());
        let is_settled = match audits {
            true => self.shown["reason"] == "Audit",
            false => was_in_force,
        } && !self.is_changed;
        if is_settled && !is_faulty || now < self.not_before {
            return None;
        }
        let rollout = nodes.rollout(&self.name, self.revision);
        let (status, reason) = match &rollout.fault {
            Some(code) => ("False", reason_of(code)),
            None if is_settled => return None,
            None if rollout.is_complete() && audits => ("False", "Audit".to_owned()),
            None if rollout.is_complete() => ("True", "InForce".to_owned()),
            None => ("False", "Pending".to_owned()),
        };
        let message = rollout.describe(self.number);
        self.is_changed &= !rollout.is_complete();
        if self.shown["reason"] == reason && self.shown["message"] == message {
            return None;
        }
        if !rollout.is_complete() {
            if now < self.due && !was_in_force {
                return None;
            }
            self.pause = LONGEST_PAUSE.min(2 * self.pause);
            self.due = now + self.pause;
        }
        let mut time = json!(format!("{:.0}", jiff::Timestamp::now()));
        if self.shown["status"] == status {
            time = self.shown["lastTransitionTime"].clone();
        }
        Some(json!({
            "type": CONDITION, "status": status, "reason": reason, "message": message,
            "observedGeneration": self.number, "lastTransitionTime": time,
        }))
    }
}

pub async fn keep(
    reporter: Reporter,
    term: Term,
    state: &RwLock<State>,
    mut nodes: watch::Receiver<Nodes>,
) {
    let mut watch = Watch::of(&reporter.client, resources());
    let mut policies = BTreeMap::new();
    let mut has_more = false;
    loop {
        let mut batch = Vec::new();
        tokio::select! {
            events = watch.events() => batch = events,
            _ = nodes.changed() => {}
            () = sleep(if has_more { ROUND } else { RETRY / 2 }) => {}
        }
        for event in batch {
            let Some(key) = event.key() else { continue };
            let earlier = policies.remove(&key);
            if let Some(manifest) = &event.manifest {
                policies
                    .insert(key.clone(), Generation::new(&key, manifest, event.changes, earlier));
            }
        }
        // With a list of nodes that is out of date, "all nodes" could leave one out.
        has_more = term.is_ours()
            && state.read().await.knows_agents
            && write_round(&reporter, &mut policies, &nodes).await == WRITES;
        sleep(ROUND).await;
    }
}

/// Returns how many writes it tried.
async fn write_round(
    reporter: &Reporter,
    policies: &mut BTreeMap<ObjectKey, Generation>,
    nodes: &watch::Receiver<Nodes>,
) -> usize {
    let due = {
        let nodes = nodes.borrow();
        let faulty = BTreeSet::from_iter(nodes.faulty());
        let now = Instant::now();
        let due = policies.iter_mut().filter_map(|(key, policy)| {
            let condition = policy.next_condition(&nodes, faulty.contains(&policy.name), now)?;
            Some((key, policy, condition))
        });
        Vec::from_iter(due.take(WRITES))
    };
    let writes = due.into_iter().map(async |(key, policy, condition)| {
        let resource = Resource::Model(key.kind).api();
        let written = reporter
            .apply_status(&resource, key, &policy.uid, json!({"conditions": [condition]}))
            .await;
        // The policy may be gone, or be of a CRD without a status.
        match tolerate(404, written) {
            Ok(Some(_)) => policy.shown = condition,
            Ok(None) => policy.not_before = Instant::now() + 10 * RETRY,
            Err(error) => {
                tracing::warn!("cannot write the status of {key}: {error}");
                policy.not_before = Instant::now() + 2 * RETRY;
            }
        }
    });
    join_all(writes).await.len()
}
