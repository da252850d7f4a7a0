//! Says where each sort of rule stands in the order of evaluation: its tier, and its level within
//! the tier. All kinds build their rules from here, so this is the one definition of that order.

use tenantflow_cluster::{Action, OneOf, PlatformTier, Priority, RuleName, Side, Source, Tier};

use crate::rules::rule::{LAST_LEVEL, Level, Peer, Rule};

/// Where rules stand in the platform's tiers.
#[derive(Clone, Copy)]
pub(super) enum Place {
    /// What is left of an unreadable policy.
    Unreadable,
    Prioritized(PlatformTier, Priority),
    HardTenancyDeny,
    SameTenantAccept,
    BaselineAdmin,
    BaselineTenancyDeny,
    ClusterDefault(PlatformTier),
}

impl Place {
    fn tier_and_level(self) -> (Tier, Level) {
        match self {
            Self::Unreadable => (Tier::Admin, 0),
            Self::SameTenantAccept => (Tier::Baseline, 0),
            Self::Prioritized(tier, priority) => (tier.into(), 1 + priority.get()),
            Self::BaselineAdmin => (Tier::Baseline, LAST_LEVEL - 2),
            Self::HardTenancyDeny => (Tier::Admin, LAST_LEVEL - 1),
            Self::BaselineTenancyDeny => (Tier::Baseline, LAST_LEVEL - 1),
            Self::ClusterDefault(tier) => (tier.into(), LAST_LEVEL),
        }
    }

    /// A rule for all services.
    pub fn rule(
        self,
        side: Side,
        (action, peers): (Action, OneOf<Peer>),
        name: RuleName,
        source: &Source,
    ) -> Rule {
        let (tier, level) = self.tier_and_level();
        let source = source.clone();
        Rule { side, tier, level, only: None, peers, services: OneOf::Any, action, name, source }
    }
}

/// What a rule that cannot be understood comes to: nothing if it accepts, else a denial of all.
pub(super) fn fail_closed(action: Action) -> Option<(Action, OneOf<Peer>)> {
    match action {
        Action::Accept => None,
        Action::Deny | Action::Pass => Some((Action::Deny, OneOf::Any)),
    }
}

/// A rule of the Namespace tier for all peers and services.
pub(super) fn own_rule(side: Side, action: Action, name: RuleName, source: &Source) -> Rule {
    let rule = Place::Unreadable.rule(side, (action, OneOf::Any), name, source);
    Rule { tier: Tier::Namespace, ..rule }
}
