//! Tests ClusterIP Services, and the paths between pods, nodes and the outside.
//!
//! Each server says who it is and which client it saw, which shows every translation.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::net::TcpStream;

use tenantflow_testkit::lab::{AGENT, HUB, serve};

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

#[test]
fn connections_to_a_service_share_their_megaflows_and_spread_over_its_endpoints() {
    let lab = lab();
    let web = lab.run(0, "shop/web");
    let servers = [1, 2, 3].map(|number| lab.run(1, &format!("shop/db-{number}")));
    let [service, _] = lab.expose(20, &servers.each_ref().map(|pod| pod.addresses[0]));
    servers.iter().for_each(|pod| await_endpoint(&lab, pod.addresses[0], true));
    let to = SocketAddr::new(service, 8080);
    let tcp = || reach(&web.netns, service, 8080).0;
    let udp = || {
        let answer = exchange(&connected(&web.netns, 0, to), 1).unwrap();
        answer.split(' ').next().unwrap().to_owned()
    };
    for ask in [&tcp as &dyn Fn() -> String, &udp] {
        let mut reached = BTreeSet::new();
        let megaflows =
            lab.nodes[0].megaflows_from(&web, || reached.extend((0..100).map(|_| ask())));
        assert_eq!(reached.len(), 3);
        assert!((1..=40).contains(&megaflows.len()), "{megaflows:#?}");
    }

    // The hash takes a recirculation, of which a hairpin has few to spare.
    let [own, _] = lab.expose(21, &[web.addresses[0], servers[0].addresses[0]]);
    reach(&web.netns, own, 8080);
    let answers = (0..32).map(|_| exchange(&connected(&web.netns, 0, (own, 8080).into()), 1));
    assert!(
        Vec::from_iter(answers.map(Result::unwrap)).iter().any(|by| by.starts_with("shop/web"))
    );
}

/// Replaces the IPv4 endpoints of the Service that [`Lab::expose`] has made.
fn set_endpoints(lab: &Lab, service: IpAddr, endpoints: Value) {
    let name = format!("service-{service}-ipv4").replace('.', "-");
    let patch = json!({"endpoints": endpoints});
    lab.api.kubectl(&format!("patch endpointslice {name} -n shop --type=merge -p {patch}"), "");
}

/// Waits until node-1 has a flow that leads to this endpoint, or has none.
fn await_endpoint(lab: &Lab, endpoint: IpAddr, is_used: bool) {
    until(&format!("{endpoint} is used or not"), || {
        let flows = lab.nodes[0].ovs("ovs-ofctl -OOpenFlow15 dump-flows br-tenantflow table=6");
        flows.contains(&SocketAddr::new(endpoint, 80).to_string()) == is_used
    });
}

#[test]
fn a_client_keeps_its_endpoint_until_that_goes_or_its_affinity_times_out() {
    let mut lab = lab();
    let clients = ["shop/web-1", "shop/web-2", "shop/web-3"].map(|name| lab.run(0, name));
    let servers = ["shop/db-1", "shop/db-2", "shop/db-3"].map(|name| lab.run(1, name));
    let serving = |count| servers[..count].iter().flat_map(|pod: &Pod| pod.addresses.clone());
    let service = lab.expose(20, &[]);
    let set_timeout = |lab: &Lab, seconds: u32| {
        let config = json!({"clientIP": {"timeoutSeconds": seconds}});
        let patch =
            json!({"spec": {"sessionAffinity": "ClientIP", "sessionAffinityConfig": config}});
        lab.api.kubectl(&format!("patch service service-10-96-0-20 -n shop -p {patch}"), "");
    };
    set_timeout(&lab, 86_400);
    lab.expose(20, &Vec::from_iter(serving(2)));
    await_endpoint(&lab, servers[1].addresses[1], true);
    let servers_reached = || {
        let pairs = clients.iter().flat_map(|client| service.map(|address| (client, address)));
        Vec::from_iter(pairs.map(|(client, address)| reach(&client.netns, address, 8080).0))
    };
    let first = servers_reached();
    lab.expose(20, &Vec::from_iter(serving(3)));
    await_endpoint(&lab, servers[2].addresses[1], true);
    lab.nodes[0].restart(AGENT);
    lab.nodes[0].await_ready();
    for _ in 0..5 {
        assert_eq!(servers_reached(), first);
    }

    lab.expose(20, &servers[2].addresses);
    until("all have moved", || servers_reached().iter().all(|server| server == "shop/db-3"));
    lab.expose(20, &Vec::from_iter(serving(3)));
    await_endpoint(&lab, servers[0].addresses[1], true);
    assert!(servers_reached().iter().all(|server| server == "shop/db-3"));

    set_timeout(&lab, 1);
    until("the timeout is in force", || {
        servers_reached().iter().any(|server| server != "shop/db-3")
    });
    let before = servers_reached();
    until("a client that pauses gets another", || {
        thread::sleep(Duration::from_secs(3));
        servers_reached() != before
    });
}

