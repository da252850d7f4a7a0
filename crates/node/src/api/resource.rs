//! The kinds that are watched.

use kube::api::{ApiResource, GroupVersionKind};
use tenantflow::model::Kind;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Resource {
    /// One that the compiler takes.
    Model(Kind),
    Service,
    EndpointSlice,
    ServiceCidr,
    /// Those by which agents register, in their own namespace.
    Lease,
}

impl Resource {
    pub const ALL: [Self; 26] = [
        Self::Model(Kind::Namespace),
        Self::Model(Kind::Node),
        Self::Model(Kind::Pod),
        Self::Model(Kind::NetworkPolicy),
        Self::Model(Kind::AdminNetworkPolicy),
        Self::Model(Kind::BaselineAdminNetworkPolicy),
        Self::Model(Kind::ClusterNetworkPolicy),
        Self::Model(Kind::TenantDefinition),
        Self::Model(Kind::ClusterDefaultPolicy),
        Self::Model(Kind::DenyPolicy),
        Self::Model(Kind::TrafficTarget),
        Self::Model(Kind::TcpRoute),
        Self::Model(Kind::UdpRoute),
        Self::Model(Kind::HttpRouteGroup),
        Self::Model(Kind::PolicySuspension),
        Self::Model(Kind::FlowBudget),
        Self::Model(Kind::ProviderNetwork),
        Self::Model(Kind::SubnetPool),
        Self::Model(Kind::Router),
        Self::Model(Kind::FloatingIp),
        Self::Model(Kind::NetworkAttachmentDefinition),
        Self::Model(Kind::AllocationRecord),
        Self::Service,
        Self::EndpointSlice,
        Self::ServiceCidr,
        Self::Lease,
    ];

    pub fn api(self) -> ApiResource {
        let (api_version, kind) = match self {
            Self::Model(kind) => (kind.api_version(), kind.name()),
            Self::Service => ("v1", "Service"),
            Self::EndpointSlice => ("discovery.k8s.io/v1", "EndpointSlice"),
            Self::ServiceCidr => ("networking.k8s.io/v1", "ServiceCIDR"),
            Self::Lease => ("coordination.k8s.io/v1", "Lease"),
        };
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let mut api = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
        if self == Self::Model(Kind::NetworkAttachmentDefinition) {
            api.plural = "network-attachment-definitions".to_owned();
        }
        api
    }

    /// Whether it is built in, but not into every Kubernetes. Where it is not, it counts as empty.
    pub fn is_optional(self) -> bool {
        self == Self::ServiceCidr
    }

    /// Whether a CRD defines it.
    pub fn is_custom(self) -> bool {
        use Kind::{Namespace, NetworkPolicy, Node, Pod};
        matches!(self, Self::Model(kind) if ![Namespace, Node, Pod, NetworkPolicy].contains(&kind))
    }
}
