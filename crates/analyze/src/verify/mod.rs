//! `verify` proves that a node's flows do what its policy says, or finds a packet with which they do not.
//!
//! It reads the flows and the layout, and nothing else that the compiler knows. It samples nothing.
//!
//! # Why the proof is right
//!
//! 1. **Every address is accounted for.** Each address of a pod, a node or a DNS answer is an endpoint of
//!    its own. The prefixes in policy divide all the others into ranges, inside which no rule tells two
//!    addresses apart. So the evaluator's answer for one address of a range holds for all of it.
//! 2. **Policy is the evaluator's.** Its rules, and its matching, give the services that each side of each
//!    local pod allows with each endpoint. It shares no lowering with the compiler.
//! 3. **The flows run on sets of packets.** Ports, protocol, the addresses of a range, and whatever else a
//!    sender or a host pipeline may choose are variables. Symbolic execution divides the packets by what
//!    becomes of them, and loses none. Where a switch may choose between flows, it follows them all.
//! 4. **The sets are compared exactly.** Decision diagrams are canonical, so "no denied packet leaves" is
//!    the test that one set is empty. An allowed packet must also leave once, unchanged, at the right
//!    place, and be committed in the zone that tracked it.
//!
//! A loop, or an action that cannot be followed, fails the proof. What remains to be trusted is the
//! evaluator and this crate's model of Open vSwitch, which tests hold against a real switch.
//!
//! # What it does not cover
//!
//! It covers each connection that has a pod of the node at one end: from and to every address, on
//! every protocol and port, in its first packet, its later ones and its replies. A pod's packet to its
//! own address counts as a Service's hairpin. It leaves out:
//!
//! - fragments, ICMP errors, and packets with a forged source or a VLAN tag;
//! - TCP in mid-stream that conntrack does not know, SCTP that it tracks without ports, and connections
//!   with a `ct_mark` of the host's;
//! - ARP, neighbour discovery, and link-local addresses in the standalone pipeline;
//! - counters, logs and meters, the provider stage, and OVN.
//!
//! ```
//! use tenantflow_analyze::verify::{self, Error};
//! use tenantflow_compile::{Compiler, Config, Layout};
//! use tenantflow_cluster::{Cluster, NetworkPolicy, Pod, Selector, Side};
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

mod checker;
mod diagram;
mod difference;
mod dump;
mod executor;
mod peers;
mod scope;
mod specification;
mod table;
mod value;
mod zones;

use std::collections::BTreeSet;
use std::iter;
use std::ops::Range;
use std::sync::LazyLock;

use rayon::prelude::*;
use tenantflow_cluster::{Cluster, Side};
use tenantflow_compile::Config;
use tenantflow_compile::flow::{Action, Flow, FlowTable};
use tenantflow_evaluate::Evaluator;

pub use difference::{Difference, Fault};
pub use dump::read_dump;
pub use scope::{reads_table, uplink_and_host};

use self::checker::Checker;
use self::scope::Scope;
use self::specification::Specification;
use self::zones::ZoneOwners;

/// How many known addresses one checker takes as peers.
const BATCH: usize = 4096;
/// How many bytes all checkers may hold. One that is past its share starts afresh.
const CHECKER_BYTES: usize = 1 << 30;
/// How many checkers run at once, so that each has enough of those.
const MAX_THREADS: usize = 8;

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
    /// This flow has a timeout, or an action that is no part of policy.
    #[error("a flow has a timeout or an action that cannot be followed: {0}")]
    Unsupported(Box<Flow>),
}

/// A proof would hold only until a flow times out or learns, and does not reach into a group.
fn is_supported(flow: &Flow) -> bool {
    !flow.has_timeout()
        && !flow
            .actions()
            .iter()
            .any(|action| matches!(action, Action::Learn(_) | Action::Group(_)))
}

/// Proves that `flows` do with every connection what the evaluator says, or finds a packet with which
/// they do not. For the standalone pipeline, the cluster's attachments give the ports.
pub fn verify(cluster: &Cluster, config: &Config, flows: &FlowTable) -> Result<Proof, Error> {
    let scope = Scope::new(config);
    let evaluator = Evaluator::new(cluster);
    if let Some(flow) =
        table::irregular_clause(flows).filter(|flow| scope.has_table(flow.key().table()))
    {
        return Err(Error::Undefined(flow.clone().into()));
    }
    let unsupported =
        flows.unordered().filter(|flow| scope.has_table(flow.key().table()) && !is_supported(flow));
    if let Some(flow) = unsupported.min_by_key(|flow| flow.key()) {
        return Err(Error::Unsupported(flow.clone().into()));
    }
    // Most pipelines never look at a rule's number, and then a thousand rules that deny are one path.
    // If one does look, the check is repeated, and goes on, with the numbers in place.
    let index = |names_rules| table::index(flows, |table| !scope.has_table(table), names_rules);
    let anonymous = index(false);
    let numbered = LazyLock::new(|| index(true));

    let owners = ZoneOwners::new(&scope);
    let mut proof = Proof { is_whole_bridge: scope.standalone.is_some(), ..Proof::default() };
    for spec in &Specification::all(cluster, &evaluator, &config.node, &scope) {
        if scope.network(spec.network).is_none() {
            proof.skipped.insert(spec.network.to_owned());
            continue;
        }
        let local = spec.allowed.len();
        let known = spec.endpoints.partition_point(|endpoint| endpoint.range.is_none());
        let remote = (local..known).step_by(BATCH).map(|first| first..known.min(first + BATCH));
        let batches =
            iter::once(0..local).chain(remote).chain(iter::once(known..spec.endpoints.len()));
        let check = |batch: Range<usize>| {
            let start = |tables| Checker::new(spec, batch.clone(), &scope, &owners, tables);
            let mut tables = &anonymous;
            let mut checker = start(tables);
            for side in Side::ALL {
                for own in 0..local {
                    if checker.size()
                        > CHECKER_BYTES / rayon::current_num_threads().min(MAX_THREADS)
                    {
                        checker = start(tables);
                    }
                    let mut outcome = checker.check(own, side);
                    if checker.has_read_rule() {
                        tables = &numbered;
                        checker = start(tables);
                        outcome = checker.check(own, side);
                    }
                    outcome?;
                }
            }
            Ok(())
        };
        for round in Vec::from_iter(batches.filter(|batch| !batch.is_empty())).chunks(MAX_THREADS) {
            let found: Option<Box<_>> =
                round.par_iter().find_map_first(|batch| check(batch.clone()).err());
            if let Some(example) = found {
                return Err(Error::Differs(Difference::new(*example, spec, &scope, flows).into()));
            }
        }
        proof.local += local;
        proof.known += known - local;
        proof.ranges += spec.endpoints.len() - known;
    }
    Ok(proof)
}
