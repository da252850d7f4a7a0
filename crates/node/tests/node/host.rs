//! Tests the host's devices, routes and rules.
//!
//! The agent must restore what others change, and a Node that is not as it should be must cut nothing off.

use tenantflow_testkit::lab::{AGENT, HUB, serve};

use super::*;

fn add_node(lab: &Lab, name: &str, address: &str, range: &str) {
    let mut node = object("v1", "Node", name, json!({"podCIDRs": [range]}));
    node["status"] = json!({"addresses": [{"type": "InternalIP", "address": address}]});
    lab.api.kubectl("create -f -", &node.to_string());
}

#[test]
fn the_agent_restores_what_others_change_on_the_host() {
    let mut lab = lab();
    let web = lab.run(0, "shop/web");
    lab.api.apply(network_policy("shop/closed", json!({"podSelector": {}})));
    until("the pod is isolated", || is_closed(&lab.api.netns, &web.addresses, 80));
    let probes = |lab: &Lab| {
        for &to in &web.addresses {
            reach(&lab.nodes[0].netns, to, 80);
        }
    };
    for harm in ["ip link delete tenantflow0", "nft flush ruleset; ip link set tenantflow0 down"] {
        lab.nodes[0].netns.sh(harm);
        probes(&lab);
    }

    // The first release had this rule, which takes all that IPVS sends for the host's own.
    lab.nodes[0].sandbox.kill(AGENT);
    lab.nodes[0].netns.sh(
        "ip rule add iif lo table 29798 priority 100; ip address add 10.244.9.1/32 dev tenantflow0",
    );
    lab.nodes[0].restart(AGENT);
    lab.nodes[0].await_ready();
    let state = lab.nodes[0].netns.sh("ip rule; ip address show tenantflow0");
    assert!(state.matches("29798").count() == 1 && state.contains("fwmark"), "{state}");
    assert!(!state.contains("10.244.9.1") && state.contains("mtu 1400"), "{state}");
    probes(&lab);

    // A pod that has lost its neighbours asks for them.
    let other = lab.run(1, "blog/web");
    web.netns.sh("ip neighbour flush dev eth0 nud all; ip -6 neighbour flush dev eth0 nud all");
    opens(&web, &other.addresses, 80);

    // New pods take their MTU from the node's link.
    let link = lab.nodes[0].netns.sh("ip -brief address show to 192.168.77.1");
    let link = link.split(['@', ' ']).next().unwrap();
    lab.nodes[0].netns.sh(&format!("ip link set eth0 mtu 1460; ip link set {link} mtu 1460"));
    lab.nodes[0].restart(AGENT);
    lab.nodes[0].await_ready();
    assert!(lab.run(0, "shop/db").netns.sh("ip link show eth0").contains("mtu 1360"));
    // It does not rise above that of the pods that run.
    lab.nodes[0].netns.sh(&format!("ip link set eth0 mtu 1500; ip link set {link} mtu 1500"));
    lab.nodes[0].restart(AGENT);
    lab.nodes[0].await_ready();
    assert!(lab.nodes[0].netns.sh("ip link show tenantflow0").contains("mtu 1360"));
}

#[test]
fn a_node_with_a_bad_range_or_no_agent_cuts_nothing_off() {
    let lab = lab();
    lab.define_kinds();
    lab.api.apply(tenancy());
    let web = lab.run(0, "shop/web");
    let db = lab.run(1, "shop/db");
    serve(&lab.api.netns, "hub");
    // Nodes of one age count in the order of their names.
    let ranges = [("x", "192.168.77.192/26"), ("y", "192.168.77.0/30"), ("z", "10.244.2.0/25")];
    for (number, (name, range)) in ranges.into_iter().enumerate() {
        add_node(&lab, name, &format!("192.168.77.{}", 10 + number), range);
    }
    until("each is reported", || {
        let events = lab.api.kubectl("get events", "");
        ["covers the API server's", "covers node-1's", "overlaps node-2's"]
            .iter()
            .all(|cause| events.contains(cause))
    });
    opens(&web, &db.addresses, 80);
    assert_eq!(reach(&web.netns, ip(HUB[0]), 80).0, "hub");
    lab.run(0, "shop/late");

    lab.api.netns.sh("ip address add 192.168.77.20/24 dev underlay");
    add_node(&lab, "control", "192.168.77.20", "10.244.7.0/24");
    until("the node is known", || lab.nodes[0].netns.sh("ip route").contains("10.244.7.0/24"));
    let control = ip("192.168.77.20");
    let service = lab.expose(20, &[ip("192.168.77.20")])[0];
    reach(&lab.nodes[0].netns, service, 8080);
    let mut connections = [(control, 80), (service, 8080)].map(|(address, port)| {
        reach(&web.netns, address, port);
        Connection::open(&web.netns, (address, port)).unwrap()
    });

    // When an agent comes, new connections take the tunnel and open ones keep their way.
    lab.api.apply(object(
        "coordination.k8s.io/v1",
        "Lease",
        "tenantflow-system/control",
        json!({}),
    ));
    closes(&web, &[control], 80);
    for connection in &mut connections {
        assert!(connection.ask(1, PATIENCE).unwrap().starts_with("hub"));
    }
}
