//! What policy is about: namespaces, pods, nodes, and the addresses that an integrator supplies.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::SystemTime;

use crate::Service;
use crate::{Cidr, Labels, Mac, PortMatch, Protocol, Selector, Source};
use crate::{Kind, ObjectKey};

/// The name of the cluster's pod network, on which the addresses in a pod's status are.
pub const DEFAULT_NETWORK: &str = "default";

/// The annotation with which a pod says, by the value `envoy`, that a proxy enforces its HTTP rules.
pub const PROXY_ANNOTATION: &str = "tenantflow.dev/l7-proxy";

/// The annotation that names a pod's workload, in place of its controller.
pub(crate) const WORKLOAD_ANNOTATION: &str = "tenantflow.dev/workload";

/// A Namespace.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Namespace {
    /// The name.
    pub name: String,
    /// The labels. [`NAME_LABEL`](crate::NAME_LABEL) counts as the name, whatever it is here.
    pub labels: Labels,
    /// Where it was read.
    pub source: Source,
}

impl Namespace {
    /// A namespace with these labels.
    pub fn new(name: impl Into<String>, labels: impl Into<Labels>) -> Self {
        Self { name: name.into(), labels: labels.into(), source: Source::default() }
    }
}

/// A port of a container or sidecar that has a name.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct ContainerPort {
    /// The name.
    pub name: String,
    /// The protocol.
    pub protocol: Protocol,
    /// The number.
    pub port: u16,
}

/// A Pod.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Pod {
    /// The namespace.
    pub namespace: String,
    /// The name.
    pub name: String,
    /// The labels.
    pub labels: Labels,
    /// The node, once the pod is scheduled.
    pub node: Option<String>,
    /// The addresses in its status. An [`Attachment`] adds others.
    pub addresses: Vec<IpAddr>,
    /// The named ports of its containers and sidecars.
    pub ports: Vec<ContainerPort>,
    /// The name of its service account, or `None` for `default`.
    pub service_account: Option<Box<str>>,
    /// The name of the Deployment, StatefulSet or the like that it belongs to. No verdict depends on it.
    pub controller: Option<Box<str>>,
    /// Whether it has a [proxy](PROXY_ANNOTATION).
    pub has_proxy: bool,
    /// Whether it shares its node's network, so that no selector matches it.
    pub host_network: bool,
    /// Whether its phase is `Succeeded` or `Failed`, so that it holds no address.
    pub finished: bool,
    /// Whether it has a `deletionTimestamp`.
    pub terminating: bool,
    /// Its `creationTimestamp`.
    pub created: Option<SystemTime>,
    /// The further networks that it asks for: the text of [Multus' annotation](crate::provider::NETWORKS_ANNOTATION).
    pub networks: Option<Box<str>>,
    /// Where it was read.
    pub source: Source,
}

impl Pod {
    /// Of the pods that claim one address, the greatest wins.
    pub fn claim(&self) -> impl Ord + use<> {
        (!self.terminating, self.created, format!("{}/{}", self.namespace, self.name))
    }

    /// A pod with no labels, node or address.
    pub fn new(namespace: impl Into<String>, name: impl Into<String>) -> Self {
        Self {
            namespace: namespace.into(),
            name: name.into(),
            labels: Labels::default(),
            node: None,
            addresses: Vec::new(),
            ports: Vec::new(),
            service_account: None,
            controller: None,
            has_proxy: false,
            host_network: false,
            finished: false,
            terminating: false,
            created: None,
            networks: None,
            source: Source::default(),
        }
    }

    /// What identifies it.
    pub fn key(&self) -> ObjectKey {
        ObjectKey::namespaced(Kind::Pod, &self.namespace, &self.name)
    }

    /// Whether policy counts its addresses as a pod's.
    #[doc(hidden)]
    pub fn is_live(&self) -> bool {
        !self.host_network && !self.finished
    }

    /// The name of the service account that it runs as.
    pub fn account(&self) -> &str {
        self.service_account.as_deref().unwrap_or("default")
    }

    /// The name under which reports group it: its controller's, else its app's by the usual labels,
    /// else its own.
    pub fn workload(&self) -> &str {
        let app = || {
            ["app.kubernetes.io/name", "app", "k8s-app"]
                .into_iter()
                .find_map(|it| self.labels.get(it))
        };
        self.controller.as_deref().or_else(app).filter(|it| !it.is_empty()).unwrap_or(&self.name)
    }

    /// Sets the labels.
    #[must_use]
    pub fn with_labels(self, labels: impl Into<Labels>) -> Self {
        Self { labels: labels.into(), ..self }
    }

    /// Puts the pod on `node`, with these addresses.
    #[must_use]
    pub fn running(self, node: impl Into<String>, addresses: impl Into<Vec<IpAddr>>) -> Self {
        Self { node: Some(node.into()), addresses: addresses.into(), ..self }
    }
}

