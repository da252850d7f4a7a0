//! The kinds of objects, and what manifests call them.

use std::fmt;

/// The kind of an object. Each variant has the name that manifests use.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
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
    DenyPolicy,
    NetworkPolicy,
    TrafficTarget,
    TcpRoute,
    UdpRoute,
    HttpRouteGroup,
    PolicySuspension,
    FlowBudget,
    ProviderNetwork,
    SubnetPool,
    Router,
    FloatingIp,
    NetworkAttachmentDefinition,
    AllocationRecord,
    NodeFabric,
}

impl Kind {
    /// The policies that a namespace owns.
    pub const DELEGATED: [Self; 3] = [Self::DenyPolicy, Self::NetworkPolicy, Self::TrafficTarget];

    /// Whether it is a policy that a namespace owns.
    pub fn is_delegated(self) -> bool {
        Self::DELEGATED.contains(&self)
    }

    /// Whether a TrafficTarget can name it.
    pub fn is_route(self) -> bool {
        matches!(self, Self::TcpRoute | Self::UdpRoute | Self::HttpRouteGroup)
    }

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
            Self::DenyPolicy => "DenyPolicy",
            Self::NetworkPolicy => "NetworkPolicy",
            Self::TrafficTarget => "TrafficTarget",
            Self::TcpRoute => "TCPRoute",
            Self::UdpRoute => "UDPRoute",
            Self::HttpRouteGroup => "HTTPRouteGroup",
            Self::PolicySuspension => "PolicySuspension",
            Self::FlowBudget => "FlowBudget",
            Self::ProviderNetwork => "ProviderNetwork",
            Self::SubnetPool => "SubnetPool",
            Self::Router => "Router",
            Self::FloatingIp => "FloatingIP",
            Self::NetworkAttachmentDefinition => "NetworkAttachmentDefinition",
            Self::AllocationRecord => "AllocationRecord",
            Self::NodeFabric => "NodeFabric",
        }
    }

    /// The `apiVersion` of a manifest.
    pub const fn api_version(self) -> &'static str {
        match self {
            Self::Namespace | Self::Node | Self::Pod => "v1",
            Self::NetworkPolicy => "networking.k8s.io/v1",
            Self::AdminNetworkPolicy | Self::BaselineAdminNetworkPolicy => {
                "policy.networking.k8s.io/v1alpha1"
            }
            Self::ClusterNetworkPolicy => "policy.networking.k8s.io/v1alpha2",
            Self::NetworkAttachmentDefinition => "k8s.cni.cncf.io/v1",
            Self::TrafficTarget => "access.smi-spec.io/v1alpha3",
            Self::TcpRoute | Self::UdpRoute | Self::HttpRouteGroup => "specs.smi-spec.io/v1alpha4",
            Self::DenyPolicy
            | Self::PolicySuspension
            | Self::FlowBudget
            | Self::ProviderNetwork
            | Self::SubnetPool
            | Self::Router
            | Self::FloatingIp
            | Self::AllocationRecord
            | Self::NodeFabric
            | Self::NodeGateway
            | Self::PodAttachment
            | Self::DnsAnswer
            | Self::TenantDefinition
            | Self::ClusterDefaultPolicy => "tenantflow.dev/v1alpha1",
        }
    }

    pub fn is_namespaced(self) -> bool {
        use Kind::{FloatingIp, NetworkAttachmentDefinition, Pod, PodAttachment};
        matches!(self, Pod | PodAttachment | FloatingIp | NetworkAttachmentDefinition)
            || self.is_delegated()
            || self.is_route()
    }

    pub fn is_policy(self) -> bool {
        matches!(self, Self::TenantDefinition | Self::TrafficTarget)
            || self.name().ends_with("Policy")
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
