//! `verify` must accept every table that the compiler makes. It must accept no mutated table that
//! decides a connection otherwise.

use proptest::{prop_assert, prop_assert_eq};
use tenantflow::analyze::verify::{self, Error, Fault};
use tenantflow::analyze::{Interpreter, Packet, Tracking};
use tenantflow::compile::flow::{Field, FlowTable};
use tenantflow::compile::{Config, Layout};
use tenantflow::model::DEFAULT_NETWORK;
use tenantflow::model::evaluate::{Connection, Evaluator};
use tenantflow_testkit::generate::{self, Mutation};

use crate::runner::for_all;

#[test]
fn it_accepts_every_compiled_table_and_its_dump() {
    let tally = for_all(50, |case, tally| {
        let Some(compiler) = generate::compile(&case.cluster, &case.config) else { return Ok(()) };
        let dumped = verify::read_dump("dump", &compiler.dump().to_string(), &case.config);
        prop_assert_eq!(dumped.as_ref(), Ok(compiler.flows()));
        let proof = verify::verify(&case.cluster, &case.config, compiler.flows());
        prop_assert!(proof.is_ok(), "{:#?}", proof);
        tally.note_if(proof?.local > 0, "proved");
        Ok(())
    });
    tally.require(30, &["proved"]);
}

/// Whether the stage accepts a packet, or `None` if it is not clear.
fn accepts(flows: &Interpreter, packet: Packet, tracking: &Tracking) -> Option<bool> {
    flows.run(10, packet, tracking).ok().map(|trace| !trace.exits.is_empty())
}

fn verdicts(flows: &FlowTable, connections: &[Connection]) -> Vec<[Option<bool>; 2]> {
    let flows = Interpreter::new(flows).with_exits([50]);
    let both = |connection: &Connection| {
        let first = Packet::opening(connection).unwrap();
        let reply =
            Packet::ip(connection.server, connection.client, connection.service.protocol_number())
                .unwrap();
        let reply = reply.with_ports(first.get(Field::TcpDst) as u16, 0);
        [accepts(&flows, first, &Tracking::New), accepts(&flows, reply, &Tracking::Reply)]
    };
    connections.iter().map(both).collect()
}

#[test]
fn it_flags_each_mutation_that_changes_a_verdict_and_its_packets_are_real() {
    let tally = for_all(25, |case, tally| {
        let (config, mut rng) = (Config::stage(&case.config.node, Layout::default()), case.rng());
        let Some(compiler) = generate::compile(&case.cluster, &config) else { return Ok(()) };
        let (evaluator, mut connections) = (Evaluator::new(&case.cluster), case.connections(150));
        let pod = |address| evaluator.pod_at(DEFAULT_NETWORK, address);
        connections.retain(|connection| {
            connection.network == DEFAULT_NETWORK
                && (connection.client == connection.server
                    || pod(connection.client) != pod(connection.server))
        });
        let right = verdicts(compiler.flows(), &connections);
        // Most bits of a mask decide nothing, so that kind needs more draws.
        for kind in [Mutation::ALL.repeat(2), vec![Mutation::FlipMaskBit; 4]].concat() {
            let flows = generate::mutate(&mut rng, compiler.flows(), kind, |flow| {
                (10..48).contains(&flow.key().table())
            });
            match verify::verify(&case.cluster, &config, &flows) {
                Ok(_) => {
                    // The interpreter does not follow both flows of a tie.
                    let mut pairs = verdicts(&flows, &connections)
                        .into_iter()
                        .flatten()
                        .zip(right.iter().flatten());
                    prop_assert!(
                        pairs.all(|(mutated, right)| mutated.is_none() || mutated == *right),
                        "missed: {:?}",
                        compiler.flows().delta_to(&flows)
                    );
                    tally.note("harmless");
                }
                Err(Error::Differs(difference))
                    if [Fault::Allowed, Fault::Denied].contains(&difference.fault)
                        && difference.tie.is_none() =>
                {
                    let found = [compiler.flows(), &flows].map(|flows| {
                        accepts(
                            &Interpreter::new(flows).with_exits([50]),
                            difference.packet.clone(),
                            &difference.tracking,
                        )
                    });
                    let is_breach = difference.fault == Fault::Allowed;
                    prop_assert_eq!(found, [Some(!is_breach), Some(is_breach)], "{:?}", difference);
                    prop_assert!(
                        !is_breach || difference.rules.len() == 1,
                        "no rule denies {:?}",
                        difference
                    );
                    tally.note(kind.name());
                    tally.note(format!("{:?}", difference.fault));
                }
                Err(_) => tally.note("another fault"),
            }
        }
        Ok(())
    });
    tally.require(
        3,
        &[&Mutation::ALL.map(Mutation::name)[..], &["harmless", "Allowed", "Denied"]].concat(),
    );
}
