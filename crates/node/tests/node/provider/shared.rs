//! Tests pods that are attached directly to a provider network.
//!
//! Tenancy and port security must hold there as they do on the pod network.

use tenantflow::model::Mac;
use tenantflow_testkit::lab::Tap;
use tenantflow_testkit::ovs::{Endpoint, Frame};

use super::*;

fn mac_of(pod: &Pod) -> Mac {
    pod.netns.sh("ip -brief link show net1").split_whitespace().nth(2).unwrap().parse().unwrap()
}

#[test]
fn tenancy_and_isolation_hold_on_a_shared_network() {
    let (lab, provider, mut controller) = cloud();
    let places = [
        (0, "shop/db"),
        (0, "shop/web-1"),
        (1, "shop/web-2"),
        (0, "blog/web-1"),
        (1, "blog/web-2"),
    ];
    let pods = places.map(|(node, name)| lab.run(node, name));
    let addresses =
        [0, 1, 2, 3, 4].map(|index| attach(&lab, places[index].0, &pods[index], "default/public"));
    let [db, near, far, strangers @ ..] = &pods;
    for (pod, own) in [(near, &addresses[1]), (far, &addresses[2])] {
        assert_eq!(
            Vec::from_iter(addresses[0].iter().map(|&address| reach(&pod.netns, address, 80).1)),
            *own
        );
    }
    opens(&strangers[0], &addresses[4], 80);
    for stranger in strangers {
        assert!(
            is_closed(&stranger.netns, &addresses[0], 80)
                && is_closed(&db.netns, &addresses[3..].concat(), 80)
        );
    }
    for &address in &addresses[0] {
        assert_eq!(reach(&provider.internet, address, 80).0, "shop/db");
    }
    // By way of the provider's router, no one passes for a pod of the tenant, or for one not yet known.
    let receiver = udp(&db.netns, 7000);
    provider.router.sh("for f in /proc/sys/net/ipv4/conf/*; do echo 0 > $f/rp_filter; done");
    let claims = |source| {
        crate::guards::arrives(
            &provider.internet,
            source,
            &receiver,
            (addresses[0][0], 7000).into(),
        )
    };
    let free = (10..)
        .map(|last| IpAddr::from([203, 0, 113, last]))
        .find(|address| !addresses.concat().contains(address))
        .unwrap();
    assert_eq!(
        [ip("203.0.113.200"), addresses[1][0], addresses[2][0], free].map(claims),
        [true, false, false, false]
    );

    // A broadcast reaches the pods whose ingress allows its sender, on either node.
    let listeners = pods.each_ref().map(|pod| udp(&pod.netns, 7001));
    for (sender, expected) in
        [(2, [true, true, true, false, false]), (3, [false, false, false, true, true])]
    {
        let socket =
            pods[sender].netns.enter(|| UdpSocket::bind((addresses[sender][0], 0))).unwrap();
        socket.set_broadcast(true).unwrap();
        socket.send_to(b"all", "203.0.113.255:7001").unwrap();
        assert_eq!(listeners.each_ref().map(|socket| receive(socket).is_some()), expected);
    }

    // The same subnet and address on another VLAN is another place.
    let subnet = json!({"cidr": "203.0.113.0/24", "allocationPools": [{"start": "203.0.113.10", "end": "203.0.113.99"}]});
    lab.api.apply(ours("ProviderNetwork", "private", json!({
        "networkType": "vlan", "physicalNetwork": "physnet1", "segmentationID": 200, "subnets": [subnet],
        "grants": [{"tenant": "tenant=green", "access": ["Shared"]}],
    })));
    lab.api.apply(definition("wiki/private", json!({"providerNetwork": "private"})));
    let twin = lab.run(0, "wiki/twin");
    let peer = lab.run(1, "wiki/peer");
    annotate(&lab, &twin, &json!([{"name": "private", "ips": [addresses[0][0]]}]).to_string());
    lab.attach(0, &twin, "net1", "wiki/private").unwrap();
    attach(&lab, 1, &peer, "wiki/private");
    assert_eq!(
        [&peer, far].map(|pod| reach(&pod.netns, addresses[0][0], 80).0),
        ["wiki/twin", "shop/db"]
    );

    // No webhook is asked in a namespace without definitions, so here the compiler alone refuses.
    lab.add_namespaces(&[("docs", "green")]);
    let refused =
        [("default/public", "has no Shared grant"), ("wiki/private", "is of another namespace")];
    for ((definition, cause), name) in refused.into_iter().zip(["docs/one", "docs/two"]) {
        let pod = lab.run(0, name);
        assert!(attach(&lab, 0, &pod, definition).is_empty());
        until("there is an event", || lab.api.kubectl("events -n docs", "").contains(cause));
        opens(&pod, &peer.addresses, 80);
    }

    controller.kill("controller");
    patch_network(&lab, json!({"grants": [{"tenant": "tenant=blue", "access": ["Shared"]}]}));
    closes(near, &addresses[0], 80);
    assert!(is_closed(&provider.internet, &addresses[0], 80));
    opens(near, &db.addresses, 80);
    opens(&strangers[0], &addresses[4], 80);
}

