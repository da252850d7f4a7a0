//! Lowers each policy kind to the one rule form, failing closed on what is unreadable.

mod cluster;
mod default;
mod network;
mod tenancy;

use tenantflow_model::{
    Action, Cluster, Object, OneOf, PlatformTier, Priority, RuleName, Side, Source, Tier,
};

pub(crate) use cluster::uses_definitions;

use crate::rule::{LAST_LEVEL, Level, Peer, Policy, Rule};
use crate::symbol::Symbols;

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

/// The rules of `object`, if it is a policy.
pub(crate) fn lower(object: &Object, cluster: &Cluster, symbols: &mut Symbols) -> Option<Policy> {
    let (subject, rules) = match object {
        Object::NetworkPolicy(policy) => network::lower(policy, symbols),
        Object::ClusterPolicy(policy) => cluster::lower(policy, cluster, symbols),
        Object::TenantDefinition(definition) => tenancy::lower(definition, symbols),
        Object::DefaultPolicy(policy) => default::lower(policy, symbols),
        _ => return None,
    };
    let wins_ties = matches!(object, Object::TenantDefinition(_));
    Some(Policy { key: object.key(), wins_ties, subject, rules })
}

/// Whether `object` is cluster-scoped, and fails closed as a whole.
pub(crate) fn is_unreadable(object: &Object, cluster: &Cluster) -> bool {
    match object {
        Object::ClusterPolicy(policy) => cluster::is_unreadable(policy, cluster),
        Object::TenantDefinition(definition) => tenancy::is_unreadable(definition),
        Object::DefaultPolicy(policy) => !policy.is_readable(),
        Object::ProviderNetwork(network) => network.unreadable,
        Object::SubnetPool(pool) => pool.unreadable,
        Object::Router(router) => router.unreadable,
        Object::AllocationRecord(record) => record.unreadable,
        _ => false,
    }
}
