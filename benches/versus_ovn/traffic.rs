//! This module draws the connections whose first packets are measured. Each has a local pod at one
//! end or both, and a seed makes them the same in every run.

use std::iter;
use std::net::IpAddr;

use fastrand::Rng;
use tenantflow::model::evaluate::{Connection, Evaluator, Outcome, Service, SideVerdict};
use tenantflow::model::{Pod, Protocol, RuleName};

use crate::acl;
use crate::setup::{Setup, address};

const CONNECTIONS: usize = 400;
const ATTEMPTS: usize = 1000 * CONNECTIONS;

#[derive(Clone, Copy, PartialEq)]
pub enum Mix {
    /// Between pods, on the server's own port. Half are allowed.
    Ordinary,
    /// No written rule matches, so isolation, tenancy or the default decides.
    Unmatched,
}

impl Mix {
    pub const ALL: [Self; 2] = [Self::Ordinary, Self::Unmatched];

    pub fn name(self) -> &'static str {
        match self {
            Self::Ordinary => "half allowed",
            Self::Unmatched => "no rule matches",
        }
    }
}

pub struct Probe {
    pub connection: Connection,
    /// Whether this node lets it through.
    pub allowed: bool,
    /// The same under the baseline's ACLs, which have no tiers.
    pub allowed_by_ovn: bool,
    unmatched: bool,
}

pub fn probes(setup: &Setup, mix: Mix) -> Vec<Probe> {
    let evaluator = Evaluator::new(&setup.cluster);
    let pods = Vec::from_iter(setup.cluster.pods());
    let mut rng = Rng::with_seed(1);
    let candidates = iter::repeat_with(|| candidate(&mut rng, setup, &pods, mix)).take(ATTEMPTS);
    let mut candidates =
        candidates.filter(|drawn| drawn.client != drawn.server).map(|connection| {
            let verdict = evaluator.evaluate(&connection);
            let sides = setup.own_sides(&connection, &verdict);
            let all = |holds: fn(&SideVerdict) -> bool| sides.iter().all(|side| holds(side));
            let [client, server] = [connection.client, connection.server]
                .map(|end| setup.tenant(evaluator.pod_at(&connection.network, end)?));
            let same_tenant = client.is_some() && client == server;
            let allowed_by_ovn = sides.iter().all(|side| acl::allows(side, same_tenant));
            let allowed = all(SideVerdict::is_allowed);
            Probe { connection, allowed, allowed_by_ovn, unmatched: all(is_unmatched) }
        });
    let next = |index| {
        let found = candidates.find(|probe| match mix {
            Mix::Ordinary => probe.allowed == (index % 2 == 0),
            Mix::Unmatched => probe.unmatched,
        });
        found.unwrap_or_else(|| panic!("too few connections for {:?}: use more pods", mix.name()))
    };
    (0..CONNECTIONS).map(next).collect()
}

fn candidate(rng: &mut Rng, setup: &Setup, pods: &[&Pod], mix: Mix) -> Connection {
    let local = |rng: &mut Rng| &setup.local[rng.usize(..setup.local.len())].0;
    let own = local(rng);
    let peer = match rng.u8(..10) {
        0 => local(rng),
        1..5 => rng.choice(setup.pods_in(&own.namespace)).expect("it holds the local pod"),
        _ => pods[rng.usize(..pods.len())],
    };
    let outbound = rng.bool();
    let mut far = address(peer);
    let mut port = if outbound { peer } else { own }.ports[0].port;
    if mix == Mix::Unmatched {
        if rng.u8(..10) == 0 {
            far = IpAddr::from([192, 0, 2, rng.u8(1..255)]);
        }
        if rng.bool() {
            port = rng.u16(1024..32_768);
        }
    }
    let (client, server) = if outbound { (address(own), far) } else { (far, address(own)) };
    Connection::new(client, server, Service::Port(Protocol::Tcp, port))
}

fn is_unmatched(side: &SideVerdict) -> bool {
    side.steps().iter().all(|step| match &step.outcome {
        Outcome::NoMatch | Outcome::Isolated(_) => true,
        Outcome::Pass(origin) | Outcome::Accept(origin) | Outcome::Deny(origin) => {
            !matches!(origin.rule, RuleName::Listed { .. })
        }
    })
}
