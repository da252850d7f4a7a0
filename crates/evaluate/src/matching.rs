//! Matching says whether a rule's peers include an address, and whether its ports include a service.
//!
//! Each kind of peer and of port gets its meaning here and nowhere else. A single verdict, `verify` and
//! the reports all ask these functions. What they read of a peer must also be in `peer_test`.

use std::net::IpAddr;

use tenantflow_cluster::{
    Cidr, ClusterPeer, NAME_LABEL, NetworkPeer, OneOf, Operator, Pod, PortMatch, PortRange,
    Protocol, Relation, Requirement, Selector, Service,
};

use crate::Evaluator;
use crate::inventory::Holder;
use crate::rule::{Peers, Rule, runs_as_any, selects_namespace, selects_pod};
use crate::tenancy::Tenancy;

/// The other end of a connection: an address, and what holds it.
#[derive(Debug, Clone, Copy)]
pub struct Peer<'a> {
    holder: Holder<'a>,
    address: IpAddr,
}

impl<'a> Peer<'a> {
    /// The pod that holds its address.
    pub fn pod(self) -> Option<&'a Pod> {
        self.holder.pod()
    }

    /// Its address.
    pub fn address(self) -> IpAddr {
        self.address
    }

    /// Whether it is a pod, known or not.
    pub fn is_pod(self) -> bool {
        match self.holder {
            Holder::Pod(_) | Holder::UnknownPod => true,
            Holder::Other => false,
        }
    }

    fn is_in(self, cidrs: &[Cidr]) -> bool {
        cidrs.iter().any(|cidr| cidr.contains(self.address))
    }

    /// The pod that holds its address, if that is in the namespace of `subject`.
    fn pod_beside(self, subject: &Pod) -> Option<&'a Pod> {
        self.pod().filter(|pod| pod.namespace == subject.namespace)
    }
}

#[doc(hidden)]
impl<'a> Evaluator<'a> {
    /// Looks an address up.
    pub fn peer(&self, network: &str, address: IpAddr) -> Peer<'a> {
        Peer { holder: self.inventory.holder(network, address), address }
    }

    /// Whether `peer` is one of the peers of a rule that governs `subject`.
    pub fn matches_peer(&self, rule: &Rule<'a>, subject: &'a Pod, peer: Peer<'a>) -> bool {
        match &rule.peers {
            Peers::Any => true,
            Peers::AnyPod => peer.is_pod(),
            Peers::SameNamespace => peer.pod_beside(subject).is_some(),
            Peers::Tenant(tenancy, relation) => {
                self.is_related(Some(*tenancy), *relation, subject, peer)
            }
            Peers::Cluster(listed, tenancy) => {
                listed.iter().any(|wanted| self.is_cluster_peer(wanted, *tenancy, subject, peer))
            }
            Peers::Network(listed, tenancy) => {
                listed.iter().any(|wanted| self.is_network_peer(wanted, *tenancy, subject, peer))
            }
            Peers::ServiceAccounts(accounts) => {
                peer.pod().is_some_and(|pod| runs_as_any(accounts, pod))
            }
        }
    }

    /// Whether `peer` has an address of a node that `selector` selects.
    pub fn is_selected_node(&self, selector: &Selector, peer: Peer<'a>) -> bool {
        self.inventory.is_node(peer.address)
            && self.cluster.nodes().any(|node| {
                self.inventory.has_address(node, peer.address)
                    && selector.selects(|key| node.labels.get(key))
            })
    }

    /// Whether any DNS answer has the address of `peer`.
    pub fn has_domain_name(&self, peer: Peer<'a>) -> bool {
        self.inventory.is_answer(peer.address)
    }

    fn is_cluster_peer(
        &self,
        wanted: &ClusterPeer,
        tenancy: Option<Tenancy<'a>>,
        subject: &'a Pod,
        peer: Peer<'a>,
    ) -> bool {
        match wanted {
            ClusterPeer::Pods { namespaces, pods } => self.is_selected(namespaces, pods, peer),
            ClusterPeer::RelatedNamespaces { relation, labels, pods } => {
                peer.pod().is_some_and(|pod| {
                    self.label_relation(labels, subject, pod) == Some(*relation)
                        && selects_pod(pods, pod)
                })
            }
            ClusterPeer::Tenant(relation) => self.is_related(tenancy, *relation, subject, peer),
            ClusterPeer::Nodes(selector) => self.is_selected_node(selector, peer),
            ClusterPeer::Networks(cidrs) => peer.is_in(cidrs),
            ClusterPeer::DomainNames(patterns) => self.has_name(patterns, subject, peer),
        }
    }

    fn is_network_peer(
        &self,
        wanted: &NetworkPeer,
        tenancy: Option<Tenancy<'a>>,
        subject: &'a Pod,
        peer: Peer<'a>,
    ) -> bool {
        match wanted {
            NetworkPeer::Pods { namespaces: Some(namespaces), pods } => {
                self.is_selected(namespaces, pods, peer)
            }
            NetworkPeer::Pods { namespaces: None, pods } => {
                peer.pod_beside(subject).is_some_and(|pod| selects_pod(pods, pod))
            }
            NetworkPeer::IpBlock(block) => {
                block.cidr.contains(peer.address) && !peer.is_in(&block.except)
            }
            NetworkPeer::Tenant(relation) => self.is_related(tenancy, *relation, subject, peer),
            NetworkPeer::DomainNames(patterns) => self.has_name(patterns, subject, peer),
        }
    }

    fn is_related(
        &self,
        tenancy: Option<Tenancy<'a>>,
        wanted: Relation,
        subject: &'a Pod,
        peer: Peer<'a>,
    ) -> bool {
        tenancy.and_then(|tenancy| tenancy.relation(&self.inventory, subject, peer.holder))
            == Some(wanted)
    }

    fn has_name(&self, patterns: &[String], subject: &Pod, peer: Peer<'a>) -> bool {
        let mut names = self.inventory.domain_names(peer.address, &subject.namespace);
        names.any(|name| patterns.iter().any(|pattern| matches_domain(pattern, name)))
    }

    fn is_selected(&self, namespaces: &Selector, pods: &Selector, peer: Peer<'a>) -> bool {
        let always_holds = |requirement: &Requirement| {
            requirement.key == NAME_LABEL && requirement.operator == Operator::Exists
        };
        match peer.holder {
            Holder::Pod(pod) => {
                selects_namespace(namespaces, self.inventory.namespace(pod))
                    && selects_pod(pods, pod)
            }
            // Its labels are unknown, so only selectors that select every pod match it.
            Holder::UnknownPod => {
                namespaces.requirements().iter().all(always_holds) && pods.requirements().is_empty()
            }
            Holder::Other => false,
        }
    }

    /// How two pods' namespaces compare under `sameLabels` and `notSameLabels`.
    fn label_relation(&self, keys: &[String], subject: &'a Pod, peer: &'a Pod) -> Option<Relation> {
        let [ours, theirs] = [subject, peer].map(|pod| self.inventory.namespace(pod));
        if keys.is_empty() || keys.iter().any(|key| theirs.label(key).is_none()) {
            return None;
        }
        let same = keys.iter().all(|key| ours.label(key) == theirs.label(key));
        Some(if same { Relation::Same } else { Relation::NotSame })
    }
}

