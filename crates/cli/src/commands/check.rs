//! `tenantflow check`.

use std::io::Write;

use serde_json::{Value, json};
use tenantflow::analyze::lint::{self, Lint};
use tenantflow::analyze::scs::{self, Finding};
use tenantflow::compile::Compiler;
use tenantflow::model::{
    Account, BudgetStatus, Cluster, Diagnostic, Kind, ObjectKey, Severity, Suspension,
};

use crate::args::{Check, CheckFormat as Format};
use crate::diagnostics::{self, Reporter};
use crate::input::{self, Kept};
use crate::node::Sources;
use crate::output::{self, count};
use crate::progress::Progress;
use crate::{Answer, Refusal, costs, sarif, standard, verdict};

/// What is known of the cluster, as far as it could be read.
#[derive(Default)]
struct Survey {
    objects: usize,
    accounts: Vec<Account>,
    suspensions: Vec<Suspension>,
    standard: Option<Vec<Finding>>,
    lints: Vec<lint::Finding>,
}

pub fn run(args: &Check, reporter: &mut Reporter) -> Result<Answer, Refusal> {
    if args.format != Format::Text {
        reporter.start_recording();
    }
    let mut survey = Survey::default();
    let outcome = validate(args, &mut survey, reporter);
    let ((errors, warnings), diagnostics) = (reporter.counts(), reporter.recorded());
    let Survey { objects, accounts, suspensions, standard, lints } = survey;
    let valid = outcome.is_ok() && errors == 0;
    let findings = standard.as_deref().filter(|_| valid);
    output::print(reporter, |out| match args.format {
        Format::Text if valid => {
            writeln!(
                out,
                "valid: {}, {}, {}",
                count(objects, "object"),
                count(warnings, "warning"),
                count(lints.len(), "finding")
            )?;
            suspensions.iter().try_for_each(|it| writeln!(out, "{it}"))?;
            findings.map_or(Ok(()), |findings| standard::write(out, findings))?;
            costs::write(out, &accounts, args.all_costs)
        }
        Format::Text if accounts.iter().any(|it| it.status() == BudgetStatus::Over) => {
            costs::write(out, &accounts, args.all_costs)
        }
        Format::Text => Ok(()),
        Format::Sarif => output::write_json(out, &sarif::log(&diagnostics)),
        Format::Json => {
            let others = diagnostics.iter().filter(|it| it.severity != Severity::Finding);
            let mut report = json!({
                "valid": valid,
                "diagnostics": Value::from_iter(others.map(diagnostics::json)),
                "findings": Value::from_iter(lints.iter().map(finding_json)),
                "suspensions": Value::from_iter(suspensions.iter().map(verdict::suspension_json)),
                "costs": costs::json(&accounts),
            });
            findings.into_iter().for_each(|findings| report["standard"] = standard::json(findings));
            output::write_json(out, &report)
        }
    })?;
    valid
        .then(|| (lints.is_empty() && findings.is_none_or(standard::conforms)).into())
        .ok_or(Refusal::Input)
}

fn finding_json(finding: &lint::Finding) -> Value {
    let mut entry = diagnostics::json(&finding.diagnostic);
    let example = finding.example.as_ref().map(
        |it| json!({"client": it.client, "server": it.server, "service": it.service.to_string()}),
    );
    entry["example"] = example.into();
    entry
}

/// Reports what it finds.
fn validate(args: &Check, survey: &mut Survey, reporter: &mut Reporter) -> Result<(), Refusal> {
    let Check { input, switch, .. } = args;
    // Whoever is over budget needs the costs most.
    let mut tolerant = input.clone();
    tolerant.reading.keep_going = true;
    let sources = Sources::read_with(&tolerant, switch, reporter, |input, reporter| {
        let mut manifests = input::for_report(input, reporter)?;
        survey.objects = manifests.cluster.objects().len() - manifests.stand_ins.len();
        // What fails closed would only raise more.
        if reporter.counts().0 == 0 {
            let is_wanted =
                |it: &Lint| !args.ignore.iter().any(|code| code == "all" || code == it.code());
            let _progress = Progress::start("linting");
            survey.lints = lint::findings(
                &manifests,
                &Vec::from_iter(Lint::ALL.iter().copied().filter(is_wanted)),
            );
        }
        Ok(Kept::new(std::mem::take(&mut manifests.cluster)))
    })?;
    reporter.report(survey.lints.iter().map(|it| it.diagnostic.clone()));
    let cluster = &sources.cluster;
    survey.accounts = cluster.accounts();
    survey.suspensions.extend(cluster.suspensions_in_force().cloned());
    if reporter.counts().0 > 0 && !input.reading.keep_going {
        return Err(Refusal::Input);
    }
    survey.standard = args.standard.map(|_| scs::check(cluster, args.public));
    reporter.report(tenancy_without_pod_cidrs(&sources.cluster));
    if switch.node.is_some() || switch.ports.is_some() {
        sources.compile(switch.node.as_deref(), input.reading.keep_going, reporter)?;
    } else {
        // No pod is on the node without a name, so a limit that it meets, every node meets.
        let config = sources.config("");
        let compiler = Compiler::new(Kept::into_inner(sources.cluster), config);
        std::mem::forget(compiler.map_err(|error| reporter.refuse(diagnostics::failure(&error)))?);
    }
    Ok(())
}

fn tenancy_without_pod_cidrs(cluster: &Cluster) -> impl Iterator<Item = Diagnostic> {
    let exposed = cluster.tenant_definitions().filter(|definition| {
        let imposes = definition.tenancy_type.is_some() || !definition.rules.is_empty();
        imposes && cluster.pod_cidrs().is_empty()
    });
    exposed.map(|definition| {
        let message = "with no pod range, tenancy takes a pod that a node has not heard of yet for \
                       the outside world";
        Diagnostic::warning("no-pod-cidr", message)
            .about(ObjectKey::new(Kind::TenantDefinition, &definition.name), &definition.source)
            .with_help("give the Nodes with their podCIDRs, or the ranges with --pod-cidr")
    })
}
