//! `tenantflow log` prints the connections that a bridge denies, or would deny under an audit, as
//! they come. It names their pods and rules from the manifests. It reconnects when the switch goes
//! away.

use std::io::{self, Write};
use std::net::{IpAddr, SocketAddr};

use jiff::Timestamp;
use serde_json::json;
use tenantflow::backend::{Bridge, Denial, Error};
use tenantflow::compile::Compiler;
use tenantflow::model::{Code, DEFAULT_NETWORK, Diagnostic, Mode, ObjectKey};

use super::stats::mismatch;
use crate::args::{Format, Log};
use crate::diagnostics::Reporter;
use crate::json::object_json;
use crate::node::{Node, check_layout};
use crate::output::{self, Out, Pipe};
use crate::verdict::rule_json;
use crate::{Answer, Refusal, bridge};

pub fn run(args: &Log, reporter: &mut Reporter) -> Result<Answer, Refusal> {
    let node = Node::on_bridge(&args.flags, reporter)?;
    bridge::runtime(reporter)?.block_on(follow(args, &node, reporter))
}

async fn follow(args: &Log, node: &Node, reporter: &mut Reporter) -> Result<Answer, Refusal> {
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
                let write = |out: &mut Out| write(out, args.report.format, &denial, &node.compiler);
                if output::print(reporter, write)? == Pipe::Closed {
                    break;
                }
                left -= 1;
            }
            // The loss of the connection was reported, so each failed attempt to get it back is not.
            Err(Error::Connect(_)) => {}
            Err(error) => {
                let warning = Diagnostic::warning(Code::Backend, error.to_string());
                let help = "trying again; denials until then are not shown";
                reporter.report([warning.with_help(help)]);
            }
        }
    }
    Ok(Answer::Yes)
}

fn write(out: &mut Out, format: Format, denial: &Denial, compiler: &Compiler) -> io::Result<()> {
    let Denial { cookie, mode, client, client_port, server, service, established, .. } = *denial;
    let time = format!("{:.3}", Timestamp::now());
    let rule = compiler.rule(cookie);
    let network = denial.network(compiler);
    let [client_pod, server_pod] = denial.pods(compiler);
    if format == Format::Json {
        let line = json!({
            "time": time,
            "network": network,
            "client": client,
            "clientPort": client_port,
            "clientPod": client_pod.as_ref().map(object_json),
            "server": server,
            "serverPod": server_pod.as_ref().map(object_json),
            "service": service.to_string(),
            "established": established,
            "audit": mode == Mode::Audit,
            "cookie": format!("{cookie:#x}"),
            "rule": rule.as_ref().map(rule_json),
        });
        return writeln!(out, "{line}");
    }
    let (client, server) = (end(client_pod, client, client_port), end(server_pod, server, None));
    let what = match mode {
        Mode::Audit => "would deny",
        Mode::Enforce if established => "cut",
        Mode::Enforce => "denied",
    };
    write!(out, "{time} {what} {client} -> {server} {service}")?;
    if let Some(network) = network.filter(|&network| network != DEFAULT_NETWORK) {
        write!(out, " on network {network:?}")?;
    }
    match rule {
        Some(rule) => writeln!(out, " by {rule} ({})", rule.owner()),
        None => writeln!(out, " by a rule that is not in the input (cookie {cookie:#x})"),
    }
}

fn end(pod: Option<ObjectKey>, address: IpAddr, port: Option<u16>) -> String {
    let address =
        port.map_or(address.to_string(), |port| SocketAddr::new(address, port).to_string());
    let Some(ObjectKey { namespace, name, .. }) = pod else { return address };
    format!("{}/{} ({address})", namespace.unwrap_or_default().escape_debug(), name.escape_debug())
}
