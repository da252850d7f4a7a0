//! A rule says whose side it governs, which peers and ports it matches, and what it does.
//!
//! The rules that a policy spells out and those that it implies, such as isolation and tenancy's deny,
//! all have this form. A rule keeps the policy's own selectors and resolves none of them to pods.

use std::borrow::Cow;

use tenantflow_cluster::{
    Action, ClusterPeer, Mode, NetworkPeer, OneOf, Pod, PortMatch, Priority, Relation, RuleName,
    RuleOrigin, Selector, ServiceAccount,
};

use crate::inventory::NamespaceView;
use crate::tenancy::Tenancy;

/// One rule, for one side.
#[derive(Debug)]
pub struct Rule<'a> {
    /// Which rule it is, with its side and tier.
    pub origin: RuleOrigin,
    /// What it does, or would do if it were enforced.
    pub action: Action,
    /// Its policy's priority, or its own, if it has one.
    pub priority: Option<Priority>,
    /// The ports that it matches.
    pub ports: Cow<'a, OneOf<PortMatch>>,
    pub(crate) peers: Peers<'a>,
}

impl<'a> Rule<'a> {
    /// Whether it decides, or only reports what it would do.
    pub fn mode(&self) -> Mode {
        if self.origin.audit.is_some() { Mode::Audit } else { Mode::Enforce }
    }

    /// Whether it denies what no rule of the Namespace tier has accepted. Such a rule matches everything.
    pub fn isolates(&self) -> bool {
        match self.origin.rule {
            RuleName::Isolation | RuleName::OverBudget => true,
            RuleName::Listed { .. }
            | RuleName::Merged
            | RuleName::Unreadable
            | RuleName::Tenancy(_)
            | RuleName::Default(_) => false,
        }
    }

    /// Whether it matches every peer on every port.
    pub fn matches_everything(&self) -> bool {
        self.peers == Peers::Any && *self.ports == OneOf::Any
    }

    /// What it does with a connection that a Service turns back to its sender. Isolation accepts that.
    pub fn hairpin_action(&self) -> Action {
        if self.isolates() { Action::Accept } else { self.action }
    }

    /// Identifies the peers that it matches for `subject`, so that a caller can work each set out once.
    pub fn peer_key(&'a self, subject: &'a Pod) -> PeerKey<'a> {
        PeerKey(&self.peers, self.peers.depend_on_subject().then_some(&subject.namespace))
    }
}

/// Two equal keys stand for the same peers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct PeerKey<'a>(&'a Peers<'a>, Option<&'a str>);

impl PeerKey<'_> {
    /// Whether the peers are the same whatever the subject is.
    pub fn is_for_any_subject(self) -> bool {
        self.1.is_none()
    }
}

/// The other ends that a rule matches.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) enum Peers<'a> {
    Any,
    /// Every pod, known or not.
    AnyPod,
    /// The pods of the subject's namespace.
    SameNamespace,
    /// The pods of the subject's tenant, or of the other tenants.
    Tenant(Tenancy<'a>, Relation),
    /// The peers of a cluster policy's rule, and what the policy takes a tenant to be.
    Cluster(&'a [ClusterPeer], Option<Tenancy<'a>>),
    /// The peers of a namespaced policy's rule, and what a tenant is if one of them asks.
    Network(&'a [NetworkPeer], Option<Tenancy<'a>>),
    /// The pods that run as one of these accounts.
    ServiceAccounts(&'a [ServiceAccount]),
}

impl Peers<'_> {
    /// Whether they vary with the subject's namespace. Nothing else about the subject bears on them.
    fn depend_on_subject(&self) -> bool {
        match self {
            Self::Any | Self::AnyPod | Self::ServiceAccounts(_) => false,
            Self::SameNamespace | Self::Tenant(..) => true,
            Self::Cluster(peers, _) => peers.iter().any(|peer| match peer {
                ClusterPeer::Pods { .. } | ClusterPeer::Nodes(_) | ClusterPeer::Networks(_) => {
                    false
                }
                // A DNS answer may count for the pods of one namespace only.
                ClusterPeer::DomainNames(_) => true,
                ClusterPeer::RelatedNamespaces { .. } | ClusterPeer::Tenant(_) => true,
            }),
            Self::Network(peers, _) => peers.iter().any(|peer| match peer {
                NetworkPeer::Pods { namespaces, .. } => namespaces.is_none(),
                NetworkPeer::IpBlock(_) => false,
                NetworkPeer::Tenant(_) | NetworkPeer::DomainNames(_) => true,
            }),
        }
    }
}

/// The pods whose side a rule governs. A namespaced policy is asked only about its own namespace's pods.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Subjects<'a> {
    /// The pods that pass both selectors. An absent selector passes all.
    Selected { namespaces: Option<&'a Selector>, pods: Option<&'a Selector> },
    /// The pods of the tenant namespaces.
    Tenants(Tenancy<'a>),
    /// The pods that run as this account, or as any, and perhaps only those that have an HTTP proxy.
    ServiceAccount { name: Option<&'a str>, needs_proxy: bool },
}

impl<'a> Subjects<'a> {
    pub(crate) const ALL: Self = Self::Selected { namespaces: None, pods: None };

    /// `namespace` is that of `pod`.
    pub(crate) fn include(self, pod: &Pod, namespace: NamespaceView<'a>) -> bool {
        match self {
            Self::Selected { namespaces, pods } => {
                namespaces.is_none_or(|selector| selects_namespace(selector, namespace))
                    && pods.is_none_or(|selector| selects_pod(selector, pod))
            }
            Self::Tenants(tenancy) => tenancy.is_tenant_namespace(namespace),
            Self::ServiceAccount { name, needs_proxy } => {
                name.is_none_or(|name| name == pod.account()) && (pod.has_proxy || !needs_proxy)
            }
        }
    }
}

pub(crate) fn runs_as_any(accounts: &[ServiceAccount], pod: &Pod) -> bool {
    accounts
        .iter()
        .any(|account| account.namespace == pod.namespace && account.name == pod.account())
}

pub(crate) fn selects_pod(selector: &Selector, pod: &Pod) -> bool {
    selector.selects(|key| pod.labels.get(key))
}

pub(crate) fn selects_namespace(selector: &Selector, namespace: NamespaceView<'_>) -> bool {
    selector.selects(|key| namespace.label(key))
}
