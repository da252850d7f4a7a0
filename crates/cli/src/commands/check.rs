//! `tenantflow check`.

use std::io::Write;

use serde_json::json;
use tenantflow::compile::Compiler;
use tenantflow::model::{Cluster, Diagnostic, Kind, ObjectKey, TenancyType};

use crate::args::{Check, Format};
use crate::diagnostics::Reporter;
use crate::input::Kept;
use crate::node::{self, Sources};
use crate::output::{self, count};
use crate::{Answer, Refusal};

pub fn run(args: &Check, reporter: &mut Reporter) -> Result<Answer, Refusal> {
    if args.report.format == Format::Json {
        reporter.start_recording();
    }
    let objects = validate(args, reporter).ok();
    let ((errors, warnings), diagnostics) = (reporter.counts(), reporter.recorded());
    let valid = objects.filter(|_| errors == 0);
    output::print(reporter, |out| match (args.report.format, valid) {
        (Format::Text, Some(objects)) => {
            writeln!(out, "valid: {}, {}", count(objects, "object"), count(warnings, "warning"))
        }
        (Format::Text, None) => Ok(()),
        (Format::Json, _) => {
            output::write_json(out, &json!({"valid": valid.is_some(), "diagnostics": diagnostics}))
        }
    })?;
    valid.map(|_| Answer::Yes).ok_or(Refusal::Input)
}

/// Reports what it finds, and returns the number of objects.
fn validate(args: &Check, reporter: &mut Reporter) -> Result<usize, Refusal> {
    let Check { input, switch, .. } = args;
    let sources = Sources::read(input, switch, reporter)?;
    let objects = sources.cluster.objects().len();
    reporter.report(hard_tenancy_without_pod_cidrs(&sources.cluster));
    if switch.node.is_some() || switch.ports.is_some() {
        sources.compile(switch.node.as_deref(), input.keep_going, reporter)?;
    } else {
        // No pod is on the node without a name, so a limit that it meets, every node meets.
        let config = sources.config("");
        let compiler = Compiler::new(Kept::into_inner(sources.cluster), config);
        std::mem::forget(compiler.map_err(|error| reporter.refuse(node::failure(&error)))?);
    }
    Ok(objects)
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
