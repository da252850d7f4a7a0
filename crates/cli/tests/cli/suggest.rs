//! These tests give `suggest` a log, and hold what it prints against `test`.

use super::*;

const CLUSTER: &str = "
{apiVersion: v1, kind: Namespace, metadata: {name: shop, labels: {team: red}}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: blog, labels: {team: blue}}}
---
{apiVersion: v1, kind: Node, metadata: {name: node-1}, spec: {podCIDRs: [10.244.0.0/24]}}
";

/// The pods `shop/web-old`, `shop/web-new`, `shop/canary`, `shop/db`, `shop/bare` and `blog/reader`, and these objects.
fn cluster(scratch: &Scratch, objects: impl IntoIterator<Item = Value>) -> String {
    let pods = [
        ("shop", "web-old", "web", json!({"app": "web", "track": "stable", "version": "1"})),
        ("shop", "web-new", "web", json!({"app": "web", "track": "stable", "version": "2"})),
        ("shop", "canary", "canary", json!({"app": "web", "track": "canary"})),
        ("shop", "db", "db", json!({"app": "db", "pod-template-hash": "5d8f7", "tier": "data"})),
        ("shop", "bare", "bare", json!({})),
        ("blog", "reader", "reader", json!({"app": "reader"})),
    ];
    let pods = pods.into_iter().zip(1..).map(|((namespace, name, workload, labels), host)| {
        let mut pod = pod(name, "node-1", &[&format!("10.244.0.{host}")]);
        let annotations = json!({"tenantflow.dev/workload": workload});
        pod["metadata"] = json!({"namespace": namespace, "name": name, "labels": labels, "annotations": annotations});
        pod
    });
    format!(
        "-f {} -f {}",
        scratch.file("cluster.yaml", CLUSTER),
        scratch.file("more.json", lines(pods.chain(objects)))
    )
}

/// A line of the log. An end is `NAMESPACE/POD` or an address.
fn line(client: &str, server: &str, service: &str, side: &str, tier: &str) -> Value {
    let [client, server] = [client, server].map(|end| match end.split_once('/') {
        Some((namespace, name)) => {
            ("10.244.0.99", json!({"kind": "Pod", "namespace": namespace, "name": name}))
        }
        None => (end, Value::Null),
    });
    let policy = json!({"kind": "NetworkPolicy", "namespace": "shop", "name": "shut"});
    json!({
        "time": "", "node": "node-1", "client": client.0, "clientPod": client.1, "server": server.0, "serverPod": server.1,
        "service": service, "established": false, "audit": true, "cookie": "0x1",
        "rule": {"policy": policy, "side": side, "tier": tier, "rule": "isolation", "owner": "namespace"},
    })
}

fn holds(scratch: &Scratch, input: &str, suggested: &str, expectations: &str) {
    let policies = scratch.file("suggested.yaml", suggested);
    feed(&format!("test {input} -f {policies} -"), expectations).succeeds();
}

#[test]
fn each_workload_gets_one_policy_by_lasting_labels() {
    let scratch = Scratch::new();
    let input =
        cluster(&scratch, [policy("shut", json!({"podSelector": {}, "policyTypes": ["Ingress"]}))]);
    let log = [
        ("shop/web-old", "shop/db", "tcp/5432"),
        ("shop/web-7c9d6f5b8-x7k2p", "shop/db", "tcp/5433"),
        ("blog/reader", "shop/web-new", "tcp/80"),
        ("192.0.2.6", "shop/web-old", "tcp/80"),
        ("192.0.2.7", "shop/web-old", "tcp/80"),
        ("blog/reader", "shop/db", "icmp"),
    ];
    let log =
        lines(log.map(|(client, server, service)| {
            line(client, server, service, "ingress", "Namespace")
        }));
    let untidy = format!(
        "\u{feff}INFO the agent is ready\n{}",
        log.replace("{\"audit", "[pod/agent] {\"audit")
    )
    .replace('\n', "\r\n");
    let suggested = feed(&format!("suggest {input} -"), &log)
        .exits(0)
        .prints("192.0.2.6/31")
        .prints("endPort: 5433")
        .reports("shop/web is selected by \"track\"")
        .out;
    assert_eq!(feed(&format!("suggest {input} -"), untidy).exits(0).out, suggested);
    let count = |text| suggested.matches(text).count();
    assert_eq!(
        ["kind: NetworkPolicy", "kind: AllowPolicy", "10.244.", "version:", "hash", "tier"]
            .map(count),
        [2, 1, 0, 0, 0, 0],
        "{suggested}"
    );
    let expectations = "allow shop/web-new shop/db tcp/5433\ndeny shop/web-new shop/db tcp/5434\ndeny shop/canary shop/db tcp/5432\n\
         allow blog/reader shop/web-old tcp/80\ndeny 192.0.2.8 shop/web-old tcp/80\nallow blog/reader shop/db icmp\n\
         deny blog/reader shop/db icmp/13\n";
    holds(&scratch, &input, &suggested, expectations);
    let again = format!("suggest {input} -f {} -", scratch.file("applied.yaml", suggested));
    assert_eq!(feed(&again, log).exits(0).reports("nothing to suggest").out, "");
}

