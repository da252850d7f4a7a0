//! Tests that no denied packet passes whichever daemon dies, and that all converges afterwards.
//!
//! Streams of denied datagrams run all along, so even a short gap would show.

use tenantflow_testkit::lab::AGENT;
use tenantflow_testkit::ovs::{DATABASE, VSWITCHD};

use super::*;

#[test]
fn killing_any_daemon_lets_nothing_through() {
    let mut lab = lab();
    lab.define_kinds();
    lab.api.apply(tenancy());
    // Any tenant can store an object that is nested deeper than a parser goes.
    let deep = r#"{"f:a":"#.repeat(150) + "{}" + &"}".repeat(150);
    let pod = object(
        "v1",
        "Pod",
        "blog/deep",
        json!({"containers": [{"name": "main", "image": "none"}]}),
    );
    lab.api.kubectl("create -f -", &pod.to_string());
    let entry =
        r#""manager":"deep","operation":"Update","apiVersion":"v1","fieldsType":"FieldsV1""#;
    let patch = format!(r#"{{"metadata":{{"managedFields":[{{{entry},"fieldsV1":{deep}}}]}}}}"#);
    lab.api.kubectl(&format!("patch pod deep -n blog --type=merge -p {patch}"), "");
    assert!(lab.api.kubectl("get --raw /api/v1/namespaces/blog/pods", "").contains(&deep));
    let db = lab.run(0, "shop/db");
    let web = lab.run(1, "shop/web");
    let strangers = [(0, "blog/web-1"), (1, "blog/web-2")].map(|(node, name)| lab.run(node, name));
    for stranger in &strangers {
        closes(stranger, &db.addresses, 80);
    }
    let service = lab.expose(20, &db.addresses);
    opens(&web, &service, 8080);
    let denied = [(0, 7001), (1, 7002)]
        .map(|(stranger, port)| Stream::new(&strangers[stranger].netns, &db, port));
    let allowed = Stream::new(&web.netns, &db, 7000);
    let mut open = Connection::open(&web.netns, (service[0], 8080)).unwrap();
    let mut still_open = || assert!(open.ask(1, PATIENCE).unwrap().starts_with("shop/db"));
    let gate = |port: u16| {
        let rule =
            json!({"ports": [{"port": port}, {"port": 80}, {"port": 7000, "protocol": "UDP"}]});
        network_policy("shop/db", json!({"podSelector": {}, "ingress": [rule]}))
    };

    // A restart with nothing new writes nothing.
    for node in 0..2 {
        lab.nodes[node].restart(AGENT);
        lab.nodes[node].await_ready();
        assert_eq!(metric(&lab, node, "flow_changes_total"), 0);
    }
    still_open();

    lab.nodes[0].sandbox.kill(AGENT);
    lab.api.apply(gate(1));
    allowed.flows();
    opens(&web, &db.addresses, 5432);
    lab.nodes[0].restart(AGENT);
    closes(&web, &db.addresses, 5432);
    still_open();

    // With the API server away the last flows stay, also through a restart of the agent.
    lab.api.kill();
    let node = &mut lab.nodes[0];
    let flows = "ovs-ofctl -OOpenFlow15 --no-stats --sort dump-flows br-tenantflow";
    until("the agent notices", || node.page("/readyz").1.contains("cannot watch"));
    let before = node.ovs(flows);
    node.restart(AGENT);
    until("the new agent has tried", || node.page("/readyz").1.contains("cannot watch"));
    allowed.flows();
    assert!(node.ovs(flows) == before && node.page("/healthz").0 == 200);
    assert_eq!(
        node.cni("ADD", &Pod::new("shop/late", ""), &node.network()).unwrap_err()["code"],
        11
    );
    still_open();
    lab.api.restart();
    lab.api.apply(gate(5432));
    opens(&web, &db.addresses, 5432);
    for node in &mut lab.nodes {
        node.await_ready();
    }
    still_open();

    for (node, daemon) in [(0, VSWITCHD), (1, VSWITCHD), (0, DATABASE)] {
        lab.nodes[node].sandbox.kill(daemon);
        lab.api.apply(gate(1));
        lab.nodes[node].restart(daemon);
        allowed.flows();
        closes(&web, &db.addresses, 5432);
        lab.api.apply(gate(5432));
        opens(&web, &db.addresses, 5432);
    }
    opens(&lab.run(0, "shop/late"), &service, 8080);
    assert_eq!(denied.each_ref().map(Stream::arrived), [0, 0]);

    // The denied streams were running all along.
    lab.api.kubectl("delete tenantdefinition/default networkpolicy/db -n shop", "");
    for stream in &denied {
        stream.flows();
    }

    let second =
        lab.nodes[0].agent("run --node node-1 --service-cidr 10.96.0.0/24").output().unwrap();
    assert!(String::from_utf8_lossy(&second.stderr).contains("another agent is running"));
}

#[test]
fn what_went_while_the_agent_was_away_keeps_no_connection() {
    let mut lab = lab();
    let [web, gone, first, second] =
        ["web", "gone", "db-1", "db-2"].map(|name| lab.run(0, &format!("shop/{name}")));
    let service = lab.expose(20, &first.addresses);
    let socket = udp(&web.netns, 0);
    let answered_by = |name: &str| {
        until(&format!("{name} answers"), || {
            socket.send_to(b"?", (service[0], 8080)).unwrap();
            receive(&socket).is_some_and(|answer| answer.starts_with(name))
        });
    };
    answered_by("shop/db-1");
    let _open = Connection::open(&gone.netns, (web.addresses[0], 80)).unwrap();

    lab.nodes[0].sandbox.kill(AGENT);
    lab.expose(20, &second.addresses);
    let node = &mut lab.nodes[0];
    node.cni("DEL", &gone, &node.network()).unwrap();
    let source = format!("src={},", gone.addresses[0]);
    assert!(node.ovs("ovs-appctl dpctl/dump-conntrack").contains(&source));
    node.restart(AGENT);
    answered_by("shop/db-2");
    until("the pod's are forgotten", || {
        !node.ovs("ovs-appctl dpctl/dump-conntrack").contains(&source)
    });
}

#[test]
fn a_tenant_that_exhausts_its_connections_leaves_anothers_alone() {
    let mut lab = lab();
    let [web, db, greedy] = ["shop/web", "shop/db", "blog/web"].map(|name| lab.run(0, name));
    let service = lab.expose(20, &db.addresses);
    opens(&greedy, &service, 8080);
    // Denied connections are translated too, before policy sees them.
    let rule = json!({"from": [{"podSelector": {}}]});
    lab.api.apply(network_policy("shop/db", json!({"podSelector": {}, "ingress": [rule]})));
    closes(&greedy, &service, 8080);

    let node = &mut lab.nodes[0];
    node.ovs("ovs-appctl dpctl/ct-set-maxconns 400");
    until("the limits follow the table's size", || {
        let limits = node.ovs("ovs-appctl dpctl/ct-get-limits");
        let limits = limits.split(',').filter_map(|part| part.strip_prefix("limit="));
        limits.map(|limit| limit.parse::<u32>().unwrap()).all(|limit| limit <= 200)
    });
    for port in 20_000..20_500 {
        let socket = udp(&greedy.netns, port);
        for to in [(service[0], 8080), (ip("192.0.2.1"), 9)] {
            socket.send_to(b"?", to).unwrap();
        }
        thread::sleep(Duration::from_millis(1));
    }
    let entries: u32 = node.ovs("ovs-appctl dpctl/ct-get-nconns").trim().parse().unwrap();
    assert!((50..300).contains(&entries), "{entries}");
    opens(&web, &service, 8080);
}
