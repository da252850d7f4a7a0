//! These tests use manifests as a Git repository has them, with workloads and Services but no
//! running pod. They also cover `diff`.

use super::*;

const SHOP: &str = "-f ../repository/base -f ../repository/before.yaml";

fn workload(kind: &str, replicas: &str) -> String {
    let template = "template: {metadata: {labels: {app: web}}, spec: {containers: [{name: a}]}}";
    let version = if kind == "Job" { "batch/v1" } else { "apps/v1" };
    format!(
        "{{apiVersion: {version}, kind: {kind}, metadata: {{name: new, namespace: shop}}, spec: {{{replicas} {template}}}}}"
    )
}

#[test]
fn each_kind_of_workload_stands_for_its_pods_in_reports_and_never_in_flows() {
    for kind in ["Deployment", "StatefulSet", "DaemonSet", "Job"] {
        feed(&format!("explain {SHOP} -f - shop/new shop/db tcp/5432"), workload(kind, ""))
            .succeeds();
        feed(&format!("explain {SHOP} -f - shop/new shop/db icmp"), workload(kind, "")).exits(1);
    }
    feed(
        &format!("test {SHOP} -"),
        "allow shop/backup shop/db tcp/5432\ndeny 192.0.2.7 shop/postgres tcp/15432",
    )
    .succeeds();
    run(&format!("verify {SHOP}")).succeeds().prints("between 3 local pod addresses");
    run(&format!("check {SHOP}")).succeeds();
    let broken = workload("Deployment", "").replace("{app: web}", "[]");
    feed(&format!("check {SHOP} -f -"), &broken).refuses("spec.template.metadata.labels");
    let flows = run("compile -f manifests --node node-1").out;
    assert_eq!(feed("compile -f manifests -f - --node node-1", &broken).succeeds().out, flows);
}

#[test]
fn a_workload_to_itself_is_one_replica_to_another() {
    let closed = format!(
        "{}\n---\n{}",
        workload("Deployment", "replicas: 5,"),
        policy("closed", json!({"podSelector": {}}))
    );
    feed(&format!("explain {SHOP} -f - shop/new shop/new tcp/80"), closed)
        .exits(1)
        .prints("DENIED")
        .prints("Pod shop/new-1");
}

#[test]
fn running_pods_take_the_place_of_stand_ins_and_go_by_their_controller() {
    let mut running = pod("new-5d9-x", "node-1", &["10.0.0.9"]);
    running["metadata"]["labels"]["pod-template-hash"] = "5d9".into();
    running["metadata"]["ownerReferences"] = json!([{"kind": "ReplicaSet", "name": "new-5d9"}]);
    let input = format!("{}\n---\n{running}", workload("Deployment", ""));
    let report = feed(&format!("explain {SHOP} -f - shop/new shop/db tcp/5432 -o json"), input)
        .succeeds()
        .json();
    assert_eq!(
        Vec::from_iter(
            report["connections"]
                .as_array()
                .unwrap()
                .iter()
                .map(|connection| &connection["client"])
        ),
        ["10.0.0.9"]
    );
}

#[test]
fn a_service_leads_to_its_pods_target_port() {
    for name in ["service/shop/postgres", "shop/postgres", "postgres.shop.svc.cluster.local"] {
        run(&format!("explain {SHOP} shop/web {name} tcp/15432"))
            .succeeds()
            .prints("tcp/5432: allowed");
    }
    run(&format!("explain {SHOP} shop/web shop/postgres tcp/5432")).refuses("only [tcp/15432]");
    let service = |selector| {
        json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "s", "namespace": "shop"},
        "spec": {"clusterIP": "10.96.0.5", "selector": selector, "ports": [{"port": 80}]}}).to_string()
    };
    let explain = format!("explain {SHOP} -f - shop/web 10.96.0.5 tcp/80");
    feed(&explain, service(json!({"app": "db"}))).exits(1).prints("Pod shop/db-0");
    feed(&explain, service(json!({"app": "none"}))).refuses("no running pod");
    feed(&explain, service(Value::Null)).refuses("no selector");
}

