//! The compiler and the OVN planner have errors and warnings of their own. This module turns them
//! into diagnostics, in the same way for every command.

use std::time::SystemTime;

use tenantflow::compile::CompileError;
use tenantflow::model::{Code, Diagnostic};
use tenantflow_report::text::time;

/// Leaves out what the reader of the manifests has found too.
pub fn unreported(mut diagnostics: Vec<Diagnostic>) -> Vec<Diagnostic> {
    diagnostics
        .retain(|diagnostic| ![Code::OverBudget, Code::AuditOverBudget].contains(&diagnostic.code));
    diagnostics
}

/// Warns that what has been applied will be out of date.
pub fn expiry(next_change: Option<SystemTime>) -> Option<Diagnostic> {
    let end = time(next_change?);
    let message = format!("a suspension ends at {end}, and what is applied stays as it is");
    Some(Diagnostic::warning(Code::Expires, message).with_help("apply again then"))
}

pub fn failure(error: &CompileError) -> Diagnostic {
    let code = match error {
        CompileError::Limit(_) => Code::Limit,
        CompileError::Settings(_) | CompileError::TrustDomain(_) => Code::Usage,
        CompileError::Layout(_) => Code::BadLayout,
    };
    Diagnostic::error(code, error.to_string())
}
