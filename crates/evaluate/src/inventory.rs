//! The inventory knows who holds each address, and which labels each namespace has.
//!
//! An address on a network has at most one holder. Of several live pods that claim it, the one with the
//! strongest [claim](Pod::claim) wins, whatever the order of the objects.

use std::net::IpAddr;

use foldhash::{HashMap, HashSet};
use tenantflow_cluster::provider::Topology;
use tenantflow_cluster::{Cidr, Cluster, DEFAULT_NETWORK, Labels, NAME_LABEL, Node, Object, Pod};

/// What policy takes an address for.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Holder<'a> {
    Pod(&'a Pod),
    /// In a pod CIDR, and held by nothing known.
    UnknownPod,
    /// A node, a gateway or the outside world.
    Other,
}

impl<'a> Holder<'a> {
    pub(crate) fn pod(self) -> Option<&'a Pod> {
        match self {
            Self::Pod(pod) => Some(pod),
            Self::UnknownPod | Self::Other => None,
        }
    }
}

/// A namespace as selectors see it, whether or not it is defined.
#[derive(Debug, Clone, Copy)]
pub(crate) struct NamespaceView<'a> {
    pub(crate) name: &'a str,
    labels: Option<&'a Labels>,
}

impl<'a> NamespaceView<'a> {
    pub(crate) fn is_defined(self) -> bool {
        self.labels.is_some()
    }

    pub(crate) fn label(self, key: &str) -> Option<&'a str> {
        if key == NAME_LABEL { Some(self.name) } else { self.labels?.get(key) }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Inventory<'a> {
    namespaces: HashMap<&'a str, &'a Labels>,
    /// The networks and addresses of attachments, by namespace and pod name.
    attachments: HashMap<(&'a str, &'a str), Vec<(&'a str, IpAddr)>>,
    /// By network, then address.
    pods: HashMap<&'a str, HashMap<IpAddr, &'a Pod>>,
    /// The names of the nodes that have an address, as their own or as a gateway.
    nodes: HashMap<IpAddr, HashSet<&'a str>>,
    /// The domain names that have an address, each with the one namespace for which that counts, if any.
    answers: HashMap<IpAddr, Vec<(&'a str, Option<&'a str>)>>,
    pod_cidrs: &'a [Cidr],
}

impl<'a> Inventory<'a> {
    pub(crate) fn new(cluster: &'a Cluster, topology: &Topology) -> Self {
        let mut inventory = Self { pod_cidrs: cluster.pod_cidrs(), ..Self::default() };
        inventory
            .namespaces
            .extend(cluster.namespaces().map(|namespace| (&*namespace.name, &namespace.labels)));
        for attachment in cluster.attachments().filter(|attachment| !topology.governs(attachment)) {
            let pod = (attachment.namespace.as_str(), attachment.pod.as_str());
            let addresses =
                attachment.addresses.iter().map(|&ip| (attachment.network.as_str(), ip));
            inventory.attachments.entry(pod).or_default().extend(addresses);
        }
        for (segment, port) in topology.ports() {
            let attachment = port.attachment(segment);
            let mut names = cluster.provider_networks().map(|network| network.name.as_str());
            let network = names.find(|&name| name == attachment.network).unwrap_or(DEFAULT_NETWORK);
            let Some(Object::Pod(pod)) = cluster.get(&port.pod) else { continue };
            let addresses = attachment.addresses.into_iter().map(|ip| (network, ip));
            inventory.attachments.entry((&pod.namespace, &pod.name)).or_default().extend(addresses);
        }
        for pod in cluster.pods().filter(|pod| pod.is_live()) {
            for (network, address) in inventory.addresses(pod) {
                let holder =
                    inventory.pods.entry(network).or_default().entry(address).or_insert(pod);
                if !std::ptr::eq(*holder, pod) && pod.claim() > holder.claim() {
                    *holder = pod;
                }
            }
        }
        let own = cluster.nodes().map(|node| (&node.name, &node.addresses));
        let gateways = cluster.gateways().map(|gateway| (&gateway.node, &gateway.addresses));
        for (node, addresses) in own.chain(gateways) {
            for &address in addresses {
                inventory.nodes.entry(address).or_default().insert(node);
            }
        }
        for answer in cluster.dns_answers() {
            let own = answer.namespaces.iter().map(|(name, own)| (Some(&**name), &own.addresses));
            for (namespace, addresses) in own.chain([(None, &answer.addresses)]) {
                for &address in addresses {
                    inventory.answers.entry(address).or_default().push((&answer.name, namespace));
                }
            }
        }
        inventory
    }

    /// The domain names that have `address`, for the pods of `namespace`.
    pub(crate) fn domain_names(
        &self,
        address: IpAddr,
        namespace: &str,
    ) -> impl Iterator<Item = &'a str> {
        let answers = self.answers.get(&address).into_iter().flatten();
        answers
            .filter(move |(_, only)| only.is_none_or(|only| only == namespace))
            .map(|&(name, _)| name)
    }

    /// The networks and addresses that `pod` claims, perhaps with repeats.
    pub(crate) fn addresses(&self, pod: &'a Pod) -> Vec<(&'a str, IpAddr)> {
        let mut all: Vec<_> = pod.addresses.iter().map(|&ip| (DEFAULT_NETWORK, ip)).collect();
        let attachments = self.attachments.get(&(pod.namespace.as_str(), pod.name.as_str()));
        all.extend(attachments.filter(|_| pod.is_live()).into_iter().flatten());
        all
    }

    pub(crate) fn holder(&self, network: &str, address: IpAddr) -> Holder<'a> {
        if let Some(pod) = self.pods.get(network).and_then(|pods| pods.get(&address)) {
            return Holder::Pod(pod);
        }
        let unknown = network == DEFAULT_NETWORK
            && !self.nodes.contains_key(&address)
            && self.pod_cidrs.iter().any(|cidr| cidr.contains(address));
        if unknown { Holder::UnknownPod } else { Holder::Other }
    }

    pub(crate) fn held(&self) -> impl Iterator<Item = (&'a str, IpAddr, &'a Pod)> {
        self.pods
            .iter()
            .flat_map(|(&network, pods)| pods.iter().map(move |(&ip, &pod)| (network, ip, pod)))
    }

    pub(crate) fn is_answer(&self, address: IpAddr) -> bool {
        self.answers.contains_key(&address)
    }

    pub(crate) fn is_node(&self, address: IpAddr) -> bool {
        self.nodes.contains_key(&address)
    }

    /// Whether `address` is the node's own, or one of its gateway addresses.
    pub(crate) fn has_address(&self, node: &Node, address: IpAddr) -> bool {
        self.nodes.get(&address).is_some_and(|nodes| nodes.contains(node.name.as_str()))
    }

    /// Whether `address` is the node's, or a gateway of the node, that runs `pod`.
    pub(crate) fn is_node_of(&self, pod: &Pod, network: &str, address: IpAddr) -> bool {
        match (pod.node.as_deref(), self.nodes.get(&address)) {
            (Some(node), Some(nodes)) => network == DEFAULT_NETWORK && nodes.contains(node),
            _ => false,
        }
    }

    pub(crate) fn namespace(&self, pod: &'a Pod) -> NamespaceView<'a> {
        self.namespace_named(&pod.namespace)
    }

    pub(crate) fn namespace_named(&self, name: &'a str) -> NamespaceView<'a> {
        NamespaceView { name, labels: self.namespaces.get(name).copied() }
    }
}
