//! The provider stage: provider networks, lowered into flows around the policy stage.
//!
//! Its flows are made afresh when something that they depend on changes. That is never a remote
//! pod, unless it has a floating address, a further network, or the address of a local pod.

mod builder;
mod external;
mod scene;
mod security;
mod switching;
mod table;

use std::collections::BTreeMap;
use std::net::IpAddr;

use foldhash::HashSet;
use tenantflow_model::provider::{FloatingIp, PodPort, Publication, Topology};
use tenantflow_model::{
    Attachment, Cluster, DEFAULT_NETWORK, Diagnostic, Kind, Mac, Object, ObjectKey,
};

pub(crate) use table::Table;

use crate::flow::{FlowTable, Match};
use crate::ovs::pipeline::Plan;
use crate::ovs::store::Store;
use crate::rules::owners::AddressOwners;
use scene::Scene;

/// An address that this node has on a provider network.
///
/// Flows answer ARP. The rest needs a controller, as the kernel's datapath cannot write a neighbour
/// advertisement: it gets the solicitations, and what the provider's gateways say of themselves.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Presence {
    /// The network.
    pub network: String,
    /// What the metadata of its packets say.
    pub packets: Match,
    /// The port of its uplink.
    pub uplink: u16,
    /// Its tag there.
    pub vlan: Option<u16>,
    /// The address.
    pub address: IpAddr,
    /// The Ethernet address that goes with it.
    pub mac: Mac,
    /// The gateway that it sends by, or `None` for a pod's address, for which the pod speaks.
    pub gateway: Option<IpAddr>,
}

impl Presence {
    /// The controller id to which those packets go.
    pub const CONTROLLER: u16 = 0x7467;
}

#[derive(Default)]
pub(crate) struct Provider {
    pub topology: Topology,
    pub presences: Vec<Presence>,
    pub diagnostics: Vec<Diagnostic>,
    is_current: bool,
    has_networks: bool,
    /// The pods that floating addresses name, and the addresses that they lead to.
    targets: (HashSet<ObjectKey>, HashSet<IpAddr>),
    /// The supplied attachments that the owners must not have, and those that it has in their place.
    hidden: HashSet<ObjectKey>,
    derived: BTreeMap<ObjectKey, Attachment>,
    flows: FlowTable,
}

fn key(attachment: &Attachment) -> ObjectKey {
    ObjectKey::namespaced(Kind::PodAttachment, &attachment.namespace, &attachment.name)
}

impl Provider {
    /// Takes note of an object that comes or goes.
    pub fn notice(&mut self, object: &Object, node: &str) {
        let matters = match object {
            Object::Pod(pod) if self.has_networks => {
                pod.networks.is_some()
                    || pod.node.as_deref() == Some(node)
                    || pod.addresses.iter().any(|it| self.targets.1.contains(it))
                    || self.targets.0.contains(&object.key())
            }
            Object::Attachment(attachment) => {
                self.hidden.remove(&key(attachment));
                self.has_networks
            }
            Object::Pod(_) | Object::DnsAnswer(_) => false,
            Object::NetworkPolicy(_) | Object::ClusterPolicy(_) | Object::DefaultPolicy(_) => false,
            Object::DenyPolicy(_) | Object::TrafficTarget(_) | Object::PortRoute(_) => false,
            Object::HttpRouteGroup(_) | Object::Suspension(_) | Object::FlowBudget(_) => false,
            Object::Node(_) | Object::Gateway(_) => self.has_networks,
            _ => true,
        };
        self.is_current &= !matters;
    }

    pub fn notice_holders(&mut self, owners: &AddressOwners) {
        self.is_current &= !(self.has_networks && owners.is_local_stale());
    }

    pub fn touch(&mut self) {
        self.is_current = false;
    }

