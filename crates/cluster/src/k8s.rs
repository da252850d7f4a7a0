//! This module converts `k8s-openapi` objects into the model. They pass through the same reader as
//! manifests, so they get the same checks and fail closed in the same way.
//!
//! ```
//! use k8s_openapi::api::core::v1::Namespace;
//! use tenantflow_cluster::Cluster;
//! use tenantflow_cluster::k8s::Converted;
//!
//! let mut namespace = Namespace::default();
//! namespace.metadata.name = Some("shop".to_owned());
//! let converted = Converted::from(&namespace);
//! assert!(converted.diagnostics.is_empty());
//! let cluster: Cluster = converted.objects.into_iter().collect();
//! assert_eq!(cluster.namespaces().count(), 1);
//! ```

use k8s_openapi::api::core::v1::{Namespace, Node, Pod};
use k8s_openapi::api::networking::v1::NetworkPolicy;

use crate::{Code, Diagnostic, Object, Quarantine};

/// A `k8s-openapi` object in the model.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Converted {
    /// The object, in the form that fails closed if it has errors. A Pod or Namespace with an error
    /// comes after the policy that quarantines it. A Namespace or Node with no name is left out.
    pub objects: Vec<Object>,
    /// Its faults.
    pub diagnostics: Vec<Diagnostic>,
}

macro_rules! conversions {
    ($($kind:ty),*) => {$(
        impl From<&$kind> for Converted {
            fn from(object: &$kind) -> Self {
                Self::new(serde_json::to_value(object))
            }
        }
    )*};
}

conversions!(Namespace, Node, Pod, NetworkPolicy);

impl Converted {
    fn new(manifest: serde_json::Result<serde_json::Value>) -> Self {
        let read = manifest.and_then(|manifest| Object::read_from(&manifest));
        let failed =
            |error| Diagnostic::error(Code::InvalidValue, format!("cannot convert: {error}"));
        let (object, diagnostics) = read.unwrap_or_else(|error| (None, vec![failed(error)]));
        let policy = object.as_ref().and_then(Quarantine::of).map(Quarantine::policy);
        Self { objects: policy.into_iter().chain(object).collect(), diagnostics }
    }
}
