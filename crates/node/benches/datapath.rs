//! What the agent's pipeline costs the datapath, between two pods of one node.
//!
//! The same two ports then get a bridge with only `NORMAL`, and one that OVN controls. Markdown goes
//! to standard output. With `OVS_DATAPATH=system`, in `scripts/guest`, it prints only the megaflows.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use serde_json::json;
use tenantflow_testkit::lab::{AGENT, BRIDGE, Connection, Lab, Node, PATIENCE, Pod, until};
use tenantflow_testkit::ovs::Datapath;

const CONNECTIONS: usize = 200;
const ENDPOINTS: usize = 4;
/// How many datagrams are under way at once. More would overflow the switch's sockets.
const WINDOW: usize = 32;
const ROUND: Duration = Duration::from_secs(1);
const ROUNDS: usize = 5;

fn main() {
    let has = |flag| std::env::args().any(|argument| argument == flag);
    // `cargo test --all-targets` does not pass this.
    if !has("--bench") {
        return;
    }
    let programs =
        Path::new(env!("CARGO_BIN_EXE_tenantflow-agent")).parent().expect("it is in a folder");
    let mut lab = Lab::without_agents(programs, false).with_agents("");
    lab.add_namespaces(&[("shop", "red")]);
    lab.api.apply(json!({
        "apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy",
        "metadata": {"namespace": "shop", "name": "db"},
        "spec": {"podSelector": {"matchLabels": {"app": "db"}}, "ingress": [{"from": [{"podSelector": {}}]}]},
    }));
    let client = lab.run(0, "shop/web");
    let near = lab.run(0, "shop/db");
    let far = Vec::from_iter((0..ENDPOINTS).map(|index| lab.run(1, &format!("shop/db-{index}"))));
    megaflows(&lab, &client, &near, &far);
    if Datapath::chosen() == Datapath::Kernel {
        return;
    }

    let server = SocketAddr::new(near.addresses[0], 7000);
    serve(&near, server);
    println!("| Bridge | Packets a second | TCP connections a second |\n|---|---|---|");
    let row = |name: &str| {
        until("the server answers", || Connection::open(&client.netns, server).is_some());
        let packets = client.netns.enter(|| median(|| packets(server)));
        let connections = client.netns.enter(|| median(|| connections(server)));
        println!("| {name} | {packets:.0} | {connections:.0} |");
    };
    row("The agent's pipeline");
    let node = &mut lab.nodes[0];
    node.sandbox.assert_running();
    node.sandbox.kill(AGENT);
    for (own, other) in [(&client, &near), (&near, &client)] {
        own.netns.sh(&format!("ip route add {} dev eth0", other.addresses[0]));
    }
    node.ovs(&format!("ovs-ofctl del-flows {BRIDGE}"));
    node.ovs(&format!("ovs-ofctl add-flow {BRIDGE} actions=NORMAL"));
    row("Only `NORMAL`");
    if !has("--no-ovn") {
        hand_to_ovn(node, [&client, &near]);
        row("OVN, with a stateful ACL");
    }
}

fn megaflows(lab: &Lab, client: &Pod, near: &Pod, far: &[Pod]) {
    let node = &lab.nodes[0];
    println!("| What a pod sends | Megaflows | Masks | Conntrack actions |\n|---|---|---|---|");
    let row = |name: &str, send: &mut dyn FnMut()| {
        let megaflows = node.megaflows_from(client, send);
        let masks = BTreeSet::from_iter(megaflows.iter().map(|megaflow| mask(megaflow))).len();
        let actions = megaflows.iter().filter_map(|megaflow| megaflow.split_once("actions:"));
        let tracks: usize = actions.map(|(_, actions)| actions.matches("ct(").count()).sum();
        println!("| {name} | {} | {masks} | {tracks} |", megaflows.len());
    };
    let open = |to: IpAddr, port| {
        let mut connection = Connection::open(&client.netns, (to, port))?;
        connection.ask(1, PATIENCE).ok().map(|_| connection)
    };
    for (name, server) in [("this node", near), ("another node", &far[0])] {
        until("the server answers", || open(server.addresses[0], 80).is_some());
        let mut connection = open(server.addresses[0], 80).expect("it has answered");
        let mut ask = || drop(connection.ask(1, PATIENCE).expect("it has answered"));
        row(&format!("A packet of an open connection, to a pod on {name}"), &mut ask);
    }
    let [service, _] = lab.expose(20, &Vec::from_iter(far.iter().map(|pod| pod.addresses[0])));
    until("the Service answers", || open(service, 8080).is_some());
    let name = format!("{CONNECTIONS} connections to a Service with {ENDPOINTS} endpoints");
    row(&name, &mut || (0..CONNECTIONS).for_each(|_| drop(open(service, 8080))));
    println!();
}

