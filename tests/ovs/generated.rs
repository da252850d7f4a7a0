//! These tests check that the switch, the interpreter and the evaluator agree on generated
//! clusters. The property tests trust the interpreter, and this is what checks it.

use std::collections::BTreeSet;
use std::net::IpAddr;

use tenantflow::analyze::{Interpreter, Packet, Tracking};
use tenantflow::compile::flow::{Field, Term};
use tenantflow::compile::{Change, Compiler, Config};
use tenantflow::model::evaluate::{Connection, Evaluator, Service};
use tenantflow::model::{Cluster, DEFAULT_NETWORK, Icmp, Mac, Object, Protocol, Side};
use tenantflow_testkit::generate::{self, Boundaries, NODES, Random};
use tenantflow_testkit::ovs::Switch;
use tenantflow_testkit::workload::{self, HOST, UPLINK};

use crate::loading::assert_holds_the_dump;
use crate::testbed::{End, TestConnection, TestPacket, Testbed};

const NODE: &str = NODES[0];
const SEEDS: u64 = 40;
const CONNECTIONS: usize = 80;

/// Every other seed has the registers of a generated layout, which are often few, if its cluster
/// fits in them.
pub fn config(seed: u64) -> Config {
    let mut config = Config::standalone(NODE, UPLINK, HOST);
    if seed % 2 == 1 {
        let layout = generate::layout(&mut Random::seeded(seed));
        (config.layout.owned, config.layout.borrowed) = (layout.owned, layout.borrowed);
    }
    let fits = generate::compile(&generate::cluster(seed), &config).is_some();
    if fits { config } else { Config::standalone(NODE, UPLINK, HOST) }
}

/// Where an address is, and whether a local pod has it. `None` if the bridge has no way there.
fn locate(
    cluster: &Cluster,
    evaluator: &Evaluator,
    network: &str,
    address: IpAddr,
) -> Option<(End, bool)> {
    let holder = evaluator.pod_at(network, address);
    if let Some(pod) = holder.filter(|pod| pod.node.as_deref() == Some(NODE)) {
        let own = cluster.attachments().filter(|attachment| {
            (&attachment.namespace, &attachment.pod, attachment.network.as_str())
                == (&pod.namespace, &pod.name, network)
        });
        // The first that lists the address, or else the first.
        let port = own.min_by_key(|attachment| !attachment.addresses.contains(&address))?.port?;
        return Some((End::new(port.ofport, port.mac, address), true));
    }
    let node = cluster.nodes().filter(|node| node.name == NODE).flat_map(|node| &node.addresses);
    let gateway = cluster
        .gateways()
        .filter(|gateway| gateway.node == NODE)
        .flat_map(|gateway| &gateway.addresses);
    let is_host = node.chain(gateway).any(|&own| own == address);
    let end = if is_host { End::new(HOST, Mac([2; 6]), address) } else { End::remote(address) };
    (network == DEFAULT_NETWORK).then_some((end, false))
}

