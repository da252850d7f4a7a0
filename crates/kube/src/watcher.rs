//! Lists one resource, and then follows its changes.
//!
//! This is not kube's `watcher`, which does not tell when a broken watch is whole again. Until then
//! the node admits no pod, as its policy may be out of date.
//!
//! While a watch is broken, etcd may be restored from a backup. Its versions then name other changes
//! than those that we saw, and the server cannot tell. So a broken watch resumes one change early.
//! If the server repeats that change to the byte, its history is ours. Otherwise all is listed again.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use kube::Client;
use kube::api::{ApiResource, DynamicObject, ListParams, WatchParams};
use kube::core::{Request, Resource as _};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::sync::mpsc;
use tokio::time::timeout;
use xxhash_rust::xxh3::xxh3_64;

use super::barrier::Progress;
use super::definition::{self, Definition};
use super::error::{code, describe, status};
use super::manifest::{Metadata, Page};
use super::stream::WatchStream;
use super::{Manifest, Name, Resource, Selection};
use crate::backoff::{Backoff, jitter};

const PAGE: u32 = 250;
/// How often a built-in resource that the server lacks is asked for again.
const ABSENCE: Duration = Duration::from_secs(60);
/// How long the repeated change may take. From a version that it lacks, the server sends nothing.
const REPLAY: Duration = Duration::from_secs(3);
/// After a watch that has lasted this long, pauses start short again.
const STEADY: Duration = Duration::from_secs(5);

/// What the watch of one resource tells its reader.
pub enum Message {
    Put(Manifest),
    Delete(Name),
    /// A list begins. Until its end, the known objects are a mix of old and new.
    Listing,
    /// The list has ended. It has put these objects, and there are no others.
    Listed(HashSet<Name>),
    /// The resource cannot be listed, so the objects that are known stay.
    Unserved,
    /// Whether changes are arriving as they happen, or why not.
    Current(Result<(), String>),
}

/// The task that follows one resource, and sends its events to an inbox.
pub struct Watcher {
    client: Client,
    resource: Resource,
    /// The resource in the version that is asked for.
    api: ApiResource,
    /// The one namespace to watch, if not all.
    namespace: Option<String>,
    /// A field selector for the objects to watch, if not all.
    fields: Option<String>,
    inbox: mpsc::Sender<(Resource, Message)>,
    /// Is kept for a resource that new pods wait for.
    progress: Option<Arc<Progress>>,
    /// The version of the last change or bookmark, or `None` if the resource must be listed.
    version: Option<String>,
    /// The version before the last change, and a hash of that change's line.
    last_change: Option<(String, u64)>,
    /// Whether the server may have another history by now.
    was_broken: bool,
    has_pings: bool,
    backoff: Backoff,
}

/// What one line of a watch says.
enum Line {
    Put(Manifest),
    Delete(Metadata),
    Bookmark(Metadata),
    /// Something that a later Kubernetes sends, and that names no object.
    Other,
}

#[derive(Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum LineType {
    Added,
    Modified,
    Deleted,
    Bookmark,
    Error,
    #[serde(other)]
    Unknown,
}

impl Line {
    fn read(line: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Envelope<'a> {
            r#type: LineType,
            #[serde(borrow)]
            object: Option<&'a RawValue>,
        }
        let Envelope { r#type, object } = serde_json::from_str(line)?;
        let Some(json) = object.map(RawValue::get) else { return Ok(Self::Other) };
        Ok(match (r#type, Manifest::parse(json)) {
            (LineType::Error, _) => bail!(kube::Error::Api(serde_json::from_str(json)?)),
            (LineType::Bookmark, manifest) => Self::Bookmark(manifest?.metadata),
            (LineType::Deleted, manifest) => Self::Delete(manifest?.metadata),
            (LineType::Added | LineType::Modified, manifest) => Self::Put(manifest?),
            (LineType::Unknown, Ok(object)) if !object.metadata.uid.is_empty() => Self::Put(object),
            (LineType::Unknown, _) => Self::Other,
        })
    }
}

impl Watcher {
    pub fn new(
        client: Client,
        Selection { resource, namespace, fields }: Selection,
        progress: Option<Arc<Progress>>,
        inbox: mpsc::Sender<(Resource, Message)>,
    ) -> Self {
        Self {
            client,
            resource,
            api: resource.api(),
            namespace,
            fields,
            inbox,
            progress,
            version: None,
            last_change: None,
            was_broken: false,
            has_pings: false,
            backoff: Backoff::default(),
        }
    }

    pub async fn run(mut self) {
        loop {
            let mut outcome = self.follow().await;
            if code(&outcome) == Some(404) {
                self.version = None;
                if self.resource.is_custom() {
                    outcome = self.follow_definition().await;
                } else if self.resource.is_optional() {
                    self.show_absence(Message::Listed(HashSet::new())).await;
                    tokio::time::sleep(jitter(ABSENCE)).await;
                    continue;
                }
            }
            let Err(error) = &outcome else { continue };
            match code(&outcome) {
                // The version is too old, or the server has yet to reach it.
                Some(410 | 504) => self.version = None,
                // The server is there, and a list is the last thing that it needs.
                Some(429) => {}
                _ => self.break_off(),
            }
            self.send(Message::Current(Err(describe(error)))).await;
            self.backoff.pause(status(error)).await;
        }
    }