/// What a megaflow matches, without the values.
fn mask(megaflow: &str) -> String {
    let key = megaflow.split(", packets:").next().unwrap_or_default().replace(['+', '-'], " ");
    let terms = key.split_inclusive(['(', '=', '/', ',', ')']);
    let is_value =
        |term: &&str| term.starts_with(|first: char| first.is_ascii_digit()) || term.contains(':');
    let mut is_mask = false;
    String::from_iter(
        terms
            .filter(|term| std::mem::replace(&mut is_mask, term.ends_with('/')) || !is_value(term)),
    )
}

/// Returns each datagram, and closes each connection.
fn serve(pod: &Pod, address: SocketAddr) {
    let (tcp, udp) = pod.netns.enter(|| (TcpListener::bind(address), UdpSocket::bind(address)));
    let (tcp, udp) = (tcp.expect("cannot listen"), udp.expect("cannot listen"));
    thread::spawn(move || tcp.incoming().for_each(drop));
    thread::spawn(move || {
        while let Ok((_, client)) = udp.recv_from(&mut [0; 8]) {
            let _ = udp.send_to(b"!", client);
        }
    });
}

/// The median rate of some rounds. `start` begins one, and each step says how much it has done.
fn median<Step: FnMut() -> usize>(mut start: impl FnMut() -> Step) -> f64 {
    let mut rates = Vec::from_iter((0..ROUNDS).map(|_| {
        let (mut step, mut count, since) = (start(), 0, Instant::now());
        while since.elapsed() < ROUND {
            count += step();
        }
        count as f64 / since.elapsed().as_secs_f64()
    }));
    rates.sort_by(f64::total_cmp);
    rates[ROUNDS / 2]
}

/// Each step is a datagram and its answer.
fn packets(server: SocketAddr) -> impl FnMut() -> usize {
    let socket = UdpSocket::bind("0.0.0.0:0").expect("cannot bind");
    socket.connect(server).expect("cannot connect");
    socket.set_read_timeout(Some(ROUND / 10)).expect("cannot set a timeout");
    let send = move |socket: &UdpSocket| assert_eq!(socket.send(b"?").ok(), Some(1));
    (1..WINDOW).for_each(|_| send(&socket));
    move || {
        send(&socket);
        socket.recv(&mut [0; 8]).map_or(0, |_| 2)
    }
}

/// Each step opens a connection, and waits for the server to close it.
fn connections(server: SocketAddr) -> impl FnMut() -> usize {
    move || {
        let stream = TcpStream::connect_timeout(&server, ROUND / 10);
        usize::from(stream.and_then(|stream| stream.peek(&mut [0])).is_ok())
    }
}

/// Puts the pods on one logical switch, where the second admits only the first.
fn hand_to_ovn(node: &mut Node, pods: [&Pod; 2]) {
    let sandbox = &mut node.sandbox;
    let north = sandbox.start_database("nb", "ovn/ovn-nb.ovsschema");
    let south = sandbox.start_database("sb", "ovn/ovn-sb.ovsschema");
    sandbox.start(
        "northd",
        "ovn-northd",
        &[&format!("--ovnnb-db={north}"), &format!("--ovnsb-db={south}")],
    );
    let settings = [
        ("system-id", node.name.as_str()),
        ("ovn-remote", &south),
        ("ovn-bridge", BRIDGE),
        ("ovn-bridge-datapath-type", "netdev"),
        ("ovn-encap-type", "geneve"),
        ("ovn-encap-ip", "192.168.77.1"),
    ];
    let settings = settings.map(|(key, value)| format!("external_ids:{key}={value:?}")).join(" ");
    node.ovs(&format!("ovs-ofctl del-flows {BRIDGE}"));
    node.ovs(&format!("ovs-vsctl set Open_vSwitch . {settings}"));
    let controller = node.sandbox.command("ovn-controller");
    node.sandbox.spawn("ovn-controller", controller);

    let names = pods.map(|pod| format!("{}_{}", pod.namespace, pod.name));
    let nbctl = |arguments: &[&str]| {
        let options = [&format!("--db={north}"), "--timeout=120", "--wait=hv"];
        node.sandbox.run("ovn-nbctl", options.iter().chain(arguments));
    };
    nbctl(&["ls-add", "node"]);
    for (pod, name) in pods.iter().zip(&names) {
        let link = pod.netns.sh("ip -brief link show eth0");
        let mac = link.split_whitespace().nth(2).expect("it has a MAC");
        let addresses = format!("{mac} {}", pod.addresses[0]);
        nbctl(&["lsp-add", "node", name, "--", "lsp-set-addresses", name, &addresses]);
        nbctl(&["lsp-set-port-security", name, &addresses]);
        nbctl(&["wait-until", "Logical_Switch_Port", name, "up=true"]);
    }
    let to_server = format!("outport == {:?} && ip", names[1]);
    let admitted = format!("{to_server} && ip4.src == {}", pods[0].addresses[0]);
    nbctl(&["acl-add", "node", "to-lport", "1001", &admitted, "allow-related"]);
    nbctl(&["acl-add", "node", "to-lport", "1000", &to_server, "drop"]);
}
