//! Tests policy-only mode, after the standard plugins `ptp` and `bridge`.

use rustix::net::{AddressFamily, Protocol, SocketType, ipproto, socket};
use tenantflow_testkit::lab::{AGENT, HUB, serve};
use tenantflow_testkit::ovs::succeed;

use super::*;

fn after(plugin: &'static str) -> Lab {
    without_agents(false).with_primary(plugin)
}

macro_rules! tests {
    ($plugin:ident) => {
        mod $plugin {
            use super::*;

            #[test]
            fn has_the_full_agents_verdicts() {
                policy::each_kind_holds(&after(stringify!($plugin)).with_agents(""));
            }

            #[test]
            fn a_new_pods_very_first_packet_obeys_policy() {
                policy::first_packets_obey(&after(stringify!($plugin)).with_agents(""));
            }

            #[test]
            fn answers_what_is_rejected() {
                self_service::rejections_are_answered(&after(stringify!($plugin)).with_agents(""));
            }

            #[test]
            fn older_pods_are_reported_and_all_go_on_after_an_uninstall() {
                from_install_to_uninstall(after(stringify!($plugin)));
            }
        }
    };
}

tests!(ptp);
tests!(bridge);

fn from_install_to_uninstall(lab: Lab) {
    let [old, old_stranger] = ["shop/old", "blog/old"].map(|name| {
        let mut pod = lab.schedule(0, name);
        pod.take(&lab.nodes[0].primary_cni("ADD", &pod).unwrap());
        serve(&pod.netns, name);
        lab.mark_running(&pod);
        pod
    });
    let mut lab = lab.with_agents(dns::FLAGS);
    lab.define_kinds();
    lab.api.apply(tenancy());
    let [web, db, stranger] = ["shop/web", "shop/db", "blog/web"].map(|name| lab.run(0, name));

    // Policy holds at the end that is policed.
    closes(&old_stranger, &db.addresses, 80);
    closes(&stranger, &old.addresses, 80);
    opens(&old, &db.addresses, 80);
    opens(&db, &old.addresses, 80);
    until("both are reported", || {
        let events = lab.api.kubectl("get events -A --field-selector reason=Unpoliced", "");
        events.matches("pod/old").count() == 2 && metric(&lab, 0, "unpoliced_pods") == 2
    });
    lab.nodes[0].cni("DEL", &old_stranger, &lab.nodes[0].network()).unwrap();
    lab.api.kubectl("delete pod old -n blog --force", "");
    until("one is left", || metric(&lab, 0, "unpoliced_pods") == 1);
    until("a denial is logged", || {
        let lines = lab.nodes[0].sandbox.output(AGENT);
        let mut denials = lines.lines().flat_map(serde_json::from_str::<Value>);
        denials.any(|denial| {
            denial["clientPod"] == json!({"kind": "Pod", "namespace": "blog", "name": "web"})
        })
    });

    // The other plugin would forward a packet from any address.
    let receiver = udp(&old.netns, 7000);
    stranger.netns.sh(&format!("ip address add {}/32 dev eth0", web.addresses[0]));
    let forger = bind(&stranger.netns, || UdpSocket::bind((web.addresses[0], 0)));
    forger.send_to(b"forged", (old.addresses[0], 7000)).unwrap();
    udp(&web.netns, 0).send_to(b"own", (old.addresses[0], 7000)).unwrap();
    until("the real one arrives", || {
        receive(&receiver).inspect(|text| assert_eq!(text, "own")).is_some()
    });
    assert_eq!(receive(&receiver), None);
    let mac = |pod: &Pod| {
        pod.netns.sh("ip -brief link show eth0").split_whitespace().nth(2).unwrap().to_owned()
    };
    let _ = stranger.netns.sh("ip neighbour flush dev eth0");
    forger.send_to(b"forged", ("10.244.1.1", 7000)).unwrap();
    assert_eq!(receive(&receiver), None);
    for netns in [&old.netns, &lab.nodes[0].netns] {
        let entry = netns.sh(&format!("ip neighbour show {}", web.addresses[0]));
        assert!(!entry.contains(&mac(&stranger)), "its ARP has poisoned a neighbour: {entry}");
    }
    stranger.netns.sh(&format!("ip address delete {}/32 dev eth0", web.addresses[0]));

    let _resolver = dns::set_up(&lab);
    opens(&web, &dns::addresses(1), 80);
    lab.api.apply(dns::policy(&["*.example.com"]));
    closes(&web, &dns::addresses(1), 80);
    dns::resolve(&web, ip(dns::RESOLVER[0]), "200.1.example.com");
    for address in dns::addresses(1) {
        dns::first_arrives(&web, &lab.api.netns, address, 7001);
    }

    // A DEL leaves nothing of either plugin's.
    let node = &lab.nodes[0];
    let links = || node.netns.sh("ls /proc/sys/net/ipv4/conf");
    let before = links();
    node.cni("DEL", &lab.run(0, "shop/passing"), &node.network()).unwrap();
    assert_eq!(links(), before);

    // What one pod has done to its interface holds up no other.
    let renamed = lab.run(0, "shop/a-renamed");
    renamed.netns.sh("ip link set eth0 down; ip link set eth0 name other");
    db.netns.sh("ip route add 198.51.100.0/24 nexthop via 10.244.1.1 dev eth0 nexthop via 10.244.1.99 dev eth0 onlink");
    lab.nodes[0].sandbox.kill(AGENT);
    let node = &lab.nodes[0];
    let folder = node.sandbox.directory().join("cni");
    let flags = format!("--cni-bin-dir {0} --cni-conf-dir {0}", folder.display());
    let mut uninstall =
        node.agent(&format!("uninstall node --node node-1 --mode policy-only {flags}"));
    node.netns.enter(|| succeed(&mut uninstall));
    opens(&stranger, &db.addresses, 80);
    opens(&old, &web.addresses, 80);
    opens(&web, &HUB.map(ip), 80);
    for address in &db.addresses {
        reach(&lab.api.netns, *address, 80);
    }
    let left = node.netns.sh("ls /proc/sys/net/ipv4/conf");
    assert!(!left.lines().any(|link| link.starts_with("tf") || link.starts_with("tn")), "{left}");
    assert!(db.netns.sh("ip route show 198.51.100.0/24").contains("10.244.1.99"));
    node.cni("DEL", &db, &node.network()).unwrap();
    assert!(!node.state().exists());
}

