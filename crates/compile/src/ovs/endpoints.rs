//! Follows the pods, namespaces and nodes as they change. It keeps the addresses' owners and the
//! selectors' members in step, and marks each address whose identity may have changed. It emits no
//! flow: the passes do that, once for a whole batch.

use tenantflow_cluster::{Attachment, Cluster, Object, Pod};

use crate::ovs::encode::ChangedTenants;
use crate::ovs::registry::Registry;
use crate::rules::owners::AddressOwners;
use crate::rules::select::{LabelSet, NamespaceLabels, Reach, SelectorId};

pub(crate) struct Endpoints {
    /// The name of this node.
    pub node: String,
    pub owners: AddressOwners,
    /// Whether local pods, or their namespaces' labels, have changed.
    pub local_changed: bool,
}

impl Endpoints {
    /// Takes note of an object that comes or goes. One that `is_replaced` comes again at once.
    #[expect(clippy::wildcard_enum_match_arm, reason = "no other kind has labels or addresses")]
    pub fn notice(
        &mut self,
        object: &Object,
        present: bool,
        is_replaced: bool,
        cluster: &Cluster,
        registry: &mut Registry,
    ) {
        let Registry { symbols, selectors, .. } = registry;
        match object {
            Object::Pod(pod) if present => self.add_pod(pod, registry),
            Object::Pod(pod) => self.remove_pod(&pod.namespace, &pod.name, registry),
            Object::Namespace(namespace) if present => {
                self.set_namespace(NamespaceLabels::of(namespace, symbols), registry)
            }
            Object::Namespace(namespace) if !is_replaced => {
                let labels = NamespaceLabels::undefined(symbols.intern(&namespace.name));
                self.set_namespace(labels, registry);
            }
            Object::Attachment(attachment) => {
                self.set_attachment(attachment, present, cluster, registry)
            }
            Object::Node(node) => {
                self.owners.set_node_addresses(&node.addresses, node.name == self.node, present);
                selectors.listed.set(object, present, cluster);
            }
            Object::Gateway(gateway) => {
                let is_own = gateway.node == self.node;
                self.owners.set_node_addresses(&gateway.addresses, is_own, present);
                selectors.listed.set(object, present, cluster);
            }
            Object::DnsAnswer(_) => selectors.listed.set(object, present, cluster),
            _ => {}
        }
    }

    /// An attachment changes what its pod claims, so the pod is entered again.
    pub fn set_attachment(
        &mut self,
        attachment: &Attachment,
        present: bool,
        cluster: &Cluster,
        registry: &mut Registry,
    ) {
        self.owners.set_attachment(attachment, present, &mut registry.symbols);
        self.remove_pod(&attachment.namespace, &attachment.pod, registry);
        if let Some(pod) = cluster.pod(&attachment.pod_key()) {
            self.add_pod(pod, registry);
        }
    }

    /// Marks the addresses whose identity changes with these tenants and these selectors' codes.
    pub fn mark_stale(
        &mut self,
        tenants: &ChangedTenants,
        recoded: &[SelectorId],
        cluster: &Cluster,
        registry: &mut Registry,
    ) {
        let _span = tracing::debug_span!("mark_addresses").entered();
        let Registry { selectors, codes, .. } = registry;
        self.owners.touch_pods(&tenants.pods);
        if tenants.everything {
            self.owners.touch_where(|_| true);
        }
        for &id in recoded {
            let selector = selectors.selection.get(id);
            if selector.reach == Reach::Listed {
                for condition in selector.conditions.iter() {
                    selectors.listed.follow(id, condition, codes.get(id).is_some(), cluster);
                }
            } else if !self.owners.all_stale {
                self.owners.touch_pods(&selectors.selection.members(id, &selectors.inventory));
            }
        }
    }

    fn add_pod(&mut self, pod: &Pod, Registry { symbols, selectors, .. }: &mut Registry) {
        let local = pod.node.as_ref() == Some(&self.node);
        self.owners.add_pod(pod, local, symbols, |namespace, symbols| {
            let id = selectors.inventory.add_pod(namespace, LabelSet::of_pod(pod, symbols), local);
            selectors.selection.join(&mut selectors.inventory.pods[id]);
            id
        });
        self.local_changed |= local;
    }

    fn remove_pod(&mut self, namespace: &str, name: &str, registry: &mut Registry) {
        let Registry { symbols, selectors, .. } = registry;
        let Some(id) = self.owners.remove_pod(symbols.intern(namespace), name) else { return };
        let pod = &mut selectors.inventory.pods[id];
        self.local_changed |= pod.local;
        selectors.selection.leave(pod);
        selectors.inventory.remove_pod(id);
    }

    fn set_namespace(
        &mut self,
        labels: NamespaceLabels,
        Registry { selectors, .. }: &mut Registry,
    ) {
        let pods = selectors.inventory.pods_in(&labels.name);
        selectors.inventory.set_namespace(labels);
        self.owners.touch_pods(&pods);
        for id in pods {
            let pod = &mut selectors.inventory.pods[id];
            selectors.selection.leave(pod);
            selectors.selection.join(pod);
            self.local_changed |= pod.local;
        }
    }
}
