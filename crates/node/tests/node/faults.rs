//! Whatever dies, no denied packet passes, and all converges afterwards.

use tenantflow_testkit::lab::AGENT;
use tenantflow_testkit::ovs::{DATABASE, VSWITCHD};

use super::*;

#[test]
fn killing_any_daemon_lets_nothing_through() {
    let mut lab = lab();
    lab.define_kinds();
    lab.api.apply(tenancy());
    let (db, web) = (lab.run(0, "shop/db"), lab.run(1, "shop/web"));
    let strangers = [(0, "blog/web-1"), (1, "blog/web-2")].map(|(node, name)| lab.run(node, name));
    strangers.iter().for_each(|stranger| closes(stranger, &db.addresses, 80));
    let service = lab.expose(20, &db.addresses);
    opens(&web, &service, 8080);
    let denied =
        [(0, 7001), (1, 7002)].map(|(it, port)| Stream::new(&strangers[it].netns, &db, port));
    let allowed = Stream::new(&web.netns, &db, 7000);
    let mut open = Talk::open(&web.netns, (service[0], 8080)).unwrap();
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
    let (node, flows) =
        (&mut lab.nodes[0], "ovs-ofctl -OOpenFlow15 --no-stats --sort dump-flows br-tenantflow");
    until("the agent notices", || node.page("/readyz").1.contains("cannot watch"));
    let before = node.ovs(flows).lines().count();
    node.restart(AGENT);
    until("the new agent has tried", || node.page("/readyz").1.contains("cannot watch"));
    allowed.flows();
    assert_eq!((node.ovs(flows).lines().count(), node.page("/healthz").0), (before, 200));
    assert_eq!(
        node.cni("ADD", &Pod::new("shop/late", ""), &node.network()).unwrap_err()["code"],
        11
    );
    still_open();
    lab.api.restart();
    lab.api.apply(gate(5432));
    opens(&web, &db.addresses, 5432);
    lab.nodes.iter_mut().for_each(|node| node.await_ready());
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
    denied.iter().for_each(Stream::flows);

    let second =
        lab.nodes[0].agent("run --node node-1 --service-cidr 10.96.0.0/24").output().unwrap();
    assert!(String::from_utf8_lossy(&second.stderr).contains("another agent is running"));
}
