//! Lowers provider networks into flows around the policy stage. Every IP packet that they carry to
//! or from a pod still passes that stage.
//!
//! [`view`] picks what concerns this node, and [`security`], [`switching`] and [`external`] make
//! the flows. They are made afresh when something that they depend on changes. A remote pod is such
//! a thing only if it has a floating address, a further network, or the address of a local pod.

mod builder;
mod external;
mod security;
mod switching;
mod table;
mod view;

use std::collections::BTreeMap;
use std::net::IpAddr;

use foldhash::HashSet;
use tenantflow_cluster::provider::{FloatingIp, PodPort, Publication, Topology};
use tenantflow_cluster::{
    Attachment, Cluster, Code, DEFAULT_NETWORK, Diagnostic, Kind, Object, ObjectKey, Role,
};

pub(crate) use table::Table;

use crate::flow::FlowTable;
use crate::ovs::endpoints::Endpoints;
use crate::ovs::pipeline::Plan;
use crate::ovs::registry::Registry;
use crate::ovs::store::Store;

use view::NodeView;
pub use view::Presence;

#[derive(Default)]
pub(crate) struct Provider {
    pub topology: Topology,
    pub presences: Vec<Presence>,
    pub diagnostics: Vec<Diagnostic>,
    is_current: bool,
    has_networks: bool,
    /// The pods that floating addresses name.
    published_pods: HashSet<ObjectKey>,
    /// The addresses that they lead to.
    published_addresses: HashSet<IpAddr>,
    /// The supplied attachments that the topology overrules.
    hidden: HashSet<ObjectKey>,
    /// Those that stand in their place.
    derived: BTreeMap<ObjectKey, Attachment>,
    flows: FlowTable,
}

fn key(attachment: &Attachment) -> ObjectKey {
    ObjectKey::namespaced(Kind::PodAttachment, &attachment.namespace, &attachment.name)
}

impl Provider {
    /// Takes note of an object that comes or goes.
    pub fn notice(&mut self, object: &Object, node: &str) {
        let matters = match (object.kind().role(), object) {
            (Role::Provider, _) => true,
            // These say which tenant a pod is in.
            (_, Object::Namespace(_) | Object::TenantDefinition(_)) => true,
            (_, Object::Fabric(_)) => true,
            (_, Object::DnsAnswer(_)) => false,
            (_, Object::Pod(pod)) => {
                self.has_networks
                    && (pod.networks.is_some()
                        || pod.node.as_deref() == Some(node)
                        || pod.addresses.iter().any(|ip| self.published_addresses.contains(ip))
                        || self.published_pods.contains(&object.key()))
            }
            (Role::Inventory | Role::Supplied, _) => self.has_networks,
            (Role::ClusterPolicy | Role::NamespacePolicy | Role::Route | Role::Delegation, _) => {
                false
            }
        };
        self.is_current &= !matters;
        if let Object::Attachment(attachment) = object {
            self.hidden.remove(&key(attachment));
        }
    }

    pub fn touch(&mut self) {
        self.is_current = false;
    }

