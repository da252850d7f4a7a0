//! These tests cover domain names as servers in `diff`, `graph`, `explain` and `test`.

use super::*;

const SHOP: &str = "-f ../repository/base";

/// Pods may reach these names on port 443, and nothing else.
fn only(names: &[&str]) -> String {
    let port = json!([{"tcp": {"destinationPort": {"number": 443}}}]);
    let mut egress = vec![json!({"action": "Deny", "to": [{"networks": ["0.0.0.0/0", "::/0"]}]})];
    if !names.is_empty() {
        egress.insert(
            0,
            json!({"action": "Accept", "to": [{"domainNames": names}], "protocols": port}),
        );
    }
    json!({
        "apiVersion": "policy.networking.k8s.io/v1alpha2", "kind": "ClusterNetworkPolicy",
        "metadata": {"name": "names"},
        "spec": {"tier": "Admin", "priority": 1, "subject": {"namespaces": {}}, "egress": egress},
    })
    .to_string()
}

#[test]
fn diff_lists_exactly_the_names_that_a_change_opens_or_closes() {
    let scratch = Scratch::new();
    for (old, new, expected) in [
        (&[][..], &["Files.example.com."][..], &["opens files.example.com"][..]),
        (&["a.example.com"], &["*.example.com"], &["opens *.example.com"]),
        (
            &["*.example.com"],
            &["*.eu.example.com", "example.com"],
            &["opens example.com", "closes *.example.com"],
        ),
        (&["*.example.com", "a.example.com"], &["*.example.com"], &[]),
    ] {
        let old = scratch.file("old.json", only(old));
        let report = feed(&format!("diff {SHOP} --old {old} --new - -o json"), only(new)).json();
        let changes = report["changes"].as_array().unwrap().iter();
        let found = changes.filter(|change| change["client"]["name"] == "web").map(|change| {
            assert_eq!(change["server"]["kind"], "domainName");
            assert_eq!(change["services"]["ports"][0]["first"], 443);
            [&change["change"], &change["server"]["name"]]
                .map(|word| word.as_str().unwrap())
                .join(" ")
        });
        assert_eq!(Vec::from_iter(found), expected);
    }
}

#[test]
fn in_a_graph_a_name_is_a_server_and_never_a_client() {
    let graph = feed(&format!("graph {SHOP} -f - -o json"), only(&["*.example.com"])).json();
    let edges = graph["edges"].as_array().unwrap().iter();
    let ends = edges.map(|edge| json!([edge["client"]["kind"], edge["server"]["name"]]));
    assert_eq!(
        Value::from_iter(ends),
        json!([["namespace", "*.example.com"], ["outside", "shop"]])
    );
}

#[test]
fn explain_and_test_take_a_name_but_no_mistyped_pod_or_address() {
    let scratch = Scratch::new();
    let policy = scratch.file("names.json", only(&["*.example.com"]));
    let input = format!("{SHOP} -f {policy} --pod-cidr 10.244.0.0/16,fd00::/64");
    let lines = "allow shop/web a.example.com tcp/443
                 deny shop/web a.example.com tcp/80
                 deny shop/web example.com tcp/443
                 deny shop/web 203.0.113.7 tcp/443
                 deny shop/web 203.0.113.8 tcp/443";
    feed(&format!("test {input} -"), lines).succeeds();
    let report =
        run(&format!("explain {input} shop/web A.b.example.com. tcp/443 -o json")).succeeds();
    assert_eq!(report.json()["connections"].as_array().unwrap().len(), 2);
    for typo in [
        "shop.db",
        "postgres.shop",
        "10.244.0",
        "none.shop.svc.cluster.local",
        "db-0.postgres.shop.SVC",
        "10-244-0-2.shop.pod",
    ] {
        run(&format!("explain {input} shop/web {typo} tcp/443")).refuses("bad-endpoint");
    }
    run(&format!("explain {input} a.example.com shop/web tcp/443")).refuses("bad-endpoint");
}

#[test]
fn a_name_stands_for_its_known_addresses_and_assumed_answers_open_no_other_line() {
    let scratch = Scratch::new();
    let only_blog = json!({"namespaces": [{"name": "blog", "addresses": ["192.0.2.5"]}]});
    let answer = own("DNSAnswer", "pub.shop", only_blog);
    let policy = scratch.file("names.json", format!("{}\n{answer}", only(&["pub.shop"])));
    let input = format!("{SHOP} -f {policy}");
    run(&format!("explain {input} shop/web pub.shop tcp/443")).exits(0).prints("-> 192.0.2.5 tcp");
    let lines = "allow shop/web pub.shop tcp/443\ndeny shop/web 192.0.2.5 tcp/443";
    feed(&format!("test {input} -"), lines).exits(0);
}