/// A Node.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Node {
    /// The name.
    pub name: String,
    /// The labels.
    pub labels: Labels,
    /// Its `InternalIP` and `ExternalIP` addresses.
    pub addresses: Vec<IpAddr>,
    /// Its `podCIDRs`: the ranges from which its pods get their addresses.
    pub pod_cidrs: Vec<Cidr>,
    /// Whether its `Ready` condition is true, or absent. Routers leave a node that is not.
    pub ready: bool,
    /// Where it was read.
    pub source: Source,
}

impl Node {
    /// A node with no labels.
    pub fn new(name: impl Into<String>, addresses: impl Into<Vec<IpAddr>>) -> Self {
        let (name, addresses) = (name.into(), addresses.into());
        let (labels, pod_cidrs, source) = Default::default();
        Self { name, labels, addresses, pod_cidrs, ready: true, source }
    }
}

/// Where a pod's interface is plugged into its node's switch.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SwitchPort {
    /// The OpenFlow port number, from 1 to [`SwitchPort::MAX_OFPORT`].
    pub ofport: u16,
    /// The interface's address.
    pub mac: Mac,
}

impl SwitchPort {
    /// The highest number that Open vSwitch gives a port.
    pub const MAX_OFPORT: u16 = 0xfeff;
}

/// One interface of a pod, as the integrator knows it: the kind `PodAttachment`.
///
/// Its addresses count beside those in the pod's status, and before they get there.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Attachment {
    /// The pod's namespace.
    pub namespace: String,
    /// A name that no other attachment in the namespace has.
    pub name: String,
    /// The pod's name.
    pub pod: String,
    /// The network. An address is known by network and address.
    pub network: String,
    /// The addresses on that network.
    pub addresses: Vec<IpAddr>,
    /// The switch port. Only the standalone pipeline, on the pod's own node, needs it.
    pub port: Option<SwitchPort>,
    /// Where it was read.
    pub source: Source,
}

impl Attachment {
    #[doc(hidden)]
    pub fn pod_key(&self) -> ObjectKey {
        ObjectKey::namespaced(Kind::Pod, &self.namespace, &self.pod)
    }

    /// An attachment to the default network, named after its pod.
    pub fn new(namespace: impl Into<String>, pod: impl Into<String>) -> Self {
        let pod = pod.into();
        Self {
            namespace: namespace.into(),
            name: pod.clone(),
            pod,
            network: DEFAULT_NETWORK.to_owned(),
            addresses: Vec::new(),
            port: None,
            source: Source::default(),
        }
    }
}

/// Further addresses from which a node reaches its own pods: the kind `NodeGateway`.
///
/// They share the node's exemption from ingress policy, and a `nodes` peer matches them.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Gateway {
    /// The node's name, which is also this object's.
    pub node: String,
    /// The addresses, on the default network.
    pub addresses: Vec<IpAddr>,
    /// Where it was read.
    pub source: Source,
}

impl Gateway {
    /// The gateway addresses of `node`.
    pub fn new(node: impl Into<String>, addresses: impl Into<Vec<IpAddr>>) -> Self {
        Self { node: node.into(), addresses: addresses.into(), source: Source::default() }
    }
}

/// The addresses that a domain name has now, for `domainNames` peers: the kind `DNSAnswer`.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct DnsAnswer {
    /// The domain name, which is also this object's. Matching ignores case and a final dot.
    pub name: String,
    /// The addresses.
    pub addresses: Vec<IpAddr>,
    /// Addresses that it no longer has. They count only for connections that opened while it did.
    pub expired: Vec<IpAddr>,
    /// Further addresses, each of which counts only for the pods of one namespace.
    pub namespaces: BTreeMap<String, DnsAddresses>,
    /// Where it was read.
    pub source: Source,
}

/// The part of a [`DnsAnswer`] that the pods of one namespace were given.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct DnsAddresses {
    /// As [`DnsAnswer::addresses`].
    pub addresses: Vec<IpAddr>,
    /// As [`DnsAnswer::expired`].
    pub expired: Vec<IpAddr>,
}

impl DnsAnswer {
    /// The addresses of `name`.
    pub fn new(name: impl Into<String>, addresses: impl Into<Vec<IpAddr>>) -> Self {
        let (name, addresses) = (name.into(), addresses.into());
        let (expired, namespaces, source) = Default::default();
        Self { name, addresses, expired, namespaces, source }
    }

    /// The addresses that have not expired, whomever they count for.
    pub fn all_addresses(&self) -> impl Iterator<Item = &IpAddr> {
        self.addresses.iter().chain(self.namespaces.values().flat_map(|own| &own.addresses))
    }
}

/// A Service. It bears on no verdict, and serves only to name a server.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ClusterService {
    pub namespace: String,
    pub name: String,
    pub selector: Option<Selector>,
    pub addresses: Vec<IpAddr>,
    /// Each with its target port.
    pub ports: Vec<(Service, PortMatch)>,
}
