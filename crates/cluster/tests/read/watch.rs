//! These tests fix which changes and diagnostics each kind of watch event gives.

use tenantflow_cluster::Object;
use tenantflow_cluster::read::WatchChange::{Delete, Put};
use tenantflow_cluster::read::{WatchEvent, watch_event};

use crate::{EVERY_KIND, clean, codes, messages};

fn event(kind: &str, object: &str) -> WatchEvent {
    watch_event("-", 7, format!(r#"{{"type": "{kind}", "object": {object}}}"#).as_bytes())
}

#[test]
fn every_kind_is_put_and_deleted() {
    for object in clean(EVERY_KIND).objects() {
        let mut manifest = serde_json::to_value(object).unwrap();
        for kind in ["ADDED", "MODIFIED"] {
            let found = event(kind, &manifest.to_string());
            assert_eq!((found.changes, found.diagnostics), (vec![Put(object.clone())], vec![]));
        }
        manifest.as_object_mut().unwrap().remove("spec");
        let found = event("DELETED", &manifest.to_string());
        assert_eq!((found.changes, found.diagnostics), (vec![Delete(object.key())], vec![]));
    }
}

#[test]
fn some_events_ask_for_nothing() {
    let pod = r#"{"apiVersion": "v1", "kind": "Pod", "metadata": {"resourceVersion": "1"}}"#;
    let line = |text: &str| watch_event("-", 1, text.as_bytes());
    for (found, expected) in [
        (line(" \r\n"), &[][..]),
        (event("BOOKMARK", pod), &[]),
        (event("ADDED", r#"{"apiVersion": "v1", "kind": "Service"}"#), &[]),
        (event("DELETED", pod), &["missing-field"]),
        (event("REMOVED", pod), &["unknown-value"]),
        (event("ADDED", "null"), &["missing-field"]),
        (event("ADDED", r#"{"kind": "List"}"#), &["wrong-type"]),
        (event("ADDED", "{"), &["syntax"]),
        (line("{} {}"), &["syntax"]),
        (line("[]"), &["wrong-type"]),
    ] {
        assert_eq!((codes(&found.diagnostics), found.changes), (expected.to_vec(), vec![]));
    }
    let gone = event("ERROR", r#"{"kind": "Status", "message": "too old"}"#);
    assert_eq!(messages(&gone.diagnostics), ["-:7:1: the watch failed: too old"]);
}

#[test]
fn an_object_with_an_error_comes_in_the_form_that_fails_closed() {
    let head = r#""apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy""#;
    let found = event("ADDED", &format!(r#"{{{head}, "metadata": {{"name": "a"}}, "spec": 1}}"#));
    assert!(
        matches!(&found.changes[..], [Put(Object::NetworkPolicy(policy))] if policy.unreadable)
    );
    assert_eq!(found.diagnostics[0].position.as_ref().unwrap().line, 7);
    assert_eq!(found.diagnostics[0].field.as_deref(), Some("spec"));

    let pod = r#"{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a", "labels": 1}}"#;
    let changes = event("ADDED", pod).changes;
    assert!(matches!(changes[..], [Put(Object::ClusterPolicy(_)), Put(Object::Pod(_))]));

    let head = r#""apiVersion": "tenantflow.dev/v1alpha1", "kind": "TenantDefinition""#;
    let found =
        event("ADDED", &format!(r#"{{{head}, "metadata": {{"name": "a"}}, "spec": {{}}}}"#));
    assert_eq!(codes(&found.diagnostics), ["missing-field"]);
}
