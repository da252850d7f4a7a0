//! These tests run `check` on good and bad input. They check its diagnostics, its exit status and
//! its JSON.

use super::*;

#[test]
fn tenancy_without_a_pod_cidr_is_a_warning() {
    run("check -f manifests").exits(0).prints("14 objects, 1 warning").reports("--pod-cidr");
    run("check -f manifests --pod-cidr 10.244.0.0/16").succeeds();
    let soft = example("manifests/policy.yaml").replace("Type: Hard", "Type: Soft");
    feed("check -f manifests/cluster.yaml -f -", soft).exits(0).reports("no-pod-cidr");
    for spec in [
        json!({"podCIDRs": ["10.244.9.0/24"]}),
        json!({"podCIDR": "10.244.9.0/24", "podCIDRs": []}),
    ] {
        let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "node-9"}, "spec": spec});
        feed("check -f manifests -f -", node.to_string()).succeeds();
        feed("explain -f manifests -f - 10.244.9.9 blog/web tcp/80", node.to_string()).exits(1);
    }
}

#[test]
fn a_named_file_with_no_document_is_an_error() {
    let scratch = Scratch::new();
    for text in
        ["", "\n", "\u{feff}", "# exported\n", "---\n", "---\n# none\n---\n", "null\n", "{}"]
    {
        let file = scratch.file("exported.yaml", text);
        for flag in ["", " --keep-going"] {
            run(&format!("compile -f manifests -f {file} --node node-1{flag}"))
                .refuses("error[empty-file]")
                .reports("exported.yaml");
        }
        feed("check -f manifests -f -", text).refuses("<stdin> holds no document");
        run(&format!("check -f manifests -f {}", scratch.0.path().display())).exits(0);
    }
    for text in [
        "[]",
        r#"{"apiVersion": "v1", "kind": "List", "items": []}"#,
        "{apiVersion: v1, kind: Secret}",
    ] {
        feed("check -f manifests -f -", text).exits(0);
    }
}

#[test]
fn an_error_is_status_2_even_when_keeping_going() {
    let bad =
        lines([policy("p", json!({"podSelector": {}, "ingress": [{"ports": [{"port": 0}]}]}))]);
    feed("check -f manifests -f -", &bad).refuses("spec.ingress[0].ports[0].port");
    feed("check -f manifests -f - --keep-going", &bad).refuses("spec.ingress[0].ports[0].port");
}

#[test]
fn limits_and_layouts_need_no_node() {
    feed("check -f -", lines(too_many_definitions())).refuses("too many tenant comparisons");
    feed("check -f manifests --layout -", "{\"tables\": [20]}").refuses("bad layout");
}

#[test]
fn a_node_adds_its_ports() {
    let shared = lines([attachment("web", 7), attachment("db", 7)]);
    feed("check -f manifests -f - --node node-2", &shared).exits(0);
    feed("check -f manifests -f - --node node-1", &shared).refuses("port-conflict");
}

#[test]
fn json_lists_the_diagnostics() {
    let bad = example("manifests/policy.yaml").replace("tenancyType", "tenancyTyp");
    let report = feed("check -f manifests/cluster.yaml -f - -o json", bad).exits(2).json();
    let diagnostic = json!({
        "severity": "error", "code": "unknown-field", "message": "unknown field",
        "help": "did you mean `tenancyType`?", "field": "spec.tenancyTyp",
        "object": {"kind": "TenantDefinition", "namespace": null, "name": "default"},
        "position": {"file": "<stdin>", "line": 8, "column": 3},
    });
    assert_eq!(
        report,
        json!({"valid": false, "diagnostics": [diagnostic], "findings": [], "suspensions": [], "costs": report["costs"]})
    );
    let good = run("check -f manifests/cluster.yaml -o json").succeeds().json();
    assert_eq!(
        good,
        json!({"valid": true, "diagnostics": [], "findings": [], "suspensions": [], "costs": []})
    );
}
