//! This program checks the standalone pipeline against cases, with veths and a switch for each node.
//!
//! Each argument is a case: a folder with `cluster.yaml`, and steps such as `01.yaml`, each with its
//! verdicts in `01.expect`. `OVS_DATAPATH` chooses the datapath.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, thread};

use tenantflow_cluster::read::Reader;
use tenantflow_cluster::{Cluster, DEFAULT_NETWORK, Mac, Protocol};
use tenantflow_compile::{Compiler, Config};
use tenantflow_evaluate::{Connection, Evaluator, Service, expect};
use tenantflow_testkit::lab::{Netns, Tap, start_switch, until};
use tenantflow_testkit::ovs::{
    BRIDGE, Control, Datapath, Endpoint, Frame, Sandbox, Segment, VSWITCHD,
};
use tenantflow_testkit::workload::{self, HOST, UPLINK};

/// The uplink, the host port, and the most pods that a node may have.
const PORTS: u16 = 12;
/// How long the frames that should be denied get, once all others have arrived.
const SILENCE: Duration = Duration::from_millis(200);

fn main() {
    let (mut nodes, mut client_ports) = (BTreeMap::new(), 20_000..);
    let mut verdicts = 0;
    for case in std::env::args().skip(1).map(PathBuf::from) {
        let files =
            fs::read_dir(&case).expect("a case is a folder").map(|entry| entry.unwrap().path());
        let mut steps =
            Vec::from_iter(files.filter(|file| file.extension() == Some("expect".as_ref())));
        steps.sort();
        for step in steps {
            verdicts += run_step(&step, &mut nodes, &mut client_ports);
        }
    }
    assert!(verdicts > 0, "the cases have no verdict");
    println!("{verdicts} verdicts hold on the datapath {}", Datapath::chosen().name());
}

/// Returns how many verdicts the step has.
fn run_step(
    step: &Path,
    nodes: &mut BTreeMap<String, Node>,
    client_ports: &mut impl Iterator<Item = u16>,
) -> usize {
    let mut reader = Reader::default();
    reader.read_path(&step.with_file_name("cluster.yaml"));
    reader.read_path(&step.with_extension("yaml"));
    let manifests = reader.finish();
    assert!(!manifests.has_errors(), "{:?}", manifests.diagnostics);
    let (cluster, name) = (manifests.cluster, step.display().to_string());
    let (expectations, errors) = expect::parse(&name, &fs::read_to_string(step).unwrap());
    assert_eq!(errors, []);

    // The evaluator only turns names into addresses here.
    let evaluator = Evaluator::new(&cluster);
    let mut conns = Vec::new();
    for line in &expectations {
        for connection in evaluator.connections(&line.client, &line.server, line.service).unwrap() {
            let pods = [connection.client, connection.server]
                .map(|end| evaluator.pod_at(DEFAULT_NETWORK, end));
            let mut path = Vec::from_iter(pods.into_iter().filter_map(|pod| pod?.node.clone()));
            path.dedup();
            assert!(!path.is_empty(), "{name}: {line} has no pod");
            conns.push(TestConnection {
                connection,
                client_port: client_ports.next().unwrap(),
                allow: line.allow,
                path,
            });
        }
    }
    let mut in_use = Vec::from_iter(conns.iter().flat_map(|conn| &conn.path));
    in_use.sort();
    in_use.dedup();
    for node in in_use {
        nodes.entry(node.clone()).or_insert_with(|| Node::start(node)).load(cluster.clone());
    }

    // Each node on a frame's path gets it, and it arrives if all of them pass it on.
    for segment in [Segment::Syn, Segment::SynAck] {
        for conn in &conns {
            conn.path.iter().for_each(|node| nodes.get_mut(node).unwrap().send(conn, segment));
        }
        let mut arrives = |conn: &TestConnection| {
            conn.path.iter().all(|node| nodes.get_mut(node).unwrap().has_passed(conn, segment))
        };
        for conn in conns.iter().filter(|conn| conn.allow) {
            until(&format!("{name}: the {segment:?} of {:?} arrives", conn.connection), || {
                arrives(conn)
            });
        }
        if conns.iter().any(|conn| !conn.allow) {
            thread::sleep(SILENCE);
        }
        for conn in conns.extract_if(.., |conn| !conn.allow) {
            assert!(!arrives(&conn), "{name}: {:?} is not denied", conn.connection);
        }
    }
    expectations.len()
}

struct TestConnection {
    connection: Connection,
    client_port: u16,
    allow: bool,
    /// The nodes of its pods, from the client's on.
    path: Vec<String>,
}

struct Node {
    name: String,
    /// The far end of each port's veth, from port 1 on.
    taps: Vec<Tap>,
    /// The port and MAC of each local address.
    ports: BTreeMap<IpAddr, (u16, Mac)>,
    /// Each frame that went in, with the tap at which it may come out, and whether it has.
    sent: BTreeMap<Vec<u8>, (usize, bool)>,
    control: Control,
    sandbox: Sandbox,
    _netns: Netns,
}

