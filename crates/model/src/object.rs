//! Any object of the model, and the key that identifies it.

use std::fmt;

use crate::provider::{
    AllocationRecord, AttachmentDefinition, Fabric, FloatingIp, ProviderNetwork, Router, SubnetPool,
};
use crate::{
    Attachment, ClusterPolicy, DefaultPolicy, DnsAnswer, Gateway, Namespace, NetworkPolicy, Node,
    Pod, Source, TenantDefinition,
};

/// The kind of an object. Each variant has the name that manifests use.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Kind {
    Namespace,
    Node,
    NodeGateway,
    PodAttachment,
    Pod,
    DnsAnswer,
    TenantDefinition,
    AdminNetworkPolicy,
    BaselineAdminNetworkPolicy,
    ClusterDefaultPolicy,
    ClusterNetworkPolicy,
    NetworkPolicy,
    ProviderNetwork,
    SubnetPool,
    Router,
    FloatingIp,
    NetworkAttachmentDefinition,
    AllocationRecord,
    NodeFabric,
}

impl Kind {
    /// The `kind` of a manifest.
    pub fn name(self) -> &'static str {
        match self {
            Self::Namespace => "Namespace",
            Self::Node => "Node",
            Self::NodeGateway => "NodeGateway",
            Self::PodAttachment => "PodAttachment",
            Self::Pod => "Pod",
            Self::DnsAnswer => "DNSAnswer",
            Self::TenantDefinition => "TenantDefinition",
            Self::AdminNetworkPolicy => "AdminNetworkPolicy",
            Self::BaselineAdminNetworkPolicy => "BaselineAdminNetworkPolicy",
            Self::ClusterDefaultPolicy => "ClusterDefaultPolicy",
            Self::ClusterNetworkPolicy => "ClusterNetworkPolicy",
            Self::NetworkPolicy => "NetworkPolicy",
            Self::ProviderNetwork => "ProviderNetwork",
            Self::SubnetPool => "SubnetPool",
            Self::Router => "Router",
            Self::FloatingIp => "FloatingIP",
            Self::NetworkAttachmentDefinition => "NetworkAttachmentDefinition",
            Self::AllocationRecord => "AllocationRecord",
            Self::NodeFabric => "NodeFabric",
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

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
        #[non_exhaustive]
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
    NetworkPolicy,
    ProviderNetwork,
    SubnetPool,
    Router,
    FloatingIp,
    AttachmentDefinition,
    AllocationRecord,
    Fabric,
);

impl Object {
    /// Its kind, namespace and name.
    pub fn key(&self) -> ObjectKey {
        let (cluster, namespaced) = (ObjectKey::new, ObjectKey::namespaced);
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