#[test]
fn port_security_drops_each_spoof_and_address_pairs_widen_it() {
    let (lab, provider, _controller) = cloud();
    let pairs = ["203.0.113.70", "2001:db8::70"].map(ip);
    let config = json!({"providerNetwork": "public", "allowedAddressPairs": pairs.map(|address| json!({"ipAddress": address}))});
    lab.api.apply(definition("shop/paired", config));
    let [web, standby, db, stranger] =
        [(0, "shop/web"), (1, "shop/standby"), (0, "shop/db"), (0, "blog/web")]
            .map(|(node, name)| lab.run(node, name));
    let own = attach(&lab, 0, &web, "shop/paired");
    attach(&lab, 1, &standby, "shop/paired");
    let other = attach(&lab, 0, &db, "default/public");
    let blog = attach(&lab, 0, &stranger, "default/public")[0];
    opens(&web, &other, 80);

    let mac = mac_of(&web);
    let forged = Mac([2, 0, 0, 0, 0, 9]);
    let end = |mac, address, port| Endpoint { mac, address, port };
    let [me, me6] = [0, 1].map(|family| end(mac, own[family], 1));
    let [victim, victim6] = [0, 1].map(|family| end(mac, other[family], 1));
    let [router, router6] =
        ["203.0.113.1", "2001:db8::1"].map(|address| end(Mac([2, 0, 0, 0, 0, 1]), ip(address), 9));
    let all = end(Mac([0x33, 0x33, 0, 0, 0, 1]), ip("ff02::1"), 0);
    let offer = |from: Endpoint, to: Endpoint, ports: [u16; 2], size| {
        Frame::udp(from.with_port(ports[0]), to.with_port(ports[1]), &vec![0; size])
    };
    let honest = [
        Frame::udp(me, router, b"own"),
        Frame::udp(me6, router6, b"own"),
        Frame::udp(end(mac, pairs[0], 2), router, b"pair"),
        Frame::udp(end(mac, pairs[1], 2), router6, b"pair"),
        Frame::arp_request(me, router.address),
        Frame::arp_reply(end(mac, pairs[0], 0), router),
        Frame::solicitation(me6, router6.address, Some(mac)),
        Frame::advertisement(me6, all, pairs[1], Some(mac)),
    ];
    let spoofs = [
        ("MAC", Frame::udp(me, router, b"mac").with_source_mac(forged)),
        ("IPv4 address", Frame::udp(victim.with_port(3), router, b"address")),
        ("IPv6 address", Frame::udp(victim6.with_port(3), router6, b"address")),
        ("ARP address", Frame::arp_reply(victim, router)),
        ("ARP MAC", Frame::arp_reply(end(forged, own[0], 0), router).with_source_mac(mac)),
        (
            "discovery beyond the link",
            Frame::advertisement(me6, end(router6.mac, ip("2001:db8:ff::2"), 0), own[1], Some(mac)),
        ),
        ("solicitation", Frame::solicitation(me6, router6.address, Some(forged))),
        ("advertised address", Frame::advertisement(me6, all, other[1], Some(mac))),
        ("advertised MAC", Frame::advertisement(me6, all, own[1], Some(forged))),
        ("router advertisement", Frame::router_advertisement(me6, all)),
        ("DHCP server", offer(me, router, [67, 68], 300)),
        ("DHCP from another port", offer(me, router, [1067, 68], 300)),
        ("DHCPv6 server", offer(me6, router6, [547, 546], 100)),
    ];
    let fragments = offer(me, router, [67, 68], 2000).fragments(1);
    let tagged = Frame::udp(me, router, b"tag").tagged(100);
    let sender = Tap::open(&web.netns, "net1");
    let wire = Tap::open(&provider.router, "node1");
    // The names of the spoofs that reach the wire, once all that is honest does.
    let passing = || {
        let spoofs = spoofs
            .iter()
            .map(|(name, frame)| (*name, frame))
            .chain([("fragments", &fragments[0]), ("tag", &tagged)]);
        let mut seen = Vec::new();
        until("what is honest passes", || {
            for frame in
                spoofs.clone().map(|(_, frame)| frame).chain(&fragments[1..]).chain(&honest)
            {
                sender.send(frame.bytes());
            }
            seen = wire.frames();
            honest.iter().all(|frame| seen.iter().any(|bytes| bytes.starts_with(frame.bytes())))
        });
        let is_seen = |frame: &Frame| {
            seen.iter().any(|bytes| {
                bytes.starts_with(frame.bytes())
                    || bytes.ends_with(&frame.bytes()[16..]) && frame == &tagged
            })
        };
        Vec::from_iter(spoofs.filter(|(_, frame)| is_seen(frame)).map(|(name, _)| name))
    };
    assert_eq!(passing(), [""; 0]);

    // Whichever pod takes the shared address has it, under its own policy.
    for pod in [&web, &standby] {
        pod.netns.sh(&format!(
            "ip address add {}/24 dev net1; ip address add {}/64 dev net1 nodad",
            pairs[0], pairs[1]
        ));
        for client in [&db, &stranger] {
            client.netns.sh("ip neighbour flush dev net1");
        }
        for &address in &pairs {
            assert_eq!(reach(&db.netns, address, 80).0, format!("shop/{}", pod.name));
        }
        assert!(is_closed(&stranger.netns, &pairs, 80));
        // An error about what the pair sent reaches the pod.
        provider.router.sh("ip neighbour flush dev vlan100");
        let socket = pod.netns.enter(|| UdpSocket::bind((pairs[0], 0))).unwrap();
        socket.connect("203.0.113.1:9").and(socket.set_read_timeout(Some(SILENCE))).unwrap();
        until("the port is refused", || {
            socket
                .send(b"?")
                .and_then(|_| socket.recv(&mut [0]))
                .is_err_and(|error| error.kind() == std::io::ErrorKind::ConnectionRefused)
        });
        pod.netns.sh(&format!(
            "ip address del {}/24 dev net1; ip address del {}/64 dev net1",
            pairs[0], pairs[1]
        ));
    }

    // Without port security only those two are dropped, and another address is no way around policy.
    patch_network(&lab, json!({"portSecurity": false}));
    until("the spoofs pass", || passing().len() == spoofs.len());
    assert!(!passing().iter().any(|name| ["tag", "discovery beyond the link"].contains(name)));
    let receivers = [&db, &stranger].map(|pod| udp(&pod.netns, 7000));
    for ((pod, address), receiver) in
        [(&db, other[0]), (&stranger, blog)].into_iter().zip(&receivers)
    {
        sender.send(
            Frame::udp(
                end(mac, ip("203.0.113.222"), 5),
                end(mac_of(pod), address, 7000),
                b"outsider",
            )
            .bytes(),
        );
        assert_eq!(receive(receiver).is_some(), pod.namespace == "shop");
    }
}
