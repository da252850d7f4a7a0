//! How tenants fare against a standard, for people and as JSON.

use std::io::{self, Write};

use serde_json::{Value, json};
use tenantflow::analyze::scs::{Finding, Outcome};

use crate::output::{Out, count};

fn unmet(findings: &[Finding], is_mandatory: bool) -> usize {
    findings
        .iter()
        .filter(|it| it.is_mandatory == is_mandatory && matches!(it.outcome, Outcome::Unmet(_)))
        .count()
}

/// With no tenant, nothing has been checked.
pub fn conforms(findings: &[Finding]) -> bool {
    !findings.is_empty() && unmet(findings, true) == 0
}

fn words(finding: &Finding) -> (&'static str, &'static str, Option<&str>) {
    let level = if finding.is_mandatory { "MUST" } else { "SHOULD" };
    match &finding.outcome {
        Outcome::Met => (level, "met", None),
        Outcome::Unmet(reason) => (level, "unmet", Some(reason)),
        Outcome::Skipped => (level, "skipped", None),
    }
}

pub fn write(out: &mut Out, findings: &[Finding]) -> io::Result<()> {
    let tenants = findings.chunk_by(|a, b| a.tenant == b.tenant);
    for findings in tenants.clone() {
        writeln!(out, "{}", findings[0].tenant)?;
        for finding in findings {
            let (level, outcome, reason) = words(finding);
            let reason = reason.map_or(String::new(), |it| format!(": {it}"));
            writeln!(out, "  {level:<7}{:<23}{outcome}{reason}", finding.requirement)?;
        }
    }
    let verdict = if conforms(findings) { "conforms" } else { "does not conform" };
    let [must, should] = [true, false].map(|it| unmet(findings, it));
    writeln!(
        out,
        "scs-0126: {verdict}: {}, {must} MUST and {should} SHOULD unmet",
        count(tenants.count(), "tenant")
    )
}

pub fn json(findings: &[Finding]) -> Value {
    let describe = |finding: &Finding| {
        let (level, outcome, reason) = words(finding);
        json!({
            "tenant": finding.tenant.to_string(), "requirement": finding.requirement, "level": level,
            "outcome": outcome, "reason": reason,
        })
    };
    json!({"name": "scs-0126", "conforms": conforms(findings), "findings": Value::from_iter(findings.iter().map(describe))})
}
