//! `tenantflow verify` proves that a node's flows are the policy, or prints a packet on which they
//! differ. The flows come from a fresh compile, a dump or a live bridge. A proof always says what
//! it does not cover.

use std::io::{self, Write};

use serde_json::{Value, json};
use tenantflow::analyze::Tracking;
use tenantflow::analyze::verify::{self, Difference, Error, Fault, Proof};
use tenantflow::backend::{self, Bridge};
use tenantflow::compile::flow::FlowTable;
use tenantflow::compile::{Config, Pipeline};
use tenantflow::model::read::{Manifests, decode_text};
use tenantflow::model::{Cluster, Code, Diagnostic};
use tenantflow_report::json::rule_json;
use tenantflow_report::text::{Escaped, count};
use tenantflow_report::verdict;

use crate::args::{Format, NodeFlags, Verify};
use crate::diagnostics::Reporter;
use crate::input::{self, Kept};
use crate::live::agents;
use crate::node::{Sources, check_layout};
use crate::output::{self, Out};
use crate::progress::Progress;
use crate::{Answer, Refusal, bridge};

pub fn run(args: &Verify, reporter: &mut Reporter) -> Result<Answer, Refusal> {
    let flags = &args.flags;
    if args.flows.is_none() && agents::are_meant(flags, &args.target, reporter)? {
        super::verify_agents::run(args, reporter)
    } else if let Some(path) = &args.flows {
        input::share_stdin(flags.files().chain([path]), reporter)?;
        let (cluster, config, _) = Sources::read(flags, reporter)?.wire(reporter)?;
        let (name, bytes) = input::file(path, reporter)?;
        let flows = verify::read_dump(&name, &decode_text(&bytes), &config)
            .map_err(|errors| reporter.refuse_all(errors))?;
        conclude(args, &cluster, &config, &flows, reporter)
    } else if args.target.bridge().is_empty() {
        let sources = Sources::read_with(flags, reporter, |reporter| on_one_node(flags, reporter))?;
        let node = sources.compile(reporter)?;
        conclude(args, node.compiler.cluster(), &node.config, node.compiler.flows(), reporter)
    } else {
        bridge::runtime(reporter)?.block_on(on_bridge(args, reporter))
    }
}

/// Reads the cluster as `compile` does. If it has no running pod, its workloads get stand-in pods,
/// which are all on the node.
fn on_one_node(flags: &NodeFlags, reporter: &mut Reporter) -> Result<Kept<Manifests>, Refusal> {
    let mut manifests = Kept::into_inner(input::for_report(&flags.input, reporter)?);
    if manifests.is_repository {
        input::move_pods_to(flags.switch.node.as_deref().unwrap_or("node"), &mut manifests.cluster);
    } else {
        for key in &manifests.stand_ins {
            manifests.cluster.remove(key);
        }
    }
    Ok(Kept::new(manifests))
}

async fn on_bridge(args: &Verify, reporter: &mut Reporter) -> Result<Answer, Refusal> {
    let Verify { flags, target, .. } = args;
    let mut sources = Sources::read(flags, reporter)?;
    let is_stage = args.uplink.is_none() && sources.follow_snapshot(reporter)?;
    let has_ports = flags.switch.ports.is_some() || is_stage;
    let config = sources.config("");
    // Port security may be outside what is verified, and tells which port is the uplink.
    let wanted = |table| verify::reads_table(&config, table) || !has_ports;
    let flows = match Bridge::new(target.options(&config)).flows(wanted).await {
        Ok(flows) => flows,
        Err(error @ backend::Error::Unreadable(_)) => {
            return Err(reporter.refuse(Diagnostic::error(Code::BadFlow, error.to_string())));
        }
        Err(error) => return Err(target.fail(error, None, reporter).await),
    };
    if !has_ports {
        target.need_database(reporter)?;
        let inferred = verify::uplink_and_host(&flows)
            .map(|(uplink, host)| (uplink.to_string(), host.to_string()));
        let Some((uplink, host)) = args.uplink.clone().zip(args.host_port.clone()).or(inferred)
        else {
            let message =
                "the bridge's flows do not show which ports are its uplink and its host port";
            let help = "give --uplink and --host-port, or --stage-only";
            return Err(reporter.refuse(Diagnostic::error(Code::Usage, message).with_help(help)));
        };
        let described = target.describe(reporter).await?;
        let ports = bridge::discover([&uplink, &host], &described, &sources.cluster, reporter)?;
        sources.set_ports(ports);
    }
    let (cluster, config, _) = sources.wire(reporter)?;
    conclude(args, &cluster, &config, &flows, reporter)
}