    /// Brings the stage up to date. It gives `endpoints` the addresses that pods have on provider
    /// networks, and the networks' ids.
    pub fn emit(
        &mut self,
        cluster: &Cluster,
        endpoints: &mut Endpoints,
        registry: &mut Registry,
        plan: &Plan,
        store: &mut Store,
    ) {
        let _span = tracing::debug_span!("emit_provider").entered();
        let holders_changed = self.has_networks && endpoints.owners.local_stale;
        if std::mem::replace(&mut self.is_current, true) && !holders_changed {
            return;
        }
        for (attachment, present) in self.resolve(cluster, &endpoints.node) {
            endpoints.set_attachment(&attachment, present, cluster, registry);
        }
        let Endpoints { node, owners, .. } = endpoints;
        let Some(layout) = &plan.layout.provider else {
            self.diagnostics = Vec::from_iter(cluster.provider_networks().next().map(|network| {
                let message = "the layout has no `provider`, so no flow serves this";
                let warning = Diagnostic::warning(Code::NoProviderStage, message);
                warning.about(ObjectKey::new(Kind::ProviderNetwork, &network.name), &network.source)
            }));
            return;
        };
        let port_of = |attachment: &Attachment| self.derived.get(&key(attachment))?.port;
        let view = NodeView::new(cluster, &self.topology, node, owners, (plan, layout), port_of);
        let flows = builder::flows(&view, plan, layout);
        let named = cluster.provider_networks().filter(|network| network.name != DEFAULT_NETWORK);
        let networks =
            named.map(|network| (network.name.clone(), view.id_of(&network.name))).collect();
        (self.presences, self.diagnostics) = (view.presences(plan), view.diagnostics);

        let delta = self.flows.delta_to(&flows);
        for key in &delta.delete {
            store.remove(key);
        }
        store.swap([], delta.add);
        self.flows = flows;
        owners.set_provided(networks);
    }

    /// Works the topology out again. Returns the attachments that pods gain or lose by it.
    fn resolve(&mut self, cluster: &Cluster, node: &str) -> Vec<(Attachment, bool)> {
        self.topology = Topology::new(cluster);
        let had_networks = self.has_networks;
        self.has_networks = cluster.provider_networks().next().is_some();
        let floating = self.topology.segments.iter().flat_map(|segment| &segment.floating);
        let mappings = floating.flat_map(|floating| &floating.mappings);
        self.published_addresses = mappings.map(|mapping| mapping.address).collect();
        self.published_pods = cluster.floating_ips().flat_map(pods_of).collect();

        let mut changes = Vec::new();
        let mut governed = BTreeMap::<_, Vec<_>>::new();
        for attachment in cluster.attachments().take_while(|_| had_networks || self.has_networks) {
            if self.topology.governs(attachment) {
                let pod = (&attachment.namespace, &attachment.pod);
                governed.entry(pod).or_default().push(attachment);
                if self.hidden.insert(key(attachment)) {
                    changes.push((attachment.clone(), false));
                }
            } else if self.hidden.remove(&key(attachment)) {
                changes.push((attachment.clone(), true));
            }
        }
        let is_here = |port: &PodPort| port.node.as_deref() == Some(node);
        let mut pairs = HashSet::default();
        for (segment, port) in self.topology.ports().filter(|(_, port)| is_here(port)) {
            pairs.extend(port.pairs.iter().map(|&pair| (segment.id, pair)));
        }
        let old = std::mem::take(&mut self.derived);
        for (segment, port) in self.topology.ports() {
            let mut attachment = port.attachment(segment);
            // A local pod owns its pairs, so that conntrack has them as ICMP errors quote them.
            attachment.addresses.retain(|&ip| is_here(port) || !pairs.contains(&(segment.id, ip)));
            let is_this = |supplied: &&&Attachment| {
                supplied.network == attachment.network
                    && supplied.addresses.iter().all(|ip| port.addresses.contains(ip))
            };
            let supplied =
                governed.get(&(&attachment.namespace, &attachment.pod)).into_iter().flatten();
            let switch_port = supplied.filter(is_this).find_map(|supplied| supplied.port);
            attachment.port = switch_port;
            self.derived.insert(key(&attachment), attachment);
        }
        for (own, other, present) in [(&old, &self.derived, false), (&self.derived, &old, true)] {
            let differing = own.iter().filter(|&(key, own)| other.get(key) != Some(own));
            changes.extend(differing.map(|(_, attachment)| (attachment.clone(), present)));
        }
        changes
    }
}

fn pods_of(floating: &FloatingIp) -> Vec<ObjectKey> {
    let key = |name: &String| ObjectKey::namespaced(Kind::Pod, &floating.namespace, name);
    match &floating.publication {
        Publication::Pod(name) => vec![key(name)],
        Publication::Forwardings(all) => all.iter().map(|forward| key(&forward.pod)).collect(),
    }
}
