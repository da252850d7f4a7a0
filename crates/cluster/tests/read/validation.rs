//! These tests cover the faults that lie between objects.

use tenantflow_cluster::{Cluster, NetworkPolicy, Pod, Selector, TenantDefinition};

use crate::{admin, clean, codes, manifest, messages, pod, read};

#[test]
fn a_model_built_in_code_is_checked_too() {
    let mut cluster = Cluster::from_iter([Pod::new("shop", "a"), Pod::new("shop", "b")]);
    cluster.insert(NetworkPolicy::new("shop", "a", Selector::all()));
    cluster.insert(NetworkPolicy::new("bank", "a", Selector::all()));
    cluster.insert(TenantDefinition::new("default", [""; 0]));
    let expected = ["missing-field", "undefined-namespace", "undefined-namespace"];
    assert_eq!(codes(&cluster.validate()), expected);
}

#[test]
fn a_shared_address_names_the_pod_that_holds_it() {
    let older = pod("name: z, creationTimestamp: 2020-01-01T00:00:00Z", "10.0.0.1");
    let newer = |more| {
        pod(&format!("name: a, creationTimestamp: 2021-01-01T00:00:00Z, {more}"), "10.0.0.1")
    };
    assert_eq!(
        messages(&read(older.clone() + &newer("")).diagnostics),
        ["in:2:1: Pod default/z: Pod default/a also has 10.0.0.1, and holds it"]
    );
    assert_eq!(
        messages(
            &read(older.clone() + &newer("deletionTimestamp: 2022-01-01T00:00:00Z")).diagnostics
        ),
        ["in:7:1: Pod default/a: Pod default/z also has 10.0.0.1, and holds it"]
    );
    clean(older + &pod("name: done", "10.0.0.1, phase: Succeeded"));
}

#[test]
fn attachments_need_a_pod_and_share_addresses_only_on_one_network() {
    let pods = pod("name: a", "10.0.0.1") + &pod("name: b", "10.0.0.2");
    let with = |spec: &str| {
        let attachment = manifest("PodAttachment", &format!("{spec}, addresses: [10.0.0.1]"));
        codes(&read(attachment + &pods).diagnostics)
    };
    assert_eq!(with("pod: a"), [""; 0]);
    assert_eq!(with("pod: b, network: storage"), [""; 0]);
    assert_eq!(with("pod: b"), ["shared-address"]);
    assert_eq!(with("pod: c"), ["undefined-pod"]);
}

#[test]
fn tenant_peers_and_subjects_need_their_definition() {
    let peer = admin("ingress: [{action: Deny, from: [tenant: NotSame]}]");
    let subject = manifest("AdminNetworkPolicy", "priority: 1, subject: {tenantNamespaces: a}");
    for names in [&[][..], &["a"], &["b"], &["a", "b"], &["b", "default"]] {
        let define =
            |name: &&str| manifest("TenantDefinition", "labels: [x]").replace("default", name);
        for policy in [&peer, &subject] {
            let found = read(names.iter().map(define).collect::<String>() + policy);
            let policy = crate::cluster_policy(&found.cluster);
            let lacking = found.cluster.tenant_definition_for(policy).is_none();
            assert_eq!(codes(&found.diagnostics), vec!["undefined-tenancy"; lacking.into()]);
        }
    }
    assert!(read(peer).has_errors());
}

#[test]
fn each_fault_of_a_tenancy_object_is_reported_once() {
    for (kind, spec, code) in [
        ("TenantDefinition", "labels: []", "missing-field"),
        ("TenantDefinition", "lables: [a]", "unknown-field"),
        ("ClusterDefaultPolicy", "ingress: {withinTenant: Deny}", "missing-field"),
        ("ClusterDefaultPolicy", "egress: {withinUserNamespace: Deny}", "missing-field"),
        ("ClusterDefaultPolicy", "tenancyLabels: a, ingress: {withinTenant: Deny}", "wrong-type"),
    ] {
        assert_eq!(codes(&read(manifest(kind, spec)).diagnostics), [code], "{spec}");
    }
    let renamed = manifest("ClusterDefaultPolicy", "").replace("name: default", "name: other");
    assert_eq!(codes(&read(renamed).diagnostics), ["invalid-value"]);
}
