//! `tenantflow graph` draws who can reach whom, as DOT, as a web page or as JSON. The library
//! judges every pair, and this module only chooses the form.

use std::io::Write;

use serde_json::{Value, json};
use tenantflow::analyze::graph::{self, Edge};
use tenantflow_report::json::{end_json, services_json};

use crate::args::{Graph, GraphFormat, Level};
use crate::diagnostics::Reporter;
use crate::progress::Progress;
use crate::{Answer, Refusal, input, output};

pub fn run(args: &Graph, reporter: &mut Reporter) -> Result<Answer, Refusal> {
    let manifests = input::for_report(&args.input, reporter)?;
    let level = match args.by {
        Level::Tenant => graph::Level::Tenant,
        Level::Namespace => graph::Level::Namespace,
        Level::Workload => graph::Level::Workload,
    };
    let graph =
        Progress::during("judging every pair", || graph::Graph::new(&manifests.cluster, level));
    output::print(reporter, |out| match args.format {
        GraphFormat::Dot => out.write_all(graph.dot().as_bytes()),
        GraphFormat::Html => out.write_all(graph.html().as_bytes()),
        GraphFormat::Json => {
            let edge = |Edge { client, server, any, every, .. }| {
                json!({
                    "client": end_json(client),
                    "server": end_json(server),
                    "any": services_json(any),
                    "every": services_json(every),
                })
            };
            let ends = json!({"ends": Value::from_iter(graph.ends().iter().map(end_json))});
            output::write_list(out, ends, "edges", graph.edges().map(edge))
        }
    })?;
    Ok(Answer::Yes)
}
