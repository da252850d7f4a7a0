//! Tests node ports, external addresses and host ports.
//!
//! The tests of a real node have kube-proxy itself. Here an nftables rule translates as it does, so that two
//! nodes can take part.

use tenantflow_testkit::lab::{HUB, serve, serve_on};

use super::*;

const NODES: [[&str; 2]; 2] = [["192.168.77.1", "fd77::1"], ["192.168.77.2", "fd77::2"]];

fn patch_service(lab: &Lab, options: &str, patch: Value) {
    lab.api.kubectl(&format!("patch service service-10-96-0-20 -n shop {options} -p {patch}"), "");
}

#[test]
fn a_pods_connection_to_a_published_address_is_judged_from_pod_to_endpoint() {
    let lab = lab();
    lab.define_kinds();
    let web = lab.run(0, "shop/web");
    let blog = lab.run(0, "blog/web");
    let db = lab.run(1, "shop/db");
    lab.expose(20, &db.addresses);
    let ports = ["TCP", "UDP"].map(|protocol| {
        json!({"name": protocol.to_lowercase(), "protocol": protocol, "port": 8080, "nodePort": 30080})
    });
    let external = ["198.51.100.1", "2001:db8::1"];
    let spec = json!({
        "type": "LoadBalancer", "externalTrafficPolicy": "Local", "externalIPs": external, "ports": ports,
        "loadBalancerSourceRanges": [format!("{}/32", web.addresses[0])],
    });
    patch_service(&lab, "--type=merge", json!({"spec": spec}));
    let ingress = json!([{"ip": "198.51.100.2"}, {"ip": "198.51.100.3", "ipMode": "Proxy"}]);
    patch_service(
        &lab,
        "--subresource=status",
        json!({"status": {"loadBalancer": {"ingress": ingress}}}),
    );
    let host_port = json!([{"name": "main", "image": "none", "ports": [{"containerPort": 80, "hostPort": 8000}]}]);
    let cache = lab.run_with(1, "shop/cache", host_port);

    // Another tenant's external IP takes neither a node port nor a load balancer's address.
    let ports = json!([{"name": "a", "port": 30080}, {"name": "b", "port": 8080}]);
    let thief = json!({"externalIPs": [NODES[1][0], "198.51.100.2"], "ports": ports});
    lab.api.apply(object("v1", "Service", "blog/thief", thief));
    until("it is in force", || {
        lab.nodes[0]
            .ovs("ovs-ofctl -OOpenFlow15 dump-flows br-tenantflow table=190")
            .contains("priority=50,")
    });

    let mut published = Vec::from_iter(NODES.concat().into_iter().map(|node| (ip(node), 30080)));
    published.extend([(ip("10.244.1.1"), 30080), (ip("10.244.2.1"), 30080)]);
    published.extend(external.map(|address| (ip(address), 8080)));
    published.extend(NODES[1].map(|node| (ip(node), 8000)));
    for &(address, port) in &published {
        let server = if port == 8000 { "shop/cache" } else { "shop/db" };
        for client in [&web, &blog] {
            let own = client.addresses[usize::from(address.is_ipv6())];
            assert_eq!(reach(&client.netns, address, port), (server.to_owned(), own));
        }
    }
    assert_eq!(reach(&db.netns, ip(NODES[1][0]), 30080).1, ip("169.254.116.3"));
    assert_eq!(reach(&cache.netns, ip(NODES[1][0]), 8000).1, ip("169.254.116.3"));
    let socket = connected(&web.netns, 0, (ip(NODES[0][1]), 30080).into());
    assert!(exchange(&socket, 4000).unwrap().starts_with("shop/db"));

    // A load balancer's address keeps its source ranges. One that is a proxy gets the packets itself.
    lab.api.netns.sh("ip route add local 198.51.100.0/24 dev lo");
    serve_on(&lab.api.netns, "hub", 8080);
    assert_eq!(reach(&web.netns, ip("198.51.100.2"), 8080).0, "shop/db");
    assert_eq!(reach(&web.netns, ip("198.51.100.3"), 8080).0, "hub");
    assert!(is_closed(&blog.netns, &[ip("198.51.100.2")], 8080));

    lab.api.apply(tenancy());
    closes(&blog, &db.addresses, 80);
    let is_shut = |client: &Pod| {
        thread::scope(|scope| {
            let attempt =
                |&(address, port)| scope.spawn(move || is_closed(&client.netns, &[address], port));
            Vec::from_iter(published.iter().map(attempt))
                .into_iter()
                .all(|shut| shut.join().unwrap())
        })
    };
    assert!(is_shut(&blog));
    for &(address, port) in &published {
        reach(&web.netns, address, port);
    }

    // Egress to all but pods is no way round.
    let outside = [("0.0.0.0/0", "10.244.0.0/16"), ("::/0", "fd00:244::/32")]
        .map(|(cidr, pods)| json!({"ipBlock": {"cidr": cidr, "except": [pods]}}));
    let spec =
        json!({"podSelector": app("web"), "policyTypes": ["Egress"], "egress": [{"to": outside}]});
    lab.api.apply(network_policy("shop/web", spec));
    closes(&web, &db.addresses, 80);
    assert!(is_shut(&web));
}

