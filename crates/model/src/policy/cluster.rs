//! AdminNetworkPolicy, BaselineAdminNetworkPolicy and ClusterNetworkPolicy, which share one shape.

use crate::{
    Action, Cidr, Kind, Mode, OneOf, PlatformTier, PortMatch, Priority, Relation, Selector, Side,
    Source,
};

/// A cluster policy's kind, and where that puts its rules.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Placement {
    /// An AdminNetworkPolicy.
    Admin(Priority),
    /// The BaselineAdminNetworkPolicy.
    BaselineAdmin,
    /// A ClusterNetworkPolicy.
    Cluster(PlatformTier, Priority),
}

impl Placement {
    /// The kind of a policy that is placed so.
    pub fn kind(self) -> Kind {
        match self {
            Self::Admin(_) => Kind::AdminNetworkPolicy,
            Self::BaselineAdmin => Kind::BaselineAdminNetworkPolicy,
            Self::Cluster(..) => Kind::ClusterNetworkPolicy,
        }
    }
}

/// A cluster-scoped policy of ordered rules.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ClusterPolicy {
    /// The name.
    pub name: String,
    /// The kind, tier and priority.
    pub placement: Placement,
    /// The pods that it governs.
    pub subject: Subject,
    /// The ingress rules, in order.
    pub ingress: Vec<ClusterRule>,
    /// The egress rules, in order.
    pub egress: Vec<ClusterRule>,
    /// Whether it decides, or only counts.
    pub mode: Mode,
    /// Something outside the rules could not be understood. Only the rules that deny then count,
    /// for every pod and first in the Admin tier; in Audit mode it is left out.
    pub unreadable: bool,
    /// Where it was read.
    pub source: Source,
}

impl ClusterPolicy {
    /// A policy with no rules.
    pub fn new(name: impl Into<String>, placement: Placement, subject: Subject) -> Self {
        Self {
            name: name.into(),
            placement,
            subject,
            ingress: Vec::new(),
            egress: Vec::new(),
            mode: Mode::default(),
            unreadable: false,
            source: Source::default(),
        }
    }

    /// Adds `rule` after the others of `side`.
    #[must_use]
    pub fn with_rule(mut self, side: Side, rule: ClusterRule) -> Self {
        match side {
            Side::Egress => self.egress.push(rule),
            Side::Ingress => self.ingress.push(rule),
        }
        self
    }

    /// The rules of `side`.
    pub fn rules(&self, side: Side) -> &[ClusterRule] {
        match side {
            Side::Egress => &self.egress,
            Side::Ingress => &self.ingress,
        }
    }
}

/// The pods that a cluster policy governs.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Subject {
    /// Pods by label.
    Pods {
        /// Their namespaces' labels.
        namespaces: Selector,
        /// Their own labels.
        pods: Selector,
    },
    /// The pods in the tenant namespaces of the TenantDefinition with this name. Without that
    /// definition the policy counts as unreadable.
    TenantNamespaces(String),
}

impl Subject {
    /// All pods of the selected namespaces.
    pub fn namespaces(namespaces: Selector) -> Self {
        Self::Pods { namespaces, pods: Selector::all() }
    }
}

/// A rule of a cluster policy.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ClusterRule {
    /// The name, if it has one.
    pub name: Option<String>,
    /// The action: Deny, if it could not be understood.
    pub action: Action,
    /// `from` or `to`. An empty list matches nothing.
    pub peers: Vec<ClusterPeer>,
    /// `ports` or `protocols`.
    pub ports: OneOf<PortMatch>,
    /// Something in the rule could not be understood. An Accept then matches nothing, and any
    /// other rule denies everything.
    pub unreadable: bool,
    /// Where it was read.
    pub source: Source,
}

impl ClusterRule {
    /// A rule with no name.
    pub fn new(
        action: Action,
        peers: impl Into<Vec<ClusterPeer>>,
        ports: OneOf<PortMatch>,
    ) -> Self {
        let peers = peers.into();
        Self { name: None, action, peers, ports, unreadable: false, source: Source::default() }
    }
}

/// A peer of a cluster policy's rule.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum ClusterPeer {
    /// Pods by label.
    Pods {
        /// Their namespaces' labels.
        namespaces: Selector,
        /// Their own labels.
        pods: Selector,
    },
    /// Pods by `sameLabels` or `notSameLabels`.
    RelatedNamespaces {
        /// Whether all values must equal those of the subject's namespace, or one must differ.
        relation: Relation,
        /// The labels that the peer's namespace must have. An empty list selects nothing.
        labels: Vec<String>,
        /// The pods' own labels.
        pods: Selector,
    },
    /// Pods by tenant, under the subject's definition, else `default`, else the only one. With no
    /// such definition the rule counts as unreadable.
    Tenant(Relation),
    /// The addresses of the selected nodes.
    Nodes(Selector),
    /// Addresses, pods' too.
    Networks(Vec<Cidr>),
    /// The supplied addresses of these names. A leading `*.` stands for one or more labels.
    DomainNames(Vec<String>),
}

impl ClusterPeer {
    /// All pods of the selected namespaces.
    pub fn namespaces(namespaces: Selector) -> Self {
        Self::Pods { namespaces, pods: Selector::all() }
    }
}
