//! What a watch tells its reader, and the objects that it brings.
//!
//! An object's metadata is parsed once, when it arrives. The rest stays text until the feature that
//! wants it reads its own fields, because any tenant can nest a value deeper than a parser goes.

use std::collections::HashSet;
use std::net::IpAddr;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::NodeAddress;
use kube::api::ApiResource;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::json;
use serde_json::value::RawValue;
use tenantflow::model::read::{WatchChange, WatchEvent, watch_event};
use tenantflow::model::{Kind, ObjectKey, Role};

/// An object's namespace, which may be empty, and its name.
pub type Name = (Box<str>, Box<str>);

pub fn key(kind: Kind, (namespace, name): &Name) -> ObjectKey {
    let namespace = (!namespace.is_empty()).then(|| namespace.to_string());
    ObjectKey { kind, namespace, name: name.to_string() }
}

pub enum Event {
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

/// One object, as the API server sent it.
#[derive(Deserialize)]
pub struct Manifest {
    pub metadata: Metadata,
    kind: Option<IgnoredAny>,
    status: Option<Box<RawValue>>,
    /// The whole object.
    #[serde(skip)]
    pub json: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    namespace: Box<str>,
    name: Box<str>,
    pub uid: Box<str>,
    pub generation: i64,
    /// Its text sorts by time.
    pub creation_timestamp: Option<Box<str>>,
    pub annotations: Annotations,
    pub resource_version: String,
    pub(super) r#continue: Option<String>,
}

#[derive(Default, Deserialize)]
pub struct Annotations {
    /// The UID by which the kubelet knows a static pod.
    #[serde(rename = "kubernetes.io/config.mirror")]
    pub mirror: Option<Box<str>>,
}

/// One page of a list.
#[derive(Deserialize)]
pub(super) struct Page<Item> {
    pub metadata: Metadata,
    /// A list of metadata alone has null if it is empty.
    pub items: Option<Vec<Item>>,
}

impl Manifest {
    pub fn parse(json: &str) -> serde_json::Result<Self> {
        Ok(Self { json: json.to_owned(), ..serde_json::from_str(json)? })
    }

    /// Adds `apiVersion` and `kind`, which the items of a built-in resource's list lack.
    pub(super) fn with_type(mut self, api: &ApiResource) -> Result<Self> {
        if self.kind.is_none() {
            let fields = self.json.strip_prefix('{').context("a list's item is no object")?;
            let [version, kind] = [&api.api_version, &api.kind].map(|text| json!(text));
            self.json = format!(r#"{{"apiVersion":{version},"kind":{kind},{fields}"#);
        }
        Ok(self)
    }

    /// Returns `None` if the object has no status of this shape.
    pub fn status<T: DeserializeOwned>(&self) -> Option<T> {
        serde_json::from_str(self.status.as_ref()?.get()).ok()
    }

    /// A Node's InternalIPs. The model keeps its addresses, but not their types.
    pub fn internal_ips(&self) -> Vec<IpAddr> {
        #[derive(Default, Deserialize)]
        struct Status {
            addresses: Vec<NodeAddress>,
        }
        let Status { addresses } = self.status().unwrap_or_default();
        let internal = addresses.iter().filter(|entry| entry.type_ == "InternalIP");
        internal.filter_map(|entry| entry.address.parse().ok()).collect()
    }

    /// Returns the object in the model's form, which fails closed if it has faults.
    pub fn read(&self, kind: Kind) -> WatchEvent {
        let line = format!(r#"{{"type":"MODIFIED","object":{}}}"#, self.json);
        let mut event = watch_event("", 1, line.as_bytes());
        // The reader skips a route of another version. An earlier version must not go on admitting.
        if event.changes.is_empty() && kind.role() == Role::Route {
            event.changes.push(WatchChange::Delete(key(kind, &self.metadata.name())));
        }
        event
    }
}

impl Metadata {
    pub fn name(&self) -> Name {
        (self.namespace.clone(), self.name.clone())
    }

    /// Kubernetes orders the versions of one resource as numbers.
    pub fn revision(&self) -> u64 {
        self.resource_version.parse().unwrap_or(0)
    }
}