/// Whether the userspace datapath's conntrack opens a connection for this request.
pub fn is_tracked(request: Icmp) -> bool {
    request.code == 0 && [8, 13, 15, 128].contains(&request.r#type)
}

/// Boundary connections that cross the bridge, each with the evaluator's verdict for this node.
pub fn sample(cluster: &Cluster, seed: u64) -> Vec<(TestConnection, bool)> {
    let evaluator = Evaluator::new(cluster);
    let mut portless = BTreeSet::new();
    let judge = |connection: Connection| {
        let Connection { ref network, client, server, service, .. } = connection;
        let distinct = match service {
            // Conntrack takes port 0 for invalid.
            Service::Port(_, 0) => false,
            Service::Port(Protocol::Tcp | Protocol::Udp, _) => true,
            Service::Icmp(request) => is_tracked(request),
            // It may know these by their addresses alone.
            Service::Port(Protocol::Sctp, _) | Service::Other(_) => {
                let ends = (client.min(server), client.max(server));
                portless.insert((network.clone(), ends, service.protocol_number()))
            }
        };
        let in_one_pod = evaluator.pod_at(network, client) == evaluator.pod_at(network, server);
        let [client, server] =
            [client, server].map(|address| locate(cluster, &evaluator, network, address));
        let ((client, egress), (server, ingress)) = client.zip(server)?;
        let verdict = evaluator.evaluate(&connection);
        let mut sides = [(Side::Egress, egress), (Side::Ingress, ingress)].into_iter();
        let allowed = sides.all(|(side, is_local)| !is_local || verdict.side(side).is_allowed());
        (distinct && !in_one_pod).then(|| (TestConnection::new(client, server, service), allowed))
    };
    let connections = Boundaries::new(cluster, NODE).sample(&mut Random::seeded(seed), CONNECTIONS);
    connections.into_iter().filter_map(judge).collect()
}

/// The interpreter's view of a frame.
fn interpreter_packet(packet: &TestPacket, service: Service, tracking: &Tracking) -> Packet {
    let (mut from, mut to) = packet.frame.endpoints().unwrap();
    if let Service::Icmp(request) = service {
        let message = if *tracking == Tracking::Reply { request.reply() } else { request };
        (from.port, to.port) = (message.r#type.into(), message.code.into());
    }
    Packet::ip(from.address, to.address, service.protocol_number())
        .unwrap()
        .with_ports(from.port, to.port)
        .with(Field::InPort, packet.from.into())
        .with_term(Term::mac(Field::EthSrc, from.mac))
        .with_term(Term::mac(Field::EthDst, to.mac))
}

fn without_policy(cluster: &Cluster) -> Cluster {
    use Object::{Attachment, Gateway, Node, Pod};
    let inventory =
        |object: &&Object| matches!(object, Attachment(_) | Gateway(_) | Node(_) | Pod(_));
    cluster.objects().filter(inventory).cloned().collect()
}

/// Holds the three against each other, and counts the denied and the allowed connections.
fn assert_agreement(cluster: Cluster, config: Config, seed: u64, verdicts: &mut [usize; 2]) {
    let conns = sample(&cluster, seed);
    let unguarded = Compiler::new(without_policy(&cluster), config.clone()).unwrap();
    let Testbed { mut switch, compiler } = Testbed::new(cluster, config, "");
    let interpreter = Interpreter::new(compiler.flows());
    let agree = |switch: &mut Switch, direction: usize, tracking: Tracking| {
        for &(conn, allowed) in &conns {
            let packet = &conn.handshake()[direction];
            let trace = interpreter
                .run(0, interpreter_packet(packet, conn.service, &tracking), &tracking)
                .unwrap();
            let interpreted: Vec<_> = trace.outputs.iter().map(|output| output.port).collect();
            let real = switch.send(packet.from, &packet.frame).into_iter().map(|(port, _)| port);
            let expected = Vec::from_iter(allowed.then_some(packet.to));
            assert_eq!(
                (real.collect::<Vec<_>>(), interpreted),
                (expected.clone(), expected),
                "(switch, interpreter) and evaluator; seed {seed}, {tracking:?} {conn:?}\n{trace}"
            );
        }
    };
    agree(&mut switch, 0, Tracking::New);

    // Denied connections have replies too, if they opened before the policy came.
    switch.load(unguarded.dump());
    for (conn, allowed) in &conns {
        let [request, _] = conn.handshake();
        assert_eq!(switch.send(request.from, &request.frame).len(), 1, "seed {seed}: {conn:?}");
        verdicts[usize::from(*allowed)] += 1;
    }
    switch.load(compiler.dump());
    agree(&mut switch, 1, Tracking::Reply);
}

#[test]
fn all_three_agree_on_rules_that_repeat_long_lists() {
    let (mut cluster, mut verdicts) = (generate::noisy_neighbor::repeating(NODE, 20), [0; 2]);
    workload::attach(&mut cluster, NODE);
    for seed in 0..3 {
        assert_agreement(
            cluster.clone(),
            Config::standalone(NODE, UPLINK, HOST),
            seed,
            &mut verdicts,
        );
    }
    assert!(verdicts.iter().all(|&count| count > 20), "a lopsided sample: {verdicts:?}");
}

#[test]
fn all_three_agree_on_new_packets_and_replies() {
    let mut verdicts = [0; 2];
    for seed in 0..SEEDS {
        assert_agreement(generate::cluster(seed), config(seed), seed, &mut verdicts);
    }
    assert!(verdicts.iter().all(|&count| count > 200), "a lopsided sample: {verdicts:?}");
}

#[test]
fn the_switch_holds_the_dump_after_generated_changes() {
    let mut changed = 0;
    for seed in 0..8 {
        let mut testbed = Testbed::new(generate::cluster(seed), config(seed), "");
        let mut rng = Random::seeded(!seed);
        for _ in 0..3 {
            let keys: Vec<_> = testbed.compiler.cluster().objects().map(Object::key).collect();
            let removals = [(); 2].map(|()| Change::Remove(rng.pick(&keys)));
            let additions = [(); 4].map(|()| Change::Put(generate::object(&mut rng)));
            let update = testbed.compiler.apply(removals.into_iter().chain(additions));
            testbed.switch.apply(&update.delta);
            changed += update.delta.len();
            assert_holds_the_dump(&testbed);
        }
    }
    assert!(changed > 100, "only {changed} flows changed");
}
