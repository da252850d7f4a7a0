//! Lists a resource, and follows it.
//!
//! This is not kube's `watcher`, which does not tell when a broken watch is whole again. Until then
//! the node admits no pod, as its policy may be out of date.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use anyhow::{Result, bail};
use futures_util::{AsyncBufReadExt, TryStreamExt};
use kube::Client;
use kube::api::{
    ApiResource, DynamicObject, GroupVersionKind, ListParams, VersionMatch, WatchParams,
};
use kube::core::{Request, Resource as _, Status};
use serde::Deserialize;
use serde_json::value::{RawValue, to_raw_value};

use tokio::sync::mpsc;

use super::Resource;

/// How long one watch request lasts.
pub const SECONDS: u32 = 45;
/// How often a resource that the server lacks is asked for again.
const ABSENCE: Duration = Duration::from_secs(60);
const PAGE: u32 = 250;
const BACKOFF: [Duration; 2] = [Duration::from_millis(200), Duration::from_secs(5)];

/// An object's namespace, which may be empty, and name.
pub type Name = (Box<str>, Box<str>);

pub enum Event {
    /// An object's manifest in JSON.
    Put(Metadata, Box<RawValue>),
    Delete(Name),
    /// A list begins. Until its end, the objects are a mix of old and new.
    Listing,
    /// There are no other objects than these, all of which were put.
    Listed(HashSet<Name>),
    /// Whether changes are arriving as they happen, or why not.
    Current(Result<(), String>),
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    namespace: Box<str>,
    name: Box<str>,
    pub uid: Box<str>,
    pub generation: i64,
    pub annotations: Annotations,
    pub resource_version: String,
    r#continue: Option<String>,
}

#[derive(Default, Deserialize)]
pub struct Annotations {
    /// The UID by which the kubelet knows a static pod.
    #[serde(rename = "kubernetes.io/config.mirror")]
    pub mirror: Option<Box<str>>,
}

impl Metadata {
    pub fn name(&self) -> Name {
        (self.namespace.clone(), self.name.clone())
    }

    fn of(object: &RawValue) -> Result<Self> {
        #[derive(Deserialize)]
        struct Object {
            metadata: Metadata,
        }
        Ok(serde_json::from_str::<Object>(object.get())?.metadata)
    }
}

struct Watcher<T> {
    client: Client,
    resource: Resource,
    namespace: Option<String>,
    inbox: mpsc::Sender<T>,
    /// The version of the last change seen, or `None` if the resource must be listed.
    version: Option<String>,
    /// Whether the last try failed, so that the server may be another by now.
    was_broken: bool,
    backoff: Duration,
}

pub async fn watch<T: From<(Resource, Event)>>(
    client: Client,
    resource: Resource,
    inbox: mpsc::Sender<T>,
) {
    watch_in(client, resource, None, inbox).await;
}

/// The same in one namespace, if one is given.
pub async fn watch_in<T: From<(Resource, Event)>>(
    client: Client,
    resource: Resource,
    namespace: Option<String>,
    inbox: mpsc::Sender<T>,
) {
    let (version, was_broken, backoff) = (None, false, BACKOFF[0]);
    let mut watcher = Watcher { client, resource, namespace, inbox, version, was_broken, backoff };
    loop {
        let mut outcome = watcher.follow().await;
        if resource.is_custom() && code(&outcome) == Some(404) {
            watcher.version = None;
            outcome = watcher.await_definition().await;
        } else if resource.is_optional() && code(&outcome) == Some(404) {
            watcher.version = None;
            watcher.send(Event::Listed(HashSet::new())).await;
            watcher.send(Event::Current(Ok(()))).await;
            tokio::time::sleep(ABSENCE).await;
            continue;
        }
        watcher.was_broken = outcome.is_err();
        let Err(error) = &outcome else { continue };
        // The version is too old, or is from before the server's data were restored.
        if matches!(code(&outcome), Some(410 | 504)) {
            watcher.version = None;
        }
        watcher.send(Event::Current(Err(describe(error)))).await;
        tokio::time::sleep(watcher.backoff).await;
        watcher.backoff = (watcher.backoff * 2).min(BACKOFF[1]);
    }
}

fn code(outcome: &Result<()>) -> Option<u16> {
    match outcome.as_ref().err()?.downcast_ref()? {
        kube::Error::Api(status) => Some(status.code),
        _ => None,
    }
}

fn describe(error: &anyhow::Error) -> String {
    match error.downcast_ref() {
        Some(kube::Error::Api(status)) => format!("{} (status {})", status.message, status.code),
        _ => error.root_cause().to_string(),
    }
}

fn requests(api: &ApiResource) -> Request {
    Request::new(DynamicObject::url_path(api, None))
}

