//! The validating webhook for policy, which refuses a write that the agents would have to contain.
//!
//! It is a convenience, not a guard. While it is dead or behind, the API server lets every write by, and the agents fail
//! closed as they always do.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tenantflow::model::read::{WatchChange, watch_event};
use tenantflow::model::{Diagnostic, Kind, Object, ObjectKey, Role};
use tokio::sync::RwLock;

use super::state::State;

pub const CONFIGURATION: &str = "tenantflow-policies";
/// How long an admitted write counts, if the watch does not show it sooner.
pub const REMEMBERED: Duration = Duration::from_secs(2);
/// How long the watch gets to bring a write that has just made room, before another is refused.
const CATCHING_UP: Duration = Duration::from_millis(250);
/// The most reasons in one answer.
const REASONS: usize = 5;

/// The kinds that it judges.
pub fn kinds() -> impl Iterator<Item = Kind> {
    [Role::ClusterPolicy, Role::NamespacePolicy, Role::Route, Role::Delegation]
        .into_iter()
        .flat_map(Kind::with_role)
}

/// The entry in its ValidatingWebhookConfiguration, but for how it is reached.
pub fn webhook() -> Value {
    let rules = kinds().map(|kind| {
        let version = kind.api_version().rsplit('/').next();
        json!({"apiGroups": [kind.group()], "apiVersions": [version], "resources": [kind.plural()], "operations": ["CREATE", "UPDATE"]})
    });
    json!({
        "name": "policies.tenantflow.dev",
        "sideEffects": "NoneOnDryRun",
        "failurePolicy": "Ignore",
        "timeoutSeconds": 3,
        "rules": Value::from_iter(rules),
    })
}

/// The part of an AdmissionReview's request that it reads. The objects stay text, as they may nest deeper than a parser goes.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Request<'a> {
    #[serde(borrow)]
    object: &'a RawValue,
    #[serde(borrow)]
    old_object: Option<&'a RawValue>,
    #[serde(default)]
    dry_run: bool,
}

/// The writes that it has lately admitted. Without them, a quick series could pass a budget together.
#[derive(Default)]
pub struct Admitted(Mutex<BTreeMap<ObjectKey, (Object, Instant)>>);

impl Admitted {
    /// Why the write is refused, if it is, and then the warnings that `kubectl` is to show.
    pub async fn review(&self, request: &Request<'_>, state: &RwLock<State>) -> [Vec<String>; 2] {
        let (Some(object), mut errors, warnings) = read(request.object) else {
            return Default::default();
        };
        // A change of labels or finalizers must get through, whatever is wrong with the object.
        if let Some((Some(old), old_errors, _)) = request.old_object.map(read)
            && (&old, &old_errors) == (&object, &errors)
        {
            return Default::default();
        }
        if errors.is_empty() {
            errors = self.judge(&object, request.dry_run, &*state.read().await);
            if !errors.is_empty() {
                tokio::time::sleep(CATCHING_UP).await;
                errors = self.judge(&object, request.dry_run, &*state.read().await);
            }
        }
        let reasons = errors.into_iter().take(REASONS).map(|error| reason(error, &object));
        [reasons.collect(), warnings.iter().take(REASONS).map(ToString::to_string).collect()]
    }

    fn judge(&self, object: &Object, is_dry_run: bool, state: &State) -> Vec<Diagnostic> {
        // From a cluster that may have changed, it could refuse the very write that mends an outage.
        if state.current.is_err() {
            return Vec::new();
        }
        let mut admitted = self.lock();
        admitted.retain(|key, (object, at)| {
            let is_deleted = state.deleted.get(key).is_some_and(|deleted| deleted > at);
            at.elapsed() < REMEMBERED && state.cluster.get(key) != Some(object) && !is_deleted
        });
        let earlier = Vec::from_iter(admitted.values().map(|(object, _)| object.clone()));
        let errors = state.cluster.objections(object, &earlier);
        if errors.is_empty() && !is_dry_run {
            admitted.insert(object.key(), (object.clone(), Instant::now()));
        }
        errors
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<ObjectKey, (Object, Instant)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The object as the agents would read it, its errors and its warnings.
fn read(manifest: &RawValue) -> (Option<Object>, Vec<Diagnostic>, Vec<Diagnostic>) {
    let line = format!(r#"{{"type":"ADDED","object":{manifest}}}"#);
    let mut event = watch_event("", 1, line.as_bytes());
    let object =
        if let Some(WatchChange::Put(object)) = event.changes.pop() { Some(object) } else { None };
    let (errors, warnings) = event.diagnostics.into_iter().partition(Diagnostic::is_error);
    (object, errors, warnings)
}

fn reason(mut error: Diagnostic, written: &Object) -> String {
    let is_foreign = |key: &ObjectKey| {
        written.namespace().is_some_and(|own| key.namespace.as_deref() != Some(own))
    };
    // The writer need not be allowed to read the tenant's other namespaces.
    if error.object.as_ref().is_some_and(is_foreign) {
        return "with this write, the policies of this tenant's namespaces would cost more than the tenant's budget".to_owned();
    }
    error.object.take_if(|key| *key == written.key());
    format!("with this write, {error}")
}
