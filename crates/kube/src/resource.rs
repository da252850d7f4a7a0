//! The resources that can be watched: each kind in the model's table that an API server stores, and those that a
//! network plugin needs beside them.

use kube::api::{ApiResource, GroupVersionKind};
use tenantflow_cluster::{Kind, Role};

/// Some objects of a resource.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Selection {
    /// The resource.
    pub resource: Resource,
    /// The one namespace to watch, if not all.
    pub namespace: Option<String>,
    /// A field selector for the objects to watch, if not all.
    pub fields: Option<String>,
}

impl From<Resource> for Selection {
    fn from(resource: Resource) -> Self {
        Self { resource, namespace: None, fields: None }
    }
}

/// A resource of the API server.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Resource {
    /// A kind that the compiler takes.
    Model(Kind),
    /// Services.
    Service,
    /// EndpointSlices.
    EndpointSlice,
    /// ServiceCIDRs.
    ServiceCidr,
    /// Leases.
    Lease,
}

impl Resource {
    /// Every kind that a compiler takes and an API server stores.
    pub fn models() -> impl Iterator<Item = Self> {
        Kind::ALL.into_iter().filter(|kind| kind.role() != Role::Supplied).map(Self::Model)
    }

    /// Its group, version and names, for requests.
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
    pub(crate) fn is_optional(self) -> bool {
        self == Self::ServiceCidr
    }

    /// Whether a CRD defines it.
    pub(crate) fn is_custom(self) -> bool {
        matches!(self, Self::Model(kind) if kind.is_custom())
    }
}
