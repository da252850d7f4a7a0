//! An expired DNS answer must count for marked connections, and for no others. This test expires
//! generated answers, and compares the verdicts with and without the mark.

use tenantflow::analyze::{Interpreter, Packet, Tracking};
use tenantflow::compile::flow::Field;
use tenantflow::compile::{Compiler, Config, Layout};
use tenantflow::model::evaluate::{Connection, Service};
use tenantflow::model::{Cluster, DnsAnswer};
use tenantflow_testkit::generate::{self, Boundaries, NODES, Random};

const BIT: u8 = 9;

fn with_answers(cluster: &Cluster, change: impl Fn(&mut DnsAnswer)) -> Cluster {
    let mut changed = cluster.clone();
    for mut answer in cluster.dns_answers().cloned() {
        change(&mut answer);
        changed.insert(answer);
    }
    changed
}

fn accepts(compiler: &Compiler, connections: &[Connection], mark: u128) -> Vec<bool> {
    let flows = Interpreter::new(compiler.flows()).with_exits([50]);
    let accepted = |&Connection { client, server, service, .. }: &Connection| {
        let port = if let Service::Port(_, port) = service { port } else { 0 };
        let packet = Packet::ip(client, server, service.protocol_number()).unwrap();
        let packet = packet.with_ports(40_000, port).with(Field::CtMark, mark);
        !flows.run(10, packet, &Tracking::Established).unwrap().exits.is_empty()
    };
    connections.iter().map(accepted).collect()
}

#[test]
fn marked_connections_are_judged_as_before_their_answers_expired() {
    let mut spared = 0;
    for seed in 0..400 {
        // With few registers, names go by classes.
        let (drawn, mut layout) = (generate::layout(&mut Random::seeded(seed)), Layout::default());
        (layout.owned, layout.borrowed, layout.answer_mark) =
            (drawn.owned, drawn.borrowed, Some(BIT));
        let config = Config::stage(NODES[0], layout);
        let before = with_answers(&generate::cluster(seed), |answer| {
            answer.addresses.append(&mut answer.expired)
        });
        let Some(mut compiler) = generate::compile(&before, &config) else { continue };
        if compiler.pods_with_domain_rules().is_empty() {
            continue;
        }
        let connections = Boundaries::new(&before, NODES[0]).sample(&mut Random::seeded(seed), 400);
        let while_current = accepts(&compiler, &connections, 0);

        let expire = |answer: &mut DnsAnswer| {
            answer.expired = answer.addresses.split_off(answer.addresses.len() / 3)
        };
        let after = with_answers(&before, expire);
        assert_eq!(compiler.apply(after.dns_answers().cloned()).refused, []);
        assert_eq!(accepts(&compiler, &connections, 1 << BIT), while_current, "seed {seed}");

        let forgotten =
            Compiler::new(with_answers(&after, |answer| answer.expired.clear()), config).unwrap();
        let unmarked = accepts(&compiler, &connections, 1 << (BIT + 1));
        assert_eq!(unmarked, accepts(&forgotten, &connections, 0), "seed {seed}");
        spared += usize::from(unmarked != while_current);
    }
    assert!(spared >= 3, "the mark made a difference in {spared} clusters only");
}
