//! `check --standard` holds each tenant against the requirements of a standard, and this module
//! prints the findings. Only an unmet MUST makes the answer no.

use std::io::{self, Write};

use serde_json::{Value, json};
use tenantflow::analyze::scs::{Finding, Outcome};
use tenantflow_report::text::count;

use crate::output::Out;

fn unmet(findings: &[Finding], is_mandatory: bool) -> usize {
    let of_level = findings.iter().filter(|finding| finding.is_mandatory == is_mandatory);
    of_level.filter(|finding| matches!(finding.outcome, Outcome::Unmet(_))).count()
}

/// A cluster with no tenant does not conform, because nothing in it has been checked.
pub fn conforms(findings: &[Finding]) -> bool {
    !findings.is_empty() && unmet(findings, true) == 0
}

fn describe(finding: &Finding) -> (&'static str, &'static str, Option<&str>) {
    let level = if finding.is_mandatory { "MUST" } else { "SHOULD" };
    match &finding.outcome {
        Outcome::Met => (level, "met", None),
        Outcome::Unmet(reason) => (level, "unmet", Some(reason)),
        Outcome::Skipped => (level, "skipped", None),
    }
}

pub fn write(out: &mut Out, findings: &[Finding]) -> io::Result<()> {
    let tenants = findings.chunk_by(|one, next| one.tenant == next.tenant);
    for findings in tenants.clone() {
        let note = if findings[0].has_router {
            ""
        } else {
            ": has no router yet, so it is judged by what it could get"
        };
        writeln!(out, "{}{note}", findings[0].tenant)?;
        for finding in findings {
            let (level, outcome, reason) = describe(finding);
            let reason = reason.map_or(String::new(), |reason| format!(": {reason}"));
            writeln!(out, "  {level:<7}{:<23}{outcome}{reason}", finding.requirement)?;
        }
    }
    let verdict = if conforms(findings) { "conforms" } else { "does not conform" };
    let [must, should] = [true, false].map(|is_mandatory| unmet(findings, is_mandatory));
    let without = tenants.clone().filter(|findings| !findings[0].has_router).count();
    let mut tenants = count(tenants.count(), "tenant");
    if without > 0 {
        tenants += &format!(" ({without} with no router yet)");
    }
    writeln!(out, "scs-0126: {verdict}: {tenants}, {must} MUST and {should} SHOULD unmet")
}

pub fn json(findings: &[Finding]) -> Value {
    let entry = |finding: &Finding| {
        let (level, outcome, reason) = describe(finding);
        json!({
            "tenant": finding.tenant.to_string(), "requirement": finding.requirement, "level": level,
            "outcome": outcome, "reason": reason, "hasRouter": finding.has_router,
        })
    };
    json!({"name": "scs-0126", "conforms": conforms(findings), "findings": Value::from_iter(findings.iter().map(entry))})
}
