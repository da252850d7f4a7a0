//! The objects that a watch brings.
//!
//! An object's metadata is parsed once, when it arrives. The rest stays text until the feature that
//! wants it reads its own fields, because any tenant can nest a value deeper than a parser goes.

use std::net::IpAddr;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::NodeAddress;
use kube::api::ApiResource;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::json;
use serde_json::value::RawValue;
use tenantflow_cluster::read::watch_event;
use tenantflow_cluster::{Change, Diagnostic, Kind, ObjectKey, Role};

/// An object's namespace, which may be empty, and its name.
pub type Name = (Box<str>, Box<str>);

pub fn key(kind: Kind, (namespace, name): &Name) -> ObjectKey {
    let namespace = (!namespace.is_empty()).then(|| namespace.to_string());
    ObjectKey { kind, namespace, name: name.to_string() }
}

/// One object, as the API server sent it.
#[derive(Deserialize)]
pub struct Manifest {
    /// Its metadata.
    pub metadata: Metadata,
    kind: Option<IgnoredAny>,
    status: Option<Box<RawValue>>,
    /// The whole object.
    #[serde(skip)]
    pub json: String,
}

/// The parts of an object's `metadata` that every reader needs.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    namespace: Box<str>,
    name: Box<str>,
    /// Its UID.
    pub uid: Box<str>,
    /// Its generation.
    pub generation: i64,
    /// Its text sorts by time.
    pub creation_timestamp: Option<Box<str>>,
    /// Some of its annotations.
    pub annotations: Annotations,
    /// Its version.
    pub resource_version: String,
    pub(super) r#continue: Option<String>,
}

/// The annotations that bear on a pod's identity.
#[derive(Default, Deserialize)]
#[non_exhaustive]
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
    /// Reads an object's metadata, and keeps the rest as text.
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
    pub(super) fn read(&self, kind: Kind) -> (Vec<Change>, Vec<Diagnostic>) {
        let line = format!(r#"{{"type":"MODIFIED","object":{}}}"#, self.json);
        let event = watch_event("", 1, line.as_bytes());
        let mut changes = Vec::from_iter(event.changes.into_iter().map(Change::from));
        // The reader skips a route of another version. An earlier version must not go on admitting.
        if changes.is_empty() && kind.role() == Role::Route {
            changes.push(Change::Remove(key(kind, &self.metadata.name())));
        }
        (changes, event.diagnostics)
    }
}

impl Metadata {
    /// Its namespace and name.
    pub fn name(&self) -> Name {
        (self.namespace.clone(), self.name.clone())
    }

    /// Kubernetes orders the versions of one resource as numbers.
    pub fn revision(&self) -> u64 {
        self.resource_version.parse().unwrap_or(0)
    }
}