    fn break_off(&mut self) {
        self.was_broken = true;
        self.track(Progress::break_off);
        // A change of the CRD ends its watches, and may have brought our version.
        if self.api != self.resource.api() {
            self.api = self.resource.api();
            self.version = None;
        }
    }

    fn requests(&self) -> Request {
        Request::new(DynamicObject::url_path(&self.api, self.namespace.as_deref()))
    }

    async fn send(&self, event: Message) {
        // If no one listens, this task is ending.
        let _ = self.inbox.send((self.resource, event)).await;
    }

    /// Tells the barrier of progress. Call it only once the events are in the inbox.
    fn track(&self, note: impl FnOnce(&Progress)) {
        self.progress.as_deref().map(note);
    }

    async fn open(
        &mut self,
        requests: Request,
        parameters: WatchParams,
        version: &str,
    ) -> Result<WatchStream> {
        let stream =
            WatchStream::open(&self.client, &requests, parameters, version, self.has_pings).await?;
        self.has_pings = stream.has_pings;
        Ok(stream)
    }

    async fn next(&self, stream: &mut WatchStream) -> Result<Option<String>> {
        let Some(progress) = &self.progress else { return stream.next().await };
        tokio::select! {
            biased;
            line = stream.next() => line,
            () = progress.stalled() => bail!("the watch has fallen behind"),
        }
    }

    /// Returns when the server ends the watch.
    async fn follow(&mut self) -> Result<()> {
        let (version, repeated) = match (self.version.clone(), self.last_change.clone()) {
            (Some(version), _) if !self.was_broken => (version, None),
            (Some(_), Some((before, hash))) => (before, Some(hash)),
            _ => (self.list().await?, None),
        };
        let parameters =
            WatchParams { field_selector: self.fields.clone(), ..WatchParams::default() };
        let mut stream = self.open(self.requests(), parameters, &version).await?;
        if let Some(hash) = repeated {
            let first = timeout(REPLAY, stream.next()).await.unwrap_or(Ok(None))?;
            let first = first.filter(|line| xxh3_64(line.as_bytes()) == hash);
            let Some(Ok(Line::Put(Manifest { metadata, .. }) | Line::Delete(metadata))) =
                first.as_deref().map(Line::read)
            else {
                self.version = None;
                return Ok(());
            };
            self.track(|progress| progress.advance(&metadata));
            self.version = Some(metadata.resource_version);
            self.was_broken = false;
        }
        self.send(Message::Current(Ok(()))).await;
        let outcome = self.relay(&mut stream).await;
        let is_steady = stream.age() > STEADY;
        if is_steady {
            self.backoff = Backoff::default();
        }
        outcome?;
        if !stream.is_due() {
            // A server that is going down ends each watch at once.
            ensure!(is_steady, "the server ended the watch");
            self.break_off();
            self.backoff.pause(None).await;
        }
        Ok(())
    }

    async fn relay(&mut self, stream: &mut WatchStream) -> Result<()> {
        while let Some(line) = self.next(stream).await? {
            match Line::read(&line)? {
                Line::Put(manifest) => {
                    let (name, revision) = self.note_change(&manifest.metadata, &line);
                    self.send(Message::Put(manifest)).await;
                    self.track(|progress| progress.change(name, revision, true));
                }
                Line::Delete(metadata) => {
                    let (name, revision) = self.note_change(&metadata, &line);
                    self.send(Message::Delete(name.clone())).await;
                    self.track(|progress| progress.change(name, revision, false));
                }
                Line::Bookmark(metadata) => {
                    self.track(|progress| progress.advance(&metadata));
                    self.version = Some(metadata.resource_version);
                }
                Line::Other => {}
            }
        }
        Ok(())
    }

    /// Remembers where to resume after this change. Returns its object's name and its revision.
    fn note_change(&mut self, metadata: &Metadata, line: &str) -> (Name, u64) {
        let before = self.version.replace(metadata.resource_version.clone());
        self.last_change = before.map(|before| (before, xxh3_64(line.as_bytes())));
        (metadata.name(), metadata.revision())
    }

