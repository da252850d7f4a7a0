//! Names one rule of one policy. Verdicts, flows, counters and logs all point back to policy with these.

use std::fmt;

use tenantflow_manifest::{ObjectKey, Source};

use crate::{Action, DefaultScope, Relation, Side, Tier};

/// Which of a policy's rules is meant.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum RuleName {
    /// An entry of `ingress`, `egress` or `rules`.
    Listed {
        /// Its place in the list, from 0.
        index: usize,
        /// Its name, if it has one.
        name: Option<String>,
    },
    /// All the rules with which a policy accepts on one side. A large namespace's are merged, and
    /// share a counter. Only flows and counters have this name: a verdict names the rule itself.
    Merged,
    /// A NetworkPolicy's or TrafficTarget's denial of all that no rule admits.
    Isolation,
    /// What a DenyPolicy that cannot be understood comes to.
    Unreadable,
    /// The isolation of all that a namespace's policies select, as they cost more than its budget.
    /// The policy that goes with it is the one to cut.
    OverBudget,
    /// What `tenancyType` imposes: it accepts Same and denies NotSame.
    Tenancy(Relation),
    /// An entry of the ClusterDefaultPolicy.
    Default(DefaultScope),
}

impl fmt::Display for RuleName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Listed { index, name: None } => write!(f, "rule {index}"),
            Self::Listed { index, name: Some(name) } => write!(f, "rule {index} {name:?}"),
            Self::Merged => f.write_str("rules, counted together"),
            Self::Isolation => f.write_str("isolation"),
            Self::Unreadable => f.write_str("unreadable"),
            Self::OverBudget => f.write_str("over budget"),
            Self::Tenancy(Relation::Same) => f.write_str("same tenant"),
            Self::Tenancy(Relation::NotSame) => f.write_str("other tenants"),
            Self::Default(scope) => scope.fmt(f),
        }
    }
}

/// Who answers for a rule.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Owner<'a> {
    /// Those who run the cluster.
    Platform,
    /// Those who own this namespace.
    Namespace(&'a str),
}

impl fmt::Display for Owner<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Platform => f.write_str("platform"),
            Self::Namespace(name) => write!(f, "namespace {}", name.escape_debug()),
        }
    }
}

/// One rule of one policy, on one side and in one tier. It displays on one line.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct RuleOrigin {
    /// The policy.
    pub policy: ObjectKey,
    /// The side.
    pub side: Side,
    /// The tier.
    pub tier: Tier,
    /// The rule.
    pub rule: RuleName,
    /// What it would do, if its policy only audits.
    pub audit: Option<Action>,
    /// Whether it denies, and has what it denies [answered](crate::DenyAction::Reject).
    pub rejects: bool,
    /// Where the rule was read, or its policy if the rule is implied.
    pub source: Source,
}

impl RuleOrigin {
    /// That of a rule that is enforced.
    pub fn new(policy: ObjectKey, side: Side, tier: Tier, rule: RuleName, source: Source) -> Self {
        Self { policy, side, tier, rule, audit: None, rejects: false, source }
    }

    /// Who answers for the rule.
    pub fn owner(&self) -> Owner<'_> {
        self.policy.namespace.as_deref().map_or(Owner::Platform, Owner::Namespace)
    }
}

impl fmt::Display for RuleOrigin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, {} {}", self.policy, self.side, self.rule)
    }
}
