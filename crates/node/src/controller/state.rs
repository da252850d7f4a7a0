//! What the controller knows of the cluster.
//!
//! It keeps only what allocation reads and where the agents are, so pods lose their labels and ports, and a change of those starts no
//! round of allocation. An object that turns unreadable keeps its last readable version, as in the agents.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use serde_json::Value;
use tenantflow::model::read::WatchChange;
use tenantflow::model::{Cluster, Diagnostic, Kind, Object, ObjectKey, Pod, Role};
use tenantflow_report::api::Filter;

use crate::api::{self, Event, Manifest, Name, Resource, Watched};

/// The name of the agents' DaemonSet.
const AGENT: &str = "tenantflow-agent";

/// The resources that allocation depends on, and the agents' Leases.
pub fn resources() -> impl Iterator<Item = Resource> {
    let kinds = Kind::with_role(Role::Inventory).chain([Kind::TenantDefinition]);
    kinds.chain(Kind::with_role(Role::Provider)).map(Resource::Model).chain([Resource::Lease])
}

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
    /// The nodes whose agents have registered.
    leases: BTreeSet<String>,
    /// The node of each agent's pod. That agent may be starting, or be too old to register.
    agent_pods: BTreeMap<Name, String>,
    /// The namespace of those pods.
    namespace: String,
    /// The first InternalIP of each node.
    addresses: BTreeMap<String, Option<IpAddr>>,
}

impl State {
    pub fn new(namespace: &str) -> Self {
        Self {
            watched: Watched::new(resources()),
            is_whole: false,
            cluster: Cluster::default(),
            stored: BTreeMap::new(),
            leases: BTreeSet::new(),
            addresses: BTreeMap::new(),
            agent_pods: BTreeMap::new(),
            namespace: namespace.to_owned(),
        }
    }

    /// The `resourceVersion` of a stored object.
    pub fn version(&self, key: &ObjectKey) -> Option<String> {
        self.stored.get(key).map(|stored| stored.version.clone())
    }

    /// Without one, the attachments in the cluster are all other plugins' affair.
    pub fn has_provider_networks(&self) -> bool {
        self.cluster.provider_networks().next().is_some()
    }

    /// Whether [`agents`](Self::agents) has every node that it should.
    pub fn knows_agents(&self) -> bool {
        [Resource::Lease, Resource::Model(Kind::Node), Resource::Model(Kind::Pod)]
            .into_iter()
            .all(|resource| self.watched.is_current(resource))
    }

    /// The nodes that have an agent, with their addresses. For a namespace, those that have one of its pods.
    pub fn agents(&self, Filter { namespace, node }: &Filter) -> BTreeMap<String, Option<IpAddr>> {
        let with_agent = BTreeSet::from_iter(self.leases.iter().chain(self.agent_pods.values()));
        let mut names = match namespace {
            Some(namespace) => {
                let pods = self
                    .cluster
                    .objects_in(Kind::Pod, namespace)
                    .filter_map(Object::downcast::<Pod>);
                BTreeSet::from_iter(
                    pods.filter(|pod| pod.is_live()).filter_map(|pod| pod.node.as_ref()),
                )
            }
            None => with_agent.clone(),
        };
        names.retain(|&name| {
            with_agent.contains(name) && node.as_ref().is_none_or(|only| only == name)
        });
        names
            .into_iter()
            .filter_map(|name| Some((name.clone(), *self.addresses.get(name)?)))
            .collect()
    }

    fn note_agent(&mut self, resource: Resource, event: &Event, gone: &[Name]) {
        let put = if let Event::Put(manifest) = event { Some(manifest) } else { None };
        let name = |manifest: &Manifest| String::from(manifest.metadata.name().1);
        if resource == Resource::Lease {
            for (_, name) in gone {
                self.leases.remove(&**name);
            }
            self.leases.extend(put.map(name));
        } else if resource == Resource::Model(Kind::Node) {
            for (_, name) in gone {
                self.addresses.remove(&**name);
            }
            self.addresses
                .extend(put.map(|node| (name(node), node.internal_ips().first().copied())));
        }
    }

    /// Takes a watch's event, and returns whether it changes anything.
    pub fn take(&mut self, resource: Resource, event: Event) -> bool {
        let gone = self.watched.take(resource, &event);
        self.is_whole |= self.watched.is_listed();
        self.note_agent(resource, &event, &gone);
        let Resource::Model(kind) = resource else { return false };
        let mut has_changed = false;
        for name in gone.iter().filter(|_| kind == Kind::Pod) {
            self.agent_pods.remove(name);
        }
        for key in gone.iter().map(|name| api::key(kind, name)) {
            self.stored.remove(&key);
            has_changed |= self.cluster.remove(&key).is_some();
        }
        let Event::Put(manifest) = event else { return has_changed };
        let key = api::key(kind, &manifest.metadata.name());
        let read = manifest.read(kind);
        let has_status = kind.role() == Role::Provider;
        let mut is_stored = has_status;
        for change in read.changes {
            let WatchChange::Put(mut object) = change else { continue };
            if let Object::Pod(pod) = &mut object {
                (pod.labels, pod.ports) = Default::default();
                is_stored = pod.networks.is_some();
                if pod.namespace == self.namespace && pod.controller.as_deref() == Some(AGENT) {
                    self.agent_pods
                        .extend(pod.node.clone().map(|node| (manifest.metadata.name(), node)));
                }
            }
            // The agents go on with the earlier version, so its routes must stay and its routers move.
            // A record is the exception: to allocate from its earlier version would overwrite this one.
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
        let stored = Stored {
            status: has_status.then(|| manifest.status()).flatten().unwrap_or(Value::Null),
            uid: manifest.metadata.uid.into(),
            generation: manifest.metadata.generation,
            version: manifest.metadata.resource_version,
            faults: if has_status { read.diagnostics } else { Vec::new() },
        };
        self.stored.insert(key, stored);
        has_changed || has_status
    }
}
