//! These tests feed watch events to `stream`. After each event, the deltas so far must add up to a
//! fresh compile.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use tenantflow_testkit::ovs::{BRIDGE, Switch};

use super::*;

const STREAM: &str = "stream -f manifests --node node-1";
const EMPTY: &str = r#"{"add": [], "delete": []}"#;

#[derive(Deserialize)]
struct Delta {
    add: Vec<String>,
    delete: Vec<String>,
}

impl Delta {
    fn is_empty(&self) -> bool {
        self.add.is_empty() && self.delete.is_empty()
    }
}

fn event(kind: &str, object: Value) -> Value {
    json!({"type": kind, "object": object})
}

fn added(object: Value) -> Value {
    event("ADDED", object)
}

fn deleted(object: Value) -> Value {
    event("DELETED", object)
}

fn deltas(run: &Run) -> impl Iterator<Item = Delta> {
    run.out.lines().map(|line| serde_json::from_str(line).unwrap())
}

/// The table after each line.
fn tables(run: &Run) -> Vec<BTreeSet<String>> {
    let mut table = BTreeMap::new();
    let apply = |Delta { add, delete }| {
        for key in delete {
            assert!(table.remove(&key).is_some(), "{key} is not in the table");
        }
        for flow in add {
            let key = flow.split_once(',').unwrap().1.split_once(",actions=").unwrap().0;
            table.insert(key.to_owned(), flow);
        }
        table.values().cloned().collect()
    };
    deltas(run).map(apply).collect()
}

fn admin_policy(spec: Value) -> Value {
    let api = "policy.networking.k8s.io/v1alpha1";
    json!({"apiVersion": api, "kind": "AdminNetworkPolicy", "metadata": {"name": "dns"}, "spec": spec})
}

/// Changes of every sort, to objects that the example does not have.
fn sample_events() -> Vec<Value> {
    let gateway = own("NodeGateway", "node-1", json!({"addresses": ["10.244.1.2"]}));
    let open = policy("open", json!({"podSelector": {}, "ingress": [{"ports": [{"port": 80}]}]}));
    let extra =
        |pod| own("PodAttachment", "extra", json!({"pod": pod, "addresses": ["10.244.1.99"]}));
    vec![
        added(pod("far", "node-2", &["10.244.2.9"])),
        added(pod("x-late", "node-1", &[])),
        event("MODIFIED", pod("x-late", "node-1", &["10.244.1.9", "fd00::9"])),
        added(open.clone()),
        added(attachment("y-attached", 40)),
        added(pod("y-attached", "node-1", &["10.244.1.10"])),
        added(extra("x-late")),
        event("MODIFIED", extra("db")),
        added(gateway.clone()),
        added(attachment("x-late", 41)),
        deleted(attachment("x-late", 41)),
        deleted(gateway),
        deleted(extra("db")),
        deleted(open),
        deleted(pod("x-late", "node-1", &[])),
        added(pod("x-late", "node-1", &["10.244.1.11"])),
        deleted(pod("far", "node-2", &[])),
    ]
}

#[test]
fn after_each_event_the_deltas_add_up_to_a_fresh_compile() {
    let scratch = Scratch::new();
    let late = r#""pods": [{"pod": "shop/x-late", "ofport": 20, "mac": "02:00:00:00:00:20"},"#;
    let ports = scratch.file("ports.json", example("ports.json").replace("\"pods\": [", late));
    for flags in [
        "--pod-cidr 10.244.0.0/16",
        &format!("--ports {ports}"),
        &format!("--stage-only --layout layout.json --ports {ports}"),
    ] {
        let tables = tables(&feed(&format!("{STREAM} {flags}"), lines(sample_events())).exits(0));
        assert_eq!(tables.len(), sample_events().len() + 1);
        let compile = format!("compile -f manifests -f - --node node-1 {flags}");
        assert_eq!(tables[0], feed(&compile, "[]").exits(0).flows());
        let mut objects = BTreeMap::new();
        for (event, table) in sample_events().into_iter().zip(&tables[1..]) {
            let object = event["object"].clone();
            let key = (object["kind"].to_string(), object["metadata"]["name"].to_string());
            match event["type"] == "DELETED" {
                true => objects.remove(&key),
                false => objects.insert(key, object),
            };
            let fresh = feed(&compile, Value::from_iter(objects.values().cloned()).to_string())
                .exits(0)
                .flows();
            assert_eq!(*table, fresh, "{flags}: after {event}");
        }
    }
}

