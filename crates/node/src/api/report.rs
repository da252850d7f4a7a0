//! Tells an object's owner of its faults, by an event and a status condition.

use kube::api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams, PostParams};
use kube::{Api, Client};
use serde_json::{Value, json};
use tenantflow::model::{Diagnostic, ObjectKey};
use tokio::sync::mpsc;

use super::Resource;
use super::backoff::Backoff;
use super::definition::{self, Definition};

pub const CONDITION: &str = "tenantflow.dev/Accepted";
/// The API server's limit for an event's note.
const LONGEST_MESSAGE: usize = 1024;

pub struct Report {
    pub key: ObjectKey,
    pub uid: String,
    pub generation: i64,
    pub faults: Vec<Diagnostic>,
    /// What to set the condition to, if it must change.
    pub accepted: Option<bool>,
}

/// `manager` is the program, and `instance` tells its processes apart.
pub async fn report(
    client: Client,
    manager: &str,
    instance: String,
    mut reports: mpsc::UnboundedReceiver<Report>,
) {
    while let Some(report) = reports.recv().await {
        report.faults.iter().for_each(|fault| tracing::warn!("{fault}"));
        if !report.faults.is_empty() {
            persist(&report, || event(&client, [manager, &instance], &report)).await;
        }
        if let Some(accepted) = report.accepted {
            let kind = served(&client, &report).await;
            persist(&report, || condition(&client, manager, &kind, &report, accepted)).await;
        }
    }
}

/// The object's resource, in the version in which it was read.
async fn served(client: &Client, report: &Report) -> ApiResource {
    let resource = Resource::Model(report.key.kind);
    if report.faults.iter().any(|fault| fault.code == "unknown-version")
        && let Ok((Definition::Served(api), _)) = definition::find(client, resource).await
    {
        return api;
    }
    resource.api()
}

/// Tries until the server takes the request or refuses it.
async fn persist<F: Future<Output = kube::Result<DynamicObject>>>(
    report: &Report,
    request: impl Fn() -> F,
) {
    let mut backoff = Backoff::default();
    loop {
        match request().await {
            Ok(_) => return,
            // Another node was first, or the object has gone.
            Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => return,
            Err(kube::Error::Api(status)) if status.code < 500 && status.code != 429 => {
                return tracing::warn!("cannot report on {}: {}", report.key, status.message);
            }
            Err(kube::Error::Api(status)) => backoff.pause(Some(&status)).await,
            Err(_) => backoff.pause(None).await,
        }
    }
}

/// A place in a watch event means nothing to the object's owner.
pub fn placeless(mut diagnostic: Diagnostic) -> Diagnostic {
    diagnostic.position = None;
    diagnostic
}

impl Report {
    pub fn condition(&self, accepted: bool) -> Value {
        let (reason, message) = self.words();
        json!({
            "type": CONDITION,
            "status": if accepted { "True" } else { "False" },
            "observedGeneration": self.generation,
            "lastTransitionTime": format!("{:.0}", jiff::Timestamp::now()),
            "reason": reason,
            "message": message,
        })
    }

    /// The reason and the message.
    pub fn words(&self) -> (String, String) {
        let worst = self.faults.iter().rev().max_by_key(|fault| fault.severity);
        let code = worst.map_or("accepted", |fault| fault.code);
        let capitalized = |word: &str| word[..1].to_uppercase() + &word[1..];
        let texts = self.faults.iter().cloned().map(|mut fault| {
            fault.object = None;
            fault.to_string()
        });
        let mut message = Vec::from_iter(texts).join("; ");
        message.truncate(message.floor_char_boundary(LONGEST_MESSAGE));
        (code.split('-').map(capitalized).collect(), message)
    }
}

/// All nodes give the same fault the same name, so that there is one event for it.
async fn event(
    client: &Client,
    [manager, instance]: [&str; 2],
    report: &Report,
) -> kube::Result<DynamicObject> {
    let (Report { key, uid, generation, .. }, (reason, note)) = (report, report.words());
    let hash = xxhash_rust::xxh3::xxh3_64(format!("{uid} {generation} {note}").as_bytes());
    let kind = ApiResource::from_gvk(&GroupVersionKind::gvk("events.k8s.io", "v1", "Event"));
    let event = DynamicObject::new(&format!("tenantflow.{hash:016x}"), &kind).data(json!({
        "type": "Warning",
        "action": "Compile",
        "reason": reason,
        "note": note,
        "eventTime": format!("{:.6}", jiff::Timestamp::now()),
        "reportingController": format!("tenantflow.dev/{manager}"),
        "reportingInstance": &instance[..instance.floor_char_boundary(128)],
        "regarding": {
            "apiVersion": key.kind.api_version(), "kind": key.kind.name(),
            "namespace": key.namespace, "name": key.name, "uid": uid,
        },
    }));
    let namespace = key.namespace.as_deref().unwrap_or("default");
    Api::namespaced_with(client.clone(), namespace, &kind)
        .create(&PostParams::default(), &event)
        .await
}

async fn condition(
    client: &Client,
    manager: &str,
    kind: &ApiResource,
    report: &Report,
    accepted: bool,
) -> kube::Result<DynamicObject> {
    let status = json!({
        "apiVersion": kind.api_version,
        "kind": kind.kind,
        "metadata": {"uid": report.uid},
        "status": {"conditions": [report.condition(accepted)]},
    });
    let parameters = PatchParams::apply(manager).force();
    Api::all_with(client.clone(), kind)
        .patch_status(&report.key.name, &parameters, &Patch::Apply(status))
        .await
}