#[test]
fn connections_leave_an_endpoint_only_once_it_has_gone() {
    let lab = lab();
    let web = lab.run(0, "shop/web");
    let old = lab.run(0, "shop/db-1");
    let new = lab.run(1, "shop/db-2");

    // With no endpoint, a connection is refused.
    let service = lab.expose(20, &[]);
    for (from, address) in
        [&web.netns, &lab.nodes[0].netns].into_iter().flat_map(|from| service.map(|to| (from, to)))
    {
        let to = SocketAddr::new(address, 8080);
        until("TCP is refused", || {
            let outcome = from.enter(|| TcpStream::connect_timeout(&to, SILENCE));
            outcome.is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused)
        });
        assert_eq!(exchange(&connected(from, 0, to), 10), Err(ErrorKind::ConnectionRefused));
    }

    // No pod has these addresses. Many clients' flushes must all arrive.
    let silent = Vec::from_iter((20..220).map(|last| IpAddr::from([10, 244, 2, last])));
    lab.expose(20, &silent);
    await_endpoint(&lab, silent[199], true);
    let to = SocketAddr::new(service[0], 8080);
    let mut steady = Vec::from_iter((0..400).map(|_| connected(&web.netns, 0, to)));
    for socket in &steady {
        socket.set_nonblocking(true).unwrap();
        socket.send(b"?").unwrap();
        thread::sleep(Duration::from_millis(1));
    }
    let waiting =
        web.netns.enter(|| thread::spawn(move || TcpStream::connect_timeout(&to, PATIENCE)));
    until("a SYN is translated", || {
        lab.nodes[0].ovs("ovs-appctl dpctl/dump-conntrack").contains("state=SYN_SENT")
    });
    lab.expose(20, &old.addresses);
    until("all clients have moved", || {
        steady.retain(|socket| {
            socket.send(b"?").unwrap();
            thread::sleep(Duration::from_millis(1));
            receive(socket).is_none()
        });
        steady.is_empty()
    });
    waiting.join().unwrap().unwrap();

    // One that is terminating keeps what it has while it serves. TCP stays even after that.
    let socket = connected(&web.netns, 0, to);
    let mut connection = Connection::open(&web.netns, to).unwrap();
    let answerer =
        || exchange(&socket, 1).map(|answer| answer.split(' ').next().unwrap().to_owned());
    assert_eq!(answerer().unwrap(), "shop/db-1");
    let conditions = json!({"ready": false, "serving": true, "terminating": true});
    let draining = json!({"addresses": [old.addresses[0]], "conditions": conditions});
    let ready = json!({"addresses": [new.addresses[0]]});
    set_endpoints(&lab, service[0], json!([draining, ready, {"addresses": [silent[0]]}]));
    await_endpoint(&lab, silent[0], true);
    let stuck = || {
        let entries = lab.nodes[0].ovs("ovs-appctl dpctl/dump-conntrack");
        entries.contains("dport=8080),reply=(src=10.244.2.20,")
    };
    until("a client has the silent endpoint", || {
        connected(&web.netns, 0, to).send(b"?").is_ok() && stuck()
    });
    set_endpoints(&lab, service[0], json!([draining, ready]));
    until("a flush has run", || !stuck());
    assert_eq!(answerer().unwrap(), "shop/db-1");
    set_endpoints(&lab, service[0], json!([ready]));
    until("UDP moves", || answerer().is_ok_and(|name| name == "shop/db-2"));
    assert!(connection.ask(1, PATIENCE).unwrap().starts_with("shop/db-1"));
}