impl Rule<'_> {
    /// Whether its ports include `service`. `server` is the pod that the connection goes to, if any.
    pub(crate) fn matches_service(&self, service: Service, server: Option<&Pod>) -> bool {
        match (&*self.ports, service) {
            (OneOf::Any, Service::Port(..) | Service::Icmp(_) | Service::Other(_)) => true,
            (OneOf::Only(listed), Service::Icmp(message)) => {
                listed.iter().any(|wanted| match wanted {
                    PortMatch::Icmp(messages) => messages.contains(message),
                    PortMatch::Range(..) | PortMatch::Named(..) => false,
                })
            }
            (OneOf::Only(_), Service::Other(_)) => false,
            (OneOf::Only(listed), Service::Port(protocol, port)) => listed.iter().any(|wanted| {
                port_ranges(wanted, server).any(|(only, range)| {
                    only == protocol && (range.first()..=range.last()).contains(&port)
                })
            }),
        }
    }
}

/// The ports that one entry of a rule stands for. A name stands for the ports that the server's pod
/// declares with it, and for none if the server is no pod.
pub fn port_ranges(
    wanted: &PortMatch,
    server: Option<&Pod>,
) -> impl Iterator<Item = (Protocol, PortRange)> {
    let (numbered, named) = match wanted {
        PortMatch::Range(protocol, range) => (Some((*protocol, *range)), None),
        PortMatch::Icmp(_) => (None, None),
        PortMatch::Named(only, name) => {
            let declared = server.into_iter().flat_map(|pod| &pod.ports).filter(move |port| {
                port.name == *name && only.is_none_or(|only| only == port.protocol)
            });
            (None, Some(declared.map(|port| (port.protocol, port.port.into()))))
        }
    };
    numbered.into_iter().chain(named.into_iter().flatten())
}

fn matches_domain(pattern: &str, name: &str) -> bool {
    let [pattern, name] =
        [pattern, name].map(|text| text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase());
    match pattern.strip_prefix("*.") {
        Some(parent) => {
            name.strip_suffix(&format!(".{parent}")).is_some_and(|host| !host.is_empty())
        }
        None => name == pattern,
    }
}
