//! `tenantflow verify --cluster` checks the bridge of each node that has an agent.
//!
//! The agent only hands over its input and its bridge's flows, and the proof runs here. The flows outside
//! the policy stage cannot be proved, so they are held against those that the agent wants.

use std::io::{self, Write};

use serde_json::{Value, json};
use tenantflow::analyze::verify;
use tenantflow::compile::Config;
use tenantflow::model::read::Reader;
use tenantflow::model::{Code, Diagnostic, Severity};
use tenantflow_report::api::{Query, Snapshot};
use tenantflow_report::text::{Escaped, count};

use super::verify::Finding;
use crate::args::{Format, Live, Verify};
use crate::diagnostics::Reporter;
use crate::live::agents;
use crate::node::layout_of;
use crate::output::{self, Out};
use crate::{Answer, Refusal};

/// The name of an agent's bridge, unless its `--bridge` says otherwise.
const BRIDGE: &str = "br-tenantflow";
/// How many differing flows the text shows for a node.
const SHOWN: usize = 10;

struct Checked {
    node: String,
    /// `None` if the stage has a flow that cannot be followed, which is then among the `unwanted` ones.
    proof: Option<Finding>,
    missing: Vec<String>,
    unwanted: Vec<String>,
}

pub fn run(args: &Verify, reporter: &mut Reporter) -> Result<Answer, Refusal> {
    let live = &args.flags.input.live;
    let nodes: Vec<String> = match &args.flags.switch.node {
        Some(node) => vec![node.clone()],
        None => {
            agents::ask(live, &Query::Nodes).map_err(|failure| agents::fail(&failure, reporter))?
        }
    };
    if nodes.is_empty() {
        return Err(reporter.fail(Diagnostic::error(Code::Agent, "no node has an agent")));
    }
    let mut results = Vec::new();
    let mut unchecked = Vec::new();
    for node in &nodes {
        match check(live, node, reporter) {
            Ok(checked) => {
                if args.report.format == Format::Text {
                    output::print(reporter, |out| checked.write(out))?;
                }
                results.push(checked);
            }
            Err(Refusal::Backend) => unchecked.push(node),
            Err(Refusal::Input) => return Err(Refusal::Input),
        }
    }
    let verified = results.iter().filter(|checked| checked.holds()).count();
    output::print(reporter, |out| match args.report.format {
        Format::Text => writeln!(out, "{verified} of {} verified", count(nodes.len(), "node")),
        Format::Json => {
            let results = Value::from_iter(results.iter().map(Checked::json));
            let report = json!({"verified": verified == nodes.len(), "nodes": results, "unchecked": unchecked});
            output::write_json(out, &report)
        }
    })?;
    let differs = verified < results.len();
    if differs || unchecked.is_empty() { Ok((!differs).into()) } else { Err(Refusal::Backend) }
}

fn check(live: &Live, node: &str, reporter: &mut Reporter) -> Result<Checked, Refusal> {
    let snapshot = agents::ask(live, &Query::Snapshot { node: node.to_owned() });
    let Snapshot { manifests, now, stale, stage, missing, unwanted } =
        snapshot.map_err(|failure| agents::fail(&failure, reporter))?;
    // Its flows may be true to what it knows, but that is not the cluster's policy.
    if let Some(reason) = stale {
        return Err(reporter
            .fail(Diagnostic { severity: Severity::Error, ..agents::staleness(node, &reason) }));
    }
    let mut reader = Reader::default();
    reader.read("", manifests.get().as_bytes());
    // The objects that have errors fail closed on the node, and are read in that same form.
    let mut manifests = reader.finish();
    manifests.cluster.set_now(now);
    let layout =
        manifests.snapshots.first().map(|snapshot| layout_of(snapshot, reporter)).transpose()?;
    let config = Config::stage(node, layout.flatten().unwrap_or_default());

    let prove = || {
        let dump = stage.map_err(|cause| Diagnostic::error(Code::BadFlow, cause))?;
        let flows =
            verify::read_dump(node, &dump, &config).map_err(|mut errors| errors.swap_remove(0))?;
        Finding::new(&manifests.cluster, &config, &flows)
    };
    let proof = match prove() {
        Ok(finding) => Some(finding),
        Err(_) if !unwanted.is_empty() => None,
        Err(error) => return Err(reporter.fail(*error)),
    };
    Ok(Checked { node: node.to_owned(), proof, missing, unwanted })
}

impl Checked {
    fn is_as_wanted(&self) -> bool {
        self.missing.is_empty() && self.unwanted.is_empty()
    }

    fn holds(&self) -> bool {
        self.is_as_wanted() && self.proof.as_ref().is_some_and(Finding::holds)
    }

    fn write(&self, out: &mut Out) -> io::Result<()> {
        let Self { node, proof, missing, unwanted } = self;
        if !self.is_as_wanted() {
            writeln!(
                out,
                "DIFFERS: the bridge of {} does not have the flows that its agent wants",
                Escaped(node)
            )?;
            for (word, flows) in [("missing: ", missing), ("unwanted:", unwanted)] {
                flows
                    .iter()
                    .take(SHOWN)
                    .try_for_each(|flow| writeln!(out, "  {word} {}", Escaped(flow)))?;
                if flows.len() > SHOWN {
                    writeln!(out, "  {word} {} more", flows.len() - SHOWN)?;
                }
            }
        }
        match proof {
            Some(proof) if self.holds() => {
                proof.write(out, BRIDGE)?;
                writeln!(
                    out,
                    "  the flows outside the stage, as for Services, are those that the agent wants"
                )
            }
            Some(proof) if !proof.holds() => {
                proof.write(out, BRIDGE)?;
                writeln!(out, "  node:   {}", Escaped(node))
            }
            Some(_) | None => Ok(()),
        }
    }

    fn json(&self) -> Value {
        let stage = self.proof.as_ref().map(|proof| proof.json(BRIDGE));
        json!({
            "node": self.node,
            "verified": self.holds(),
            "stage": stage,
            "missing": self.missing,
            "unwanted": self.unwanted,
        })
    }
}
