//! These tests apply manifests over the objects that an API server holds.

use serde_json::{Value, json};
use tenantflow_cluster::{Kind, Labels, ObjectKey, Pod};

use super::*;

fn namespace(name: &str, labels: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}})
}

fn deployment(labels: Value) -> Value {
    json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"namespace": "shop", "name": "web"},
        "spec": {"template": {"metadata": {"labels": labels}, "spec": {"containers": []}}},
    })
}

fn bare_pod(name: &str, labels: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": "shop", "name": name, "labels": labels}})
}

fn policy(spec: Value) -> Value {
    let metadata = json!({"namespace": "shop", "name": "db"});
    json!({"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": metadata, "spec": spec})
}

fn stored() -> Vec<Value> {
    let mut shop = namespace("shop", json!({"tenant": "red", "stage": "test", "zone": "a"}));
    let applied = namespace("shop", json!({"stage": "test"})).to_string();
    shop["metadata"]["annotations"] =
        json!({"kubectl.kubernetes.io/last-applied-configuration": applied});
    let mut web =
        bare_pod("web-5d9-x", json!({"app": "web", "old": "yes", "pod-template-hash": "5d9"}));
    web["metadata"]["ownerReferences"] = json!([{"kind": "ReplicaSet", "name": "web-5d9"}]);
    web["status"] = json!({"podIP": "10.0.0.1"});
    let mut db = bare_pod("db", json!({"app": "db"}));
    db["status"] = json!({"podIP": "10.0.0.2"});
    vec![
        shop,
        web,
        db,
        deployment(json!({"app": "web", "old": "yes"})),
        policy(json!({"podSelector": {}})),
    ]
}

fn merge(stored: &[Value], previous: &[Value], applied: &[Value]) -> Manifests {
    let [mut reader, earlier] = [applied, previous].map(|objects| {
        let mut reader = Reader::default();
        reader.read("in", json!(objects).to_string().as_bytes());
        reader
    });
    reader.read_stored(json!(stored).to_string().as_bytes());
    assert_eq!(reader.prune(earlier), []);
    reader.finish_for_reports()
}

fn pod_named<'a>(manifests: &'a Manifests, name: &str) -> Option<&'a Pod> {
    manifests.cluster.pod(&ObjectKey::namespaced(Kind::Pod, "shop", name))
}

#[test]
fn applying_what_is_stored_changes_nothing() {
    let before = merge(&stored(), &[], &[]);
    assert_eq!((&before.diagnostics[..], &before.stand_ins[..]), (&[][..], &[][..]));
    assert!(before.cluster.objects().all(|object| object.source().0.is_none()));
    assert_eq!(merge(&stored(), &stored(), &stored()).cluster, before.cluster);
}

#[test]
fn a_label_goes_only_if_it_was_applied_before() {
    let previous = [namespace("shop", json!({"zone": "a"}))];
    let after = merge(&stored(), &previous, &[namespace("shop", json!({"new": "yes"}))]);
    assert_eq!(
        after.cluster.namespace("shop").unwrap().labels,
        Labels::from([("tenant", "red"), ("new", "yes")])
    );
}

#[test]
fn pods_keep_their_addresses_and_follow_their_templates() {
    let applied = [
        deployment(json!({"app": "front"})),
        bare_pod("db", json!({"app": "sql"})),
        bare_pod("new", json!({})),
    ];
    let after = merge(&stored(), &[], &applied);
    let [web, db, new] = ["web-5d9-x", "db", "new"].map(|name| pod_named(&after, name).unwrap());
    assert_eq!(web.labels, Labels::from([("app", "front"), ("pod-template-hash", "5d9")]));
    assert_eq!(
        (db.labels.get("app"), db.addresses[0].to_string()),
        (Some("sql"), "10.0.0.2".into())
    );
    assert_eq!((new.addresses.len(), after.cluster.pods().count()), (1, 3));
}

#[test]
fn what_only_the_previous_manifests_have_is_deleted() {
    let after = merge(&stored(), &stored()[3..], &[]);
    assert_eq!(
        Vec::from_iter(after.cluster.objects().map(|object| object.key().name)),
        ["shop", "db"]
    );
    assert_eq!(merge(&stored(), &stored()[..1], &[]).cluster.objects().len(), 0);
}

#[test]
fn a_stored_fault_goes_with_its_object() {
    let mut broken = stored();
    broken[4] = policy(json!({"podSelecter": {}}));
    assert_eq!(codes(&merge(&broken, &[], &[]).diagnostics), ["unknown-field"]);
    assert_eq!(merge(&broken, &[], &stored()[4..]).diagnostics, []);
}

#[test]
fn a_cron_job_of_the_same_name_has_pods_of_its_own_in_the_clusters_range() {
    let job = json!({"spec": deployment(json!({"app": "nightly"}))["spec"]});
    let cron_job = json!({
        "apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"namespace": "shop", "name": "web"},
        "spec": {"jobTemplate": job},
    });
    let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "n"}, "spec": {"podCIDR": "10.0.0.0/24"}});
    let stored = [stored(), vec![node, cron_job]].concat();
    let before = merge(&stored, &[], &[]);
    assert_eq!(pod_named(&before, "web-0").unwrap().addresses[0].to_string(), "10.0.0.3");
    assert_eq!(merge(&stored, &[], &stored).cluster, before.cluster);
    assert_eq!(
        pod_named(&merge(&stored, &stored[6..], &[]), "web-5d9-x"),
        pod_named(&before, "web-5d9-x")
    );
}
