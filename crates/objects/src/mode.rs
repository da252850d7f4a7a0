//! Whether a policy enforces or only audits. Whatever is unclear about the mode means Enforce.

use tenantflow_manifest::Diagnostic;
use tenantflow_manifest::decode::{Field, Fields, Metadata, Spec, spelling};

/// The annotation that gives a NetworkPolicy or a cluster policy its [`Mode`].
pub const MODE_ANNOTATION: &str = "tenantflow.dev/mode";

/// Whether a policy's rules decide.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Mode {
    /// They do.
    #[default]
    Enforce,
    /// They change no verdict. On each side, the first that would have decided counts and logs.
    Audit,
}

impl Mode {
    /// Whether the rules decide verdicts.
    pub fn enforces(self) -> bool {
        match self {
            Self::Enforce => true,
            Self::Audit => false,
        }
    }

    fn read(field: Field<'_>) -> Option<Self> {
        field.choice(&[("Enforce", Self::Enforce), ("Audit", Self::Audit)])
    }

    /// Reads `spec.mode`, which our own kinds have.
    pub(crate) fn of_spec(manifest: Fields<'_>, spec: Spec<'_>) -> Self {
        let is_ambiguous = manifest.repeats("spec") || spec.repeats("mode");
        spec.get("mode").and_then(Self::read).filter(|_| !is_ambiguous).unwrap_or_default()
    }

    /// Reads the annotation, for Kubernetes' kinds, which have no such field.
    pub(crate) fn of_annotation(metadata: &Metadata<'_>) -> Self {
        let mut given =
            metadata.annotations().filter(|entry| spelling::is_near(entry.key(), MODE_ANNOTATION));
        match (given.next(), given.next()) {
            (Some(slip), None) if slip.key() != MODE_ANNOTATION => {
                slip.misspells(MODE_ANNOTATION, Diagnostic::warning);
                Self::Enforce
            }
            (Some(_), Some(again)) => again.invalid("the mode is given twice").unwrap_or_default(),
            (given, _) => given.and_then(Self::read).unwrap_or_default(),
        }
    }
}
