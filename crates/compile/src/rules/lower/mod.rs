//! Lowers each policy kind to the one rule form, failing closed on what is unreadable.

mod cluster;
mod default;
mod deny;
mod network;
mod over_budget;
mod target;
mod tenancy;

use tenantflow_model::{
    Account, Action, BudgetStatus, Cluster, Mode, Object, OneOf, PlatformTier, Priority, RuleName,
    Side, Source, Tier,
};

pub(crate) use cluster::{uses_answers, uses_definitions};

use crate::rules::rule::{LAST_LEVEL, Level, Peer, Policy, Rule};
use crate::rules::symbol::Symbols;

/// Where rules stand in the platform's tiers.
#[derive(Clone, Copy)]
enum Place {
    /// What is left of an unreadable policy.
    Unreadable,
    Prioritized(PlatformTier, Priority),
    HardDeny,
    SameTenantAccept,
    BaselineAdmin,
    TenancyDeny,
    ClusterDefault(PlatformTier),
}

impl Place {
    fn tier_and_level(self) -> (Tier, Level) {
        match self {
            Self::Unreadable => (Tier::Admin, 0),
            Self::SameTenantAccept => (Tier::Baseline, 0),
            Self::Prioritized(tier, priority) => (tier.into(), 1 + priority.get()),
            Self::BaselineAdmin => (Tier::Baseline, LAST_LEVEL - 2),
            Self::HardDeny => (Tier::Admin, LAST_LEVEL - 1),
            Self::TenancyDeny => (Tier::Baseline, LAST_LEVEL - 1),
            Self::ClusterDefault(tier) => (tier.into(), LAST_LEVEL),
        }
    }

    /// A rule for all services.
    fn rule(
        self,
        side: Side,
        (action, peers): (Action, OneOf<Peer>),
        name: RuleName,
        source: &Source,
    ) -> Rule {
        let (tier, level) = self.tier_and_level();
        Rule {
            side,
            tier,
            level,
            only: None,
            peers,
            services: OneOf::Any,
            action,
            name,
            source: source.clone(),
        }
    }
}

/// What a rule that cannot be understood comes to: nothing if it accepts, else a denial of all.
fn contained(action: Action) -> Option<(Action, OneOf<Peer>)> {
    (action != Action::Accept).then_some((Action::Deny, OneOf::Any))
}

/// A rule of the Namespace tier for all peers and services.
fn own_rule(side: Side, action: Action, name: RuleName, source: &Source) -> Rule {
    let rule = Place::Unreadable.rule(side, (action, OneOf::Any), name, source);
    Rule { tier: Tier::Namespace, ..rule }
}

/// The rules of `object`, if it is a policy and is not left out. Whether a namespace's policy
/// counts is for its account to say.
pub(crate) fn lower(object: &Object, cluster: &Cluster, symbols: &mut Symbols) -> Option<Policy> {
    let (subject, rules) = match object {
        _ if cluster.is_left_out(object) => return None,
        Object::DenyPolicy(policy) => deny::lower(policy, symbols),
        Object::NetworkPolicy(policy) => network::lower(policy, symbols),
        Object::TrafficTarget(target) => target::lower(target, cluster, symbols),
        Object::ClusterPolicy(policy) => cluster::lower(policy, cluster, symbols),
        Object::TenantDefinition(definition) => tenancy::lower(definition, cluster, symbols),
        Object::DefaultPolicy(policy) => default::lower(policy, symbols),
        _ => return None,
    };
    let wins_ties = matches!(object, Object::TenantDefinition(_));
    let audits = object.mode() == Mode::Audit;
    Some(Policy {
        key: object.key(),
        wins_ties,
        audits,
        is_crowded: false,
        takes_flags: true,
        subject,
        rules,
    })
}

/// All that a namespace's policies come to.
pub(crate) fn lower_account(
    account: &Account,
    cluster: &Cluster,
    symbols: &mut Symbols,
) -> Vec<Policy> {
    let counting = account.charges().filter(|(key, _)| account.counts(key));
    let policies = counting.filter_map(|(key, _)| cluster.get(key));
    match account.status() {
        BudgetStatus::Over => {
            Vec::from_iter(over_budget::lower(account, policies, cluster, symbols))
        }
        BudgetStatus::Within | BudgetStatus::NoRoomToAudit => {
            policies.filter_map(|policy| lower(policy, cluster, symbols)).collect()
        }
    }
}
