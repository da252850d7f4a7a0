//! An exact check that a node's flows are its policy. It reads the flows and the layout, and nothing
//! else that the compiler knows.
//!
//! It covers each connection that has a pod of the node at one end: from and to every address, on
//! every protocol and port, in its first packet, its later ones and its replies. A pod's packet to its
//! own address counts as a Service's hairpin. It leaves out fragments, ICMP errors, packets with a
//! forged source or a VLAN tag, TCP in mid-stream that conntrack does not know, SCTP that it tracks
//! without ports, connections with a `ct_mark` of the host's, ARP, neighbour discovery, link-local
//! addresses in the standalone pipeline, counters, logs and meters.
//!
//! ```
//! use tenantflow_analyze::verify::{self, Error};
//! use tenantflow_compile::{Compiler, Config, Layout};
//! use tenantflow_model::{Cluster, NetworkPolicy, Pod, Selector, Side};
//!
//! let mut cluster = Cluster::from_iter([Pod::new("shop", "db").running("node-1", ["10.0.0.2".parse()?])]);
//! let config = Config::stage("node-1", Layout::default());
//! let compiler = Compiler::new(cluster.clone(), config.clone())?;
//! verify::verify(&cluster, &config, compiler.flows())?;
//!
//! cluster.insert(NetworkPolicy::new("shop", "shut", Selector::all()).isolating(Side::Ingress, []));
//! assert!(matches!(verify::verify(&cluster, &config, compiler.flows()), Err(Error::Differs(_))));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod crowd;
mod diagram;
mod difference;
mod dump;
mod machine;
mod scope;
mod session;
mod table;
mod terrain;
mod value;
mod zones;

use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::iter;

use tenantflow_compile::Config;
use tenantflow_compile::flow::{Flow, FlowTable};
use tenantflow_evaluate::Evaluator;
use tenantflow_model::{Cluster, Side};

pub use difference::{Difference, Fault};
pub use dump::read_dump;
pub use scope::{reads_table, uplink_and_host};

use self::scope::Scope;
use self::session::Session;
use self::terrain::Terrain;
use self::zones::ZoneOwners;

/// How many known addresses share a session, and how many bytes that may hold before it starts afresh.
const LANES: usize = 4096;
const SESSION_BYTES: usize = 768 << 20;

/// What was covered.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Proof {
    /// The addresses of the node's pods.
    pub local: usize,
    /// The other addresses of pods, nodes and DNS answers.
    pub known: usize,
    /// The ranges into which policy divides all the rest.
    pub ranges: usize,
    /// Whether it was the whole standalone pipeline. With provider networks, or in another's
    /// pipeline, it is the policy stage from its entry to its exit.
    pub is_whole_bridge: bool,
    /// The networks of local pods that were not covered, as the layout has no id for them.
    pub skipped: BTreeSet<String>,
}

/// Why there is no proof.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The flows are not the policy.
    #[error("{}: {}", .0.connection, .0.fault)]
    Differs(Box<Difference>),
    /// Open vSwitch does not define what this flow does.
    #[error(
        "a flow is in two clauses of one conjunction, or disagrees with another on their number: {0}"
    )]
    Undefined(Box<Flow>),
}

/// Proves that `flows` do with every connection what the evaluator says, or finds a packet with which
/// they do not. For the standalone pipeline, the cluster's attachments give the ports.
pub fn verify(cluster: &Cluster, config: &Config, flows: &FlowTable) -> Result<Proof, Error> {
    let (scope, evaluator) = (Scope::new(config), Evaluator::new(cluster));
    if let Some(flow) =
        table::irregular_clause(flows).filter(|it| scope.has_table(it.key().table()))
    {
        return Err(Error::Undefined(flow.clone().into()));
    }
    let index = |names_rules| table::index(flows, |table| !scope.has_table(table), names_rules);
    // Most pipelines never look at a rule's number, and then a thousand rules that deny are one path.
    let (blurred, exact, mut names_rules) = (index(false), LazyCell::new(|| index(true)), false);
    let mut terrains = Terrain::all(cluster, &evaluator, &config.node, &scope);
    let mut proof = Proof { is_whole_bridge: scope.standalone.is_some(), ..Proof::default() };
    proof.skipped.extend(
        terrains
            .extract_if(.., |it| scope.network(it.network).is_none())
            .map(|it| it.network.to_owned()),
    );
    let owners = ZoneOwners::new(&scope);
    for terrain in &terrains {
        let (local, known) =
            (terrain.allowed.len(), terrain.lanes.partition_point(|it| it.range.is_none()));
        let remote = (local..known).step_by(LANES).map(|first| first..known.min(first + LANES));
        for lanes in iter::once(0..local)
            .chain(remote)
            .chain(Some(known..terrain.lanes.len()).filter(|it| !it.is_empty()))
        {
            let start = |names_rules| {
                Session::new(
                    terrain,
                    lanes.clone(),
                    &scope,
                    &owners,
                    if names_rules { &exact } else { &blurred },
                )
            };
            let mut session = start(names_rules);
            for (own, side) in
                Side::ALL.into_iter().flat_map(|side| (0..local).map(move |own| (own, side)))
            {
                if session.size() > SESSION_BYTES {
                    session = start(names_rules);
                }
                let mut outcome = session.check(own, side);
                if session.has_read_rule() {
                    (session, names_rules) = (start(true), true);
                    outcome = session.check(own, side);
                }
                outcome.map_err(|miss| {
                    Error::Differs(Difference::new(*miss, terrain, &scope, flows).into())
                })?;
            }
        }
        proof.local += local;
        proof.known += known - local;
        proof.ranges += terrain.lanes.len() - known;
    }
    Ok(proof)
}
