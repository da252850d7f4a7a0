//! The resources that the agent watches: each kind in the model's table that an API server stores, and
//! those that only the agent reads.

use kube::api::{ApiResource, GroupVersionKind};
use tenantflow::model::{Kind, Role};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Resource {
    /// A kind that the compiler takes.
    Model(Kind),
    Service,
    EndpointSlice,
    ServiceCidr,
    /// The Leases by which agents register, in their own namespace.
    Lease,
}

impl Resource {
    pub fn all() -> impl Iterator<Item = Self> {
        let stored = Kind::ALL.into_iter().filter(|kind| kind.role() != Role::Supplied);
        stored.map(Self::Model).chain([
            Self::Service,
            Self::EndpointSlice,
            Self::ServiceCidr,
            Self::Lease,
        ])
    }

    pub fn api(self) -> ApiResource {
        let (api_version, kind, plural) = match self {
            Self::Model(kind) => (kind.api_version(), kind.name(), kind.plural()),
            Self::Service => ("v1", "Service", "services"),
            Self::EndpointSlice => ("discovery.k8s.io/v1", "EndpointSlice", "endpointslices"),
            Self::ServiceCidr => ("networking.k8s.io/v1", "ServiceCIDR", "servicecidrs"),
            Self::Lease => ("coordination.k8s.io/v1", "Lease", "leases"),
        };
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, version, kind), plural)
    }

    /// Whether it is built in, but not into every Kubernetes. Where it is not, it counts as empty.
    pub fn is_optional(self) -> bool {
        self == Self::ServiceCidr
    }

    /// Whether a CRD defines it.
    pub fn is_custom(self) -> bool {
        matches!(self, Self::Model(kind) if kind.is_custom())
    }
}
