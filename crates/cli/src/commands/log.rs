//! `tenantflow log` prints the connections that are denied, or would be under an audit, as they come.
//! It listens to the agents or to one bridge, and connects again when they go away. For one bridge it
//! names the pods and rules from the manifests.

use std::io::Write;
use std::thread;
use std::time::{Duration, SystemTime};

use serde_json::json;
use tenantflow::backend::{Bridge, Error};
use tenantflow::model::{Code, Diagnostic, Severity};
use tenantflow_report::Denial;
use tenantflow_report::api::{LogLine, Query};
use tenantflow_report::text::count;

use super::stats::mismatch;
use crate::args::{Format, Log};
use crate::diagnostics::Reporter;
use crate::live::agents;
use crate::live::kubectl::{Failure, Lines, parse};
use crate::node::{Node, check_layout};
use crate::output::{self, Pipe};
use crate::{Answer, Refusal, bridge};

const RETRY: Duration = Duration::from_secs(2);

pub fn run(args: &Log, reporter: &mut Reporter) -> Result<Answer, Refusal> {
    if agents::are_meant(&args.flags, &args.target, reporter)? {
        return follow_agents(args, reporter);
    }
    let node = Node::on_bridge(&args.flags, reporter)?;
    bridge::runtime(reporter)?.block_on(follow_bridge(args, &node, reporter))
}

fn follow_agents(args: &Log, reporter: &mut Reporter) -> Result<Answer, Refusal> {
    // A stream starts with an empty line, which shows that the request was taken.
    let open = |url: &str| {
        let mut lines = args.flags.input.live.stream(url)?;
        lines.next().map(|_| lines)
    };
    let (mut lines, url) =
        agents::in_scope(&args.flags, args.all_namespaces, reporter, |filter| {
            let url = Query::Denials(filter).url();
            Ok((open(&url)?, url))
        })?;
    let mut left = args.limit.unwrap_or(u64::MAX);
    while left > 0 {
        match next(&mut lines) {
            Ok(LogLine::Denial(denial)) if print(args, &denial, reporter)? == Pipe::Closed => break,
            Ok(LogLine::Denial(_)) => left -= 1,
            Ok(LogLine::Listening(nodes)) => {
                reporter.note(format_args!("listening for denials on {}", count(nodes, "node")));
            }
            Ok(LogLine::Lost(node)) => warn_of_gap(agents::silence(&node), reporter),
            Err(failure) => {
                warn_of_gap(failure.diagnostic(), reporter);
                lines = loop {
                    thread::sleep(RETRY);
                    match open(&url) {
                        Ok(lines) => break lines,
                        Err(failure) if failure.is("Forbidden") => {
                            return Err(failure.report(reporter));
                        }
                        Err(_) => {}
                    }
                };
            }
        }
    }
    Ok(Answer::Yes)
}

fn next(lines: &mut Lines) -> Result<LogLine, Failure> {
    loop {
        let line = lines.next()?;
        if !line.is_empty() {
            return parse(line.as_bytes());
        }
    }
}

async fn follow_bridge(
    args: &Log,
    node: &Node,
    reporter: &mut Reporter,
) -> Result<Answer, Refusal> {
    let bridge = Bridge::new(args.target.options(&node.config));
    let counter_table = node.config.layout.counter_table();
    let opened = async {
        let flows = bridge.flows(|table| Some(table) == counter_table).await?;
        Ok((flows, bridge.counters().await?, bridge.denials().await?))
    };
    let (flows, counters, mut denials) = match opened.await {
        Ok(opened) => opened,
        Err(error) => return Err(args.target.fail(error, Some(&node.compiler), reporter).await),
    };
    check_layout(&node.config, &flows, reporter)?;
    reporter.report(mismatch(node, &counters));
    if !counters.iter().any(|counter| counter.logged) {
        let warning =
            Diagnostic::warning(Code::NotLogging, "no rule on the bridge logs what it denies");
        reporter.report([warning.with_help("apply with --log-denials")]);
    }
    reporter.note(format_args!("listening for denials on {}", args.target.bridge()));

    let mut left = args.limit.unwrap_or(u64::MAX);
    while left > 0 {
        match denials.next().await {
            Ok(denial) => {
                let denial =
                    Denial::new(&denial, SystemTime::now(), &node.config.node, &node.compiler);
                if print(args, &denial, reporter)? == Pipe::Closed {
                    break;
                }
                left -= 1;
            }
            // The loss of the connection was reported, so each failed attempt to get it back is not.
            Err(Error::Connect(_)) => {}
            Err(error) => {
                warn_of_gap(Diagnostic::warning(Code::Backend, error.to_string()), reporter)
            }
        }
    }
    Ok(Answer::Yes)
}

fn warn_of_gap(cause: Diagnostic, reporter: &mut Reporter) {
    let help = "trying again; denials until then are not shown";
    reporter.report([Diagnostic { severity: Severity::Warning, ..cause.with_help(help) }]);
}

fn print(args: &Log, denial: &Denial, reporter: &mut Reporter) -> Result<Pipe, Refusal> {
    output::print(reporter, |out| match args.report.format {
        Format::Text => writeln!(out, "{denial}"),
        Format::Json => writeln!(out, "{}", json!(denial)),
    })
}