#[test]
fn a_real_switch_takes_each_line_as_a_bundle() {
    let run = feed(STREAM, lines(sample_events())).exits(0);
    let (scratch, mut switch) = (Scratch::new(), Switch::new(1..=6));
    switch.load("");
    for (Delta { add, delete }, table) in deltas(&run).zip(tables(&run)) {
        let deletions = delete.iter().map(|key| format!("delete_strict {key}\n"));
        let mods: String =
            deletions.chain(add.iter().map(|flow| format!("add {flow}\n"))).collect();
        switch.ofctl(&["--bundle", "add-flows", BRIDGE, &scratch.file("mods", mods)]);
        assert_eq!(switch.diff(Vec::from_iter(table).join("\n")), "");
    }
}

#[test]
fn each_event_is_answered_before_the_next_is_sent() {
    let mut stream = command(&format!("{STREAM} --ports ports.json"));
    let mut child = stream.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut stdin, stdout) = (child.stdin.take().unwrap(), child.stdout.take().unwrap());
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || BufReader::new(stdout).lines().try_for_each(|line| sender.send(line)));
    let answer = || receiver.recv_timeout(Duration::from_secs(120)).unwrap().unwrap();
    assert!(answer().contains("table=0"));

    let far = added(pod("far", "node-2", &["10.244.2.9"]));
    let other = added(json!({"apiVersion": "v1", "kind": "ConfigMap", "data": {"a": "}\"{"}}));
    for (event, changes) in
        [(&far, true), (&far, false), (&other, false), (&event("BOOKMARK", json!({})), false)]
    {
        // Pretty-printed, and with no newline to wait for.
        stdin.write_all(format!("{event:#}").as_bytes()).unwrap();
        assert_eq!(answer() != EMPTY, changes, "{event}");
    }
    drop(stdin);
    assert_eq!(child.wait().unwrap().code(), Some(0));
    assert!(receiver.recv().is_err());
}

#[test]
fn white_space_between_events_changes_nothing() {
    let spaced: String =
        sample_events().iter().map(|event| format!("\r\n \t{event:#}\r\n")).collect();
    let plain = feed(STREAM, lines(sample_events())).exits(0);
    assert_eq!(feed(STREAM, format!("\u{feff}{spaced}")).exits(0).out, plain.out);
    assert_eq!(feed(STREAM, lines(sample_events()).replace('\n', "")).exits(0).out, plain.out);
}

#[test]
fn new_pods_get_the_lowest_free_number_and_none_is_renumbered() {
    let events = [
        added(pod("a", "node-1", &["10.244.1.20"])),
        deleted(pod("db", "node-1", &[])),
        event("MODIFIED", pod("a", "node-1", &[])),
        added(pod("b", "node-1", &["10.244.1.21"])),
        added(attachment("not-yet", 7)),
        added(pod("c", "node-1", &["10.244.1.22"])),
        event("MODIFIED", pod("c", "node-1", &["10.244.1.22"])),
        event("MODIFIED", pod("a", "node-1", &["10.244.1.23"])),
    ];
    let run = feed(STREAM, lines(events)).exits(0);
    let expected = [
        "port 3: Pod blog/web, 0a:58:0a:f4:01:07",
        "port 4: Pod shop/db, 0a:58:0a:f4:01:06",
        "port 5: Pod shop/web, 0a:58:0a:f4:01:05",
        "port 6: Pod shop/a, 0a:58:0a:f4:01:14",
        "port 4: Pod shop/b, 0a:58:0a:f4:01:15",
        "port 8: Pod shop/c, 0a:58:0a:f4:01:16",
        "port 6: Pod shop/a, 0a:58:0a:f4:01:17",
    ];
    assert_eq!(Vec::from_iter(run.err.lines()), expected);
    let table = tables(&run).pop().unwrap();
    for (port, host) in [(3, 7), (4, 21), (5, 5), (6, 23), (8, 22)] {
        let (port, source) = (format!("in_port={port},"), format!("nw_src=10.244.1.{host},"));
        assert!(table.iter().any(|flow| flow.contains(&port) && flow.contains(&source)), "{port}");
    }
}

