//! `tenantflow check`.

use std::io::Write;

use serde_json::json;
use tenantflow::analyze::scs::{self, Finding};
use tenantflow::compile::Compiler;
use tenantflow::model::{Cluster, Diagnostic, Kind, ObjectKey, TenancyType};

use crate::args::{Check, Format};
use crate::diagnostics::Reporter;
use crate::input::Kept;
use crate::node::{self, Sources};
use crate::output::{self, count};
use crate::{Answer, Refusal, standard};

pub fn run(args: &Check, reporter: &mut Reporter) -> Result<Answer, Refusal> {
    if args.report.format == Format::Json {
        reporter.start_recording();
    }
    let outcome = validate(args, reporter).ok();
    let ((errors, warnings), diagnostics) = (reporter.counts(), reporter.recorded());
    let valid = outcome.filter(|_| errors == 0);
    let findings = valid.as_ref().and_then(|it| it.1.as_deref());
    output::print(reporter, |out| match (args.report.format, &valid) {
        (Format::Text, Some((objects, _))) => {
            writeln!(out, "valid: {}, {}", count(*objects, "object"), count(warnings, "warning"))?;
            findings.map_or(Ok(()), |findings| standard::write(out, findings))
        }
        (Format::Text, None) => Ok(()),
        (Format::Json, _) => {
            let mut report = json!({"valid": valid.is_some(), "diagnostics": diagnostics});
            findings.into_iter().for_each(|findings| report["standard"] = standard::json(findings));
            output::write_json(out, &report)
        }
    })?;
    valid.as_ref().map(|_| findings.is_none_or(standard::conforms).into()).ok_or(Refusal::Input)
}

/// Reports what it finds, and returns the number of objects and how they meet the standard.
fn validate(
    args: &Check,
    reporter: &mut Reporter,
) -> Result<(usize, Option<Vec<Finding>>), Refusal> {
    let Check { input, switch, .. } = args;
    let sources = Sources::read(input, switch, reporter)?;
    let objects = sources.cluster.objects().len();
    let findings = args.standard.map(|_| scs::check(&sources.cluster, args.public));
    reporter.report(hard_tenancy_without_pod_cidrs(&sources.cluster));
    if switch.node.is_some() || switch.ports.is_some() {
        sources.compile(switch.node.as_deref(), input.keep_going, reporter)?;
    } else {
        // No pod is on the node without a name, so a limit that it meets, every node meets.
        let config = sources.config("");
        let compiler = Compiler::new(Kept::into_inner(sources.cluster), config);
        std::mem::forget(compiler.map_err(|error| reporter.refuse(node::failure(&error)))?);
    }
    Ok((objects, findings))
}

fn hard_tenancy_without_pod_cidrs(cluster: &Cluster) -> impl Iterator<Item = Diagnostic> {
    let exposed = cluster.tenant_definitions().filter(|definition| {
        definition.tenancy_type == Some(TenancyType::Hard) && cluster.pod_cidrs().is_empty()
    });
    exposed.map(|definition| {
        let message = "without a pod CIDR, Hard tenancy takes a pod that a node has not heard of \
                       yet for the outside world";
        Diagnostic::warning("no-pod-cidr", message)
            .about(ObjectKey::new(Kind::TenantDefinition, &definition.name), &definition.source)
            .with_help("give the cluster's pod ranges with --pod-cidr")
    })
}
