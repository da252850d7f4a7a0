//! Lowers TenantDefinition: its `rules`, and the rules that its `tenancyType` implies. An
//! unreadable definition makes each namespace a hard tenant of its own.

use std::sync::Arc;

use tenantflow_cluster::{
    Action, Cluster, DefaultAction, DefaultPolicy, DefaultScope, OneOf, Relation, RuleName, Side,
    TenancyType, TenantDefinition, Unlabeled,
};

use super::place::{Place, fail_closed};
use crate::rules::rule::{Lowered, Peer};
use crate::rules::select::{Condition, Conditions, Key};
use crate::rules::symbol::Symbols;
use crate::rules::tenant::{Comparison, MissingLabels};

pub(super) fn comparison(definition: &TenantDefinition, symbols: &mut Symbols) -> Arc<Comparison> {
    if !definition.is_readable() {
        return Arc::new(Comparison::by_namespace(MissingLabels::Own));
    }
    let missing_labels = match definition.unlabeled {
        Unlabeled::SharedTenant => MissingLabels::Shared,
        Unlabeled::NoTenant => MissingLabels::NoTenant,
        Unlabeled::OwnTenant => MissingLabels::Own,
    };
    let labels = Key::of_namespace_labels(&definition.labels, symbols);
    Arc::new(Comparison { labels, missing_labels })
}

/// The definition's comparison, if it is the one for namespaces' `tenant` peers. Every node keeps room
/// for it, so that no tenant's policy or pod can go past the limit on comparisons.
pub(super) fn for_namespaces(
    definition: &TenantDefinition,
    cluster: &Cluster,
    symbols: &mut Symbols,
) -> Option<Arc<Comparison>> {
    let is_default = cluster.default_tenant_definition() == Some(definition);
    is_default.then(|| comparison(definition, symbols))
}

pub(super) fn tenant_namespaces(
    definition: &TenantDefinition,
    symbols: &mut Symbols,
) -> Conditions {
    let comparison = comparison(definition, symbols);
    match comparison.missing_labels {
        MissingLabels::Own => Conditions::every_pod(),
        MissingLabels::Shared | MissingLabels::NoTenant | MissingLabels::Differs => {
            Conditions::every_pod().and(Condition::InTenant(comparison.labels.clone()))
        }
    }
}

pub(super) fn peer(comparison: &Arc<Comparison>, relation: Relation, pods: Conditions) -> Peer {
    let same = match relation {
        Relation::Same => true,
        Relation::NotSame => false,
    };
    Peer::Tenant { comparison: comparison.clone(), same, pods }
}

/// Whether the policy denies by default within a tenant, which tenancy's Accept would void.
pub(super) fn denies_within_tenants(policy: &DefaultPolicy, side: Side) -> bool {
    let within = policy.entries(side).range(..=DefaultScope::WithinTenant);
    policy.is_readable()
        && within.into_iter().any(|(_, value)| match value {
            DefaultAction::DefaultDeny => true,
            DefaultAction::Allow | DefaultAction::Deny | DefaultAction::DefaultAllow => false,
        })
}

pub(super) fn lower(
    definition: &TenantDefinition,
    cluster: &Cluster,
    symbols: &mut Symbols,
) -> Lowered {
    let subject = tenant_namespaces(definition, symbols);
    let (tenancy, listed) = if definition.is_readable() {
        (definition.tenancy_type, &definition.rules[..])
    } else {
        (Some(TenancyType::Hard), &[][..])
    };
    let accept_same = (Place::SameTenantAccept, Action::Accept, Relation::Same);
    let baseline_deny = (Place::BaselineTenancyDeny, Action::Deny, Relation::NotSame);
    let hard_deny = (Place::HardTenancyDeny, Action::Deny, Relation::NotSame);
    let denials: &[_] = match tenancy {
        None => &[],
        Some(TenancyType::Soft) => &[baseline_deny],
        Some(TenancyType::Hard) => &[baseline_deny, hard_deny],
    };
    let comparison = comparison(definition, symbols);
    let peers = |relation| OneOf::Only(vec![peer(&comparison, relation, Conditions::every_pod())]);

    let mut rules = Vec::new();
    for side in Side::ALL {
        let mut enforced = cluster.default_policies().filter(|policy| policy.mode.enforces());
        let is_closed = enforced.any(|policy| denies_within_tenants(policy, side));
        let accept = (tenancy.is_some() && !is_closed).then_some(&accept_same);
        rules.extend(accept.into_iter().chain(denials).map(|&(place, action, relation)| {
            let name = RuleName::Tenancy(relation);
            place.rule(side, (action, peers(relation)), name, &definition.source)
        }));
        rules.extend(listed.iter().enumerate().filter_map(|(index, rule)| {
            let effect = if rule.unreadable {
                fail_closed(rule.action)?
            } else {
                (rule.action, peers(rule.tenant))
            };
            let name = RuleName::Listed { index, name: None };
            let place = Place::Prioritized(rule.tier, rule.priority);
            Some(place.rule(side, effect, name, &rule.source))
        }));
    }
    (subject, rules)
}
