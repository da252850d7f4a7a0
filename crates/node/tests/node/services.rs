//! ClusterIP Services, and the ways between pods, nodes and the outside.

use std::collections::BTreeSet;

use tenantflow_testkit::lab::{HUB, serve};

use super::*;

#[test]
fn a_service_balances_hairpins_and_follows_its_endpoints() {
    let lab = lab();
    lab.define_kinds();
    let web = lab.run(0, "shop/web");
    let [near, far] = [(0, "shop/db-1"), (1, "shop/db-2")].map(|(node, name)| lab.run(node, name));
    let both = lab.expose(20, &[&near.addresses[..], &far.addresses].concat());
    for (&address, &client) in both.iter().zip(&web.addresses) {
        let answers = BTreeSet::from_iter((0..40).map(|_| reach(&web.netns, address, 8080)));
        assert_eq!(
            answers,
            [("shop/db-1".to_owned(), client), ("shop/db-2".to_owned(), client)].into()
        );
        reach(&lab.nodes[1].netns, address, 8080);
    }
    assert!(is_closed(&web.netns, &both, 80) && is_closed(&web.netns, &[ip("10.96.0.99")], 8080));

    lab.api.kubectl(
        r#"patch service service-10-96-0-20 -n shop -p {"spec":{"sessionAffinity":"ClientIP"}}"#,
        "",
    );
    let servers = || BTreeSet::from_iter((0..30).map(|_| reach(&web.netns, both[0], 8080).0));
    until("the client keeps to one", || servers().len() == 1);

    // A UDP client that never stops moves with the endpoints.
    let moving = lab.expose(21, &near.addresses);
    let socket = udp(&web.netns, 0);
    for (pod, name) in [(&near, "shop/db-1"), (&far, "shop/db-2")] {
        lab.expose(21, &pod.addresses);
        for address in moving {
            until(&format!("{name} answers"), || {
                socket.send_to(b"?", (address, 8080)).unwrap();
                receive(&socket).is_some_and(|answer| answer.starts_with(name))
            });
        }
    }
    // A datagram in fragments, as a connection's first.
    for address in moving {
        let socket = udp(&web.netns, 0);
        socket.send_to(&[0; 4000], (address, 8080)).unwrap();
        until("a large datagram is answered", || {
            receive(&socket).is_some() || {
                socket.send_to(&[0; 4000], (address, 8080)).unwrap();
                false
            }
        });
    }

    // Policy sees the endpoint: a block for the Service's own address admits nothing.
    let own = lab.expose(22, &web.addresses);
    let blocks = ["10.96.0.0/24", "fd96::/112"].map(|cidr| json!({"ipBlock": {"cidr": cidr}}));
    let spec = json!({"podSelector": app("web"), "policyTypes": ["Ingress", "Egress"], "egress": [{"to": blocks}]});
    lab.api.apply(network_policy("shop/web", spec));
    closes(&web, &both, 8080);
    // So a pod that is its own endpoint reaches itself, isolated or not.
    for (address, hairpin) in own.into_iter().zip(["169.254.116.3", "fd74:6600::3"]) {
        assert_eq!(reach(&web.netns, address, 8080), ("shop/web".to_owned(), ip(hairpin)));
    }

    // The connection leaves the pod, so cluster policy judges it.
    let deny = json!({"action": "Deny", "from": [{"namespaces": {}}]});
    let subject = json!({"pods": {"namespaceSelector": {}, "podSelector": app("web")}});
    lab.api.apply(admin_policy(
        "closed",
        json!({"priority": 1, "subject": subject, "ingress": [deny]}),
    ));
    closes(&web, &own, 8080);

    lab.api.kubectl("delete service service-10-96-0-21 -n shop", "");
    closes(&near, &moving, 8080);
}

/// `listed` are the families in which the API server has the nodes' addresses.
fn check_ways(lab: &Lab, listed: &[usize]) {
    let pods = [(0, "shop/web"), (1, "shop/db")].map(|(node, name)| lab.run(node, name));
    serve(&lab.api.netns, "hub");
    lab.nodes.iter().for_each(|node| serve(&node.netns, &node.name));
    let nodes = [["192.168.77.1", "fd77::1"], ["192.168.77.2", "fd77::2"]].map(|it| it.map(ip));
    let hosted = lab.expose(30, &nodes[0]);
    for family in 0..2 {
        let [web, db] = pods.each_ref().map(|pod| pod.addresses[family]);
        for (name, address) in
            [("shop/db", db), ("hub", ip(HUB[family])), ("node-1", nodes[0][family])]
        {
            assert_eq!(reach(&pods[0].netns, address, 80), (name.to_owned(), web));
        }
        for from in [&lab.api.netns, &lab.nodes[0].netns, &lab.nodes[1].netns] {
            assert_eq!(reach(from, web, 80).0, "shop/web");
        }
        let mut talk = Talk::open(&pods[0].netns, (db, 80)).unwrap();
        assert!(talk.ask(1 << 20, PATIENCE).unwrap().starts_with("shop/db"));
    }
    for &family in listed {
        assert_eq!(reach(&pods[0].netns, nodes[1][family], 80).1, pods[0].addresses[family]);
        // An endpoint on a host's network, as the API server is, from pods and from hosts.
        for from in [&pods[0].netns, &pods[1].netns, &lab.nodes[0].netns, &lab.nodes[1].netns] {
            assert_eq!(reach(from, hosted[family], 8080).0, "node-1");
        }
    }
}

#[test]
fn pods_nodes_and_the_outside_reach_each_other_with_geneve() {
    check_ways(&lab(), &[0, 1]);
}

#[test]
fn pods_nodes_and_the_outside_reach_each_other_with_vxlan_over_ipv6() {
    check_ways(&start("--tunnel vxlan", true), &[1]);
}
