//! Tells an object's owner of its faults, by an event and a status condition.
//!
//! Every node finds the same fault, and gives its event the same name, so the owner sees it once. A request
//! is repeated until the API server takes it or refuses it.

use k8s_openapi::api::events::v1::Event;
use kube::api::{ApiResource, DynamicObject, Patch, PatchParams, PostParams};
use kube::{Api, Client};
use serde_json::{Value, json};
use tenantflow_cluster::{Code, Diagnostic, ObjectKey};
use tokio::sync::mpsc;
use xxhash_rust::xxh3::xxh3_64;

use super::Resource;

use super::definition::{self, Definition};
use crate::backoff::Backoff;

/// The type of the condition that says whether a policy is accepted.
pub const CONDITION: &str = "tenantflow.dev/Accepted";
/// The API server's limit for an event's note.
const LONGEST_MESSAGE: usize = 1024;

/// What the owner of one object is to be told.
pub struct Report {
    /// The object.
    pub key: ObjectKey,
    /// Its UID.
    pub uid: String,
    /// The generation that has been judged.
    pub generation: i64,
    /// What is wrong with it.
    pub faults: Vec<Diagnostic>,
    /// What to set the condition to. Without this, the faults become an event.
    pub accepted: Option<bool>,
}

/// Writes events and conditions in the name of one process.
#[derive(Clone)]
pub struct Reporter {
    /// The connection to the API server.
    pub client: Client,
    /// The program.
    pub manager: &'static str,
    /// Tells that program's processes apart.
    pub instance: String,
}

impl Reporter {
    /// Writes each report that comes.
    pub async fn run(self, mut reports: mpsc::UnboundedReceiver<Report>) {
        while let Some(report) = reports.recv().await {
            if report.accepted.is_none() && !report.faults.is_empty() {
                for fault in &report.faults {
                    tracing::warn!("{fault}");
                }
                let Report { key, uid, generation, .. } = &report;
                let (reason, note) = report.reason_and_message();
                let hash = xxh3_64(format!("{uid} {generation} {note}").as_bytes());
                let name = json!({"name": format!("tenantflow.{hash:016x}")});
                persist(key, || self.warn(&name, key, uid, ["Compile", &reason, &note])).await;
            }
            if let Some(accepted) = report.accepted {
                let Report { key, uid, .. } = &report;
                let resource = self.served(&report).await;
                let status = || json!({"conditions": [report.condition(accepted)]});
                persist(key, || self.apply_status(&resource, key, uid, status())).await;
            }
        }
    }

    /// The object's resource, in the version in which it was read.
    async fn served(&self, report: &Report) -> ApiResource {
        let resource = Resource::Model(report.key.kind);
        if report.faults.iter().any(|fault| fault.code == Code::UnknownVersion)
            && let Ok((Definition::Served(api), _)) = definition::find(&self.client, resource).await
        {
            return api;
        }
        resource.api()
    }

    /// Creates a warning event about an object. `metadata` is the event's own.
    pub async fn warn(
        &self,
        metadata: &Value,
        key: &ObjectKey,
        uid: &str,
        [action, reason, note]: [&str; 3],
    ) -> kube::Result<Event> {
        let event = serde_json::from_value(json!({
            "metadata": metadata,
            "type": "Warning", "action": action, "reason": reason, "note": note,
            "eventTime": format!("{:.6}", jiff::Timestamp::now()),
            "reportingController": format!("tenantflow.dev/{}", self.manager),
            "reportingInstance": &self.instance[..self.instance.floor_char_boundary(128)],
            "regarding": {
                "apiVersion": key.kind.api_version(), "kind": key.kind.name(),
                "namespace": key.namespace, "name": key.name, "uid": uid,
            },
        }));
        let api =
            Api::namespaced(self.client.clone(), key.namespace.as_deref().unwrap_or("default"));
        api.create(&PostParams::default(), &event.map_err(kube::Error::SerdeError)?).await
    }

    /// Sets our fields of an object's status, unless the object has another UID by now.
    pub async fn apply_status(
        &self,
        resource: &ApiResource,
        key: &ObjectKey,
        uid: &str,
        status: Value,
    ) -> kube::Result<DynamicObject> {
        let api = match &key.namespace {
            Some(namespace) => Api::namespaced_with(self.client.clone(), namespace, resource),
            None => Api::all_with(self.client.clone(), resource),
        };
        let patch = Patch::Apply(json!({
            "apiVersion": resource.api_version, "kind": resource.kind,
            "metadata": {"uid": uid}, "status": status,
        }));
        api.patch_status(&key.name, &PatchParams::apply(self.manager).force(), &patch).await
    }
}

/// Tries until the server takes the request or refuses it.
async fn persist<T, F: Future<Output = kube::Result<T>>>(key: &ObjectKey, request: impl Fn() -> F) {
    let mut backoff = Backoff::default();
    loop {
        match request().await {
            Ok(_) => return,
            // Another node was first, or the object has gone.
            Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => return,
            Err(kube::Error::Api(status)) if status.code < 500 && status.code != 429 => {
                return tracing::warn!("cannot report on {key}: {}", status.message);
            }
            Err(kube::Error::Api(status)) => backoff.pause(Some(&status)).await,
            Err(_) => backoff.pause(None).await,
        }
    }
}

/// A diagnostic's code as the reason of an event or a condition, as in `UnknownField`.
pub fn reason_of(code: &str) -> String {
    let capitalized = |word: &str| {
        let (first, rest) = word.split_at_checked(1).unwrap_or_default();
        first.to_uppercase() + rest
    };
    code.split('-').map(capitalized).collect()
}

impl Report {
    /// A report of one fault that changes no condition.
    pub fn of(key: ObjectKey, uid: &str, fault: Diagnostic) -> Self {
        Self { key, uid: uid.to_owned(), generation: 0, faults: vec![fault], accepted: None }
    }

    /// The condition that says this.
    pub fn condition(&self, accepted: bool) -> Value {
        let (reason, message) = self.reason_and_message();
        json!({
            "type": CONDITION,
            "status": if accepted { "True" } else { "False" },
            "observedGeneration": self.generation,
            "lastTransitionTime": format!("{:.0}", jiff::Timestamp::now()),
            "reason": reason,
            "message": message,
        })
    }

    /// The reason and the message of its event or condition.
    pub fn reason_and_message(&self) -> (String, String) {
        let worst = self.faults.iter().rev().max_by_key(|fault| fault.severity);
        let code = worst.map_or("accepted", |fault| fault.code.as_str());
        let texts = self.faults.iter().cloned().map(|mut fault| {
            fault.object = None;
            fault.to_string()
        });
        let mut message = Vec::from_iter(texts).join("; ");
        message.truncate(message.floor_char_boundary(LONGEST_MESSAGE));
        (reason_of(code), message)
    }
}
