//! These tests run `explain` and `test`. They check the verdicts, and that each names its deciding
//! rule and where that was written.

use super::*;

/// Two dual-stack pods, of which `b` admits only `blocks`.
fn dual_stack(blocks: &[&str]) -> String {
    let from: Value = blocks.iter().map(|cidr| json!({"ipBlock": {"cidr": cidr}})).collect();
    lines([
        pod("a", "n1", &["10.0.0.1", "fd00::1"]),
        pod("b", "n1", &["10.0.0.2", "fd00::2"]),
        policy("blocks", json!({"podSelector": {}, "ingress": [{"from": from}]})),
    ])
}

#[test]
fn explain_names_the_deciding_rule_its_owner_and_line() {
    let run = run("explain -f manifests shop/web shop/db tcp/5432").succeeds();
    assert!(run.out.starts_with("ALLOWED: shop/web -> shop/db tcp/5432\n"));
    let run = run.prints("Namespace  accepted by NetworkPolicy shop/db, ingress rule 0");
    run.prints("owner: namespace shop, at manifests/policy.yaml:41");
}

#[test]
fn explain_shows_exemptions_and_the_default() {
    let outside = run("explain -f manifests 192.0.2.7 shop/web icmp").succeeds();
    outside.prints("egress: allowed, as the address is not a pod's").prints("Default    accepted");
    run("explain -f manifests 192.168.0.1 shop/db tcp/22").succeeds().prints("the pod's own node");
}

#[test]
fn families_are_merged_when_they_agree_and_any_denial_is_status_1() {
    let explain = |blocks| feed("explain -f - shop/a shop/b tcp/80", dual_stack(blocks));
    let agreeing = explain(&["0.0.0.0/0", "::/0"]).exits(0);
    let both = "10.0.0.1 -> 10.0.0.2 tcp/80: allowed\n  fd00::1 -> fd00::2 tcp/80: allowed\n";
    assert_eq!(agreeing.prints(both).out.matches("ingress to").count(), 1);
    let split = explain(&["0.0.0.0/0"]).exits(1);
    assert!(split.out.starts_with("PARTLY DENIED: shop/a -> shop/b tcp/80\n\n  fd00::1"));
    assert_eq!(split.out.matches("ingress to").count(), 2);
}

#[test]
fn explain_as_json() {
    let report = run("explain -f manifests 192.0.2.7 shop/db udp/53 -o json").exits(1).json();
    let rule = json!({
        "policy": {"kind": "NetworkPolicy", "namespace": "shop", "name": "db"},
        "side": "ingress", "tier": "Namespace",
        "rule": "isolation", "index": null, "name": null, "audit": null, "owner": "namespace",
        "position": {"file": "manifests/policy.yaml", "line": 32, "column": 1},
    });
    let connection = json!({
        "count": 1,
        "network": "default",
        "request": null, "via": [], "client": "192.0.2.7", "server": "10.244.1.6", "service": "udp/53",
        "allowed": false, "rejected": false,
        "egress": {"allowed": true, "pod": null, "exempt": "not-a-pod", "tiers": [], "wouldDeny": false, "suspensions": []},
        "ingress": {
            "allowed": false, "exempt": null, "wouldDeny": false, "suspensions": [],
            "pod": {"kind": "Pod", "namespace": "shop", "name": "db"},
            "tiers": [
                {"tier": "Admin", "outcome": "no-match", "rules": [], "audited": null},
                {"tier": "Deny", "outcome": "no-match", "rules": [], "audited": null},
                {"tier": "Namespace", "outcome": "isolated", "rules": [rule], "audited": null},
            ],
        },
    });
    assert_eq!(report, json!({"allowed": false, "connections": [connection], "counts": null}));
}

