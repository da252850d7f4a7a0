//! `tenantflow stats` shows the packets and bytes that each policy and rule has decided, on one bridge
//! or on the agents' bridges. For one bridge it finds the rules by compiling the manifests, and warns
//! if the bridge has other ones.

use tenantflow::backend::{self, Bridge};
use tenantflow::model::{Code, Diagnostic, Severity};
use tenantflow_report::api::{Counters, Query};
use tenantflow_report::counters::{self, Counter};
use tenantflow_report::text::count;

use crate::args::{Format, Stats};
use crate::diagnostics::Reporter;
use crate::live::agents;
use crate::node::Node;
use crate::{Answer, Refusal, bridge, output};

pub fn run(args: &Stats, reporter: &mut Reporter) -> Result<Answer, Refusal> {
    let Stats { flags, target, report, .. } = args;
    let Counters { counters, silent } = match agents::are_meant(flags, target, reporter)? {
        true => agents::in_scope(flags, args.all_namespaces, reporter, |filter| {
            agents::ask(&flags.input.live, &Query::Counters(filter))
        })?,
        false => Counters { counters: of_bridge(args, reporter)?, silent: Vec::new() },
    };
    let merged = counters::merge(counters);
    output::print(reporter, |out| match report.format {
        Format::Text => counters::write(out, &merged),
        Format::Json => output::write_json(out, &counters::json(&merged)),
    })?;
    // A sum that lacks a node must not pass for the whole.
    let errors =
        silent.iter().map(|node| Diagnostic { severity: Severity::Error, ..agents::silence(node) });
    reporter.report(errors);
    if silent.is_empty() { Ok(Answer::Yes) } else { Err(Refusal::Backend) }
}

fn of_bridge(args: &Stats, reporter: &mut Reporter) -> Result<Vec<Counter>, Refusal> {
    let node = Node::on_bridge(&args.flags, reporter)?;
    let counters = bridge::runtime(reporter)?.block_on(async {
        match Bridge::new(args.target.options(&node.config)).counters().await {
            Ok(counters) => Ok(counters),
            Err(error) => Err(args.target.fail(error, Some(&node.compiler), reporter).await),
        }
    })?;
    reporter.report(mismatch(&node, &counters));
    Ok(counters.iter().map(|counter| Counter::new(counter, &node.compiler)).collect())
}

/// A warning, unless the bridge has the rules of the input and no others.
pub fn mismatch(node: &Node, counters: &[backend::Counter]) -> Option<Diagnostic> {
    let table = node.config.layout.counter_table();
    let flows = node.compiler.flows().unordered();
    let rules = flows.filter(|flow| Some(flow.key().table()) == table).count();
    let known =
        counters.iter().filter(|counter| node.compiler.rule(counter.cookie).is_some()).count();
    if known == counters.len() && rules <= known {
        return None;
    }
    let unknown = count(counters.len() - known, "rule");
    let missing = count(rules.saturating_sub(known), "rule");
    let message =
        format!("the bridge has {unknown} that the input lacks, and lacks {missing} of the input");
    let help = "give the manifests, --node and --layout that were applied";
    Some(Diagnostic::warning(Code::OtherInput, message).with_help(help))
}