    /// Returns the version that the list shows.
    async fn list(&mut self) -> Result<String> {
        self.version = None;
        self.track(Progress::break_off);
        let mut parameters = ListParams::default().limit(PAGE);
        parameters.field_selector.clone_from(&self.fields);
        let mut revisions = Vec::new();
        let list = loop {
            let Page::<Box<RawValue>> { metadata: mut list, items } =
                self.client.request(self.requests().list(&parameters)?).await?;
            if parameters.continue_token.is_none() {
                self.send(Message::Listing).await;
            }
            for item in items.into_iter().flatten() {
                let manifest = Manifest::parse(item.get())?.with_type(&self.api)?;
                revisions.push((manifest.metadata.name(), manifest.metadata.revision()));
                self.send(Message::Put(manifest)).await;
            }
            parameters.continue_token = list.r#continue.take().filter(|token| !token.is_empty());
            if parameters.continue_token.is_none() {
                break list;
            }
        };
        self.send(Message::Listed(revisions.iter().map(|(name, _)| name.clone()).collect())).await;
        self.track(|progress| progress.list(Some(self.api.clone()), list.revision(), revisions));
        self.last_change = None;
        self.was_broken = false;
        Ok(self.version.insert(list.resource_version).clone())
    }

    async fn show_absence(&self, event: Message) {
        self.send(event).await;
        self.send(Message::Current(Ok(()))).await;
        self.track(|progress| progress.list(None, 0, Vec::new()));
    }

    /// Turns to the version that the CRD serves. If there is none, returns when that may have changed.
    async fn follow_definition(&mut self) -> Result<()> {
        let (definition, version) = definition::find(&self.client, self.resource).await?;
        let ApiResource { plural, group, version: ours, .. } = self.resource.api();
        let serves = format!("the CRD {plural}.{group} serves");
        let event = match definition {
            Definition::Served(api) => {
                ensure!(api != self.api, "the server does not serve {} yet", api.api_version);
                if api.version != ours {
                    let served = &api.version;
                    tracing::warn!("{serves} {served} and not {ours}, so its objects fail closed");
                }
                self.api = api;
                return Ok(());
            }
            Definition::Unserved => {
                tracing::warn!("{serves} no version, so its objects cannot be read");
                Message::Unserved
            }
            Definition::Absent => Message::Listed(HashSet::new()),
        };
        let (requests, named) = definition::requests(self.resource);
        let parameters = WatchParams::default().fields(&named).disable_bookmarks();
        let mut stream = self.open(requests, parameters, &version).await?;
        self.show_absence(event).await;
        self.next(&mut stream).await?;
        if stream.age() > STEADY {
            self.backoff = Backoff::default();
        }
        self.api = self.resource.api();
        self.backoff.pause(None).await;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use tenantflow_cluster::{Change, Kind};

    use super::*;

    /// Adds a field to every mapping whose keys Kubernetes chooses.
    fn extend(value: &mut Value, except: &[&str]) {
        if let Value::Object(fields) = value {
            for (_, inner) in fields.iter_mut().filter(|(key, _)| !except.contains(&key.as_str())) {
                extend(inner, except);
            }
            fields.insert("addedLater".into(), json!({"list": [1, null], "name": {}}));
        }
        for element in value.as_array_mut().into_iter().flatten() {
            extend(element, except);
        }
    }

    fn changes(event: &Value) -> Vec<Value> {
        let Ok(Line::Put(manifest)) = Line::read(&event.to_string()) else {
            panic!("{event} is no change");
        };
        let kind = Kind::ALL.iter().find(|kind| event["object"]["kind"] == kind.name());
        let (changes, diagnostics) = manifest.read(*kind.unwrap());
        assert_eq!(diagnostics, []);
        Vec::from_iter(changes.iter().map(|change| {
            let Change::Put(object) = change else { panic!("{change:?} puts nothing") };
            json!(object)
        }))
    }

    #[test]
    fn what_a_later_kubernetes_adds_changes_nothing() {
        let metadata =
            json!({"namespace": "shop", "name": "web", "uid": "1", "labels": {"app": "web"}});
        let container = json!({"ports": [{"name": "http", "containerPort": 80}]});
        let addresses = json!([{"type": "InternalIP", "address": "192.0.2.1"}]);
        for (api_version, kind, spec, status) in [
            (
                "v1",
                "Pod",
                json!({"containers": [container]}),
                json!({"podIPs": [{"ip": "10.0.0.1"}]}),
            ),
            ("v1", "Node", json!({"podCIDRs": ["10.0.0.0/24"]}), json!({"addresses": addresses})),
            ("v1", "Namespace", json!({}), json!({"phase": "Active"})),
            ("networking.k8s.io/v1", "NetworkPolicy", json!({"podSelector": {}}), json!({})),
        ] {
            let object = json!({
                "apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec, "status": status,
            });
            let mut event = json!({"type": "ADDED", "object": object});
            let expected = changes(&event);
            extend(
                &mut event,
                if kind == "NetworkPolicy" { &["labels", "spec"] } else { &["labels"] },
            );
            assert_eq!(changes(&event), expected);
            event["type"] = "REPLACED".into();
            assert_eq!(changes(&event), expected);
        }
        for line in [r#"{"type":"PING"}"#, r#"{"type":"SYNC","object":{"metadata":{}}}"#] {
            assert!(matches!(Line::read(line), Ok(Line::Other)));
        }
    }
}