#[test]
fn explain_refuses_ends_and_services_that_mean_nothing() {
    let both = run("explain -f manifests shop/wbe db tcp/80");
    both.refuses("did you mean \"shop/web\"?").reports("did you mean \"shop/db\"?");
    run("explain -f manifests fd00::1 shop/db tcp/80").refuses("no IP family in common");
    run("explain -f manifests shop/web shop/db tcp").refuses("needs a port");
}

#[test]
fn test_counts_all_files_and_explains_each_miss() {
    let wrong = "deny shop/web shop/db tcp/5432\n\nallow blog/web shop/db tcp/5432\n";
    let run = feed("test -f manifests two-tenants.expect -", wrong).exits(1);
    run.prints("MISS <stdin>:1: expected `deny shop/web shop/db tcp/5432`, but it is allowed")
        .prints("accepted by NetworkPolicy shop/db, ingress rule 0")
        .prints("MISS <stdin>:3: expected `allow blog/web shop/db tcp/5432`, but it is denied")
        .prints("11 passed, 2 failed");
}

#[test]
fn a_miss_as_json_has_only_the_family_at_fault() {
    let scratch = Scratch::new();
    let file = scratch.file("a.expect", "allow shop/a shop/b tcp/80");
    let report = feed(&format!("test -f - {file} -o json"), dual_stack(&["::/0"])).exits(1).json();
    assert_eq!((&report["passed"], &report["failed"]), (&json!(0), &json!(1)));
    let miss = &report["misses"][0];
    assert_eq!((&miss["expected"], &miss["position"]["line"]), (&json!("allow"), &json!(1)));
    assert_eq!(miss["connections"].as_array().unwrap().len(), 1);
    assert_eq!(miss["connections"][0]["client"], "10.0.0.1");
}

#[test]
fn a_bad_or_empty_expect_file_is_an_error_even_when_keeping_going() {
    let test = "test -f manifests --keep-going two-tenants.expect -";
    feed(test, "# to do\n").refuses("<stdin> expects nothing");
    let two = feed(test, "permit shop/web shop/db tcp/1\nallow shop/wbe shop/db tcp/1\n");
    two.refuses("neither allow nor deny").reports("<stdin>:2:7").reports("2 errors");
    run("test -f manifests lost.expect").refuses("cannot read lost.expect");
    run("test -f manifests").refuses("<FILE>");
    run("test -f - -").refuses("only once");
}

#[test]
fn an_ipv4_mapped_address_is_the_address_that_it_maps() {
    run("explain -f manifests ::ffff:10.244.1.7 ::ffff:10.244.1.6 tcp/5432")
        .exits(1)
        .prints("blog/web");
}

#[test]
fn a_service_that_leads_back_to_its_client_is_judged_by_all_but_isolation() {
    let mut own = pod("a", "n1", &["10.0.0.1"]);
    own["metadata"]["labels"] = json!({"app": "a"});
    let service = json!({
        "apiVersion": "v1", "kind": "Service", "metadata": {"name": "own", "namespace": "shop"},
        "spec": {"selector": {"app": "a"}, "ports": [{"port": 80}, {"port": 81}]},
    });
    let port = json!({"portNumber": {"protocol": "TCP", "port": 81}});
    let deny = json!({"action": "Deny", "from": [{"namespaces": {}}], "ports": [port]});
    let admin = json!({
        "apiVersion": "policy.networking.k8s.io/v1alpha1", "kind": "AdminNetworkPolicy",
        "metadata": {"name": "closed"},
        "spec": {"priority": 1, "subject": {"namespaces": {}}, "ingress": [deny]},
    });
    let input = lines([own, service, admin, policy("shut", json!({"podSelector": {}}))]);
    let explain = |server: &str| feed(&format!("explain -f - shop/a {server}"), input.clone());
    explain("service/shop/own tcp/80").exits(0).prints("a Service turns it back");
    explain("service/shop/own tcp/81").exits(1).prints("denied by AdminNetworkPolicy closed");
    explain("shop/a tcp/81").exits(0).prints("the pod connects to its own address");
}