#[test]
fn a_direct_connection_and_one_by_a_service_may_have_one_source_port() {
    let lab = lab();
    let web = lab.run(0, "shop/web");
    let mut ports = 20_000..;
    for (node, number) in [(0, 20), (1, 21)] {
        let db = lab.run(node, &format!("shop/db-{node}"));
        let service = lab.expose(number, &db.addresses);
        for from in [&web.netns, &lab.nodes[0].netns] {
            for (&direct, service) in db.addresses.iter().zip(service) {
                reach(from, service, 8080);
                let direct = SocketAddr::new(direct, 80);
                let service = SocketAddr::new(service, 8080);
                for order in [[direct, service], [service, direct]] {
                    let port = ports.next().unwrap();
                    let mut connections = order.map(|to| Connection::from_port(from, port, to));
                    let socket = udp(from, port);
                    for (to, connection) in order.into_iter().zip(&mut connections) {
                        assert!(connection.ask(1 << 16, PATIENCE).unwrap().starts_with("shop/db"));
                        socket.send_to(b"?", to).unwrap();
                        let (_, answerer) = socket.recv_from(&mut [0; 100]).unwrap();
                        assert_eq!(
                            (answerer.ip().to_canonical(), answerer.port()),
                            (to.ip(), to.port())
                        );
                    }
                }
            }
        }
    }
}

#[test]
fn a_client_may_use_a_source_port_again_at_once() {
    let mut lab = lab();
    let web = lab.run(0, "shop/web");
    for (node, number) in [(0, 20), (1, 21)] {
        let db = lab.run(node, &format!("shop/db-{node}"));
        for (&direct, service) in db.addresses.iter().zip(lab.expose(number, &db.addresses)) {
            reach(&web.netns, service, 8080);
            for (port, to) in [(20_000, (direct, 80)), (20_001, (service, 8080))] {
                for _ in 0..5 {
                    let mut connection = Connection::from_port(&web.netns, port, to.into());
                    assert!(connection.ask(1, SILENCE * 10).unwrap().starts_with("shop/db"));
                    drop(connection);
                    let open = format!("ss -Ht state connected exclude time-wait sport = {port}");
                    until("it has closed", || web.netns.sh(&open).is_empty());
                }
            }
        }
    }
    lab.nodes.iter_mut().for_each(|node| node.sandbox.assert_running());
}

