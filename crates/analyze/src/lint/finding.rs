//! A finding is what one lint holds against one object.
//!
//! Each cause is reported once, however many pods show it, with the first example that was found.

use std::collections::BTreeMap;
use std::fmt;

use tenantflow_cluster::{Code, Diagnostic, ObjectKey, RuleOrigin, Severity, Source};
use tenantflow_evaluate::Service;

/// A kind of finding. It displays as its code.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Lint {
    /// Earlier rules take all that a rule matches.
    Shadowed,
    /// A policy or a rule matches nothing.
    MatchesNothing,
    /// Policies of equal priority overlap and disagree.
    PriorityTie,
    /// An Admin Accept or Pass opens Hard tenancy.
    OpensTenancy,
    /// Tenancy's Accept of the same tenant takes traffic from a Baseline Deny.
    SameTenantAccepted,
    /// A namespace is outside every tenant.
    NoTenant,
    /// Pods are cut off from DNS.
    NoDns,
    /// A named port resolves nowhere.
    UnresolvedPort,
    /// A rule names a Service by its ClusterIP.
    ClusterIp,
    /// An API server would refuse the policy.
    ApiLimit,
    /// The standard CRDs lack a field. Other CRDs may be installed, so this is only a warning.
    ExperimentalField,
}

impl Lint {
    /// Every lint.
    pub const ALL: &[Self] = &[
        Self::Shadowed,
        Self::MatchesNothing,
        Self::PriorityTie,
        Self::OpensTenancy,
        Self::SameTenantAccepted,
        Self::NoTenant,
        Self::NoDns,
        Self::UnresolvedPort,
        Self::ClusterIp,
        Self::ApiLimit,
        Self::ExperimentalField,
    ];

    /// Its stable name.
    pub fn code(self) -> Code {
        match self {
            Self::Shadowed => Code::ShadowedRule,
            Self::MatchesNothing => Code::MatchesNothing,
            Self::PriorityTie => Code::PriorityTie,
            Self::OpensTenancy => Code::OpensTenancy,
            Self::SameTenantAccepted => Code::SameTenantAccepted,
            Self::NoTenant => Code::NoTenant,
            Self::NoDns => Code::NoDns,
            Self::UnresolvedPort => Code::UnresolvedPort,
            Self::ClusterIp => Code::ClusterIp,
            Self::ApiLimit => Code::ApiLimit,
            Self::ExperimentalField => Code::ExperimentalField,
        }
    }
}

impl fmt::Display for Lint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.code().fmt(f)
    }
}

/// What a lint holds against one object.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Finding {
    /// The lint.
    pub lint: Lint,
    /// The object, its place, the cause, and the example as help.
    pub diagnostic: Diagnostic,
    /// A connection that shows it, if there is one.
    pub example: Option<Example>,
}

/// A connection, in the words that [`Evaluator::connections`](tenantflow_evaluate::Evaluator::connections) takes.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Example {
    /// A pod or an address.
    pub client: String,
    /// A pod or an address.
    pub server: String,
    /// The protocol and port.
    pub service: Service,
}

impl fmt::Display for Example {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {}", self.client.escape_debug(), self.server.escape_debug(), self.service)
    }
}

/// The findings so far, by lint, object and message.
#[derive(Default)]
pub(super) struct Findings(pub BTreeMap<(Lint, ObjectKey, String), Finding>);

impl Findings {
    /// Adds a finding about an object, or about the part of it that is at `source`.
    pub fn add(&mut self, lint: Lint, object: &ObjectKey, source: &Source, message: &str) {
        self.insert(lint, (object, source), message.to_owned(), None);
    }

    /// Adds a finding about a rule. `cause` goes on from the rule's name.
    pub fn add_rule(
        &mut self,
        lint: Lint,
        rule: &RuleOrigin,
        cause: &str,
        example: Option<Example>,
    ) {
        let message = format!("{} {} {cause}", rule.side, rule.rule);
        self.insert(lint, (&rule.policy, &rule.source), message, example);
    }

    fn insert(
        &mut self,
        lint: Lint,
        (object, source): (&ObjectKey, &Source),
        message: String,
        example: Option<Example>,
    ) {
        self.0.entry((lint, object.clone(), message)).or_insert_with_key(|(.., message)| {
            let warning = Diagnostic::warning(lint.code(), message).about(object.clone(), source);
            let help = example.as_ref().map(|example| format!("for example, {example}"));
            let severity =
                if lint == Lint::ExperimentalField { Severity::Warning } else { Severity::Finding };
            let diagnostic = Diagnostic { severity, help, ..warning };
            Finding { lint, diagnostic, example }
        });
    }
}
