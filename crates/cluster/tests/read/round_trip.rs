//! These tests write objects through serde and read them back. That never opens a connection.

use serde_json::json;
use tenantflow_cluster::{Cluster, Object};
use tenantflow_evaluate::Evaluator;
use tenantflow_testkit::generate::{self, Boundaries, NODES, Random};

use crate::{EVERY_KIND, admin, clean, manifest, read};

#[test]
fn every_kind_comes_back_equal() {
    let mut cluster = clean(EVERY_KIND);
    for object in cluster.objects() {
        let value = serde_json::to_value(object).unwrap();
        assert_eq!(&serde_json::from_str::<Object>(&value.to_string()).unwrap(), object);
        assert_eq!(&serde_json::from_value::<Object>(value).unwrap(), object);
    }
    cluster.set_pod_cidrs(["10.0.0.0/8".parse().unwrap()]);
    let list = serde_json::to_vec(&cluster).unwrap();
    assert_eq!(serde_json::from_reader::<_, Cluster>(&list[..]).unwrap(), cluster);
    assert_eq!(clean(list), cluster);
}

#[test]
fn an_error_in_a_manifest_is_a_serde_error() {
    let pod = |labels| json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a", "labels": labels}});
    // A format that has parsed 1.10 cannot say how it was typed.
    let error = serde_json::from_value::<Object>(pod(json!({"a": 1.10}))).unwrap_err();
    assert_eq!(error.to_string(), "Pod default/a: metadata.labels.a: expected a string, found 1.1");
    let conflict = json!({"kind": "List", "items": [pod(json!({})), pod(json!({"a": "b"}))]});
    assert!(serde_json::from_value::<Cluster>(conflict.clone()).is_err());
    for other in [conflict, json!(null), json!({"apiVersion": "v1", "kind": "Service"})] {
        assert!(serde_json::from_value::<Object>(other).is_err());
    }
}

#[test]
fn what_is_unreadable_stays_so() {
    for text in [
        manifest("NetworkPolicy", "podSelector: {matchLabels: {a: b}}, ingress: [{}], x: 1"),
        admin("x: 1, ingress: [{action: Deny, from: [namespaces: {}]}]"),
        manifest("TenantDefinition", "labels: [a], x: 1"),
        manifest("TenantDefinition", "labels: [a], rules: [{action: Accept}]"),
        manifest("ClusterDefaultPolicy", "x: 1, egress: {default: Deny}"),
        admin("ingress: [{action: Pass, from: [x: 1]}]"),
    ] {
        let cluster = read(text).cluster;
        let list = serde_json::to_string(&cluster).unwrap();
        assert!(serde_json::from_str::<Cluster>(&list).is_err(), "{list}");
        assert_eq!(read(list).cluster, cluster);
    }
}

/// Generated clusters hold unreadable parts, and things that no manifest can say.
#[test]
fn writing_never_opens_a_connection_and_closes_one_only_with_an_error() {
    let mut exact = 0;
    for seed in 0..600 {
        let before = generate::cluster(seed);
        let mut after = read(serde_json::to_vec(&before).unwrap());
        after.cluster.set_now(before.now());
        let (old, new) = (Evaluator::new(&before), Evaluator::new(&after.cluster));
        for connection in Boundaries::new(&before, NODES[0]).sample(&mut Random::seeded(seed), 40) {
            let [old, new] =
                [&old, &new].map(|evaluator| evaluator.evaluate(&connection).is_allowed());
            assert!(old == new || old && after.has_errors(), "seed {seed}: {connection:?}");
        }
        exact += usize::from(!after.has_errors());
    }
    assert!(exact >= 15, "only {exact} clusters were read back without an error");
}
