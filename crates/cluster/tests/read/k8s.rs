//! These tests show that a `k8s-openapi` object converts to what its manifest reads as.

use k8s_openapi::api::core::v1::{Namespace, Node, Pod};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use serde_json::{from_value, json, to_value};
use tenantflow_cluster::k8s::Converted;
use tenantflow_cluster::{Kind, Object};

use crate::{EVERY_KIND, clean, codes};

#[test]
#[expect(clippy::wildcard_enum_match_arm, reason = "`k8s-openapi` has only these four kinds")]
fn typed_objects_convert_as_their_manifests_read() {
    let mut converted = 0;
    for object in clean(EVERY_KIND).objects() {
        let manifest = to_value(object).unwrap();
        let found = match object.key().kind {
            Kind::Namespace => Converted::from(&from_value::<Namespace>(manifest).unwrap()),
            Kind::Node => Converted::from(&from_value::<Node>(manifest).unwrap()),
            Kind::Pod => Converted::from(&from_value::<Pod>(manifest).unwrap()),
            Kind::NetworkPolicy => Converted::from(&from_value::<NetworkPolicy>(manifest).unwrap()),
            _ => continue,
        };
        assert_eq!((found.objects, found.diagnostics), (vec![object.clone()], vec![]));
        converted += 1;
    }
    assert_eq!(converted, 4);
}

#[test]
fn errors_are_contained() {
    let policy = json!({"metadata": {"name": "a"}, "spec": {"policyTypes": ["Sideways"]}});
    let found = Converted::from(&from_value::<NetworkPolicy>(policy).unwrap());
    assert_eq!(codes(&found.diagnostics), ["unknown-value"]);
    assert!(matches!(&found.objects[..], [Object::NetworkPolicy(policy)] if policy.unreadable));

    let pod = json!({"metadata": {"name": "a"}, "status": {"podIP": "none"}});
    let found = Converted::from(&from_value::<Pod>(pod).unwrap());
    assert!(matches!(found.objects[..], [Object::ClusterPolicy(_), Object::Pod(_)]));
}