#[test]
fn a_service_works_in_any_range_and_within_its_namespaces_budget() {
    let mut lab = lab();
    lab.define_kinds();
    let web = lab.run(0, "shop/web");
    let db = lab.run(1, "shop/db");
    let range = json!({"cidrs": ["10.97.0.0/24", "fd97::/112"]});
    lab.api.apply(object("networking.k8s.io/v1", "ServiceCIDR", "second", range));
    until("the API server takes the range", || {
        let create =
            "create service clusterip trial --clusterip 10.97.0.9 --tcp 80 --dry-run=server";
        lab.api.try_kubectl(create, "").status.success()
    });
    let service = ["10.97.0.35", "fd97::35"].map(ip);
    lab.expose_at(service, [8080, 80], &db.addresses);
    let works = |lab: &Lab| {
        for from in [&web.netns, &lab.nodes[0].netns] {
            for &address in &service {
                assert_eq!(reach(from, address, 8080).0, "shop/db");
            }
        }
    };
    works(&lab);
    // The range goes, as if the cluster had no ServiceCIDRs, and the Service stays.
    lab.api.kubectl("delete servicecidr second --wait=false", "");
    until("the range is gone", || {
        lab.api.try_kubectl(
            r#"patch servicecidr second --type=merge -p {"metadata":{"finalizers":null}}"#,
            "",
        );
        !lab.nodes[0].netns.sh("ip route").contains("10.97.0.0/24")
    });
    works(&lab);

    let before = metric(&lab, 0, "flows");
    lab.api.apply(object(
        "tenantflow.dev/v1alpha1",
        "FlowBudget",
        "default",
        json!({"perNamespace": 10_000}),
    ));
    let ports = Value::from_iter(
        (1000..1080).map(|port| json!({"name": format!("p{port}"), "port": port})),
    );
    for name in ["a", "b", "c"] {
        lab.api.apply(object("v1", "Service", &format!("blog/{name}"), json!({"ports": ports})));
        let endpoints = (20..120).map(|last| json!({"addresses": [format!("10.244.2.{last}")]}));
        lab.api.apply(json!({
            "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice",
            "metadata": {"namespace": "blog", "name": name, "labels": {"kubernetes.io/service-name": name}},
            "addressType": "IPv4", "ports": ports, "endpoints": Value::from_iter(endpoints),
        }));
    }
    until("blog is told", || {
        lab.api.kubectl("get events -n blog", "").contains("only some endpoints")
    });
    lab.nodes[0].restart(AGENT);
    lab.nodes[0].await_ready();
    until("the flows are counted", || metric(&lab, 0, "flows") > before + 4000);
    assert!(metric(&lab, 0, "flows") <= before + 5000);
    works(&lab);
}

/// `listed` are the families in which the API server has the nodes' addresses.
fn check_paths(lab: &Lab, listed: &[usize]) {
    let pods = [(0, "shop/web"), (1, "shop/db")].map(|(node, name)| lab.run(node, name));
    serve(&lab.api.netns, "hub");
    for node in &lab.nodes {
        serve(&node.netns, &node.name);
    }
    let nodes = [["192.168.77.1", "fd77::1"], ["192.168.77.2", "fd77::2"]]
        .map(|addresses| addresses.map(ip));
    let hosted = lab.expose(30, &nodes[0]);
    await_leases(lab);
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
        let mut connection = Connection::open(&pods[0].netns, (db, 80)).unwrap();
        assert!(connection.ask(1 << 20, PATIENCE).unwrap().starts_with("shop/db"));
    }
    for &family in listed {
        assert_eq!(reach(&pods[0].netns, nodes[1][family], 80).1, pods[0].addresses[family]);
        // Pods and hosts know a node by its InternalIP, so a datagram's answer comes from that.
        for (from, node) in lab.nodes.iter().zip(nodes) {
            assert_eq!(reach(&from.netns, pods[0].addresses[family], 80).1, node[family]);
            let socket = connected(&pods[0].netns, 0, (node[family], 80).into());
            assert!(exchange(&socket, 1).unwrap().starts_with(&from.name));
        }
        // An endpoint on a host's network, as the API server is, from pods and from hosts.
        for from in [&pods[0].netns, &pods[1].netns, &lab.nodes[0].netns, &lab.nodes[1].netns] {
            assert_eq!(reach(from, hosted[family], 8080).0, "node-1");
        }
    }
}

#[test]
fn pods_nodes_and_the_outside_reach_each_other_with_geneve() {
    check_paths(&lab(), &[0, 1]);
}

#[test]
fn pods_nodes_and_the_outside_reach_each_other_with_vxlan_over_ipv6() {
    check_paths(&start("--tunnel vxlan", true), &[1]);
}
