//! What a watch tells its reader.

use std::collections::HashSet;

use serde::Deserialize;
use serde_json::value::RawValue;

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
    /// There can be no list, so the objects that are known stay.
    Unserved,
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
pub(super) struct Page {
    pub metadata: Metadata,
    /// A list of metadata alone has null for none.
    pub items: Option<Vec<Box<RawValue>>>,
}

impl Metadata {
    pub fn name(&self) -> Name {
        (self.namespace.clone(), self.name.clone())
    }

    pub(super) fn of(object: &RawValue) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct Object {
            metadata: Metadata,
        }
        Ok(serde_json::from_str::<Object>(object.get())?.metadata)
    }

    /// Kubernetes orders the versions of one resource as numbers.
    pub(super) fn revision(&self) -> u64 {
        self.resource_version.parse().unwrap_or(0)
    }
}