    /// If the topology may have changed, returns the attachments that the owners must gain or lose.
    pub fn resolve(&mut self, cluster: &Cluster, node: &str) -> Option<Vec<(Attachment, bool)>> {
        if std::mem::replace(&mut self.is_current, true) {
            return None;
        }
        self.topology = Topology::new(cluster);
        let had_networks =
            std::mem::replace(&mut self.has_networks, cluster.provider_networks().next().is_some());
        let mappings =
            self.topology.segments.iter().flat_map(|it| &it.floating).flat_map(|it| &it.mappings);
        self.targets = (
            cluster.floating_ips().flat_map(pods_of).collect(),
            mappings.map(|it| it.address).collect(),
        );

        let (mut changes, mut governed) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        for attachment in cluster.attachments().take_while(|_| had_networks || self.has_networks) {
            let is_governed = self.topology.governs(attachment);
            let changed = if is_governed {
                self.hidden.insert(key(attachment))
            } else {
                self.hidden.remove(&key(attachment))
            };
            changes.extend(changed.then(|| (attachment.clone(), !is_governed)));
            if is_governed {
                governed
                    .entry((&attachment.namespace, &attachment.pod))
                    .or_default()
                    .push(attachment);
            }
        }
        let (mut derived, is_here) =
            (BTreeMap::new(), |port: &PodPort| port.node.as_deref() == Some(node));
        let local = self.topology.ports().filter(|it| is_here(it.1));
        let pairs = HashSet::from_iter(
            local.flat_map(|(segment, port)| port.pairs.iter().map(|&it| (segment.id, it))),
        );
        for (segment, port) in self.topology.ports() {
            let mut attachment = port.attachment(segment);
            // A local pod is the one for its pairs, so that conntrack has them as errors quote them.
            attachment.addresses.retain(|&it| is_here(port) || !pairs.contains(&(segment.id, it)));
            let is_this = |it: &&&Attachment| {
                it.network == attachment.network
                    && it.addresses.iter().all(|it| port.addresses.contains(it))
            };
            let supplied =
                governed.get(&(&attachment.namespace, &attachment.pod)).into_iter().flatten();
            let switch_port = supplied.filter(is_this).find_map(|it| it.port);
            attachment.port = switch_port;
            derived.insert(key(&attachment), attachment);
        }
        let old = std::mem::replace(&mut self.derived, derived);
        let differs = |other: &BTreeMap<_, _>, (key, it): &(&ObjectKey, &Attachment)| {
            other.get(*key) != Some(*it)
        };
        changes.extend(
            old.iter().filter(|it| differs(&self.derived, it)).map(|it| (it.1.clone(), false)),
        );
        changes.extend(
            self.derived.iter().filter(|it| differs(&old, it)).map(|it| (it.1.clone(), true)),
        );
        Some(changes)
    }

    /// Brings the flows up to date, once the owners has what [`Self::resolve`] returned.
    pub fn lower(
        &mut self,
        cluster: &Cluster,
        node: &str,
        owners: &mut AddressOwners,
        plan: &Plan,
        store: &mut Store,
    ) {
        let Some(layout) = &plan.layout.provider else {
            self.diagnostics = Vec::from_iter(cluster.provider_networks().next().map(|network| {
                let warning = Diagnostic::warning(
                    "no-provider-stage",
                    "the layout has no `provider`, so no flow serves this",
                );
                warning.about(ObjectKey::new(Kind::ProviderNetwork, &network.name), &network.source)
            }));
            return;
        };
        let port_of = |attachment: &Attachment| self.derived.get(&key(attachment))?.port;
        let scene = Scene::new(cluster, &self.topology, node, owners, (plan, layout), port_of);
        let flows = builder::flows(&scene, plan, layout);
        let named = cluster.provider_networks().filter(|it| it.name != DEFAULT_NETWORK);
        let networks = named.map(|it| (it.name.clone(), scene.id_of(&it.name))).collect();
        (self.presences, self.diagnostics) = (scene.presences(plan), scene.diagnostics);

        let delta = self.flows.delta_to(&flows);
        delta.delete.iter().for_each(|key| store.remove(key));
        delta.add.into_iter().for_each(|flow| store.put(flow));
        self.flows = flows;
        owners.set_provided(networks);
    }
}

fn pods_of(floating: &FloatingIp) -> Vec<ObjectKey> {
    let names = match &floating.publication {
        Publication::Pod(name) => vec![name],
        Publication::Forwardings(all) => all.iter().map(|it| &it.pod).collect(),
        _ => Vec::new(),
    };
    names
        .into_iter()
        .map(|name| ObjectKey::namespaced(Kind::Pod, &floating.namespace, name))
        .collect()
}
