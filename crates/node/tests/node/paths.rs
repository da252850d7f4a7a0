//! Tests fragments, ICMP errors and path MTU discovery.
//!
//! The kernel's datapath and the userspace one differ most in these.

use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};

use tenantflow_testkit::lab::{HUB, serve};

use super::*;

const FAR: [&str; 2] = ["198.51.100.2", "2001:db8::2"];
/// Nothing listens there unless a test does.
const SPARE: u16 = 7000;

/// A host behind the hub, on a link with an MTU of 1280 of which only the hub knows.
fn add_far_host(lab: &Lab) -> Netns {
    let far = Netns::default();
    lab.api.netns.sh(&format!(
        "sysctl -qw net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1 net.ipv4.icmp_ratelimit=0 net.ipv6.icmp.ratelimit=0
         ip link add far up type veth peer name eth0 netns {}
         ethtool -K far tx off
         ip address add 198.51.100.1/24 dev far noprefixroute
         ip address add 2001:db8::1/64 dev far nodad noprefixroute
         ip route add 198.51.100.0/24 dev far mtu lock 1280
         ip route add 2001:db8::/64 dev far mtu lock 1280
         ip route add 10.96.0.0/24 via 192.168.77.1
         ip route add fd96::/112 via fd77::1",
        far.process()
    ));
    far.sh(&format!(
        "ip link set eth0 up; ethtool -K eth0 tx off
         ip address add {}/24 dev eth0; ip address add {}/64 dev eth0 nodad
         ip route add default via 198.51.100.1; ip route add default via 2001:db8::1",
        FAR[0], FAR[1]
    ));
    serve(&far, "far");
    far
}

/// A Service with several ports, each of which leads to another.
fn expose(lab: &Lab, number: u8, endpoints: &[IpAddr]) -> [IpAddr; 2] {
    let addresses = lab.expose(number, endpoints);
    let add = |kind: &str, name: String, path: &str, port: u16| {
        let patch = ["TCP", "UDP"].map(|protocol| {
            let value = json!({"name": format!("spare-{}", protocol.to_lowercase()), "protocol": protocol, "port": port});
            json!({"op": "add", "path": path, "value": value})
        });
        lab.api
            .kubectl(&format!("patch {kind} {name} -n shop --type=json -p {}", json!(patch)), "");
    };
    let name = format!("service-10-96-0-{number}");
    add("service", name.clone(), "/spec/ports/-", SPARE + 1);
    for family in ["ipv4", "ipv6"] {
        add("endpointslice", format!("{name}-{family}"), "/ports/-", SPARE);
    }
    addresses
}

/// What went wrong, so that one run shows it all.
#[derive(Default)]
struct Failures(Vec<String>);

impl Failures {
    fn expect<T: PartialEq + std::fmt::Debug>(&mut self, what: String, seen: T, expected: T) {
        if seen != expected {
            self.0.push(format!("{what}: {seen:?}"));
        }
    }

    /// The server's stack says that the port is closed, and then the client's does.
    fn unreachable(&mut self, (name, client): (&str, &Netns), to: SocketAddr, server: &Netns) {
        let refused = Err(ErrorKind::ConnectionRefused);
        let seen = exchange(&connected(client, 0, to), 1);
        self.expect(format!("the server's error, {name} to {to}"), seen, refused.clone());
        let listener = udp(server, SPARE);
        listener.set_read_timeout(Some(SILENCE * 5)).unwrap();
        connected(client, 0, to).send(b"?").unwrap();
        listener.connect(listener.recv_from(&mut [0; 10]).unwrap().1).unwrap();
        self.expect(format!("the client's error, {name} to {to}"), exchange(&listener, 1), refused);
    }

    fn fragments(&mut self, (name, client): (&str, &Netns), to: SocketAddr) {
        let seen = exchange(&connected(client, 0, to), 5000).map(drop);
        self.expect(format!("fragments, {name} to {to}"), seen, Ok(()));
    }

    /// Only the server sends much, so only errors about its replies can tell it the path's MTU.
    fn download(&mut self, client: &Netns, to: SocketAddr, server: &Netns) {
        forget_paths(server);
        let listener = bind(server, || TcpListener::bind(("::", SPARE)));
        let mut stream = client.enter(|| TcpStream::connect_timeout(&to, PATIENCE)).unwrap();
        thread::spawn(move || listener.accept()?.0.write_all(&[0; 100_000]));
        stream.set_read_timeout(Some(SILENCE * 20)).unwrap();
        let length = stream.read_to_end(&mut Vec::new()).map_err(|error| error.kind());
        self.expect(format!("a download from {to}"), length, Ok(100_000));
    }

    fn upload(&mut self, client: &Netns, to: SocketAddr) {
        reach(client, to.ip(), to.port());
        let answer = Connection::open(client, to).unwrap().ask(100_000, SILENCE * 20);
        self.expect(format!("an upload to {to}"), answer.is_ok_and(|name| !name.is_empty()), true);
    }
}

fn forget_paths(netns: &Netns) {
    netns.sh("ip route flush cache; ip -6 route flush cache");
}

#[test]
fn fragments_and_icmp_errors_follow_their_connections() {
    let lab = start("--masquerade", false);
    let web = lab.run(0, "shop/web");
    let far = add_far_host(&lab);
    let host = &lab.nodes[0].netns;
    let servers = [0, 1].map(|node| lab.run(node, &format!("shop/db-{node}")));
    let services = [0, 1].map(|node| expose(&lab, 20 + node as u8, &servers[node].addresses));
    let outside = expose(&lab, 22, &FAR.map(ip));
    serve(host, "node");
    for netns in [&web.netns, host, &servers[0].netns, &servers[1].netns] {
        netns.sh("sysctl -qw net.ipv4.icmp_ratelimit=0 net.ipv6.icmp.ratelimit=0");
    }
    serve(&lab.api.netns, "hub");

    let mut failures = Failures::default();
    let at = SocketAddr::new;
    for family in 0..2 {
        // The last Service's last change is in force on this node, and so are those before it.
        until("the Services are there", || {
            let flows = lab.nodes[0].ovs("ovs-ofctl -OOpenFlow15 dump-flows br-tenantflow table=6");
            flows.contains(&at(ip(FAR[family]), SPARE).to_string())
        });
        for (db, service) in servers.iter().zip(services) {
            let direct = db.addresses[family];
            let service = service[family];
            for client in [("a pod", &web.netns), ("the host", host), ("itself", &db.netns)] {
                reach(client.1, service, 8080);
                failures.unreachable(client, at(service, SPARE + 1), &db.netns);
                failures.unreachable(client, at(direct, SPARE), &db.netns);
                failures.fragments(client, at(direct, 80));
                failures.fragments(client, at(service, 8080));
            }
        }
        for address in [["192.168.77.1", "fd77::1"][family], HUB[family]].map(ip) {
            reach(&web.netns, address, 80);
            failures.fragments(("a pod", &web.netns), at(address, 80));
        }

        let db = &servers[0];
        failures.download(&far, at(db.addresses[family], SPARE), &db.netns);
        failures.download(&far, at(services[0][family], SPARE + 1), &db.netns);
        for to in [at(ip(FAR[family]), 80), at(outside[family], 8080)] {
            forget_paths(&web.netns);
            forget_paths(host);
            failures.upload(&web.netns, to);
        }
    }
    assert_eq!(failures.0, [""; 0]);
}