#[test]
fn it_isolates_no_pod_whose_other_connections_the_log_would_not_show() {
    let scratch = Scratch::new();
    let input = cluster(
        &scratch,
        [own("TenantDefinition", "default", json!({"labels": ["team"], "tenancyType": "Soft"}))],
    );
    // The client's side denied it, so the log has no line of the server's for it.
    let log = [
        line("blog/reader", "shop/db", "tcp/5432", "egress", "Baseline"),
        line("shop/db", "blog/reader", "udp/53", "egress", "Baseline"),
    ];
    let suggested = feed(&format!("suggest {input} -"), lines(log)).succeeds().out;
    let expectations = "allow blog/reader shop/db tcp/5432\ndeny blog/reader shop/db tcp/22\nallow shop/web-old shop/db tcp/22\n";
    holds(&scratch, &input, &suggested, expectations);
}

#[test]
fn an_audit_can_go_on_after_its_suggestions_are_applied() {
    let scratch = Scratch::new();
    let mut audit = policy("shut", json!({"podSelector": {}, "policyTypes": ["Ingress"]}));
    audit["metadata"]["annotations"] = json!({"tenantflow.dev/mode": "Audit"});
    let input = cluster(&scratch, [audit]);
    let log = lines([line("blog/reader", "shop/db", "tcp/5432", "ingress", "Namespace")]);
    let closing = feed(&format!("suggest {input} -"), &log).exits(0).reports("ends the audit").out;
    holds(&scratch, &input, &closing, "deny blog/reader shop/db tcp/22");
    let going_on = feed(&format!("suggest --keep-auditing {input} -"), &log).exits(0).out;
    holds(&scratch, &input, &going_on, "allow blog/reader shop/db tcp/22");
    let again = format!("suggest {input} -f {} -", scratch.file("applied.yaml", going_on));
    feed(&again, log).exits(0).reports("nothing to suggest");
}

#[test]
fn pods_without_a_controller_are_told_apart_and_usual_labels_come_first() {
    let scratch = Scratch::new();
    let pods = [
        ("api", json!({"app": "api"})),
        ("debug", json!({"app": "api", "role": "debug"})),
        ("mail-in", json!({"app": "mail", "component": "in", "commit": "9f3c2a1"})),
        ("mail-out", json!({"app": "mail", "component": "out"})),
        ("post-in", json!({"app": "post", "component": "in"})),
    ];
    let pods = pods.into_iter().zip(20..).map(|((name, labels), host)| {
        let mut pod = pod(name, "node-1", &[&format!("10.244.0.{host}")]);
        pod["metadata"] = json!({"namespace": "shop", "name": name, "labels": labels});
        pod
    });
    let selector = json!({"matchExpressions": [{"key": "role", "operator": "DoesNotExist"}]});
    let shut = policy("shut", json!({"podSelector": selector, "policyTypes": ["Ingress"]}));
    let input = cluster(&scratch, pods.chain([shut]));
    let log = [("shop/debug", "shop/db", "tcp/22"), ("shop/mail-in", "shop/api", "tcp/80")];
    let log = log.map(|(from, to, service)| line(from, to, service, "ingress", "Namespace"));
    let suggested = feed(&format!("suggest {input} -"), lines(log)).exits(0).out;
    assert!(!suggested.contains("commit"), "{suggested}");
    let expectations = "allow shop/debug shop/db tcp/22\ndeny shop/api shop/db tcp/22\n\
        allow shop/mail-in shop/api tcp/80\ndeny shop/mail-out shop/api tcp/80\nallow shop/db shop/debug tcp/9";
    holds(&scratch, &input, &suggested, expectations);
}

#[test]
fn what_it_cannot_admit_is_reported_and_a_damaged_log_is_refused() {
    let scratch = Scratch::new();
    let suggest = format!("suggest {} -", cluster(&scratch, []));
    for (client, service, tier, warning) in [
        ("blog/reader", "tcp/80", "Admin", "the Admin tier"),
        ("blog/reader", "ip/47", "Namespace", "cannot name this protocol"),
        ("10.244.0.77", "tcp/80", "Namespace", "a pod's address"),
        ("blog/unheard-of", "tcp/80", "Namespace", "neither it nor its workload"),
        ("shop/web-migrate-x7k2p", "tcp/80", "Namespace", "neither it nor its workload"),
        ("blog/reader", "tcp/0", "Namespace", "cannot name port 0"),
        ("blog/reader", "icmp/3/1", "Namespace", "open an exchange"),
        ("shop/bare", "tcp/80", "Namespace", "no lasting label"),
    ] {
        let run = feed(&suggest, lines([line(client, "shop/db", service, "ingress", tier)]));
        assert_eq!(run.exits(0).reports(warning).out, "");
    }
    let whole = line("blog/reader", "shop/db", "tcp/80", "ingress", "Namespace").to_string();
    feed(&suggest, format!("{whole}\n{}", &whole[..50])).refuses("no line of `log -o json`");
    feed(&suggest, "").exits(0).reports("is empty");
    let mut forgotten = line("blog/reader", "shop/db", "tcp/80", "ingress", "Namespace");
    forgotten["rule"] = Value::Null;
    feed(&suggest, lines([forgotten])).exits(0).reports("no longer knew its rule");
    feed(&suggest, "12:00 denied blog/reader -> shop/db tcp/80").refuses("no line of JSON");
}
