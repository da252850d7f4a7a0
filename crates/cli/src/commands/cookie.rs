//! `tenantflow explain COOKIE` finds the rule that a flow's cookie stands for. A cookie holds a
//! stable hash of its rule's origin, so a fresh compile of the same manifests gives the answer.

use std::io::Write;

use serde_json::json;
use tenantflow::compile::{Compiler, Config, Layout};
use tenantflow::model::{Code, Diagnostic};
use tenantflow_report::json::rule_json;
use tenantflow_report::verdict;

use crate::args::{Explain, Format};
use crate::diagnostics::{self, Reporter};

use crate::{Answer, Refusal, input, node_name, output};

const EVERY_NODE: &str = "(all)";

/// Reads a cookie from `0x74660000c0ffee00`, or from any text that has `cookie=` before that.
fn parse(text: &str) -> Option<u64> {
    let digits =
        text.split_once("cookie=").map_or(text, |(_, rest)| rest).trim().strip_prefix("0x")?;
    u64::from_str_radix(digits.split([',', ' ']).next()?, 16).ok()
}

pub fn run(args: &Explain, reporter: &mut Reporter) -> Result<Answer, Refusal> {
    let Some(cookie) = parse(&args.from) else {
        let message = format!("{:?} is not a cookie such as 0x7466000012345678", args.from);
        let error = Diagnostic::error(Code::Usage, message);
        return Err(reporter.refuse(error.with_help("for a connection, give FROM TO PROTO/PORT")));
    };
    let mut cluster = std::mem::take(&mut input::for_report(&args.input, reporter)?.cluster);
    let node = args.node.as_deref().unwrap_or(EVERY_NODE);
    if args.node.is_some() {
        node_name::choose(&cluster, Some(node)).map_err(|error| reporter.refuse(*error))?;
    } else {
        // A rule has a cookie only on a node where it governs a pod.
        input::move_pods_to(node, &mut cluster);
    }
    let compiler = Compiler::new(cluster, Config::stage(node, Layout::default()));
    let compiler = compiler.map_err(|error| reporter.refuse(diagnostics::failure(&error)))?;
    // The layout's part of a cookie is above these bits.
    let rule = compiler.rule(u64::from(cookie as u32));
    output::print(reporter, |out| match (args.report.format, &rule) {
        (Format::Json, _) => {
            let rule = rule.as_ref().map(rule_json);
            output::write_json(out, &json!({"cookie": format!("{cookie:#x}"), "rule": rule}))
        }
        (_, Some(rule)) => {
            writeln!(out, "{cookie:#x}: {rule}")?;
            writeln!(out, "  {} tier, owner: {}{}", rule.tier, rule.owner(), verdict::place(rule))
        }
        _ if cookie as u32 == 0 => {
            writeln!(out, "{cookie:#x}: no rule's; the pipeline's own flows have this cookie")
        }
        _ => writeln!(out, "{cookie:#x}: no rule in the input has this cookie"),
    })?;
    Ok(rule.is_some().into())
}
