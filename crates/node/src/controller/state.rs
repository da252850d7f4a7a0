//! What the controller knows of the cluster.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;
use tenantflow::model::read::WatchChange;
use tenantflow::model::{Cluster, Diagnostic, Kind, Object, ObjectKey};

use crate::api::{self, Event, Resource, Watched};

pub const RESOURCES: [Resource; 10] = [
    Resource::Model(Kind::Namespace),
    Resource::Model(Kind::Node),
    Resource::Model(Kind::Pod),
    Resource::Model(Kind::TenantDefinition),
    Resource::Model(Kind::ProviderNetwork),
    Resource::Model(Kind::SubnetPool),
    Resource::Model(Kind::Router),
    Resource::Model(Kind::FloatingIp),
    Resource::Model(Kind::NetworkAttachmentDefinition),
    Resource::Model(Kind::AllocationRecord),
];

/// What the API server has of an object, beyond the model.
#[derive(PartialEq)]
pub struct Stored {
    pub uid: String,
    pub generation: i64,
    pub version: String,
    pub status: Value,
    /// The faults that it has by itself.
    pub faults: Vec<Diagnostic>,
}

pub struct State {
    pub watched: Watched,
    /// Whether all has been listed once.
    pub is_whole: bool,
    pub cluster: Cluster,
    /// For the kinds of provider networks, and for pods that ask for one.
    pub stored: BTreeMap<ObjectKey, Stored>,
}

impl Default for State {
    fn default() -> Self {
        Self {
            watched: Watched::new(RESOURCES),
            is_whole: false,
            cluster: Cluster::default(),
            stored: BTreeMap::new(),
        }
    }
}

impl State {
    /// Returns whether that changes anything.
    pub fn take(&mut self, resource: Resource, event: Event) -> bool {
        let Resource::Model(kind) = resource else { return false };
        let mut has_changed = false;
        for key in self.watched.take(resource, &event).iter().map(|name| api::key(kind, name)) {
            self.stored.remove(&key);
            has_changed |= self.cluster.remove(&key).is_some();
        }
        self.is_whole |= self.watched.is_listed();
        let Event::Put(metadata, manifest) = event else { return has_changed };
        let (key, read) = (api::key(kind, &metadata.name()), api::read(&manifest));
        let mut is_stored =
            ![Kind::Namespace, Kind::Node, Kind::Pod, Kind::TenantDefinition].contains(&kind);
        for change in read.changes {
            let WatchChange::Put(mut object) = change else { continue };
            if let Object::Pod(pod) = &mut object {
                (pod.labels, pod.ports) = Default::default();
                is_stored = pod.networks.is_some();
            }
            // The agents go on with the earlier version, so its routes must stay and its routers move.
            // Not so for a record, as to allocate from the earlier one would write over this.
            if kind != Kind::AllocationRecord
                && self.cluster.is_unreadable(&object)
                && self.cluster.get(&key).is_some_and(|old| !self.cluster.is_unreadable(old))
            {
                continue;
            }
            has_changed |= self.cluster.insert(object.clone()).is_none_or(|old| old != object);
        }
        if !is_stored {
            self.stored.remove(&key);
            return has_changed;
        }
        #[derive(Deserialize)]
        struct Manifest {
            status: Value,
        }
        let is_ours = kind != Kind::Pod;
        let status = is_ours.then(|| serde_json::from_str(manifest.get()).ok()).flatten();
        let stored = Stored {
            uid: metadata.uid.into(),
            generation: metadata.generation,
            version: metadata.resource_version,
            status: status.map_or(Value::Null, |it: Manifest| it.status),
            faults: read.diagnostics.into_iter().filter(|_| is_ours).collect(),
        };
        self.stored.insert(key, stored);
        has_changed || is_ours
    }
}
