//! Tests that `kubectl apply` changes what connects.
//!
//! Policy must hold on one node, across nodes, through a Service, and from a new pod's first packet.

use tenantflow::analyze::verify;
use tenantflow::compile::{Compiler, Config};
use tenantflow::model::RuleName;
use tenantflow::model::evaluate::Evaluator;
use tenantflow::model::read::Reader;

use super::*;

#[test]
fn each_kind_of_policy_holds_on_and_across_nodes_and_through_a_service() {
    each_kind_holds(&lab());
}

#[test]
fn a_new_pods_very_first_packet_obeys_policy() {
    first_packets_obey(&lab());
}

pub fn each_kind_holds(lab: &Lab) {
    let db = lab.run(0, "shop/db");
    let [near, far] =
        [(0, "shop/web-1"), (1, "shop/web-2")].map(|(node, name)| lab.run(node, name));
    let strangers = [(0, "blog/web-1"), (1, "blog/web-2")].map(|(node, name)| lab.run(node, name));
    let service = lab.expose(20, &db.addresses);
    let all = |check: fn(&Pod, &[IpAddr], u16), pods: &[&Pod]| {
        thread::scope(|scope| {
            for (pod, (to, port)) in pods
                .iter()
                .flat_map(|pod| [(pod, (&db.addresses[..], 80)), (pod, (&service[..], 8080))])
            {
                scope.spawn(move || check(pod, to, port));
            }
        });
    };
    let ours = &[&near, &far];
    let theirs = &strangers.each_ref();
    all(opens, ours);
    all(opens, theirs);
    let mut open = Connection::open(&strangers[1].netns, (service[0], 8080)).unwrap();
    assert!(
        open.ask(1 << 20, PATIENCE).unwrap().starts_with("shop/db"),
        "full frames fit the tunnel"
    );

    // The CRDs come while the agents run.
    lab.define_kinds();
    lab.api.apply(tenancy());
    all(closes, theirs);
    all(opens, ours);
    assert!(open.ask(1, SILENCE).is_err(), "the open connection is cut");

    let everyone = json!([{"namespaces": {}}]);
    let port = json!([{"portNumber": {"protocol": "TCP", "port": 80}}]);
    lab.api.apply(admin_policy(
        "web",
        json!({
            "priority": 5, "subject": {"namespaces": {}},
            "ingress": [{"action": "Pass", "from": everyone, "ports": port}],
            "egress": [{"action": "Allow", "to": everyone, "ports": port}],
        }),
    ));
    let blue = json!({"namespaceSelector": {"matchLabels": {"tenant": "blue"}}});
    lab.api.apply(network_policy(
        "shop/db",
        json!({"podSelector": app("db"), "ingress": [{"from": [blue]}]}),
    ));
    all(opens, theirs);
    all(closes, ours);
    assert!(is_closed(&strangers[0].netns, &db.addresses, 5432));

    // The snapshot gives the verdicts that the node enforces.
    let mut reader = Reader::default();
    reader.read("snapshot", &lab.nodes[0].agent("snapshot").output().unwrap().stdout);
    let snapshot = reader.finish_for_reports();
    assert_eq!((&snapshot.diagnostics[..], snapshot.cluster.pod_cidrs().len()), (&[][..], 4));
    let evaluator = Evaluator::new(&snapshot.cluster).with_services(&snapshot.services);
    for (client, allowed) in
        [("blog/web-1", true), ("blog/web-2", true), ("shop/web-2", false), ("10.244.1.1", true)]
    {
        let connections =
            evaluator.connections(client, "shop/db", "tcp/80".parse().unwrap()).unwrap();
        assert!(
            connections
                .iter()
                .all(|connection| evaluator.evaluate(connection).is_allowed() == allowed),
            "{client}"
        );
        let paths = evaluator.paths(client, &service[0].to_string(), "tcp/8080".parse().unwrap());
        let ends =
            paths.unwrap().into_iter().map(|path| (path.connection.server, path.is_allowed()));
        assert_eq!(Vec::from_iter(ends), [(db.addresses[0], allowed)], "{client}");
    }

    // It also has all that is needed to prove the bridge's flows, and to find one that has changed.
    let [agent] = &snapshot.snapshots[..] else { panic!("{:?}", snapshot.snapshots) };
    let layout = serde_json::from_str(agent.layout.as_ref().unwrap()).unwrap();
    let config = Config::stage(&agent.node, layout);
    let dump = lab.nodes[0].ovs("ovs-ofctl -O OpenFlow15 dump-flows br-tenantflow");
    let mut flows = verify::read_dump("dump", &dump, &config).unwrap();
    verify::verify(&snapshot.cluster, &config, &flows).unwrap();
    let compiler = Compiler::new(snapshot.cluster.clone(), config.clone()).unwrap();
    let isolation = flows.iter().find(|flow| {
        let rule = compiler.rule(flow.cookie());
        rule.is_some_and(|rule| rule.rule == RuleName::Isolation)
    });
    flows.remove(&isolation.unwrap().key().clone());
    assert!(verify::verify(&snapshot.cluster, &config, &flows).is_err());

    lab.api.kubectl("delete networkpolicy db -n shop", "");
    lab.api.kubectl("label namespace blog tenant=red --overwrite", "");
    all(opens, ours);
    opens(&strangers[1], &db.addresses, 5432);
}

