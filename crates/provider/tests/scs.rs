//! Each requirement of scs-0126 is met by the example, and broken by one edit of it.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use tenantflow_cluster::read::Reader;
use tenantflow_cluster::{Cluster, Kind};
use tenantflow_provider::scs::{Outcome, check};
use tenantflow_testkit::example::{edit, key, provider_network};

fn unmet(cluster: &Cluster, is_public: bool) -> BTreeSet<&'static str> {
    let findings = check(cluster, is_public).into_iter();
    findings
        .filter(|finding| matches!(finding.outcome, Outcome::Unmet(_)))
        .map(|finding| finding.requirement)
        .collect()
}

/// The platform's part of the example, with nothing allocated yet.
fn platform() -> Cluster {
    let kinds = [
        Kind::Namespace,
        Kind::Node,
        Kind::TenantDefinition,
        Kind::ProviderNetwork,
        Kind::SubnetPool,
    ];
    provider_network()
        .objects()
        .filter(|object| kinds.contains(&object.key().kind))
        .cloned()
        .collect()
}

#[track_caller]
fn breaks(kind: Kind, name: &str, spec: Value, requirements: &[&str]) {
    let mut cluster = platform();
    edit(&mut cluster, kind, name, json!({"spec": spec}));
    assert_eq!(Vec::from_iter(unmet(&cluster, false)), requirements);
}

fn public() -> Value {
    json!(platform().get(&key(Kind::ProviderNetwork, "public")))["spec"].take()
}

#[test]
fn the_example_conforms_for_each_tenant() {
    for cluster in [provider_network(), platform()] {
        assert_eq!((unmet(&cluster, false).len(), check(&cluster, false).len()), (0, 2 * 11));
    }
}

#[test]
fn there_is_one_default_network_and_it_is_external() {
    let network = Kind::ProviderNetwork;
    breaks(network, "public", json!({"isDefault": false}), &["one-default-network"]);
    let mut second = public();
    second["segmentationID"] = 7.into();
    breaks(network, "second", second.clone(), &["one-default-network"]);
    let shared = json!({"grants": [{"tenant": "*", "access": ["Shared"]}]});
    breaks(network, "public", shared, &["default-is-external", "one-default-ipv6-pool"]);
    (second["isDefault"], second["grants"][0]["tenant"]) = (false.into(), "*".into());
    breaks(network, "second", second, &["only-default-network"]);

    let mut cluster = platform();
    edit(
        &mut cluster,
        Kind::Namespace,
        "wiki",
        json!({"metadata": {"labels": {"tenant": "green"}}}),
    );
    let failing = check(&cluster, false)
        .into_iter()
        .filter(|finding| matches!(finding.outcome, Outcome::Unmet(_)));
    assert_eq!(
        Vec::from_iter(failing.map(|finding| finding.tenant.to_string())),
        ["tenant=green"; 2]
    );
}

#[test]
fn a_shared_default_has_port_security_and_addresses() {
    breaks(
        Kind::ProviderNetwork,
        "public",
        json!({"portSecurity": false}),
        &["shared-port-security"],
    );
    breaks(Kind::ProviderNetwork, "public", json!({"portQuota": 0}), &["shared-addresses"]);
    let external = json!({"portSecurity": false, "portQuota": 0, "grants": [{"tenant": "*", "access": ["External"]}]});
    breaks(Kind::ProviderNetwork, "public", external, &[]);
}

#[test]
fn one_default_pool_has_a_64_for_each_tenant() {
    let pool = Kind::SubnetPool;
    breaks(pool, "public-ipv6", json!({"isDefault": false}), &["one-default-ipv6-pool"]);
    breaks(
        pool,
        "second",
        json!({"network": "public", "prefixes": ["2001:db8:200::/56"], "isDefault": true}),
        &["one-default-ipv6-pool"],
    );
    for spec in [
        json!({"quota": 0}),
        json!({"prefixLength": 80}),
        json!({"prefixes": ["2001:db8:100::/64"]}),
    ] {
        breaks(pool, "public-ipv6", spec, &["ipv6-prefix"]);
    }
    breaks(pool, "public-ipv6", json!({"prefixes": ["2001:db8:100::/63"]}), &[]);
}

#[test]
fn ipv4_brings_a_floating_address_and_at_most_one_default_pool() {
    breaks(Kind::ProviderNetwork, "public", json!({"floatingIPQuota": 0}), &["floating-ip"]);
    // Each of the two tenants also needs a gateway address.
    for (end, requirements) in [("203.0.113.12", &["floating-ip"][..]), ("203.0.113.13", &[])] {
        let mut spec = public();
        spec["subnets"][0]["allocationPools"][0]["end"] = end.into();
        breaks(Kind::ProviderNetwork, "public", spec, requirements);
    }
    for (is_default, requirements) in [(false, &["one-default-ipv4-pool"][..]), (true, &[])] {
        breaks(
            Kind::SubnetPool,
            "ipv4",
            json!({"network": "public", "prefixes": ["192.0.2.0/24"], "isDefault": is_default}),
            requirements,
        );
    }
    breaks(
        Kind::ProviderNetwork,
        "public",
        json!({"subnets": [public()["subnets"][1]], "floatingIPQuota": 0}),
        &["ipv4-offered"],
    );
}

#[test]
fn a_public_cloud_has_public_addresses() {
    for (ipv4, ipv6, pool, is_met) in [
        ("11.0.0.", "2a00:1::", "2a00:1:100::", true),
        ("203.0.113.", "2a00:1::", "2a00:1:100::", false),
        ("100.64.0.", "2a00:1::", "2a00:1:100::", false),
        ("11.0.0.", "fd00:1::", "2a00:1:100::", false),
        ("11.0.0.", "2a00:1::", "2001:db8:100::", false),
    ] {
        let text =
            json!(platform()).to_string().replace("203.0.113.", ipv4).replace("2001:db8::", ipv6);
        let mut reader = Reader::default();
        reader.read("in", text.replace("2001:db8:100::", pool).as_bytes());
        assert_eq!(
            Vec::from_iter(unmet(&reader.finish().cluster, true)),
            &["public-addresses"][usize::from(is_met)..]
        );
    }
}
