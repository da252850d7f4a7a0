//! This module checks the flows of the workload `largest` against the evaluator, with real packets.
//! OVN cannot load that workload, so there is no baseline to compare with.

use fastrand::Rng;
use tenantflow::model::evaluate::{Connection, Evaluator, Service};
use tenantflow::model::{ClusterPeer, ClusterRule, OneOf, PortMatch, Side};
use tenantflow_testkit::ovs::Switch;

use crate::setup::{Setup, address};

/// How many rules of a policy are tried, to find one that no earlier policy overrules.
const ATTEMPTS: usize = 20;

#[derive(Default)]
pub struct Check {
    pub allowed: usize,
    pub denied: usize,
    pub wrong: usize,
    /// Sides of policies that decided no packet.
    pub unreached: usize,
}

/// Sends a packet for each side of each policy, which one of its rules decides.
pub fn check(setup: &Setup, switch: &mut Switch) -> Check {
    let evaluator = Evaluator::new(&setup.cluster);
    let mut rng = Rng::with_seed(1);
    let mut check = Check::default();
    let sides =
        setup.cluster.cluster_policies().flat_map(|policy| Side::ALL.map(|side| (policy, side)));
    for ((policy, side), client_port) in sides.zip(40_000..) {
        let found = (0..ATTEMPTS).find_map(|_| {
            let rule = rng.choice(policy.rules(side))?;
            let connection = matching_connection(&mut rng, setup, rule, side)?;
            let verdict = evaluator.evaluate(&connection);
            let decides = verdict.side(side).decided_by().first()?.policy.name == policy.name;
            decides.then(|| (connection, verdict.side(side).is_allowed()))
        });
        let Some((connection, allowed)) = found else {
            check.unreached += 1;
            continue;
        };
        let frame = setup.first_frame(&connection, client_port);
        let sent = switch.send(setup.ofport(connection.client), &frame);
        *if allowed { &mut check.allowed } else { &mut check.denied } += 1;
        if sent != Vec::from_iter(allowed.then(|| (setup.ofport(connection.server), frame))) {
            eprintln!("{connection}: allowed is {allowed}, but the switch sent {sent:?}");
            check.wrong += 1;
        }
    }
    check
}

/// A connection that the rule matches. Its peer is remote, so this node judges one side alone.
fn matching_connection(
    rng: &mut Rng,
    setup: &Setup,
    rule: &ClusterRule,
    side: Side,
) -> Option<Connection> {
    let (ClusterPeer::Pods { namespaces, pods }, OneOf::Only(ports)) =
        (&rule.peers[0], &rule.ports)
    else {
        return None;
    };
    let PortMatch::Range(protocol, range) = ports[0] else { return None };
    let peer = address(rng.choice(setup.select(namespaces, pods))?);
    let own = address(&rng.choice(&setup.local)?.0);
    let (client, server) = if side == Side::Egress { (own, peer) } else { (peer, own) };
    let connection = Connection::new(client, server, Service::Port(protocol, range.first()));
    setup.port(peer).is_none().then_some(connection)
}
