//! This module runs packets through compiled flows, and compares what happens with the evaluator's
//! verdict. The property tests and the fuzzer share it.

mod oracle;
mod probe;
mod stage;
mod standalone;
mod zones;

use tenantflow_compile::{Compiler, Config, Pipeline};
use tenantflow_evaluate::Connection;

use self::oracle::Oracle;
pub use self::oracle::unscheduled;
pub use self::probe::Mismatch;
use self::stage::Stage;
use self::standalone::Standalone;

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
    let unscheduled = unscheduled(compiler.cluster());
    let oracle = Oracle::new(compiler.cluster(), &unscheduled, &config.node);
    let each_connection = |check: &mut dyn FnMut(&Connection) -> Result<_, _>| {
        let outcomes = connections.iter().map(|connection| {
            if oracle.stays_in_pod(connection) { Ok(None) } else { check(connection) }
        });
        outcomes.collect()
    };
    match config.pipeline {
        Pipeline::Standalone { uplink, host, .. } => {
            let mut pipeline = Standalone::new(compiler, &oracle, uplink, host);
            each_connection(&mut |connection| pipeline.check(connection))
        }
        Pipeline::StageOnly => {
            let stage = Stage::new(compiler, &oracle, &config.layout);
            each_connection(&mut |connection| stage.check(connection))
        }
    }
}
