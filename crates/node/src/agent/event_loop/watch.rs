//! Gives each watch event to the features that follow its resource.
//!
//! An object of the model is read once here, and goes to the compiler unless a feature holds it back. So a
//! new kind of policy needs no edit in the agent.

use tenantflow::compile::Change;
use tenantflow::model::read::WatchChange;
use tenantflow::model::{Kind, Object, ObjectKey};

use super::EventLoop;
use crate::api::{self, Event, Manifest, Name, Resource};

impl EventLoop {
    /// Returns the changes for the compiler.
    pub(super) fn take_event(&mut self, resource: Resource, event: Event) -> Vec<Change> {
        let gone = self.watched.take(resource, &event);
        if let Event::Put(manifest) = event {
            return self.set(resource, manifest.metadata.name(), Some(&manifest));
        }
        gone.into_iter().flat_map(|name| self.set(resource, name, None)).collect()
    }

    /// Takes an object's new version, or `None` if it has gone.
    fn set(&mut self, resource: Resource, name: Name, manifest: Option<&Manifest>) -> Vec<Change> {
        match resource {
            Resource::Service => self.services.set_service(name, manifest),
            Resource::EndpointSlice => self.services.set_slice(name, manifest),
            Resource::ServiceCidr => self.services.set_cidr(name, manifest),
            Resource::Lease => self.nodes.set_lease(&name.1, manifest.is_some()),
            Resource::Model(kind) => return self.set_model(kind, &name, manifest),
        }
        Vec::new()
    }

    fn set_model(&mut self, kind: Kind, name: &Name, manifest: Option<&Manifest>) -> Vec<Change> {
        let key = api::key(kind, name);
        self.services.note_change(kind);
        self.pods.remove(&key);
        let Some(manifest) = manifest else {
            self.faults.forget(&key);
            return vec![self.remove(key, name)];
        };
        let read = manifest.read(kind);
        self.faults.read(key.clone(), manifest, read.diagnostics);
        Vec::from_iter(read.changes.into_iter().filter_map(|change| match change {
            WatchChange::Put(Object::Pod(mut pod)) => {
                self.services.set_pod(name.clone(), Some((&pod, manifest)));
                if pod.node.as_ref() == Some(&self.settings.node) {
                    self.pods.put_local(key.clone(), &mut pod, manifest);
                }
                Some(pod.into())
            }
            // A Node reaches the compiler only once its ranges have been checked.
            WatchChange::Put(Object::Node(node)) => {
                self.nodes.put(node, manifest);
                None
            }
            WatchChange::Put(object) => Some(Change::Put(object)),
            WatchChange::Delete(key) => Some(self.remove(key, name)),
        }))
    }

    fn remove(&mut self, key: ObjectKey, name: &Name) -> Change {
        if key.kind == Kind::Node {
            self.nodes.remove(&key.name);
        } else if key.kind == Kind::Pod {
            self.services.set_pod(name.clone(), None);
        }
        Change::Remove(key)
    }
}