/// A raw socket, which sends and receives as one for UDP does.
fn raw(netns: &Netns, family: AddressFamily, protocol: Protocol) -> UdpSocket {
    let socket =
        UdpSocket::from(netns.enter(|| socket(family, SocketType::RAW, Some(protocol))).unwrap());
    socket.set_read_timeout(Some(SILENCE)).unwrap();
    socket
}

#[test]
fn a_pod_cannot_go_round_policy_by_a_tunnel_by_link_messages_or_by_a_failed_add() {
    let lab = after("bridge").with_agents("");
    let [web, db] = [(0, "shop/web"), (1, "shop/db")].map(|(node, name)| lab.run(node, name));
    opens(&web, &db.addresses, 80);
    let sender = udp(&web.netns, 0);
    sender.set_broadcast(true).unwrap();
    let hosts =
        ["10.244.1.1", "10.244.1.255", "10.244.2.1", "10.244.2.255", "192.168.77.2"].map(ip);
    for (port, arrives) in [(8471, true), (8472, false)] {
        let receivers = lab.nodes.each_ref().map(|node| udp(&node.netns, port));
        hosts.iter().for_each(|&host| _ = sender.send_to(b"wrapped", (host, port)).unwrap());
        assert_eq!(receivers.map(|receiver| receive(&receiver).is_some()), [arrives; 2]);
    }
    let receiver = udp(&db.netns, 8472);
    sender.send_to(b"plain", (db.addresses[0], 8472)).unwrap();
    assert!(receive(&receiver).is_some(), "between pods the port is open");

    for (protocol, arrives) in [(ipproto::GRE, true), (ipproto::IPIP, false)] {
        let receiver = raw(&lab.nodes[1].netns, AddressFamily::INET, protocol);
        raw(&web.netns, AddressFamily::INET, protocol).send_to(&[0; 40], (hosts[4], 0)).unwrap();
        assert_eq!(receive(&receiver).is_some(), arrives);
    }

    let outside = raw(&lab.api.netns, AddressFamily::INET6, ipproto::ICMPV6);
    let sender = raw(&web.netns, AddressFamily::INET6, ipproto::ICMPV6);
    rustix::net::sockopt::set_ipv6_unicast_hops(&sender, Some(255)).unwrap();
    for (kind, arrives) in [(128, true), (135, false)] {
        let message = [&[kind, 0, 0, 0, 0, 0, 0, 0], &b"sixteen-byte-tag"[..]].concat();
        sender.send_to(&message, (HUB[1], 0)).unwrap();
        let mut received = std::iter::from_fn(|| receive(&outside));
        assert_eq!(received.any(|text| text.contains("sixteen-byte-tag")), arrives);
    }

    let (node, unknown) = (&lab.nodes[0], Pod::new("shop/unknown", ""));
    let mut hasty = node.network();
    hasty["timeoutSeconds"] = json!(2);
    assert_eq!(node.cni("ADD", &unknown, &hasty).unwrap_err()["code"], 11);
    assert!(is_closed(&unknown.netns, &db.addresses, 80));
    node.cni("DEL", &unknown, &hasty).unwrap();
}

#[test]
fn with_pod_ranges_of_its_own_every_node_learns_the_gateways() {
    let lab = after("bridge").with_agents("--pod-cidr 10.244.0.0/16,fd00:244::/32");
    lab.define_kinds();
    lab.api.apply(tenancy());
    let [stranger, db] = [(0, "blog/web"), (1, "shop/db")].map(|(node, name)| lab.run(node, name));
    closes(&stranger, &db.addresses, 80);

    // Tenancy denies an address in the pod ranges that is nobody's.
    let receiver = udp(&db.netns, 7000);
    let gateway = bind(&lab.nodes[0].netns, || UdpSocket::bind("10.244.1.1:0"));
    until("the other node's gateway is let in", || {
        gateway.send_to(b"node", (db.addresses[0], 7000)).unwrap();
        receive(&receiver).is_some()
    });
    let tunnel = udp(&lab.nodes[0].netns, 8472);
    udp(&stranger.netns, 0).send_to(b"wrapped", ("10.244.1.1", 8472)).unwrap();
    assert_eq!(receive(&tunnel), None);
}