pub fn first_packets_obey(lab: &Lab) {
    lab.define_kinds();
    lab.api.apply(tenancy());
    let servers = [(0, "shop/db-1"), (1, "shop/db-2")].map(|(node, name)| lab.run(node, name));
    closes(&lab.run(0, "blog/probe"), &servers[1].addresses, 80);
    let node = &lab.nodes[0];

    let mut denied = Vec::new();
    for (round, port) in (0..3).zip(7000..) {
        // It sends from before it has an interface, and its status never gets an address.
        let stranger = lab.schedule(0, &format!("blog/web-{round}"));
        let streams = servers.each_ref().map(|server| Stream::new(&stranger.netns, server, port));
        node.cni("ADD", &stranger, &node.network()).unwrap();

        let mut friend = lab.schedule(0, &format!("shop/web-{round}"));
        let receiver = udp(&servers[0].netns, 8000 + port);
        let sender = udp(&friend.netns, 0);
        friend.take(&node.cni("ADD", &friend, &node.network()).unwrap());
        receiver.set_read_timeout(Some(PATIENCE)).unwrap();
        for &address in &servers[0].addresses {
            sender.send_to(b"first", (address, 8000 + port)).unwrap();
            assert_eq!(receive(&receiver).as_deref(), Some("first"));
        }
        denied.push((streams, stranger));
    }
    let streams = || denied.iter().flat_map(|(streams, _)| streams);
    assert_eq!(streams().map(Stream::arrived).sum::<usize>(), 0);
    lab.api.kubectl("delete tenantdefinition default", "");
    for stream in streams() {
        stream.flows();
    }
}

#[test]
fn faults_become_one_event_and_a_condition() {
    let lab = lab();
    lab.define_kinds();
    let web = lab.run(0, "shop/web");
    let db = lab.run(1, "shop/db");
    let condition = |expected: &str| {
        let query = "get adminnetworkpolicy gate -o jsonpath={.status.conditions[*]['observedGeneration','status','reason']}";
        until(&format!("the condition is {expected}"), || lab.api.kubectl(query, "") == expected);
    };
    let gate = |ports: &str| {
        let rule = json!({"action": "Deny", "from": [{"namespaces": {}}], ports: [{"portNumber": {"port": 5432}}]});
        admin_policy(
            "gate",
            json!({"priority": 1, "subject": {"namespaces": {}}, "ingress": [rule]}),
        )
    };
    lab.api.apply(gate("ports"));
    condition("1 True Accepted");
    opens(&web, &db.addresses, 80);

    lab.api.apply(gate("prots"));
    condition("2 False UnknownField");
    closes(&web, &db.addresses, 80);
    until("both agents count it", || {
        [0, 1].map(|node| metric(&lab, node, "faulty_objects")) == [1, 1]
    });
    let events = lab.api.kubectl("events --for adminnetworkpolicy/gate --no-headers", "");
    assert!(events.lines().count() == 1 && events.contains("did you mean `ports`?"), "{events}");

    lab.api.apply(gate("ports"));
    condition("3 True Accepted");
    opens(&web, &db.addresses, 80);

    // A NetworkPolicy has no status.
    let idle = json!({"podSelector": app("none"), "policyTypes": ["Ingress"], "egress": [{}]});
    lab.api.apply(network_policy("shop/idle", idle));
    until("there is an event", || lab.api.kubectl("events -n shop", "").contains("NoEffect"));
}