impl Node {
    fn start(name: &str) -> Self {
        let (netns, mut sandbox, datapath) =
            (Netns::default(), Sandbox::default(), Datapath::chosen());
        netns.sh(&format!(
            "echo 1 > /proc/sys/net/ipv6/conf/default/disable_ipv6
             for port in $(seq {PORTS}); do
               echo link add p$port up type veth peer name far$port; echo link set far$port up
             done | ip -batch -"
        ));
        let mut setup = format!(
            "-- set Open_vSwitch . other_config:max-revalidator=100 -- add-br {BRIDGE} -- set Bridge {BRIDGE} fail_mode=secure datapath_type={}",
            datapath.name()
        );
        for port in 1..=PORTS {
            setup += &format!(
                " -- add-port {BRIDGE} p{port} -- set Interface p{port} ofport_request={port}"
            );
        }
        start_switch(&netns, &mut sandbox, datapath, &setup);
        let process = sandbox.process(VSWITCHD);
        let control = sandbox.control(&format!("ovs-vswitchd.{process}"));
        let taps = Vec::from_iter((1..=PORTS).map(|port| Tap::open(&netns, &format!("far{port}"))));
        // A link that has just come up may still drop frames.
        sandbox.run("ovs-ofctl", ["add-flow", BRIDGE, "actions=all,in_port"]);
        until("every port passes frames", || {
            taps.iter().for_each(|tap| tap.send(&[2; 60]));
            thread::sleep(SILENCE);
            let count = |tap: &Tap| std::iter::from_fn(|| tap.next_frame()).count();
            taps.iter().map(count).sum::<usize>() == taps.len() * taps.len()
        });
        Self {
            name: name.to_owned(),
            taps,
            ports: BTreeMap::new(),
            sent: BTreeMap::new(),
            control,
            sandbox,
            _netns: netns,
        }
    }

    fn load(&mut self, mut cluster: Cluster) {
        workload::attach(&mut cluster, &self.name);
        let own =
            cluster.nodes().filter(|node| node.name == self.name).flat_map(|node| &node.addresses);
        self.ports = own.map(|&address| (address, (HOST, Mac([0x0a, 0, 0, 0, 0, 2])))).collect();
        for attachment in cluster.attachments() {
            let port = attachment.port.expect("it is attached");
            assert!(port.ofport <= PORTS, "{} has too many pods", self.name);
            let pods = cluster
                .pods()
                .filter(|pod| pod.namespace == attachment.namespace && pod.name == attachment.pod);
            let addresses = pods.filter(|pod| !pod.host_network).flat_map(|pod| &pod.addresses);
            self.ports.extend(addresses.map(|&address| (address, (port.ofport, port.mac))));
        }
        let compiler =
            Compiler::new(cluster, Config::standalone(&self.name, UPLINK, HOST)).unwrap();
        fs::write(self.sandbox.directory().join("flows"), format!("delete\n{}\n", compiler.dump()))
            .unwrap();
        self.sandbox.run(
            "ovs-ofctl",
            ["-OOpenFlow15", "--no-names", "--bundle", "add-flows", BRIDGE, "flows"],
        );
        // No megaflow of the last step may decide for this one. The first round may have begun before.
        for _ in 0..2 {
            self.control.call("revalidator/wait", &[]).expect("the switch refused");
        }
    }

    fn send(&mut self, conn: &TestConnection, segment: Segment) {
        let (entry, frame, exit) = self.frame_and_taps(conn, segment);
        self.taps[entry].send(frame.bytes());
        self.sent.insert(frame.bytes().to_vec(), (exit, false));
    }

    /// Whether the frame has come out. No frame may come out anywhere but at its destination's port.
    fn has_passed(&mut self, conn: &TestConnection, segment: Segment) -> bool {
        for (index, tap) in self.taps.iter().enumerate() {
            while let Some(frame) = tap.next_frame() {
                match self.sent.get_mut(&frame) {
                    Some((exit, has_passed)) if *exit == index => *has_passed = true,
                    _ => {
                        panic!("{:?} left {} by port {}", Frame::from(frame), self.name, index + 1)
                    }
                }
            }
        }
        self.sent[self.frame_and_taps(conn, segment).1.bytes()].1
    }

    /// The frame, between the taps by which it enters and should leave.
    fn frame_and_taps(&self, conn: &TestConnection, segment: Segment) -> (usize, Frame, usize) {
        let Connection { client, server, service: Service::Port(protocol, port), .. } =
            conn.connection
        else {
            panic!("{:?} has no port", conn.connection);
        };
        let mut ends = [(client, conn.client_port), (server, port)].map(|(address, port)| {
            let (ofport, mac) =
                self.ports.get(&address).copied().unwrap_or((UPLINK, Mac([0x0a, 0, 0, 0, 0, 1])));
            (usize::from(ofport - 1), Endpoint { mac, address, port })
        });
        if segment == Segment::SynAck {
            ends.reverse();
        }
        let [(entry, from), (exit, to)] = ends;
        let frame = match protocol {
            Protocol::Tcp => Frame::tcp(from, to, segment),
            Protocol::Udp => Frame::udp(from, to, b"datagram"),
            Protocol::Sctp => Frame::sctp(from, to),
        };
        (entry, frame, exit)
    }
}
