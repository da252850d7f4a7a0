//! Whether a subject, a peer or a port matches one side of a connection.

use std::net::IpAddr;

use crate::inventory::{Holder, NamespaceView};
use crate::tenancy::Tenancy;
use crate::{Evaluator, Service};
use tenantflow_model::{
    Cidr, ClusterPeer, ClusterPolicy, DefaultPolicy, DefaultScope, NAME_LABEL, NetworkPeer, OneOf,
    Operator, Pod, PortMatch, Relation, Requirement, Selector, Side, Subject, Unlabeled,
};

/// One side of one connection.
pub(crate) struct Question<'e, 'a> {
    pub(crate) evaluator: &'e Evaluator<'a>,
    pub(crate) side: Side,
    /// The pod whose side it is.
    pub(crate) subject: &'a Pod,
    /// The other end.
    pub(crate) peer: Holder<'a>,
    pub(crate) peer_address: IpAddr,
    pub(crate) service: Service,
}

impl<'a> Question<'_, 'a> {
    pub(crate) fn is_subject_of(&self, policy: &ClusterPolicy) -> bool {
        match &policy.subject {
            Subject::Pods { namespaces, pods } => {
                selects_namespace(namespaces, self.namespace()) && selects_pod(pods, self.subject)
            }
            Subject::TenantNamespaces(_) => self
                .tenancy_of(policy)
                .is_some_and(|tenancy| tenancy.is_tenant_namespace(self.namespace())),
        }
    }

    pub(crate) fn cluster_peer(&self, policy: &ClusterPolicy, peer: &ClusterPeer) -> bool {
        let cluster = self.evaluator.cluster;
        match peer {
            ClusterPeer::Pods { namespaces, pods } => self.pod_peer(namespaces, pods),
            ClusterPeer::RelatedNamespaces { relation, labels, pods } => {
                self.peer.pod().is_some_and(|pod| {
                    self.label_relation(labels, pod) == Some(*relation) && selects_pod(pods, pod)
                })
            }
            ClusterPeer::Tenant(relation) => {
                self.tenancy_of(policy).is_some_and(|tenancy| self.is_related(tenancy, *relation))
            }
            ClusterPeer::Nodes(selector) => cluster.nodes().any(|node| {
                self.evaluator.inventory.has_address(node, self.peer_address)
                    && selector.selects(|key| node.labels.get(key))
            }),
            ClusterPeer::Networks(cidrs) => self.peer_is_in(cidrs),
            ClusterPeer::DomainNames(patterns) => cluster.dns_answers().any(|answer| {
                let own = answer.namespaces.get(&self.subject.namespace);
                (answer.addresses.contains(&self.peer_address)
                    || own.is_some_and(|own| own.addresses.contains(&self.peer_address)))
                    && patterns.iter().any(|pattern| is_domain(pattern, &answer.name))
            }),
        }
    }

    /// `peer` is from a policy of the subject's namespace.
    pub(crate) fn network_peer(&self, peer: &NetworkPeer) -> bool {
        match peer {
            NetworkPeer::Pods { namespaces: Some(namespaces), pods } => {
                self.pod_peer(namespaces, pods)
            }
            NetworkPeer::Pods { namespaces: None, pods } => {
                self.neighbour().is_some_and(|pod| selects_pod(pods, pod))
            }
            NetworkPeer::IpBlock(block) => {
                block.cidr.contains(self.peer_address) && !self.peer_is_in(&block.except)
            }
        }
    }

    pub(crate) fn is_within(&self, policy: &'a DefaultPolicy, scope: DefaultScope) -> bool {
        match scope {
            DefaultScope::WithinUserNamespace => self.neighbour().is_some(),
            // Only an unreadable policy lacks the labels, and then the entry denies everything.
            DefaultScope::WithinTenant if policy.tenancy_labels.is_empty() => true,
            DefaultScope::WithinTenant => {
                let tenancy = Tenancy::ByLabels(&policy.tenancy_labels, Unlabeled::NoTenant);
                self.is_related(tenancy, Relation::Same)
            }
            DefaultScope::WithinPodNetwork => !matches!(self.peer, Holder::Other),
            DefaultScope::Default => true,
        }
    }

    pub(crate) fn ports(&self, ports: &OneOf<PortMatch>) -> bool {
        any_of(ports, |wanted| {
            let Service::Port(protocol, port) = self.service else { return false };
            match wanted {
                PortMatch::Range(only, range) => {
                    *only == protocol && (range.first()..=range.last()).contains(&port)
                }
                PortMatch::Named(only, name) => {
                    let mut declared = self.server().into_iter().flat_map(|pod| &pod.ports);
                    only.is_none_or(|only| only == protocol)
                        && declared
                            .any(|it| (&it.name, it.protocol, it.port) == (name, protocol, port))
                }
            }
        })
    }

    pub(crate) fn is_related(&self, tenancy: Tenancy<'a>, relation: Relation) -> bool {
        tenancy.relation(&self.evaluator.inventory, self.subject, self.peer) == Some(relation)
    }

    pub(crate) fn tenancy_of(&self, policy: &ClusterPolicy) -> Option<Tenancy<'a>> {
        self.evaluator.cluster.tenant_definition_for(policy).map(Tenancy::of)
    }

    /// The subject's namespace.
    pub(crate) fn namespace(&self) -> NamespaceView<'a> {
        self.evaluator.inventory.namespace(self.subject)
    }

    fn server(&self) -> Option<&'a Pod> {
        match self.side {
            Side::Egress => self.peer.pod(),
            Side::Ingress => Some(self.subject),
        }
    }

    /// The peer, if it is a pod of the subject's namespace.
    fn neighbour(&self) -> Option<&'a Pod> {
        self.peer.pod().filter(|pod| pod.namespace == self.subject.namespace)
    }

    fn peer_is_in(&self, cidrs: &[Cidr]) -> bool {
        cidrs.iter().any(|cidr| cidr.contains(self.peer_address))
    }

    fn pod_peer(&self, namespaces: &Selector, pods: &Selector) -> bool {
        let always = |it: &Requirement| it.key == NAME_LABEL && it.operator == Operator::Exists;
        match self.peer {
            Holder::Pod(pod) => {
                selects_namespace(namespaces, self.evaluator.inventory.namespace(pod))
                    && selects_pod(pods, pod)
            }
            Holder::UnknownPod => {
                namespaces.requirements().iter().all(always) && pods.requirements().is_empty()
            }
            Holder::Other => false,
        }
    }

    /// `sameLabels` and `notSameLabels`.
    fn label_relation(&self, keys: &[String], peer: &'a Pod) -> Option<Relation> {
        let (ours, theirs) = (self.namespace(), self.evaluator.inventory.namespace(peer));
        if keys.is_empty() || keys.iter().any(|key| theirs.label(key).is_none()) {
            return None;
        }
        let same = keys.iter().all(|key| ours.label(key) == theirs.label(key));
        Some(if same { Relation::Same } else { Relation::NotSame })
    }
}

pub(crate) fn any_of<T>(choices: &OneOf<T>, matches: impl FnMut(&T) -> bool) -> bool {
    match choices {
        OneOf::Any => true,
        OneOf::Only(choices) => choices.iter().any(matches),
    }
}

pub(crate) fn selects_pod(selector: &Selector, pod: &Pod) -> bool {
    selector.selects(|key| pod.labels.get(key))
}

pub(crate) fn selects_namespace(selector: &Selector, namespace: NamespaceView<'_>) -> bool {
    selector.selects(|key| namespace.label(key))
}

fn is_domain(pattern: &str, name: &str) -> bool {
    let plain = |text: &str| text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
    let (pattern, name) = (plain(pattern), plain(name));
    match pattern.strip_prefix("*.") {
        Some(parent) => name.strip_suffix(&format!(".{parent}")).is_some_and(|it| !it.is_empty()),
        None => name == pattern,
    }
}
