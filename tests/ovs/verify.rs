//! These tests check `verify` against a real switch, on mutated tables. The switch must confirm
//! each counterexample, and must contradict no proof.

use std::collections::BTreeMap;

use tenantflow::analyze::verify::{self, Difference, Error, Fault};
use tenantflow::compile::flow::{Action, Field, Flow, FlowTable, Match, Meter, Zone};
use tenantflow::compile::{Config, Layout};
use tenantflow::model::evaluate::Service;
use tenantflow::model::{Cidr, Family, Protocol};
use tenantflow_testkit::generate::{self, Mutation, NODES, Random};
use tenantflow_testkit::ovs::{BRIDGE, Switch};
use tenantflow_testkit::workload::{HOST, UPLINK};

use crate::generated::{config, sample};
use crate::shop::{self, CLIENT, SERVER, THIRD};
use crate::testbed::{TestConnection, Testbed};

fn load(switch: &mut Switch, flows: &FlowTable, more: &str) {
    switch.load(String::from_iter(flows.iter().map(|flow| format!("{flow}\n"))) + more);
}

/// Whether the trace ends in an output.
fn leaves(switch: &mut Switch, difference: &Difference) -> bool {
    let arguments = difference.trace(BRIDGE);
    let trace =
        switch.appctl(&arguments[0], &Vec::from_iter(arguments[1..].iter().map(String::as_str)));
    let mut actions = trace
        .lines()
        .filter_map(|line| line.strip_prefix("Datapath actions: "))
        .flat_map(|actions| actions.split(','));
    actions.any(|action| action.parse::<u32>().is_ok())
}

#[test]
fn the_switch_confirms_each_counterexample_and_contradicts_no_proof() {
    let mut seen = BTreeMap::<_, usize>::new();
    for seed in 0..12 {
        let cluster = generate::cluster(seed);
        let config = config(seed);
        let mut rng = Random::seeded(seed);
        let Testbed { mut switch, compiler } = Testbed::new(cluster.clone(), config.clone(), "");
        let conns = sample(&cluster, seed);
        // Most bits of a mask decide nothing, so that kind needs more draws.
        for kind in [Mutation::ALL.repeat(3), vec![Mutation::FlipMaskBit; 6]].concat() {
            let flows = generate::mutate(&mut rng, compiler.flows(), kind, |_| true);
            let outcome = verify::verify(&cluster, &config, &flows);
            load(&mut switch, &flows, "");
            match outcome {
                Ok(_) => {
                    switch.flush_conntrack();
                    for &(conn, allowed) in conns.iter().take(20) {
                        let [request, _] = conn.handshake();
                        let ports = Vec::from_iter(
                            switch
                                .send(request.from, &request.frame)
                                .into_iter()
                                .map(|(port, _)| port),
                        );
                        assert_eq!(
                            ports,
                            Vec::from_iter(allowed.then_some(request.to)),
                            "{:?}",
                            compiler.flows().delta_to(&flows)
                        );
                    }
                    *seen.entry("harmless").or_default() += 1;
                }
                // The flows know SCTP without ports by conntrack's original tuple, which a trace lacks.
                Err(Error::Differs(found))
                    if found.connection.service == Service::Port(Protocol::Sctp, 0) =>
                {
                    *seen.entry("cannot be traced").or_default() += 1
                }
                Err(Error::Differs(found))
                    if [Fault::Allowed, Fault::Denied].contains(&found.fault)
                        && found.tie.is_none() =>
                {
                    let mutated = leaves(&mut switch, &found);
                    load(&mut switch, compiler.flows(), "");
                    let is_breach = found.fault == Fault::Allowed;
                    assert_eq!(
                        [leaves(&mut switch, &found), mutated],
                        [!is_breach, is_breach],
                        "seed {seed}: {found:?}"
                    );
                    for key in [kind.name(), if is_breach { "breach" } else { "outage" }] {
                        *seen.entry(key).or_default() += 1;
                    }
                }
                Err(_) => *seen.entry("another fault").or_default() += 1,
            }
        }
    }
    println!("{seen:?}");
    assert!(
        Mutation::ALL
            .map(Mutation::name)
            .iter()
            .chain(&["harmless", "breach", "outage"])
            .all(|outcome| seen.get(outcome) >= Some(&2)),
        "{seen:?}"
    );
}

#[test]
fn a_pod_may_have_a_zone_and_a_meter_if_both_directions_use_the_zone() {
    let config = Config::standalone(shop::NODE_NAME, UPLINK, HOST);
    let Testbed { mut switch, compiler } = shop::testbed([]);
    let meter = Meter::new(7, 1000);
    let address = Cidr::from(SERVER.addresses[0]);
    let track = [Action::Meter(meter), Action::Track { zone: Zone::Fixed(9), table: 11 }];
    let mut flows = compiler.flows().clone();
    flows.insert(Flow::new(10, 500, Match::source(address), track.clone()).unwrap()).unwrap();
    let outcome = verify::verify(compiler.cluster(), &config, &flows);
    assert!(matches!(outcome, Err(Error::Differs(found)) if found.fault == Fault::Untracked));

    flows.insert(Flow::new(10, 501, Match::destination(address), track).unwrap()).unwrap();
    switch
        .sandbox()
        .run("ovs-ofctl", ["-O", "OpenFlow15", "add-meter", BRIDGE, &meter.to_string()]);
    load(&mut switch, &flows, "");
    let dump = switch.sandbox().run("ovs-ofctl", ["-O", "OpenFlow15", "dump-flows", BRIDGE]);
    assert_eq!(verify::read_dump("dump", &dump, &config).unwrap(), flows);
    verify::verify(compiler.cluster(), &config, &flows).unwrap();

    let mut testbed = Testbed { switch, compiler };
    let [client, server, third] = [CLIENT, SERVER, THIRD].map(|host| host.end(Family::V4));
    assert!(
        testbed.opens(TestConnection::tcp(client, server, 80))
            && testbed.opens(TestConnection::tcp(client, third, 80))
    );
    assert_eq!(testbed.switch.appctl("dpctl/dump-conntrack", &["zone=9"]).lines().count(), 1);
}

#[test]
fn dumps_in_each_version_are_read_and_a_stages_counterexample_is_traced() {
    let mut layout = Layout::default();
    layout.log = Some(Meter::default());
    for config in [config(3), Config::stage(NODES[0], layout)] {
        let Testbed { mut switch, compiler } =
            Testbed::new(generate::cluster(3), config.clone(), "");
        for version in ["OpenFlow10", "OpenFlow13", "OpenFlow15"] {
            let dump = switch.sandbox().run("ovs-ofctl", ["-O", version, "dump-flows", BRIDGE]);
            let flows = verify::read_dump(version, &dump, &config).unwrap();
            assert_eq!(flows.len(), compiler.flows().len());
            verify::verify(compiler.cluster(), &config, &flows).unwrap();
        }
        if config.layout.log.is_some() {
            let backdoor = format!(
                "{}table=10,priority=999,ip,nw_ttl=7,actions=resubmit(,50)",
                compiler.dump()
            );
            let flows = verify::read_dump("backdoor", &backdoor, &config).unwrap();
            let Err(Error::Differs(found)) = verify::verify(compiler.cluster(), &config, &flows)
            else {
                panic!("it is missed")
            };
            assert_eq!(found.packet.get(Field::IpTtl), 7);
            load(&mut switch, &flows, "table=50,actions=output:1");
            assert!(leaves(&mut switch, &found));
        }
    }
}