#[test]
fn diff_names_ends_ports_and_rules_and_a_new_workload() {
    let diff = "diff -f ../repository/base --old ../repository/before.yaml --new ../repository/";
    run(&format!("{diff}before.yaml")).succeeds().prints("0 paths opened, 0 closed");
    let report = run(&format!("{diff}after.yaml -o json")).exits(1).json();
    let [change] = &report["changes"].as_array().unwrap()[..] else { panic!("{report}") };
    assert_eq!(
        change["client"],
        json!({"kind": "workload", "namespace": "shop", "name": "backup"})
    );
    assert_eq!(
        change["services"],
        json!({"ports": [{"protocol": "tcp", "first": 5432, "last": 5432}], "portless": false})
    );
    assert_eq!(
        json!([change["change"], change["causes"][0]["old"]["rule"]["index"]]),
        json!(["closes", 1])
    );
    feed(&format!("{diff}before.yaml --new -"), workload("Job", ""))
        .exits(1)
        .prints("opens shop/new -> shop/db: tcp/5432\n    was not there");
}

#[test]
fn an_edited_template_gets_stand_ins_beside_its_old_pods() {
    let scratch = Scratch::new();
    let live = scratch.file("live.json", pod("new-1", "node-1", &["10.0.0.9"]));
    let old = scratch.file("old.yaml", workload("Deployment", ""));
    let edited = workload("Deployment", "").replace("app: web", "app: front");
    feed(&format!("diff {SHOP} -f {live} --old {old} --new -"), edited).exits(1);
}

#[test]
fn ordinals_and_generated_names_count_and_what_is_left_out_is_warned_of() {
    let explain = |client| format!("explain {SHOP} -f - {client} shop/db tcp/5432");
    feed(&explain("shop/new-6"), workload("StatefulSet", "replicas: 2, ordinals: {start: 5},"))
        .succeeds();
    feed(&explain("shop/new"), workload("Job", "").replace("name: new", "generateName: new-"))
        .succeeds();
    let twice = format!(
        "{}\n---\n{}",
        workload("Job", ""),
        workload("Job", "").replace("app: web", "app: web, a: b")
    );
    let ipv6 = policy(
        "p",
        json!({"podSelector": {}, "ingress": [{"from": [{"ipBlock": {"cidr": "::/0"}}]}]}),
    );
    for (input, warning) in [
        (workload("StatefulSet", "replicas: 65,"), "first 64"),
        (twice, "differs"),
        (ipv6.to_string(), "IPv6"),
    ] {
        feed(&explain("shop/web"), input).exits(0).reports(warning);
    }
}

#[test]
fn a_target_port_of_zero_is_the_services_own() {
    let service = "{apiVersion: v1, kind: Service, metadata: {name: plain, namespace: shop},
                    spec: {selector: {app: db}, ports: [{port: 5432, targetPort: 0}]}}";
    feed(&format!("explain {SHOP} -f - shop/backup service/shop/plain tcp/5432"), service)
        .succeeds();
}

#[test]
fn a_key_that_a_workload_repeats_is_reported_once() {
    let twice = workload("Deployment", "").replace("kind:", "apiVersion: apps/v1, kind:");
    let run = feed(&format!("check {SHOP} -f -"), twice).exits(2);
    assert_eq!(run.err.matches("this key appears twice").count(), 1, "{}", run.err);
}

#[test]
fn other_kinds_with_a_pod_template_are_workloads_too() {
    let explain = format!("explain {SHOP} -f - shop/new shop/db tcp/5432");
    for (version, kind) in [
        ("apps/v1", "ReplicaSet"),
        ("v1", "ReplicationController"),
        ("argoproj.io/v1alpha1", "Rollout"),
    ] {
        let manifest = workload(kind, "").replace("apps/v1", version);
        feed(&explain, &manifest).succeeds();
        let owned = manifest.replace("name: new", "name: new, ownerReferences: [{name: web}]");
        feed(&explain, owned).refuses("unknown-pod");
    }
    let odd = workload("Thing", "replicas: auto,").replace("apps/v1", "example.com/v1");
    feed(&format!("graph {SHOP} -f -"), odd).exits(0).reports("warning[wrong-type]");
}

