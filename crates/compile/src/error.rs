//! The reasons why a cluster cannot be compiled. Each message names the setting or the limit at
//! fault, and a limit's message says how to get back under it.

/// Why there is no flow table or plan.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum CompileError {
    /// The layout or the pipeline's ports cannot work.
    #[error("bad layout: {0}")]
    Layout(String),
    /// The settings for OVN cannot work.
    #[error("bad OVN setting: {0}")]
    Settings(String),
    /// This text is no SPIFFE trust domain.
    #[error(
        "{0:?} is not a trust domain: lower-case letters, digits, dots, dashes and underscores"
    )]
    TrustDomain(String),
    /// The cluster does not fit.
    #[error(transparent)]
    Limit(#[from] Limit),
}

/// A limit of OpenFlow, OVN or the layout that the cluster goes past.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("too many {what}: {count}, where the limit is {most} ({help})")]
pub struct Limit {
    what: &'static str,
    count: usize,
    most: usize,
    help: &'static str,
}

impl Limit {
    pub(crate) fn check(
        what: &'static str,
        count: usize,
        most: usize,
        help: &'static str,
    ) -> Result<(), Self> {
        if count > most { Err(Self { what, count, most, help }) } else { Ok(()) }
    }
}