/// The items of a built-in list do not say what they are. Their values stay text, as any tenant can
/// nest one deeper than a parser goes.
fn typed(item: &RawValue, api: &ApiResource) -> Result<Box<RawValue>> {
    let (api_version, kind) = (to_raw_value(&api.api_version)?, to_raw_value(&api.kind)?);
    let mut fields: BTreeMap<String, &RawValue> = serde_json::from_str(item.get())?;
    fields.extend([("apiVersion".into(), &*api_version), ("kind".into(), &*kind)]);
    Ok(to_raw_value(&fields)?)
}

#[derive(Deserialize)]
struct Page {
    metadata: Metadata,
    items: Vec<Box<RawValue>>,
}

impl<T: From<(Resource, Event)>> Watcher<T> {
    fn requests(&self) -> Request {
        Request::new(DynamicObject::url_path(&self.resource.api(), self.namespace.as_deref()))
    }

    async fn send(&self, event: Event) {
        // If no one listens, this task is ending.
        let _ = self.inbox.send((self.resource, event).into()).await;
    }

    /// Returns when the server ends the watch.
    async fn follow(&mut self) -> Result<()> {
        #[derive(Deserialize)]
        struct Line {
            r#type: String,
            object: Box<RawValue>,
        }
        let version = match self.version.clone() {
            Some(version) if self.was_broken => self.confirm(version).await?,
            Some(version) => version,
            None => self.list().await?,
        };
        let request = self.requests().watch(&WatchParams::default().timeout(SECONDS), &version)?;
        self.version = Some(version);
        let mut lines = std::pin::pin!(self.client.request_stream(request).await?.lines());
        self.send(Event::Current(Ok(()))).await;
        let start = tokio::time::Instant::now();
        while let Some(line) = lines.try_next().await? {
            let Line { r#type, object } = serde_json::from_str(&line)?;
            if r#type == "ERROR" {
                bail!(kube::Error::Api(Box::new(serde_json::from_str::<Status>(object.get())?)));
            }
            let metadata = Metadata::of(&object)?;
            (self.version, self.backoff) = (Some(metadata.resource_version.clone()), BACKOFF[0]);
            match &*r#type {
                "BOOKMARK" => {}
                "DELETED" => self.send(Event::Delete(metadata.name())).await,
                _ => self.send(Event::Put(metadata, object)).await,
            }
        }
        // A server that is going down ends each watch at once.
        anyhow::ensure!(start.elapsed() > BACKOFF[0], "the server ended the watch");
        self.backoff = BACKOFF[0];
        Ok(())
    }

    /// A watch from a version that the server has yet to reach waits in silence. A list fails.
    async fn confirm(&self, version: String) -> Result<String> {
        let parameters =
            ListParams::default().limit(1).at(&version).matching(VersionMatch::NotOlderThan);
        let _: Page = self.client.request(self.requests().list(&parameters)?).await?;
        Ok(version)
    }

    /// Returns the version that the list shows.
    async fn list(&self) -> Result<String> {
        let (api, mut names) = (self.resource.api(), HashSet::new());
        let mut parameters = ListParams::default().limit(PAGE);
        loop {
            let Page { metadata, items } =
                self.client.request(self.requests().list(&parameters)?).await?;
            if parameters.continue_token.is_none() {
                self.send(Event::Listing).await;
            }
            for item in items {
                let metadata = Metadata::of(&item)?;
                names.insert(metadata.name());
                self.send(Event::Put(metadata, typed(&item, &api)?)).await;
            }
            parameters.continue_token = metadata.r#continue.filter(|token| !token.is_empty());
            if parameters.continue_token.is_none() {
                self.send(Event::Listed(names)).await;
                return Ok(metadata.resource_version);
            }
        }
    }

    /// Returns when the resource's CRD may have come.
    ///
    /// A server also says "not found" while it starts, and of a version that the CRD lacks. To take
    /// those for an absent CRD would drop every policy of the kind.
    async fn await_definition(&mut self) -> Result<()> {
        let api = self.resource.api();
        let name = format!("{}.{}", api.plural, api.group);
        let kind = GroupVersionKind::gvk("apiextensions.k8s.io", "v1", "CustomResourceDefinition");
        let (definitions, named) =
            (requests(&ApiResource::from_gvk(&kind)), format!("metadata.name={name}"));
        let found: Page =
            self.client.request(definitions.list(&ListParams::default().fields(&named))?).await?;
        if !found.items.is_empty() {
            bail!("the CRD {name} is there, but does not serve {}", api.api_version);
        }
        let parameters = WatchParams::default().fields(&named).timeout(SECONDS).disable_bookmarks();
        let request = definitions.watch(&parameters, &found.metadata.resource_version)?;
        let mut lines = std::pin::pin!(self.client.request_stream(request).await?.lines());
        self.send(Event::Listed(HashSet::new())).await;
        self.send(Event::Current(Ok(()))).await;
        lines.try_next().await?;
        self.backoff = BACKOFF[0];
        tokio::time::sleep(self.backoff).await;
        Ok(())
    }
}
