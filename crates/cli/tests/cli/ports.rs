//! These tests cover the ports file and the automatic numbering of ports. Each fault in the file
//! must name its line, field and cause.

use super::*;

fn with_ports(ports: impl ToString) -> Run {
    feed("compile -f manifests --node node-1 --ports -", ports.to_string())
}

fn example_ports() -> Value {
    serde_json::from_str(&example("ports.json")).unwrap()
}

fn with_entry(entry: Value) -> Value {
    let mut ports = example_ports();
    ports["pods"].as_array_mut().unwrap().push(entry);
    ports
}

fn listed(run: &Run) -> Vec<&str> {
    run.out.lines().filter_map(|line| line.strip_prefix("# port ")).collect()
}

#[test]
fn pods_are_numbered_in_name_order_around_those_that_have_a_port() {
    let mut on_host = pod("a-host", "node-1", &["192.168.0.1"]);
    on_host["spec"]["hostNetwork"] = json!(true);
    let objects = lines([
        on_host,
        pod("a-pending", "node-1", &[]),
        pod("dual", "node-1", &["fd00::8", "10.244.1.8"]),
        attachment("web", 4),
        pod("remote", "node-2", &["10.244.2.9"]),
        attachment("remote", 3),
        own(
            "PodAttachment",
            "san",
            json!({"pod": "db", "network": "san", "addresses": ["172.16.0.6"]}),
        ),
    ]);
    let expected = [
        "1: uplink",
        "2: host",
        "3: Pod blog/web, 0a:58:0a:f4:01:07",
        "4: Pod shop/web, 02:00:00:00:00:01",
        "5: Pod shop/db, 0a:58:0a:f4:01:06",
        "6: Pod shop/db, 0a:58:ac:10:00:06, network \"san\"",
        "7: Pod shop/dual, 0a:58:0a:f4:01:08",
    ];
    assert_eq!(
        listed(&feed("compile -f manifests -f - --node node-1", objects).succeeds()),
        expected
    );
}

#[test]
fn a_pod_without_ipv4_has_a_mac_that_other_pods_do_not_change() {
    let macs = |pods: &[(&str, &str)]| -> Vec<String> {
        let run =
            feed("compile -f -", lines(pods.iter().map(|&(name, ip)| pod(name, "n1", &[ip]))));
        listed(&run).iter().filter_map(|port| Some(port.split_once(", ")?.1.to_owned())).collect()
    };
    let (alone, both) = (macs(&[("b", "fd00::2")]), macs(&[("a", "fd00::1"), ("b", "fd00::2")]));
    assert!(alone[0].starts_with("0a:59:"));
    assert_eq!(alone[0], both[1]);
    assert_ne!(both[0], both[1]);
}

#[test]
fn the_file_stands_for_attachments_and_a_gateway() {
    let second = json!({"pod": "shop/web", "ofport": 20, "mac": "02:00:00:00:00:01", "network": "san", "addresses": ["172.16.0.5"]});
    let from_file = with_ports(with_entry(second.clone())).succeeds();
    let entries = with_entry(second)["pods"].as_array().unwrap().clone();
    let objects = entries.into_iter().enumerate().map(|(index, mut entry)| {
        let full_name = entry["pod"].as_str().unwrap().to_owned();
        let (namespace, name) = full_name.split_once('/').unwrap();
        entry["pod"] = json!(name);
        let mut object = own("PodAttachment", &format!("port-{index}"), entry);
        object["metadata"]["namespace"] = json!(namespace);
        object
    });
    let gateway = own("NodeGateway", "node-1", json!({"addresses": ["10.244.1.1"]}));
    let from_objects =
        feed("compile -f manifests -f - --node node-1", lines(objects.chain([gateway])));
    assert_eq!(from_file.out, from_objects.succeeds().out);
}

#[test]
fn a_listed_port_carries_an_attachments_addresses_and_yields_to_its_port() {
    let portless = own("PodAttachment", "db", json!({"pod": "db", "addresses": ["10.244.1.66"]}));
    let objects = lines([portless, attachment("web", 30)]);
    let run =
        feed("compile -f manifests -f - --node node-1 --ports ports.json", objects).succeeds();
    assert!(
        run.flows()
            .iter()
            .any(|flow| flow.contains("in_port=11,") && flow.contains("=10.244.1.66,"))
    );
    assert!(!run.prints("# port 30: Pod shop/web").out.contains("in_port=10,"));
}

