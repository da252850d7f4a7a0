//! `tenantflow apply --bridge` makes a bridge's flows match the manifests. It changes them in one
//! atomic bundle, so bad input or a failure leaves the old flows in force.

use std::io::{self, Write};

use serde_json::json;
use tenantflow::backend::{Applied, Backend, Bridge, Difference, Status};
use tenantflow::compile::Compiler;
use tenantflow::model::{Code, Diagnostic};
use tenantflow_report::text::{Escaped, count};

use crate::args::{Apply, Format};
use crate::diagnostics::{self, Reporter};
use crate::node::Sources;
use crate::output::{self, Out};
use crate::progress::Progress;
use crate::{Answer, Refusal, bridge};

pub fn run(args: &Apply, reporter: &mut Reporter) -> Result<Answer, Refusal> {
    bridge::runtime(reporter)?.block_on(apply(args, reporter))
}

async fn apply(args: &Apply, reporter: &mut Reporter) -> Result<Answer, Refusal> {
    let Apply { flags, target, .. } = args;
    target.need_database(reporter)?;
    let progress = Progress::start("reading the manifests");
    let mut sources = Sources::read(flags, reporter)?;
    progress.phase(|| "reading the switch's database".to_owned());
    let described = target.describe(reporter).await?;
    if flags.switch.ports.is_none() && !flags.switch.stage_only {
        let ends = [&args.uplink, &args.host_port].map(|port| port.as_deref().unwrap_or_default());
        sources.set_ports(bridge::discover(ends, &described, &sources.cluster, reporter)?);
    }
    progress.phase(|| "compiling".to_owned());
    let node = sources.compile(reporter)?;
    let compiler = &*node.compiler;
    let mut options = target.options(&node.config);
    options.take_over = args.take_over;
    options.watch_conntrack = false;
    options.control = args.control.clone().map(|remote| target.secured(remote));
    options.connections_per_tenant = args.connections_per_tenant;

    let mut bridge = Bridge::new(options);
    let status = bridge.status();
    progress.phase(move || describe(&status.get()));
    let identity = match bridge.identity().await {
        Ok(identity) => identity,
        Err(error) => return Err(target.fail(error, Some(compiler), reporter).await),
    };
    // The ports of one bridge must not go into the flows of another.
    if described.datapath_id.is_some_and(|id| id != identity.datapath_id) {
        let message = format!("--openflow leads to another bridge than {}", target.bridge());
        return Err(reporter.usage(message));
    }
    reporter.report(diagnostics::expiry(compiler.next_change()));
    let outcome = match args.dry_run {
        true => bridge.difference(compiler.flows()).await.map(Outcome::Planned),
        false => bridge.sync(compiler.flows()).await.map(Outcome::Done),
    };
    // The backend retries in the background for as long as it lives.
    drop((bridge, progress));
    if matches!(outcome, Ok(Outcome::Done(Applied { lagging: true, .. }))) {
        let message =
            "the flows are installed, but the datapath's cache may still follow the old ones";
        let help = "ovs-vswitchd's revalidators are slow, or it has more than one datapath";
        reporter.report([Diagnostic::warning(Code::Cache, message).with_help(help)]);
    }
    if matches!(outcome, Ok(Outcome::Done(Applied { unlimited: true, .. }))) {
        let message = "the flows are installed, but conntrack has no limits for tenants and no \
                       settings for fragments, as ovs-vswitchd's control socket is out of reach";
        let help = "run `apply` on the switch's host, or forward that socket and give --control";
        reporter.report([Diagnostic::warning(Code::Conntrack, message).with_help(help)]);
    }
    match outcome {
        Ok(outcome) => output::print(reporter, |out| outcome.write(out, args, compiler))?,
        Err(error) => return Err(target.fail(error, Some(compiler), reporter).await),
    };
    Ok(Answer::Yes)
}

#[expect(clippy::wildcard_enum_match_arm, reason = "only the long phases have their own text")]
fn describe(status: &Status) -> String {
    match *status {
        Status::Sending { sent, total, .. } if sent < total => {
            format!("sent {sent} of {total} changes")
        }
        Status::Sending { total, .. } => format!("the switch is committing {total} changes"),
        Status::InForce => "waiting for the datapath's cache".to_owned(),
        _ => "reading the bridge's flows".to_owned(),
    }
}

enum Outcome {
    Done(Applied),
    Planned(Difference),
}

impl Outcome {
    fn write(&self, out: &mut Out, args: &Apply, compiler: &Compiler) -> io::Result<()> {
        let (written, deleted) = match self {
            Self::Done(applied) => (applied.written, applied.deleted),
            Self::Planned(plan) => (plan.add.len() + plan.replace.len(), plan.delete.len()),
        };
        let bridge = args.target.bridge();
        let flows = compiler.flows().len();
        if args.report.format == Format::Json {
            let mut result = json!({
                "bridge": bridge, "flows": flows, "written": written, "deleted": deleted,
                "difference": null,
            });
            if let Self::Planned(plan) = self {
                let [old, new] =
                    sides(plan).map(|side| Vec::from_iter(side.into_iter().map(|(_, flow)| flow)));
                result["difference"] = json!({"old": old, "new": new});
            }
            return output::write_json(out, &result);
        }
        let summary = format!("{}: {}", Escaped(bridge), count(flows, "flow"));
        let Self::Planned(plan) = self else {
            return writeln!(out, "{summary}, {written} written, {deleted} deleted");
        };
        write_difference(out, plan, compiler)?;
        writeln!(out, "{summary}, {written} to write, {deleted} to delete")
    }
}

/// The flows that would go and those that would come, with their cookies. A replaced one is in both.
fn sides(plan: &Difference) -> [Vec<(u64, String)>; 2] {
    let old = plan.delete.iter().chain(plan.replace.iter().map(|(old, _)| old));
    let new = plan.replace.iter().map(|(_, new)| new).chain(&plan.add);
    [
        old.map(|flow| (flow.cookie, flow.to_string())).collect(),
        new.map(|flow| (flow.cookie(), flow.to_string())).collect(),
    ]
}

fn write_difference(out: &mut Out, plan: &Difference, compiler: &Compiler) -> io::Result<()> {
    for (sign, side) in ['-', '+'].into_iter().zip(sides(plan)) {
        for (cookie, flow) in side {
            match compiler.rule(cookie) {
                Some(rule) => writeln!(out, "{sign}{flow}  # {rule}")?,
                None => writeln!(out, "{sign}{flow}")?,
            }
        }
    }
    Ok(())
}