#[test]
fn the_host_passes_outside_clients_on_and_turns_no_pod_back() {
    let lab = start("--masquerade", false);
    let web = lab.run(0, "shop/web");
    let db = lab.run(0, "shop/db");
    let node = &lab.nodes[0].netns;
    serve(&lab.api.netns, "hub");
    await_leases(&lab);
    // Port 30080 keeps the client's address, and 30081 does not.
    let [v4, v6] = [db.addresses[0], db.addresses[1]];
    node.sh(&format!(
        "iptables-nft -P FORWARD DROP; ip6tables-nft -P FORWARD DROP
         nft -f - <<END
         table inet proxy {{
           chain in {{
             type nat hook prerouting priority dstnat
             tcp dport 30080-30081 dnat ip to {v4}:80
             tcp dport 30080-30081 dnat ip6 to [{v6}]:80
             tcp dport 30082 dnat ip to 192.168.77.254:80
             tcp dport 30083 dnat ip to 192.168.77.1:80
           }}
           chain out {{
             type nat hook postrouting priority srcnat
             meta l4proto tcp ct original proto-dst 30081 masquerade
           }}
         }}\nEND"
    ));
    let own = NODES[0].map(ip);
    for family in 0..2 {
        assert_eq!(reach(&web.netns, ip(HUB[family]), 80), ("hub".to_owned(), own[family]));
        assert_eq!(reach(&lab.api.netns, own[family], 30080).1, ip(HUB[family]));
        assert_eq!(reach(&lab.nodes[1].netns, own[family], 30080).1, ip(NODES[1][family]));
        reach(&lab.api.netns, own[family], 30081);
    }
    // No Service has these ports, so the bridge cannot judge the connection by its endpoint.
    assert!(is_closed(&web.netns, &own, 30080) && is_closed(&web.netns, &own, 30081));
    // Nor does the host send a pod's packet elsewhere than policy has seen it go, but for metadata.
    serve(node, "node");
    for (port, server) in [(30082, "hub"), (30083, "node")] {
        assert_eq!(reach(&web.netns, ip("169.254.7.7"), port).0, server);
        assert!(is_closed(&web.netns, &[ip("198.51.100.7")], port));
    }
    // The chain's policy still holds for what the host has not published.
    assert!(is_closed(&lab.api.netns, &db.addresses, 80));

    let from = NODES[1].map(
        |node| json!({"ipBlock": {"cidr": tenantflow::model::Cidr::from(ip(node)).to_string()}}),
    );
    lab.api.apply(network_policy(
        "shop/db",
        json!({"podSelector": app("db"), "ingress": [{"from": from}]}),
    ));
    closes(&web, &db.addresses, 80);
    assert!(is_closed(&lab.api.netns, &own, 30080) && is_closed(&lab.api.netns, &own, 30081));
    for (own, &pod) in own.into_iter().zip(&db.addresses) {
        reach(&lab.nodes[1].netns, own, 30080);
        reach(&lab.nodes[1].netns, pod, 80);
        reach(node, pod, 80);
    }
}
