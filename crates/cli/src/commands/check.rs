//! `tenantflow check` validates and lints manifests, and reports suspensions and costs. It also
//! compiles them, so that a limit is found here and not on a node. An error gives status 2 even
//! under `--keep-going`.

use std::io::Write;

use serde_json::{Value, json};
use tenantflow::analyze::lint::{self, Lint};
use tenantflow::analyze::scs::{self, Finding};
use tenantflow::compile::Compiler;
use tenantflow::model::{
    Account, BudgetStatus, Cluster, Code, Diagnostic, Kind, ObjectKey, Severity, Suspension,
};
use tenantflow_report::text::count;
use tenantflow_report::verdict;

use crate::args::{Check, CheckFormat as Format, NodeFlags};
use crate::diagnostics::{self, Reporter};
use crate::input::{self, Kept};
use crate::node::Sources;
use crate::progress::Progress;
use crate::{Answer, Refusal, costs, output, sarif, standard};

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
    reporter.record = (args.format != Format::Text).then(Vec::new);
    let mut survey = Survey::default();
    let outcome = validate(args, &mut survey, reporter);
    let warnings = reporter.warnings;
    let diagnostics = reporter.record.take().unwrap_or_default();
    let Survey { objects, accounts, suspensions, standard, lints } = survey;
    let valid = outcome.is_ok() && reporter.errors == 0;
    let findings = standard.as_deref().filter(|_| valid);
    output::print(reporter, |out| match args.format {
        Format::Text if valid => {
            let counts = [(objects, "object"), (warnings, "warning"), (lints.len(), "finding")];
            writeln!(
                out,
                "valid: {}",
                counts.map(|(number, noun)| count(number, noun)).join(", ")
            )?;
            suspensions.iter().try_for_each(|suspension| writeln!(out, "{suspension}"))?;
            findings.map_or(Ok(()), |findings| standard::write(out, findings))?;
            costs::write(out, &accounts, args.all_costs)
        }
        Format::Text if accounts.iter().any(|account| account.status() == BudgetStatus::Over) => {
            costs::write(out, &accounts, args.all_costs)
        }
        Format::Text => Ok(()),
        Format::Sarif => output::write_json(out, &sarif::log(&diagnostics)),
        Format::Json => {
            let others = diagnostics.iter().filter(|found| found.severity != Severity::Finding);
            let mut report = json!({
                "valid": valid,
                "diagnostics": Value::from_iter(others.map(diagnostics::json)),
                "findings": Value::from_iter(lints.iter().map(finding_json)),
                "suspensions": Value::from_iter(suspensions.iter().map(verdict::suspension_json)),
                "costs": costs::json(&accounts),
            });
            if let Some(findings) = findings {
                report["standard"] = standard::json(findings);
            }
            output::write_json(out, &report)
        }
    })?;
    let holds = lints.is_empty() && findings.is_none_or(standard::conforms);
    if valid { Ok(holds.into()) } else { Err(outcome.err().unwrap_or(Refusal::Input)) }
}

fn finding_json(finding: &lint::Finding) -> Value {
    let mut entry = diagnostics::json(&finding.diagnostic);
    let example = finding.example.as_ref().map(|example| {
        let service = example.service.to_string();
        json!({"client": example.client, "server": example.server, "service": service})
    });
    entry["example"] = example.into();
    entry
}

/// Reads, lints and compiles the input. It reports each fault, and fills `survey` as far as it gets.
fn validate(args: &Check, survey: &mut Survey, reporter: &mut Reporter) -> Result<(), Refusal> {
    let NodeFlags { input, switch } = &args.flags;
    // Reading goes on after an error, because a namespace that is over budget needs the costs most.
    let mut tolerant = input.clone();
    tolerant.reading.keep_going = true;
    let sources = Sources::read_with(&args.flags, reporter, |reporter| {
        let manifests = input::for_report(&tolerant, reporter)?;
        survey.objects = manifests.cluster.objects().len() - manifests.stand_ins.len();
        // A broken object has been replaced by one that denies, which would raise false findings.
        if reporter.errors == 0 {
            let mut lints = Lint::ALL.to_vec();
            lints.retain(|lint| {
                !args.ignore.iter().any(|code| code == "all" || lint.code() == code.as_str())
            });
            survey.lints = Progress::during("linting", || lint::findings(&manifests, &lints));
        }
        Ok(manifests)
    })?;
    reporter.report(survey.lints.iter().map(|finding| finding.diagnostic.clone()));
    survey.lints.retain(|finding| finding.diagnostic.severity == Severity::Finding);
    let cluster = &sources.cluster;
    survey.accounts = cluster.accounts();
    survey.suspensions.extend(cluster.suspensions_in_force().cloned());
    if reporter.errors > 0 && !input.reading.keep_going {
        return Err(Refusal::Input);
    }
    survey.standard = args.standard.map(|_| scs::check(cluster, args.public));
    reporter.report(tenancy_without_pod_cidrs(&sources.cluster));
    if switch.node.is_some() || switch.ports.is_some() {
        sources.compile(reporter)?;
    } else {
        // No pod is on a node with an empty name. A limit that even this node exceeds, all nodes exceed.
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
        Diagnostic::warning(Code::NoPodCidr, message)
            .about(ObjectKey::new(Kind::TenantDefinition, &definition.name), &definition.source)
            .with_help("give the Nodes with their podCIDRs, or the ranges with --pod-cidr")
    })
}
