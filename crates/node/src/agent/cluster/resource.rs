//! The kinds that the agent watches.

use kube::api::{ApiResource, GroupVersionKind};
use tenantflow::model::Kind;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Resource {
    /// One that the compiler takes.
    Model(Kind),
    Service,
    EndpointSlice,
}

impl Resource {
    pub const ALL: [Self; 11] = [
        Self::Model(Kind::Namespace),
        Self::Model(Kind::Node),
        Self::Model(Kind::Pod),
        Self::Model(Kind::NetworkPolicy),
        Self::Model(Kind::AdminNetworkPolicy),
        Self::Model(Kind::BaselineAdminNetworkPolicy),
        Self::Model(Kind::ClusterNetworkPolicy),
        Self::Model(Kind::TenantDefinition),
        Self::Model(Kind::ClusterDefaultPolicy),
        Self::Service,
        Self::EndpointSlice,
    ];

    pub fn api(self) -> ApiResource {
        let (api_version, kind) = match self {
            Self::Model(kind) => (kind.api_version(), kind.name()),
            Self::Service => ("v1", "Service"),
            Self::EndpointSlice => ("discovery.k8s.io/v1", "EndpointSlice"),
        };
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind))
    }

    /// Whether a CRD defines it. Those are the platform's policies, which have status conditions.
    pub fn is_custom(self) -> bool {
        use Kind::{Namespace, NetworkPolicy, Node, Pod};
        matches!(self, Self::Model(kind) if ![Namespace, Node, Pod, NetworkPolicy].contains(&kind))
    }
}
