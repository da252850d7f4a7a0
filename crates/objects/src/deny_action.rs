//! Whether what a policy denies is dropped or answered. It changes no verdict, so whatever is unclear
//! about it is only a warning, and means Drop.

use tenantflow_manifest::decode::{Metadata, spelling};
use tenantflow_manifest::{Code, Diagnostic};

/// The annotation that gives a policy its [`DenyAction`].
pub const DENY_ANNOTATION: &str = "tenantflow.dev/deny";

/// What becomes of a packet that a policy denies.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum DenyAction {
    /// It is dropped in silence.
    #[default]
    Drop,
    /// Its sender gets a TCP reset, or ICMP "administratively prohibited".
    Reject,
}

impl DenyAction {
    /// Whether the sender gets an answer.
    pub fn rejects(self) -> bool {
        match self {
            Self::Drop => false,
            Self::Reject => true,
        }
    }

    pub(crate) fn of_annotation(metadata: &Metadata<'_>) -> Self {
        let mut action = Self::Drop;
        for entry in metadata.annotations() {
            match (entry.key(), entry.peek()) {
                (DENY_ANNOTATION, Some("Reject")) => action = Self::Reject,
                (DENY_ANNOTATION, Some("Drop")) => {}
                (DENY_ANNOTATION, value) => {
                    let warning = Diagnostic::warning(Code::UnknownValue, "this counts as `Drop`");
                    let advice = spelling::advice(value.unwrap_or_default(), &["Drop", "Reject"]);
                    entry.report(warning.with_help(advice));
                }
                (key, _) if spelling::is_near(key, DENY_ANNOTATION) => {
                    entry.misspells(DENY_ANNOTATION, Diagnostic::warning);
                }
                _ => {}
            }
        }
        action
    }
}
