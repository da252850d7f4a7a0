//! The CustomResourceDefinitions of tenantflow's own kinds.
//!
//! Only an API server uses these schemas: tenantflow reads each object with its kind's reader. A test
//! holds the two against each other.

pub(crate) mod rule;
pub(crate) mod schema;

use serde_json::{Value, json};
use tenantflow_manifest::Kind;

use crate::kinds::crd_of;

/// A `List` of all the CRDs.
pub fn all() -> Value {
    let crds = Kind::ALL.into_iter().filter_map(|kind| Some(crd_of(kind)?.manifest(kind)));
    json!({"apiVersion": "v1", "kind": "List", "items": Value::from_iter(crds)})
}

#[cfg(test)]
mod tests {
    use tenantflow_manifest::Role;

    use super::*;

    #[test]
    fn each_of_our_kinds_that_an_api_server_stores_has_a_crd() {
        for kind in Kind::ALL {
            let is_stored = kind.group() == "tenantflow.dev" && kind.role() != Role::Supplied;
            assert_eq!(crd_of(kind).is_some(), is_stored, "{kind}");
        }
    }
}