fn conclude(
    args: &Verify,
    cluster: &Cluster,
    config: &Config,
    flows: &FlowTable,
    reporter: &mut Reporter,
) -> Result<Answer, Refusal> {
    check_layout(config, flows, reporter)?;
    let finding = Finding::new(cluster, config, flows).map_err(|error| reporter.refuse(*error))?;
    let bridge = Some(args.target.bridge()).filter(|name| !name.is_empty()).unwrap_or("BRIDGE");
    output::print(reporter, |out| match args.report.format {
        Format::Text => finding.write(out, bridge),
        Format::Json => output::write_json(out, &finding.json(bridge)),
    })?;
    Ok(finding.holds().into())
}

/// The proof for one node's flows, or the packet on which they differ from the policy.
pub struct Finding {
    outcome: Result<Proof, Box<Difference>>,
    config: Config,
    flows: usize,
}

impl Finding {
    pub fn new(
        cluster: &Cluster,
        config: &Config,
        flows: &FlowTable,
    ) -> Result<Self, Box<Diagnostic>> {
        let outcome = match Progress::during("verifying", || verify::verify(cluster, config, flows))
        {
            Ok(proof) => Ok(proof),
            Err(Error::Differs(difference)) => Err(difference),
            Err(error) => return Err(Diagnostic::error(Code::BadFlow, error.to_string()).into()),
        };
        Ok(Self { outcome, config: config.clone(), flows: flows.len() })
    }

    pub fn holds(&self) -> bool {
        self.outcome.is_ok()
    }

    /// `bridge` is for the command that traces the packet.
    pub fn write(&self, out: &mut Out, bridge: &str) -> io::Result<()> {
        match &self.outcome {
            Ok(proof) => write_proof(out, proof, &self.config, self.flows),
            Err(difference) => write_difference(out, difference, bridge),
        }
    }

    pub fn json(&self, bridge: &str) -> Value {
        let covered = self.outcome.as_ref().ok().map(|proof| {
            json!({
                "local": proof.local,
                "known": proof.known,
                "ranges": proof.ranges,
                "wholeBridge": proof.is_whole_bridge,
                "skippedNetworks": proof.skipped,
            })
        });
        let difference = self.outcome.as_ref().err().map(|found| difference_json(found, bridge));
        json!({"verified": self.holds(), "flows": self.flows, "covered": covered, "difference": difference})
    }
}

fn write_proof(out: &mut Out, proof: &Proof, config: &Config, flows: usize) -> io::Result<()> {
    let Proof { local, known, ranges, .. } = *proof;
    let part = match config.pipeline {
        Pipeline::Standalone { uplink, host, .. } if proof.is_whole_bridge => {
            format!("from port to port, with {uplink} as the uplink and {host} as the host port")
        }
        Pipeline::Standalone { .. } | Pipeline::StageOnly => {
            "from the policy stage's entry to its exit".to_owned()
        }
    };
    let flows = count(flows, "flow");
    let ranges = count(ranges, "range");
    writeln!(out, "VERIFIED: {flows} of {} are the policy, {part}", Escaped(&config.node))?;
    writeln!(
out,
"  covered: every new connection, its later packets and its replies, on every protocol and port,
    between {local} local pod addresses, {known} other known ones, and all the rest in {ranges}
  not covered: fragments, ICMP errors, forged sources, VLAN tags, marked connections, ARP,
    neighbour discovery, link-local addresses, NAT, meters, counters and logs,
    and connections that conntrack has lost"
)?;
    proof.skipped.iter().try_for_each(|name| writeln!(out, "  not covered: the network {name:?}"))
}

fn packet_kind(difference: &Difference) -> &'static str {
    match difference.tracking {
        Tracking::New => "first",
        Tracking::Reply => "reply",
        Tracking::Established
        | Tracking::RelatedToServer(_)
        | Tracking::RelatedToClient(_)
        | Tracking::Invalid => "later",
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
    flow.iter().try_for_each(|flow| writeln!(out, "  flow:   {flow}"))?;
    tie.iter().try_for_each(|flow| writeln!(out, "  or, as the switch chooses: {flow}"))?;
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"/,-_.".contains(&byte);
    let quoted =
        difference.trace(bridge).into_iter().map(|word| match word.bytes().all(is_plain) {
            true => word,
            false => format!("'{}'", word.replace('\'', "'\\''")),
        });
    writeln!(out, "  trace:  ovs-appctl {}", Escaped(Vec::from_iter(quoted).join(" ")))
}

fn difference_json(difference: &Difference, bridge: &str) -> Value {
    let fault = match difference.fault {
        Fault::Allowed => "allowed",
        Fault::Denied => "denied",
        Fault::Misdelivered => "misdelivered",
        Fault::Committed => "committed",
        Fault::Untracked => "untracked",
        Fault::Unexecutable => "astray",
    };
    json!({
        "fault": fault,
        "connection": verdict::connection_json(&difference.connection),
        "packet": packet_kind(difference),
        "rules": Value::from_iter(difference.rules.iter().map(rule_json)),
        "flow": difference.flow.as_ref().map(ToString::to_string),
        "tie": difference.tie.as_ref().map(ToString::to_string),
        "trace": difference.trace(bridge),
    })
}
