//! A verdict says what each side does with a connection, and which rules led to that.
//!
//! A connection is allowed only if both sides allow it.

use std::fmt;
use std::slice;

use tenantflow_cluster::{ObjectKey, RuleOrigin, Side, Tier};

/// What both sides make of a connection.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Verdict {
    /// The client's side.
    pub egress: SideVerdict,
    /// The server's side.
    pub ingress: SideVerdict,
}

impl Verdict {
    /// Whether both sides allow the connection.
    pub fn is_allowed(&self) -> bool {
        self.egress.is_allowed() && self.ingress.is_allowed()
    }

    /// Whether the client is told of a denial: the first side that denies does so by a rule that rejects.
    pub fn is_rejected(&self) -> bool {
        let denying = [&self.egress, &self.ingress].into_iter().find(|side| !side.is_allowed());
        denying.is_some_and(|side| side.decided_by().iter().any(|rule| rule.rejects))
    }

    /// One of the sides.
    pub fn side(&self, side: Side) -> &SideVerdict {
        match side {
            Side::Egress => &self.egress,
            Side::Ingress => &self.ingress,
        }
    }
}

/// What one side makes of a connection.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum SideVerdict {
    /// No policy is asked, so the side allows it.
    Exempt(Exemption),
    /// The tiers were walked.
    #[non_exhaustive]
    Judged {
        /// The pod that holds this side's address.
        pod: ObjectKey,
        /// The tiers, up to the one that decided. If none did, the default accepts.
        steps: Vec<Step>,
    },
}

impl SideVerdict {
    /// Whether this side allows the connection.
    pub fn is_allowed(&self) -> bool {
        !self.steps().last().is_some_and(|step| step.outcome.denies())
    }

    /// The tiers walked: none, if the side is exempt.
    pub fn steps(&self) -> &[Step] {
        match self {
            Self::Exempt(_) => &[],
            Self::Judged { steps, .. } => steps,
        }
    }

    /// The rule that decided, or the isolation of each policy that isolates. Empty if the side is
    /// exempt or the default accepted.
    pub fn decided_by(&self) -> &[RuleOrigin] {
        let last = self.steps().last().map(|step| &step.outcome);
        last.filter(|outcome| outcome.decides()).map_or(&[], Outcome::rules)
    }

    /// The audit rule that would deny, or the isolation of each audited policy that would.
    pub fn would_deny(&self) -> &[RuleOrigin] {
        let mut audited = self.steps().iter().filter_map(|step| step.audited.as_ref());
        audited.find(|outcome| outcome.denies()).map_or(&[], Outcome::rules)
    }
}

/// Why a side is not judged.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exemption {
    /// No pod holds its address.
    NotAPod,
    /// Its address is in a pod CIDR, but no known pod holds it.
    UnknownPod,
    /// One pod holds both addresses, and no Service lies between them.
    OwnAddress,
    /// The client is the server pod's node.
    OwnNode,
}

impl fmt::Display for Exemption {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NotAPod => "the address is not a pod's",
            Self::UnknownPod => "the address is an unknown pod's",
            Self::OwnAddress => "the pod connects to its own address",
            Self::OwnNode => "the client is the pod's own node",
        })
    }
}

/// What happened in one tier.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Step {
    /// The tier.
    pub tier: Tier,
    /// What it did.
    pub outcome: Outcome,
    /// What a policy that only audits would have done before that.
    pub audited: Option<Outcome>,
}

/// What a tier does with a connection.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Outcome {
    /// No rule matches, so the next tier is asked.
    NoMatch,
    /// This rule passes it to the next tier.
    Pass(RuleOrigin),
    /// This rule accepts it. Of several NetworkPolicy rules, it is the first by policy name.
    /// For a hairpin, it may be a policy's isolation.
    Accept(RuleOrigin),
    /// This rule denies it.
    Deny(RuleOrigin),
    /// These policies isolate the pod, and none of their rules admits it.
    Isolated(Vec<RuleOrigin>),
}

impl Outcome {
    /// Whether the connection ends here.
    pub fn denies(&self) -> bool {
        match self {
            Self::Deny(_) | Self::Isolated(_) => true,
            Self::NoMatch | Self::Pass(_) | Self::Accept(_) => false,
        }
    }

    /// Whether no later tier is asked.
    pub(crate) fn decides(&self) -> bool {
        match self {
            Self::Accept(_) | Self::Deny(_) | Self::Isolated(_) => true,
            Self::NoMatch | Self::Pass(_) => false,
        }
    }

    /// The rules that it names.
    pub fn rules(&self) -> &[RuleOrigin] {
        match self {
            Self::NoMatch => &[],
            Self::Pass(rule) | Self::Accept(rule) | Self::Deny(rule) => slice::from_ref(rule),
            Self::Isolated(policies) => policies,
        }
    }
}