#[test]
fn a_bad_event_stops_the_stream_unless_keeping_going() {
    let rule = json!({"action": "Deny", "from": [{"tenant": "NotSame"}]});
    let undefined =
        json!({"priority": 1, "subject": {"tenantNamespaces": "lost"}, "ingress": [rule]});
    let mut undefined = admin_policy(undefined);
    undefined["metadata"]["name"] = json!("new");
    for (bad, report, changes) in [
        (added(policy("typo", json!({"podSelecter": {}}))), "<stdin>:2:", true),
        (added(undefined), "no TenantDefinition named \"lost\"", true),
        (added(attachment("web", 4)), "port 4 has several attachments", true),
        (added(admin_policy(json!({"priority": -1}))), "spec.priority", false),
        (event("CHANGED", json!({})), "unknown value \"CHANGED\"", false),
        (event("ERROR", json!({"message": "too old"})), "the watch failed: too old", false),
    ] {
        let events = lines([sample_events().remove(0), bad, sample_events().pop().unwrap()]);
        assert_eq!(feed(STREAM, &events).exits(2).reports(report).out.lines().count(), 2);
        let going = feed(&format!("{STREAM} --keep-going"), &events).exits(0).reports(report);
        assert_eq!(going.out.lines().count(), 4);
        assert_eq!(!deltas(&going).nth(2).unwrap().is_empty(), changes, "{report}");
    }
}

#[test]
fn keeping_going_fails_closed_as_compile_does() {
    let bad =
        [policy("typo", json!({"podSelecter": {}})), pod("x", "node-1", &["10.244.1.9", "?"])];
    let run = feed(&format!("{STREAM} --keep-going"), lines(bad.clone().map(added))).exits(0);
    let fresh = feed("compile -f manifests -f - --node node-1 --keep-going", lines(bad)).exits(0);
    assert_eq!(tables(&run).pop(), Some(fresh.flows()));
}

#[test]
fn refusals_are_reported() {
    let going = format!("{STREAM} --keep-going");
    let unreadable = lines([added(admin_policy(json!({"priority": -1})))]);
    feed(&going, unreadable).exits(0).reports("the earlier one stays");
    let events = lines(too_many_definitions().map(added));
    feed(STREAM, &events).exits(2).reports("too many tenant comparisons");
    let run = feed(&going, &events).exits(0).reports("too many tenant comparisons");
    assert!(run.out.lines().count() == 10 && deltas(&run).last().unwrap().is_empty());
}

#[test]
fn deleting_a_definition_that_a_policy_needs_is_an_error() {
    let rule = json!({"action": "Deny", "from": [{"tenant": "NotSame"}]});
    let needy =
        admin_policy(json!({"priority": 1, "subject": {"namespaces": {}}, "ingress": [rule]}));
    let events = lines([added(needy), deleted(own("TenantDefinition", "default", json!({})))]);
    let run = feed(STREAM, events).exits(2).reports("needs a TenantDefinition");
    assert_eq!(run.out.lines().count(), 2);
}

#[test]
fn a_pod_without_a_port_is_reported_once() {
    let new = || added(pod("new", "node-1", &["10.244.1.9"]));
    let run = feed(&format!("{STREAM} --ports ports.json"), lines([new(), new()])).exits(0);
    assert_eq!(run.err.matches("Pod shop/new: it has no port").count(), 1);
}

#[test]
fn broken_framing_is_fatal_even_when_keeping_going() {
    let good = sample_events().remove(0);
    for (broken, line) in [("{\"type\": \"ADDED\"", 3), ("hello", 2), ("[]", 2), ("{]", 2)] {
        let run = feed(&format!("{STREAM} --keep-going"), format!("{good}\n{broken}\n{good}\n"));
        let run = run.exits(2).reports("error[framing]").reports(&format!("<stdin>:{line}:"));
        assert_eq!(run.out.lines().count(), 2);
    }
}

#[test]
fn no_file_can_be_standard_input() {
    run("stream -f - --node node-1").refuses("reads events from standard input");
    run(&format!("{STREAM} --ports -")).refuses("reads events from standard input");
}

#[test]
fn a_contained_error_is_on_its_events_line() {
    let mut untyped = policy("untyped", json!({"podSelector": {}}));
    untyped.as_object_mut().unwrap().retain(|key, _| key == "metadata" || key == "spec");
    let events = lines([added(untyped), added(pod("new", "node-2", &["10.244.2.77"]))]);
    let run = feed(&format!("{STREAM} --keep-going"), events).exits(0);
    let errors = |line| serde_json::from_str::<Value>(line).unwrap()["errors"].to_string();
    let [table, faulty, good] = &Vec::from_iter(run.out.lines().map(errors))[..] else { panic!() };
    assert!(table == "null" && faulty.contains("`kind` is missing") && good == "null", "{faulty}");
}

#[test]
fn an_event_is_warned_of_as_a_manifest_is() {
    let mut squatter = pod("squatter", "node-2", &["10.244.2.5"]);
    squatter["metadata"]["namespace"] = "nowhere".into();
    let run = feed(STREAM, lines([added(squatter.clone()), added(squatter)])).exits(0);
    for code in ["undefined-namespace", "shared-address"] {
        assert_eq!(run.err.matches(code).count(), 1, "{}", run.err);
    }
}
