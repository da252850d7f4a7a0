//! `tenantflow verify`.

use std::io::{self, Write};
use std::mem::ManuallyDrop;

use serde_json::{Value, json};
use tenantflow::analyze::Tracking;
use tenantflow::analyze::verify::{self, Difference, Error, Fault, Proof};
use tenantflow::backend::{self, Bridge};
use tenantflow::compile::Config;
use tenantflow::compile::flow::FlowTable;
use tenantflow::model::read::decode_text;
use tenantflow::model::{Cluster, Diagnostic};

use crate::args::{Format, Input, Verify};
use crate::diagnostics::Reporter;
use crate::input::{self, Kept};
use crate::node::Sources;
use crate::output::{self, Escaped, Out, count};
use crate::progress::Progress;
use crate::{Answer, Refusal, bridge, verdict};

pub fn run(args: &Verify, reporter: &mut Reporter) -> Result<Answer, Refusal> {
    let Verify { input, switch, .. } = args;
    let node = switch.node.as_deref();
    if let Some(path) = &args.flows {
        input::share_stdin(
            input.paths.iter().chain(&switch.ports).chain(&switch.layout).chain([path]),
            reporter,
        )?;
        let (cluster, config, _) = Sources::read(input, switch, reporter)?.wire(node, reporter)?;
        let (name, bytes) = input::file(path, reporter)?;
        let flows = verify::read_dump(&name, &decode_text(&bytes), &config).map_err(|errors| {
            reporter.report(errors);
            Refusal::Input
        })?;
        conclude(args, &cluster, &config, &flows, reporter)
    } else if args.target.bridge().is_empty() {
        let sources = Sources::read_with(input, switch, reporter, |input, reporter| {
            on_one_node(input, node, reporter)
        })?;
        let node = sources.compile(node, input.reading.keep_going, reporter)?;
        conclude(args, node.compiler.cluster(), &node.config, node.compiler.flows(), reporter)
    } else {
        bridge::runtime(reporter)?.block_on(live(args, reporter))
    }
}

/// The cluster as `compile` reads it. If that has no running pod, stand-ins that are all on the node.
fn on_one_node(
    input: &Input,
    node: Option<&str>,
    reporter: &mut Reporter,
) -> Result<Kept, Refusal> {
    let mut manifests = ManuallyDrop::into_inner(input::for_report(input, reporter)?);
    let cluster = &mut manifests.cluster;
    if manifests.is_repository {
        let pods = Vec::from_iter(
            cluster
                .pods()
                .map(|it| it.clone().running(node.unwrap_or("node"), it.addresses.clone())),
        );
        cluster.extend(pods);
    } else {
        manifests.stand_ins.iter().for_each(|key| drop(cluster.remove(key)));
    }
    Ok(Kept::new(manifests.cluster))
}

async fn live(args: &Verify, reporter: &mut Reporter) -> Result<Answer, Refusal> {
    let Verify { input, switch, target, .. } = args;
    let mut sources = Sources::read(input, switch, reporter)?;
    let config = sources.config("");
    let has_ports = switch.ports.is_some() || switch.stage_only;
    // Port security may be outside what is verified, and tells which port is the uplink.
    let wanted = |table| verify::reads_table(&config, table) || !has_ports;
    let flows = match Bridge::new(target.options(&config)).flows(wanted).await {
        Ok(flows) => flows,
        Err(error @ backend::Error::Unreadable(_)) => {
            return Err(reporter.refuse(Diagnostic::error("bad-flow", error.to_string())));
        }
        Err(error) => return Err(target.fail(error, None, reporter).await),
    };
    if !has_ports {
        target.need_database(reporter)?;
        let inferred = verify::uplink_and_host(&flows)
            .map(|(uplink, host)| (uplink.to_string(), host.to_string()));
        let Some((uplink, host)) = args.uplink.clone().zip(args.host_port.clone()).or(inferred)
        else {
            let error = Diagnostic::error(
                "usage",
                "the bridge's flows do not show which ports are its uplink and its host port",
            );
            return Err(
                reporter.refuse(error.with_help("give --uplink and --host-port, or --stage-only"))
            );
        };
        let described = target.describe(reporter).await?;
        sources.set_ports(bridge::discover(
            [&uplink, &host],
            &described,
            &sources.cluster,
            reporter,
        )?);
    }
    let (cluster, config, _) = sources.wire(switch.node.as_deref(), reporter)?;
    conclude(args, &cluster, &config, &flows, reporter)
}

