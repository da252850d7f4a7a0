//! These tests load policies that outgrow a single OpenFlow message or table. The compiler must
//! split them, and the verdicts must stay the same.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use tenantflow::compile::flow::Flow;
use tenantflow::model::OneOf::Only;
use tenantflow::model::evaluate::{Connection, Evaluator};
use tenantflow::model::{
    Cidr, Family, NetworkPeer, NetworkPolicy, NetworkRule, PortMatch, PortRange, Protocol,
    Selector, Side,
};
use tenantflow_testkit::workload::{self, Shape, Workload};

use crate::loading::assert_holds_the_dump;
use crate::shop::{self, SERVER, THIRD};
use crate::testbed::{End, Host, TestConnection, Testbed};

#[test]
fn five_thousand_rules_share_a_clause() {
    const RULES: u32 = 5000;
    // Odd addresses, so that no two make a prefix.
    let peer = |rule: u32, family| -> IpAddr {
        match family {
            Family::V4 => Ipv4Addr::from_bits(0x6440_0001 + 2 * rule).into(),
            Family::V6 => Ipv6Addr::from_bits((0x3fff << 112) + 1 + 2 * u128::from(rule)).into(),
        }
    };
    // Every rule has this range, which takes many masks, and a port of its own.
    let shared = PortMatch::Range(Protocol::Tcp, PortRange::new(1001, 1022).unwrap());
    let own_port = |rule: u32| 10_000 + 2 * rule as u16;
    let rules = (0..RULES).map(|rule| {
        let peers = Family::ALL.map(|family| Cidr::from(peer(rule, family)).into());
        let own = PortMatch::Range(Protocol::Tcp, own_port(rule).into());
        NetworkRule::new(
            Only(peers.map(NetworkPeer::IpBlock).into()),
            Only(vec![shared.clone(), own]),
        )
    });
    let policy = NetworkPolicy::new("shop", "many", Selector::matching([("app", "server")]));
    let third = NetworkPolicy::new("shop", "third", Selector::matching([("app", "third")]));
    let mut testbed = shop::testbed([
        policy.isolating(Side::Ingress, rules.collect::<Vec<_>>()).into(),
        third.isolating(Side::Ingress, []).into(),
    ]);

    let is_full = |flow: &Flow| flow.actions().len() == Flow::MAX_ACTIONS;
    assert!(testbed.compiler.flows().iter().any(is_full), "no clause outgrows a flow");
    assert_holds_the_dump(&testbed);

    for rule in (0..=RULES).step_by(5) {
        let family = Family::ALL[rule as usize % 2];
        let mut admits = |server: Host, port| {
            let conn =
                TestConnection::tcp(End::remote(peer(rule, family)), server.end(family), port);
            testbed.delivers(&conn.handshake()[0])
        };
        assert_eq!(admits(SERVER, 1001 + rule as u16 % 22), rule < RULES, "rule {rule}");
        if rule % 55 == 0 {
            assert!(admits(SERVER, own_port(rule)), "rule {rule}");
            for (server, port) in
                [(SERVER, 1000), (SERVER, 1023), (SERVER, own_port(rule + 1)), (THIRD, 1001)]
            {
                assert!(!admits(server, port), "rule {rule}, port {port}");
            }
        }
    }
}

#[test]
fn more_ordered_rules_than_priorities() {
    let mut cluster = Workload { pods: 200, ..Workload::new(Shape::Largest) }.cluster();
    workload::attach(&mut cluster, "node-0");
    let mut testbed = Testbed::standalone(cluster.clone(), "node-0");
    let mut tables = BTreeSet::new();
    for flow in testbed.compiler.flows().iter().step_by(100) {
        tables.extend(
            testbed.compiler.rule(flow.cookie()).map(|rule| (rule.side, flow.key().table())),
        );
    }
    for side in Side::ALL {
        assert!(tables.iter().filter(|(own, _)| *own == side).count() > 1, "no chain: {tables:?}");
    }

    let evaluator = Evaluator::new(&cluster);
    let ends = cluster.pods().map(|pod| End::find(&cluster, pod.addresses[0]));
    let (remote, local): (Vec<_>, Vec<_>) = ends.partition(|end| end.ofport == workload::UPLINK);
    // The first rules, the last, and those about where the priorities run out.
    let ports =
        (1..20).chain(34_555..34_575).chain(65_520..=65_535).chain((20..65_520).step_by(997));
    let mut deciders = BTreeSet::new();
    for (index, port) in ports.enumerate() {
        let (here, there) = (local[index * 7 % local.len()], remote[index * 13 % remote.len()]);
        for (side, client, server) in [(Side::Egress, here, there), (Side::Ingress, there, here)] {
            let conn = TestConnection::tcp(client, server, port);
            let connection = Connection::new(client.at.address, server.at.address, conn.service);
            let verdict = evaluator.evaluate(&connection);
            let allowed = verdict.side(side).is_allowed();
            assert_eq!(testbed.delivers(&conn.handshake()[0]), allowed, "{conn:?}: {verdict:?}");
            let rule = verdict.side(side).decided_by().first();
            let priority =
                rule.map(|rule| rule.policy.name["admin-".len()..].parse::<u16>().unwrap());
            deciders.extend(priority.map(|priority| (side, priority > 655, allowed)));
        }
    }
    assert_eq!(
        deciders.len(),
        8,
        "early and late rules accept and deny on each side: {deciders:?}"
    );
}
