//! Gives each watch event to the features that follow its resource.
//!
//! An object of the model goes to the compiler unless a feature holds it back. So a new kind of policy needs no edit in
//! the agent.

use tenantflow::compile::Change;
use tenantflow::kube::{Event, Manifest, Name, Resource};
use tenantflow::model::{Kind, Object};

use super::EventLoop;

impl EventLoop {
    /// Returns the changes for the compiler.
    pub(super) fn take_event(&mut self, event: Event) -> Vec<Change> {
        self.faults.note(&event);
        event.key().inspect(|key| self.pods.remove(key));
        let Event { resource, name, manifest, changes, .. } = event;
        let manifest = manifest.as_ref();
        match resource {
            Resource::Service => self.services.set_service(name, manifest),
            Resource::EndpointSlice => self.services.set_slice(name, manifest),
            Resource::ServiceCidr => self.services.set_cidr(name, manifest),
            Resource::Lease => self.nodes.set_lease(&name.1, manifest),
            Resource::Model(kind) => {
                self.services.note_change(kind);
                return changes
                    .into_iter()
                    .filter_map(|change| self.take_change(change, &name, manifest))
                    .collect();
            }
        }
        Vec::new()
    }

    fn take_change(
        &mut self,
        change: Change,
        name: &Name,
        manifest: Option<&Manifest>,
    ) -> Option<Change> {
        match (change, manifest) {
            (Change::Put(Object::Pod(mut pod)), Some(manifest)) => {
                self.services.set_pod(name.clone(), Some((&pod, manifest)));
                if pod.node.as_ref() == Some(&self.settings.node) {
                    self.pods.put_local(&mut pod, manifest);
                }
                Some(pod.into())
            }
            // A Node reaches the compiler only once its ranges have been checked.
            (Change::Put(Object::Node(node)), Some(manifest)) => {
                self.nodes.put(node, manifest);
                None
            }
            (Change::Remove(key), _) => {
                if key.kind == Kind::Node {
                    self.nodes.remove(&key.name);
                } else if key.kind == Kind::Pod {
                    self.services.set_pod(name.clone(), None);
                }
                Some(Change::Remove(key))
            }
            (change, _) => Some(change),
        }
    }
}
