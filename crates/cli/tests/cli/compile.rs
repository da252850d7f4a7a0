//! These tests run `compile`. They also cover the flags that all commands share, such as `-f` and
//! `--keep-going`.

use tenantflow_testkit::ovs::Switch;

use super::*;

const COMPILE: &str = "compile -f manifests --node node-1";

#[test]
fn folders_files_and_standard_input_give_the_same_bytes() {
    let folder = run(COMPILE).succeeds().prints("# NetworkPolicy shop/db, ingress isolation");
    let files = "compile -f manifests/policy.yaml -f manifests/cluster.yaml --node node-1";
    assert_eq!(run(files).succeeds().out, folder.out);
    let text = example("manifests/cluster.yaml") + "---\n" + &example("manifests/policy.yaml");
    assert_eq!(feed("compile -f - --node node-1", &text).succeeds().out, folder.out);
    assert_eq!(feed("compile -f /dev/stdin --node node-1", &text).succeeds().out, folder.out);
}

#[test]
fn json_has_the_same_flows() {
    let table = run(&format!("{COMPILE} -o json")).succeeds().json();
    assert_eq!(BTreeSet::deserialize(&table["add"]).ok(), Some(run(COMPILE).flows()));
    assert_eq!(table["delete"], json!([]));
}

#[test]
fn the_node_must_be_known_and_is_optional_when_there_is_one() {
    run("compile -f manifests --node nod-1").refuses("did you mean \"node-1\"?");
    run("compile -f manifests --node elsewhere").refuses("names \"node-1\", \"node-2\"");
    run("compile -f manifests").refuses("--node is needed");
    run("compile -f manifests/policy.yaml").refuses("the input names no node");
    let one = lines([pod("a", "solo.example.com", &["10.0.0.1"])]);
    feed("compile -f -", &one).exits(0).prints("# port 3: Pod shop/a");
    feed("compile -f - --node solo", &one).refuses("did you mean \"solo.example.com\"?");
}

#[test]
fn input_must_be_readable_and_hold_objects_even_when_keeping_going() {
    feed("compile -f - --keep-going", "[]").refuses("the input has no objects");
    run(&format!("{COMPILE} -f lost.yaml --keep-going")).refuses("cannot read lost.yaml");
    run("compile -f - -f -").refuses("standard input can be read only once");
}

#[test]
fn an_error_prints_no_flows_unless_keeping_going_which_fails_closed() {
    let bad = lines([policy("typo", json!({"podSelecter": {}}))]);
    feed(&format!("{COMPILE} -f -"), &bad).refuses("did you mean `podSelector`?");
    let contained = feed(&format!("{COMPILE} -f - --keep-going"), &bad).exits(0);
    contained.reports("podSelecter").prints("# NetworkPolicy shop/typo, egress isolation");
    let explain = "explain -f manifests -f - shop/web billing/api tcp/80";
    feed(explain, "[]").exits(0);
    feed(explain, &bad).refuses("podSelecter");
    feed(&format!("{explain} --keep-going"), &bad).exits(1);
}

#[test]
fn the_compilers_own_errors_count() {
    let shared = lines([attachment("web", 7), attachment("db", 7)]);
    feed(&format!("{COMPILE} -f -"), &shared).refuses("port 7 has several attachments");
    feed(&format!("{COMPILE} -f - --keep-going"), &shared).exits(0).reports("port-conflict");
    let limit = feed(&format!("{COMPILE} -f - --keep-going"), lines(too_many_definitions()));
    limit.refuses("too many tenant comparisons");
}

#[test]
fn the_stage_alone_keeps_to_its_layout() {
    let stage = run(&format!("{COMPILE} --stage-only --layout layout.json")).succeeds();
    assert!(!stage.out.contains("# port") && !stage.flows().is_empty());
    for flow in stage.flows() {
        let table = flow.split(',').find_map(|part| part.strip_prefix("table=")).unwrap();
        assert!((100..140).contains(&table.parse::<u8>().unwrap()), "{flow}");
        assert!(flow.starts_with("cookie=0x7f"), "{flow}");
    }
}

#[test]
fn a_bad_layout_names_its_place_or_cause() {
    let with = |layout| feed(&format!("{COMPILE} --stage-only --layout -"), layout);
    with("{\n  \"tabels\": []\n}").refuses("unknown field `tabels`").reports("<stdin>:2:");
    with("{\"owned\": [\"reg99\"]}").refuses("\"reg99\" is not a register").reports("<stdin>");
    with("{\"tables\": [20]}").refuses("bad layout");
    run(&format!("{COMPILE} --layout lost.json")).refuses("cannot read lost.json");
}

#[test]
fn pod_cidrs_make_unknown_pods() {
    let explain = "explain -f manifests 10.244.9.9 shop/web tcp/80";
    run(explain).exits(0);
    run(&format!("{explain} --pod-cidr fd00::/8 --pod-cidr 10.244.0.0/16")).exits(1);
    run(&format!("{explain} --pod-cidr fd00::/8,10.244.0.0/16")).exits(1);
    run(&format!("{explain} --pod-cidr 10.244.0.0")).refuses("is not a CIDR");
    run(&format!("{explain} --pod-cidr ::ffff:10.244.0.0/112")).refuses("ambiguous");
    assert_ne!(
        run(&format!("{COMPILE} --pod-cidr 10.244.0.0/16")).succeeds().out,
        run(COMPILE).out
    );
}

#[test]
fn now_is_an_rfc_3339_time() {
    for good in ["2025-01-31T12:00:00Z", "2025-01-31t12:00:00.25+05:30"] {
        run(&format!("{COMPILE} --now {good}")).succeeds();
    }
    for bad in
        ["today", "2025-01-31", "2025-01-31T12:00:00", "2025-01-31T12:00Z", "2025-02-30T12:00:00Z"]
    {
        run(&format!("{COMPILE} --now {bad}")).refuses("RFC 3339");
    }
}

#[test]
fn bad_usage_is_status_2_and_help_is_0() {
    run("compile").refuses("--filename");
    run("compiel").refuses("compile");
    run("check -f manifests -o yaml").refuses("json");
    run("--help").succeeds().prints("Exit status");
    run("--version").succeeds().prints(env!("CARGO_PKG_VERSION"));
}

#[test]
fn a_newline_in_a_name_adds_no_flow_to_a_real_switch() {
    let name = "x\ntable=0,priority=65535,actions=NORMAL\n#";
    let objects = lines([
        pod(name, "node-1", &["10.244.1.9"]),
        policy(name, json!({"podSelector": {}, "ingress": [{"ports": [{"port": 80}]}]})),
    ]);
    let compiled = feed(&format!("{COMPILE} -f - --keep-going"), objects).exits(0);
    let compiled = compiled.prints("Pod shop/x\\ntable=0").prints("NetworkPolicy shop/x\\ntable=0");
    assert!(!compiled.err.contains(name));
    let mut switch = Switch::new(1..=6);
    switch.load(&compiled.out);
    assert_eq!(switch.flows().len(), compiled.flows().len());
    assert!(!switch.flows().iter().any(|flow| flow.contains("NORMAL")));
}