#[test]
fn a_host_network_pod_with_an_address_hides_no_stand_in() {
    let mut pod = pod("static", "node-1", &["192.0.2.1"]);
    pod["spec"]["hostNetwork"] = true.into();
    feed(&format!("verify {SHOP} -f -"), pod.to_string()).exits(0).prints("between 3 local pod");
}

#[test]
fn a_selector_that_names_a_custom_resource_may_be_for_its_operators_pods() {
    let resource = |namespace| {
        let metadata = json!({"namespace": namespace, "name": "main"});
        json!({"apiVersion": "kafka.strimzi.io/v1beta2", "kind": "Kafka", "metadata": metadata})
    };
    for (namespace, labels, status) in [
        ("shop", json!({"strimzi.io/pool": "brokers"}), 0),
        ("shop", json!({"app": "main-broker"}), 0),
        ("shop", json!({"app": "kafka"}), 0),
        ("shop", json!({"app": "wbe"}), 1),
        ("blog", json!({"app": "main-broker"}), 1),
    ] {
        let selector = json!({"matchLabels": labels});
        let as_peer = json!({"podSelector": {"matchLabels": {"app": "db"}}, "ingress": [{"from": [{"podSelector": selector}]}]});
        for spec in [json!({"podSelector": selector}), as_peer] {
            let input = lines([resource(namespace), policy("kafka", spec)]);
            feed(&format!("check {SHOP} -f -"), input).exits(status);
        }
    }
}

#[test]
fn a_custom_resource_that_is_named_after_a_workload_excuses_no_typo() {
    let metadata = json!({"namespace": "shop", "name": "web"});
    let certificate =
        json!({"apiVersion": "cert-manager.io/v1", "kind": "Certificate", "metadata": metadata});
    let typo = policy("typo", json!({"podSelector": {"matchLabels": {"app": "web-frontned"}}}));
    feed(&format!("check {SHOP} -f -"), lines([certificate, typo])).exits(1);
}

#[test]
fn replicas_that_policy_treats_alike_are_judged_and_shown_once() {
    let replicas =
        (0..200).map(|index| pod(&format!("web-{index}"), "node-1", &[&format!("10.0.0.{index}")]));
    let from = json!([{"ipBlock": {"cidr": "10.0.0.0/24", "except": ["10.0.0.7/32"]}}]);
    let input = lines(
        replicas.chain([policy("all", json!({"podSelector": {}, "ingress": [{"from": from}]}))]),
    );
    let explain = "explain -f - shop/web shop/web tcp/80";
    let text =
        feed(explain, &input).exits(1).prints("10.0.0.7 -> 10.0.0.0 tcp/80: denied, like 198 more");
    assert!(text.out.lines().count() < 40, "{}", text.out);
    let report = feed(&format!("{explain} -o json"), &input).json();
    let counts = report["connections"].as_array().unwrap().iter().map(|entry| &entry["count"]);
    assert_eq!(Vec::from_iter(counts), [199, 199 * 199]);
}

#[test]
fn a_service_without_a_selector_leads_to_the_ready_endpoints_of_its_slices() {
    let service = json!({
        "apiVersion": "v1", "kind": "Service", "metadata": {"namespace": "shop", "name": "own"},
        "spec": {"clusterIP": "10.96.0.9", "ports": [{"name": "a", "port": 80}, {"name": "b", "port": 81}]},
    });
    for (first_is_ready, server) in [(true, "192.0.2.1"), (false, "192.0.2.2")] {
        let slice = json!({
            "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice",
            "metadata": {"namespace": "shop", "name": "x", "labels": {"kubernetes.io/service-name": "own"}},
            "ports": [{"name": "b", "port": 8081}, {"name": "a", "port": 8080}],
            "endpoints": [
                {"addresses": ["192.0.2.1"], "conditions": {"ready": first_is_ready}},
                {"addresses": ["192.0.2.2"], "conditions": {"ready": false, "terminating": true}},
            ],
        });
        let explain = format!("explain {SHOP} -f - shop/web 10.96.0.9 tcp/80 -o json");
        let report = feed(&explain, lines([service.clone(), slice])).succeeds().json();
        let found = report["connections"].as_array().unwrap().iter();
        let found = found.map(|entry| json!([entry["server"], entry["service"]]));
        assert_eq!(Value::from_iter(found), json!([[server, "tcp/8080"]]));
    }
}