fn conclude(
    args: &Verify,
    cluster: &Cluster,
    config: &Config,
    flows: &FlowTable,
    reporter: &mut Reporter,
) -> Result<Answer, Refusal> {
    let progress = Progress::start("verifying");
    let outcome = match verify::verify(cluster, config, flows) {
        Ok(proof) => Ok(proof),
        Err(Error::Differs(difference)) => Err(difference),
        Err(error) => return Err(reporter.refuse(Diagnostic::error("bad-flow", error.to_string()))),
    };
    drop(progress);
    let bridge = Some(args.target.bridge()).filter(|it| !it.is_empty()).unwrap_or("BRIDGE");
    output::print(reporter, |out| match (args.report.format, &outcome) {
        (Format::Text, Ok(proof)) => write_proof(out, proof, config, flows.len()),
        (Format::Text, Err(difference)) => write_difference(out, difference, bridge),
        (Format::Json, _) => {
            let covered = outcome.as_ref().ok().map(|it| {
                json!({"local": it.local, "known": it.known, "ranges": it.ranges, "wholeBridge": it.is_whole_bridge, "skippedNetworks": it.skipped})
            });
            let difference = outcome.as_ref().err().map(|it| difference_json(it, bridge));
            output::write_json(
                out,
                &json!({"verified": outcome.is_ok(), "flows": flows.len(), "covered": covered, "difference": difference}),
            )
        }
    })?;
    Ok(outcome.is_ok().into())
}

fn write_proof(out: &mut Out, proof: &Proof, config: &Config, flows: usize) -> io::Result<()> {
    let Proof { local, known, ranges, .. } = *proof;
    let part = match config.pipeline {
        tenantflow::compile::Pipeline::Standalone { uplink, host, .. } if proof.is_whole_bridge => {
            format!("from port to port, with {uplink} as the uplink and {host} as the host port")
        }
        _ => "from the policy stage's entry to its exit".to_owned(),
    };
    writeln!(
        out,
        "VERIFIED: {} of {} are the policy, {part}",
        count(flows, "flow"),
        Escaped(&config.node)
    )?;
    writeln!(
        out,
        "  covered: every new connection, its later packets and its replies, on every protocol and port,"
    )?;
    writeln!(
        out,
        "    between {local} local pod addresses, {known} other known ones, and all the rest in {}",
        count(ranges, "range")
    )?;
    writeln!(
        out,
        "  not covered: fragments, ICMP errors, forged sources, VLAN tags, marked connections, ARP,"
    )?;
    writeln!(
        out,
        "    neighbour discovery, link-local addresses, NAT, meters, counters and logs,"
    )?;
    writeln!(out, "    and connections that conntrack has lost")?;
    proof.skipped.iter().try_for_each(|it| writeln!(out, "  not covered: the network {it:?}"))
}

fn packet_kind(difference: &Difference) -> &'static str {
    match difference.tracking {
        Tracking::New => "first",
        Tracking::Reply => "reply",
        _ => "later",
    }
}

fn write_difference(out: &mut Out, difference: &Difference, bridge: &str) -> io::Result<()> {
    let Difference { fault, connection, rules, flow, tie, .. } = difference;
    writeln!(out, "DIFFERS: {fault}\n  packet: {connection}, {}", packet_kind(difference))?;
    for rule in rules {
        writeln!(out, "  rule:   {rule} ({}){}", rule.owner(), verdict::place(rule))?;
    }
    if rules.is_empty() {
        writeln!(out, "  rule:   none, so policy accepts")?;
    }
    flow.iter().try_for_each(|it| writeln!(out, "  flow:   {it}"))?;
    tie.iter().try_for_each(|it| writeln!(out, "  or, as the switch chooses: {it}"))?;
    let quoted = difference.trace(bridge).into_iter().map(|it| {
        match it.bytes().all(|it| it.is_ascii_alphanumeric() || b"/,-_.".contains(&it)) {
            true => it,
            false => format!("'{}'", it.replace('\'', "'\\''")),
        }
    });
    writeln!(out, "  trace:  ovs-appctl {}", Escaped(Vec::from_iter(quoted).join(" ")))
}

fn difference_json(it: &Difference, bridge: &str) -> Value {
    let fault = match it.fault {
        Fault::Allowed => "allowed",
        Fault::Denied => "denied",
        Fault::Misdelivered => "misdelivered",
        Fault::Committed => "committed",
        Fault::Untracked => "untracked",
        _ => "astray",
    };
    json!({
        "fault": fault,
        "connection": verdict::connection_json(&it.connection),
        "packet": packet_kind(it),
        "rules": Value::from_iter(it.rules.iter().map(verdict::rule_json)),
        "flow": it.flow.as_ref().map(ToString::to_string),
        "tie": it.tie.as_ref().map(ToString::to_string),
        "trace": it.trace(bridge),
    })
}
