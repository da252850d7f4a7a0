//! Any object of the model, and the key that identifies it.

use std::fmt;

use crate::provider::{
    AllocationRecord, AttachmentDefinition, Fabric, FloatingIp, ProviderNetwork, Router, SubnetPool,
};
use crate::{
    Attachment, ClusterPolicy, DefaultPolicy, DenyPolicy, DnsAnswer, FlowBudget, Gateway,
    HttpRouteGroup, Kind, Mode, Namespace, NetworkPolicy, Node, Pod, PortRoute, Source, Suspension,
    TenantDefinition, TrafficTarget,
};

/// What identifies an object. It displays on one line, whatever its names hold.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectKey {
    /// The kind.
    pub kind: Kind,
    /// The namespace, or `None` for a cluster-scoped object.
    pub namespace: Option<String>,
    /// The name.
    pub name: String,
}

impl ObjectKey {
    /// The key of a cluster-scoped object.
    pub fn new(kind: Kind, name: impl Into<String>) -> Self {
        Self { kind, namespace: None, name: name.into() }
    }

    /// The key of an object in a namespace.
    pub fn namespaced(kind: Kind, namespace: impl Into<String>, name: impl Into<String>) -> Self {
        Self { kind, namespace: Some(namespace.into()), name: name.into() }
    }
}

impl fmt::Display for ObjectKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ", self.kind)?;
        if let Some(namespace) = &self.namespace {
            write!(f, "{}/", namespace.escape_debug())?;
        }
        write!(f, "{}", self.name.escape_debug())
    }
}

macro_rules! objects {
    ($($kind:ident),* $(,)?) => {
        /// Any object of the model. Each variant has the name of its type.
        #[derive(Debug, Clone, PartialEq, Eq)]
        #[allow(missing_docs)]
        pub enum Object {
            $($kind($kind),)*
        }

        impl Object {
            /// Where it was read.
            pub fn source(&self) -> &Source {
                match self {
                    $(Self::$kind(object) => &object.source,)*
                }
            }
        }

        $(impl From<$kind> for Object {
            fn from(object: $kind) -> Self {
                Self::$kind(object)
            }
        })*
    };
}

objects!(
    Namespace,
    Node,
    Gateway,
    Attachment,
    Pod,
    DnsAnswer,
    TenantDefinition,
    ClusterPolicy,
    DefaultPolicy,
    DenyPolicy,
    NetworkPolicy,
    TrafficTarget,
    PortRoute,
    HttpRouteGroup,
    Suspension,
    FlowBudget,
    ProviderNetwork,
    SubnetPool,
    Router,
    FloatingIp,
    AttachmentDefinition,
    AllocationRecord,
    Fabric,
);

/// An object that has rules.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Policy<'a> {
    Tenancy(&'a TenantDefinition),
    Cluster(&'a ClusterPolicy),
    Default(&'a DefaultPolicy),
    Deny(&'a DenyPolicy),
    Network(&'a NetworkPolicy),
    Target(&'a TrafficTarget),
}

impl Object {
    /// The object as a policy, if it has rules.
    pub fn as_policy(&self) -> Option<Policy<'_>> {
        Some(match self {
            Self::TenantDefinition(policy) => Policy::Tenancy(policy),
            Self::ClusterPolicy(policy) => Policy::Cluster(policy),
            Self::DefaultPolicy(policy) => Policy::Default(policy),
            Self::DenyPolicy(policy) => Policy::Deny(policy),
            Self::NetworkPolicy(policy) => Policy::Network(policy),
            Self::TrafficTarget(policy) => Policy::Target(policy),
            _ => return None,
        })
    }

    /// Whether it is a policy that only audits.
    pub fn mode(&self) -> Mode {
        match self {
            Self::TenantDefinition(it) => it.mode,
            Self::ClusterPolicy(it) => it.mode,
            Self::DenyPolicy(it) => it.mode,
            Self::NetworkPolicy(it) => it.mode,
            _ => Mode::Enforce,
        }
    }

    /// Its kind.
    pub fn kind(&self) -> Kind {
        self.identity().0
    }

    /// Its kind, namespace and name.
    pub fn key(&self) -> ObjectKey {
        let (kind, namespace, name) = self.identity();
        ObjectKey { kind, namespace: namespace.map(str::to_owned), name: name.to_owned() }
    }

    fn identity<'a>(&'a self) -> (Kind, Option<&'a str>, &'a str) {
        let cluster = |kind, name: &'a str| (kind, None, name);
        let namespaced = |kind, namespace: &'a str, name: &'a str| (kind, Some(namespace), name);
        match self {
            Self::Namespace(o) => cluster(Kind::Namespace, &o.name),
            Self::Node(o) => cluster(Kind::Node, &o.name),
            Self::Gateway(o) => cluster(Kind::NodeGateway, &o.node),
            Self::Attachment(o) => namespaced(Kind::PodAttachment, &o.namespace, &o.name),
            Self::Pod(o) => namespaced(Kind::Pod, &o.namespace, &o.name),
            Self::DnsAnswer(o) => cluster(Kind::DnsAnswer, &o.name),
            Self::TenantDefinition(o) => cluster(Kind::TenantDefinition, &o.name),
            Self::ClusterPolicy(o) => cluster(o.placement.kind(), &o.name),
            Self::DefaultPolicy(o) => cluster(Kind::ClusterDefaultPolicy, &o.name),
            Self::NetworkPolicy(o) => namespaced(Kind::NetworkPolicy, &o.namespace, &o.name),
            Self::DenyPolicy(o) => namespaced(Kind::DenyPolicy, &o.namespace, &o.name),
            Self::TrafficTarget(o) => namespaced(Kind::TrafficTarget, &o.namespace, &o.name),
            Self::PortRoute(o) => namespaced(o.kind(), &o.namespace, &o.name),
            Self::HttpRouteGroup(o) => namespaced(Kind::HttpRouteGroup, &o.namespace, &o.name),
            Self::Suspension(o) => cluster(Kind::PolicySuspension, &o.name),
            Self::FlowBudget(_) => cluster(Kind::FlowBudget, FlowBudget::NAME),
            Self::ProviderNetwork(o) => cluster(Kind::ProviderNetwork, &o.name),
            Self::SubnetPool(o) => cluster(Kind::SubnetPool, &o.name),
            Self::Router(o) => cluster(Kind::Router, &o.name),
            Self::FloatingIp(o) => namespaced(Kind::FloatingIp, &o.namespace, &o.name),
            Self::AttachmentDefinition(o) => {
                namespaced(Kind::NetworkAttachmentDefinition, &o.namespace, &o.name)
            }
            Self::AllocationRecord(o) => cluster(Kind::AllocationRecord, &o.network),
            Self::Fabric(o) => cluster(Kind::NodeFabric, &o.node),
        }
    }
}
