//! From watch events to the compiler's changes, with what the agent keeps of each object besides.

use std::collections::HashMap;
use std::net::IpAddr;

use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tenantflow::compile::{Change, Compiler};
use tenantflow::model::read::WatchChange;
use tenantflow::model::{Cluster, Diagnostic, Kind, Object, ObjectKey};

use super::faults::Faults;
use super::nodes::Nodes;
use super::services::Services;
use crate::agent::settings::Settings;
use crate::api::{self, Event, Metadata, Name, Report, Resource, Watched, key};

pub struct Objects {
    node: String,
    pub watched: Watched,
    /// The UIDs of this node's pods, as the kubelet has them.
    local: HashMap<ObjectKey, Box<str>>,
    faults: Faults,
    /// The addresses at which this agent reaches the API server.
    pub api_server: Vec<IpAddr>,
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

impl Objects {
    pub fn new(settings: &Settings) -> Self {
        let node = &settings.node;
        Self {
            api_server: Vec::new(),
            node: node.to_owned(),
            watched: Watched::new(Resource::ALL),
            local: HashMap::new(),
            faults: Faults::default(),
            nodes: Nodes::new(node),
            services: Services::new(node, &settings.service_cidrs),
        }
    }

    pub fn take(&mut self, resource: Resource, event: Event) -> Vec<Change> {
        let gone = self.watched.take(resource, &event);
        if let Event::Put(metadata, object) = event {
            return self.put(resource, &metadata, &object);
        }
        gone.iter().filter_map(|name| self.delete(resource, name)).collect()
    }

    /// Passes on an object that the compiler does not take, and returns the kind of any other.
    fn set(&mut self, resource: Resource, name: Name, object: Option<&RawValue>) -> Option<Kind> {
        match resource {
            Resource::Service => self.services.set_service(name, object),
            Resource::EndpointSlice => self.services.set_slice(name, object),
            Resource::ServiceCidr => self.services.set_cidr(name, object),
            Resource::Lease => self.nodes.set_lease(&name.1, object.is_some()),
            Resource::Model(kind) => {
                if matches!(kind, Kind::FlowBudget | Kind::TenantDefinition | Kind::Namespace) {
                    self.services.touch_budgets();
                }
                return Some(kind);
            }
        }
        None
    }

    fn put(&mut self, resource: Resource, metadata: &Metadata, object: &RawValue) -> Vec<Change> {
        let Some(kind) = self.set(resource, metadata.name(), Some(object)) else {
            return Vec::new();
        };
        let key = key(kind, &metadata.name());
        let event = api::read(object);
        self.faults.read(key.clone(), metadata, object, event.diagnostics);
        self.local.remove(&key);
        Vec::from_iter(event.changes.into_iter().filter_map(|change| match change {
            WatchChange::Put(Object::Pod(mut pod)) => {
                self.services.set_pod(metadata.name(), Some((&pod, object)));
                if pod.node.as_ref() == Some(&self.node) {
                    // Its port says what addresses it has. Its status may list another pod's by now.
                    pod.addresses.clear();
                    let uid = metadata.annotations.mirror.as_ref().unwrap_or(&metadata.uid);
                    self.local.insert(key.clone(), uid.clone());
                }
                Some(pod.into())
            }
            WatchChange::Put(Object::Node(node)) => {
                self.nodes.put(node, object);
                None
            }
            WatchChange::Put(object) => Some(Change::Put(object)),
            WatchChange::Delete(key) => Some(self.remove(key, &metadata.name())),
        }))
    }

    fn delete(&mut self, resource: Resource, name: &Name) -> Option<Change> {
        let key = key(self.set(resource, name.clone(), None)?, name);
        self.faults.forget(&key);
        Some(self.remove(key, name))
    }

    fn remove(&mut self, key: ObjectKey, name: &Name) -> Change {
        match key.kind {
            Kind::Node => self.nodes.remove(&key.name),
            Kind::Pod => self.services.set_pod(name.clone(), None),
            _ => {}
        }
        self.local.remove(&key);
        Change::Remove(key)
    }

    /// The Nodes and their gateways, which reach the compiler only once their ranges are checked.
    pub fn take_node_changes(&mut self) -> Vec<Change> {
        let endpoints = self.services.api_servers();
        self.nodes.set_api_servers(endpoints.chain(self.api_server.iter().copied()).collect());
        self.nodes.take_changes()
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
        compiler: &Compiler,
        refusal: Option<(ObjectKey, String)>,
        warnings: Vec<Diagnostic>,
    ) -> Vec<Report> {
        // Before that, a policy may only seem to lack what it refers to.
        if self.watched.is_listed() {
            let faults = self.faults.take_reports(compiler, refusal, warnings).into_iter();
            faults.chain(self.nodes.take_reports()).chain(self.services.take_reports()).collect()
        } else {
            Vec::new()
        }
    }

    pub fn snapshot<'a>(&self, cluster: &'a Cluster) -> Snapshot<'a> {
        let annotations = json!({
            "tenantflow.dev/node": self.node,
            "tenantflow.dev/time": jiff::Timestamp::now().to_string(),
            "tenantflow.dev/stale": self.watched.currency().err(),
        });
        let services =
            json!({"apiVersion": "v1", "kind": "List", "items": self.services.manifests()});
        let metadata = json!({"annotations": annotations});
        Snapshot { api_version: "v1", kind: "List", metadata, items: (cluster, services) }
    }
}