#[test]
fn a_pod_without_a_port_and_a_port_without_a_pod_are_warnings() {
    let mut ports =
        with_entry(json!({"pod": "billing/api", "ofport": 13, "mac": "02:00:00:00:00:01"}));
    ports["pods"][0]["pod"] = json!("shop/gone");
    let run = with_ports(ports).exits(0).reports("Pod shop/web: it has no port");
    let run = run.reports("Pod shop/gone: there is no such pod, so port 10 gets nothing");
    let run =
        run.reports("Pod billing/api: the pod is not on the node").reports("0 errors, 3 warnings");
    assert!(!run.out.contains("in_port=10,") && !run.out.contains("in_port=13,"));
}

#[test]
fn the_stage_alone_needs_no_ports_but_takes_the_addresses() {
    let stage = "compile -f manifests --node node-1 --stage-only";
    let ports = json!({"pods": [{"pod": "shop/db", "addresses": ["10.244.1.66"]}]});
    let object = own("PodAttachment", "db", json!({"pod": "db", "addresses": ["10.244.1.66"]}));
    let from_file = feed(&format!("{stage} --ports -"), ports.to_string()).succeeds();
    assert_eq!(from_file.out, feed(&format!("{stage} -f -"), object.to_string()).succeeds().out);
    assert_ne!(from_file.out, run(stage).succeeds().out);
    with_ports(ports).refuses("lacks `uplink` and `host`");
}

#[test]
fn each_fault_names_its_line_field_and_cause() {
    for (good, bad, line, message) in [
        ("\"host\": 2", "\"host\": 1", 3, "host: port 1 is already used by `uplink`"),
        ("\"host\": 2,", "", 1, "`uplink` and `host` go together"),
        ("\"host\"", "\"hots\"", 3, "unknown field `hots`"),
        ("\"host\": 2,", "\"host\": 2, \"host\": 5,", 3, "duplicate field `host`"),
        ("\"host\": 2,", "\"host\": 2", 4, "expected `,` or `}`"),
        ("10.244.1.1", "10.244.1", 4, "gateways[0]: \"10.244.1\" is not an IP address"),
        ("10.244.1.1", "::ffff:10.244.1.1", 4, "gateways[0]: an IPv4-mapped"),
        (": 11", ": 10", 7, "pods[1].ofport: port 10 is already used by `pods[0].ofport`"),
        (": 11", ": 65534", 7, "pods[1].ofport: expected a port number from 1 to 65279"),
        (": 11", ": 0", 7, "pods[1].ofport: expected a port number"),
        (": 11", ": \"11\"", 7, "pods[1].ofport: expected a port number"),
        ("\"ofport\": 11,", "", 7, "pods[1]: `ofport` is missing"),
        ("\"ofport\": 11", "\"port\": 11", 7, "pods[1]: unknown field `port`"),
        ("0a:58:0a:f4:01:06", "0a:58", 7, "pods[1].mac: \"0a:58\" is not a MAC address"),
        ("0a:58:0a:f4:01:06", "01:00:5e:00:00:01", 7, "01:00:5e:00:00:01 is a multicast address"),
        ("0a:58:0a:f4:01:06", "00:00:00:00:00:00", 7, "the MAC address zero"),
        ("shop/db", "db", 7, "pods[1].pod: write a pod as namespace/name"),
        ("shop/db", "shop/web", 7, "pods[1]: the pod already has a port on this network"),
    ] {
        let run = with_ports(example("ports.json").replace(good, bad));
        run.refuses(message).reports(&format!("<stdin>:{line}:"));
    }
    for shapeless in ["", "[1, 2]", "uplink: 1"] {
        with_ports(shapeless).refuses("expected a JSON object");
    }
    with_ports(example("ports.json").replace("0a:58", "0b:58")).refuses("3 errors");
}

#[test]
fn a_windows_file_reads_the_same() {
    let text = format!("\u{feff}{}", example("ports.json").replace('\n', "\r\n"));
    let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let run = feed("compile -f manifests --node node-1 --ports -", utf16).succeeds();
    assert_eq!(run.out, with_ports(example_ports()).out);
}
