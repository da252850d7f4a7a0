//! Holds compiled flows against the evaluator. The property tests and the fuzzer share this.

mod oracle;
mod probe;
mod stage;
mod standalone;
mod zones;

use std::fmt;

use tenantflow_analyze::Trace;
use tenantflow_compile::{Compiler, Config, Pipeline};
use tenantflow_evaluate::Connection;

use self::oracle::Oracle;
use self::probe::Probe;
use self::stage::Stage;
use self::standalone::Standalone;

/// A packet that the flows treat otherwise than policy says, and the flows that it hit.
pub struct Mismatch(String);

impl Mismatch {
    fn new(probe: &Probe, trace: &Trace, cause: impl fmt::Display) -> Self {
        let Probe { connection, tracking, packet, .. } = probe;
        Self(format!("{cause}\nconnection: {connection}\npacket: {tracking:?} {packet}\n{trace}"))
    }
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// As it displays, so that `unwrap` prints a readable trace.
impl fmt::Debug for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Mismatch {}

/// Runs each connection's packets through the flows that `compiler` made for `config`: its first,
/// a later one, a reply, a first fragment, ICMP errors both ways, and an invalid one.
///
/// Returns whether the flows accept each connection's first packet, or `None` where it cannot
/// reach them: it stays in its pod, or the pipeline has no port or no id for its network.
pub fn check(
    compiler: &Compiler,
    config: &Config,
    connections: &[Connection],
) -> Result<Vec<Option<bool>>, Mismatch> {
    let unscheduled = oracle::unscheduled(compiler.cluster());
    let oracle = Oracle::new(compiler.cluster(), &unscheduled, &config.node);
    let reaches = |connection: &&Connection| !oracle.stays_in_pod(connection);
    let each = connections.iter().map(|connection| Some(connection).filter(reaches));
    if let Pipeline::Standalone { uplink, host, .. } = config.pipeline {
        let mut pipeline = Standalone::new(compiler, &oracle, uplink, host);
        each.map(|it| it.map_or(Ok(None), |connection| pipeline.check(connection))).collect()
    } else {
        let stage = Stage::new(compiler, &oracle, &config.layout);
        each.map(|it| it.map_or(Ok(None), |connection| stage.check(connection))).collect()
    }
}
