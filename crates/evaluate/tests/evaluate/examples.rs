//! The examples of docs/reference/policy.md do what it says.

use tenantflow_cluster::read::Reader;

use super::*;

/// The examples at these places in the page, with namespaces that suit them.
fn examples(places: &[usize]) -> Cluster {
    let page = include_str!("../../../../docs/reference/policy.md");
    let blocks: Vec<_> = page.split("```").filter_map(|block| block.strip_prefix("yaml")).collect();
    assert_eq!(blocks.len(), 4, "each example needs a test");
    let mut reader = Reader::default();
    for &place in places {
        reader.read("policy.md", blocks[place].as_bytes());
    }
    let manifests = reader.finish();
    assert!(!manifests.has_errors(), "{:?}", manifests.diagnostics);

    let mut cluster = cluster([
        Namespace::new("red", [("team", "red")]).into(),
        Namespace::new("red2", [("team", "red")]).into(),
        Namespace::new("blue", [("team", "blue")]).into(),
        Namespace::new("kube-system", [("system", "yes")]).into(),
        pod("kube-system", "dns", "10.9.0.2").with_labels([("k8s-app", "kube-dns")]).into(),
    ]);
    cluster.extend(manifests.cluster.objects().cloned());
    cluster
}

#[test]
fn hard_tenancy_needs_the_exception_for_dns() {
    let reaches = |places| admitted(&examples(places), &["red/web"], "kube-system/dns").len();
    assert_eq!([reaches(&[0]), reaches(&[0, 1])], [0, 1]);
}

#[test]
fn a_tenant_rule_passes_internal_traffic() {
    let mut cluster = examples(&[2]);
    cluster.insert(blanket("later", PlatformTier::Admin, 101, Action::Deny));
    assert_eq!(admitted(&cluster, &["red2/web", "blue/web"], "red/db"), ["red2/web"]);
}

#[test]
fn the_default_policy_lets_a_namespace_admit_its_tenant_only() {
    let (mut cluster, clients) = (examples(&[3]), ["red/web", "red2/web", "blue/web"]);
    assert_eq!(admitted(&cluster, &clients, "red/db"), clients[..1]);
    cluster.insert(isolating("np", [admit_all()]));
    assert_eq!(admitted(&cluster, &clients, "red/db"), clients[..2]);
}
