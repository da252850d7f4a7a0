//! From watch events to the compiler's changes, with what the agent keeps of each object besides.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tenantflow::compile::Change;
use tenantflow::model::read::{WatchChange, watch_event};
use tenantflow::model::{Cluster, Diagnostic, Kind, Object, ObjectKey};

use super::faults::Faults;
use super::nodes::Nodes;
use super::services::Services;
use super::watch::{Metadata, Name};
use super::{Event, Report, Resource};

#[derive(Default)]
struct Watched {
    names: HashSet<Name>,
    is_listed: bool,
    /// Why changes are not arriving.
    trouble: Option<String>,
}

pub struct Objects {
    node: String,
    watched: BTreeMap<Resource, Watched>,
    /// The UIDs of this node's pods, as the kubelet has them.
    local: HashMap<ObjectKey, Box<str>>,
    faults: Faults,
    pub nodes: Nodes,
    pub services: Services,
}

/// A manifest that `tenantflow -f` reads.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Snapshot<'a> {
    api_version: &'static str,
    kind: &'static str,
    metadata: Value,
    items: (&'a Cluster, Value),
}

fn key(kind: Kind, (namespace, name): &Name) -> ObjectKey {
    ObjectKey {
        kind,
        namespace: (!namespace.is_empty()).then(|| namespace.to_string()),
        name: name.to_string(),
    }
}

impl Objects {
    pub fn new(node: &str) -> Self {
        Self {
            node: node.to_owned(),
            watched: Resource::ALL.into_iter().map(|it| (it, Watched::default())).collect(),
            local: HashMap::new(),
            faults: Faults::default(),
            nodes: Nodes::new(node),
            services: Services::new(node),
        }
    }

    pub fn take(&mut self, resource: Resource, event: Event) -> Vec<Change> {
        let watched = self.watched.entry(resource).or_default();
        let gone = match event {
            Event::Put(metadata, object) => {
                watched.names.insert(metadata.name());
                return self.put(resource, &metadata, &object);
            }
            Event::Delete(name) => Vec::from_iter(watched.names.take(&name)),
            Event::Listing => {
                watched.is_listed = false;
                Vec::new()
            }
            Event::Listed(names) => {
                watched.is_listed = true;
                watched.names.extract_if(|name| !names.contains(name)).collect()
            }
            Event::Current(outcome) => {
                watched.trouble = outcome.err();
                Vec::new()
            }
        };
        gone.iter().filter_map(|name| self.delete(resource, name)).collect()
    }

    fn put(&mut self, resource: Resource, metadata: &Metadata, object: &RawValue) -> Vec<Change> {
        let Resource::Model(kind) = resource else {
            self.services.set(resource, metadata.name(), Some(object));
            return Vec::new();
        };
        let key = key(kind, &metadata.name());
        if kind == Kind::Node {
            self.nodes.set(&key.name, Some(object));
        }
        let event =
            watch_event("", 1, format!(r#"{{"type":"MODIFIED","object":{object}}}"#).as_bytes());
        self.faults.read(key.clone(), metadata, object, event.diagnostics);
        self.local.remove(&key);
        Vec::from_iter(event.changes.into_iter().map(|change| match change {
            WatchChange::Put(Object::Pod(mut pod)) if pod.node.as_ref() == Some(&self.node) => {
                // Its port says what addresses it has. Its status may list another pod's by now.
                pod.addresses.clear();
                let uid = metadata.annotations.mirror.as_ref().unwrap_or(&metadata.uid);
                self.local.insert(key.clone(), uid.clone());
                pod.into()
            }
            WatchChange::Put(object) => Change::Put(object),
            WatchChange::Delete(key) => Change::Remove(key),
        }))
    }

    fn delete(&mut self, resource: Resource, name: &Name) -> Option<Change> {
        let Resource::Model(kind) = resource else {
            self.services.set(resource, name.clone(), None);
            return None;
        };
        let key = key(kind, name);
        if kind == Kind::Node {
            self.nodes.set(&key.name, None);
        }
        self.local.remove(&key);
        self.faults.forget(&key);
        Some(Change::Remove(key))
    }

    /// Whether every resource has been listed, and no list is under way.
    pub fn is_listed(&self) -> bool {
        self.watched.values().all(|watched| watched.is_listed)
    }

    /// Whether all changes are arriving, or why not.
    pub fn currency(&self) -> Result<(), String> {
        self.watched.iter().try_for_each(|(resource, watched)| match &watched.trouble {
            Some(trouble) => Err(format!("cannot watch {}: {trouble}", resource.api().plural)),
            None if watched.is_listed => Ok(()),
            None => Err(format!("listing {}", resource.api().plural)),
        })
    }

    pub fn local_uid(&self, pod: &ObjectKey) -> Option<&str> {
        self.local.get(pod).map(|uid| &**uid)
    }

    /// Tells what the compiler refused of the changes to these objects.
    pub fn refuse<'a>(
        &mut self,
        offered: impl Iterator<Item = &'a ObjectKey>,
        refusals: Vec<Diagnostic>,
    ) {
        self.faults.refuse(offered, refusals);
    }

    pub fn faulty(&self) -> usize {
        self.faults.count()
    }

    /// `refusal` is the policy whose flow the switch refuses now, and why.
    pub fn take_reports(
        &mut self,
        cluster: &Cluster,
        refusal: Option<(ObjectKey, String)>,
    ) -> Vec<Report> {
        // Before that, a policy may only seem to lack what it refers to.
        if self.is_listed() { self.faults.take_reports(cluster, refusal) } else { Vec::new() }
    }

    pub fn snapshot<'a>(&self, cluster: &'a Cluster) -> Snapshot<'a> {
        let annotations = json!({
            "tenantflow.dev/node": self.node,
            "tenantflow.dev/time": jiff::Timestamp::now().to_string(),
            "tenantflow.dev/stale": self.currency().err(),
        });
        let services =
            json!({"apiVersion": "v1", "kind": "List", "items": self.services.manifests()});
        let metadata = json!({"annotations": annotations});
        Snapshot { api_version: "v1", kind: "List", metadata, items: (cluster, services) }
    }
}
