//! TenantDefinition: its `rules`, and those that `tenancyType` implies.

use std::sync::Arc;

use tenantflow_model::{
    Action, Cluster, DefaultAction, DefaultPolicy, DefaultScope, OneOf, Relation, RuleName, Side,
    TenancyType, TenantDefinition, Unlabeled,
};

use super::{Place, contained};
use crate::rules::rule::{Peer, Rule};
use crate::rules::select::{Condition, Conditions, Key};
use crate::rules::symbol::Symbols;
use crate::rules::tenant::{Comparison, Lacking};

pub(super) fn comparison(definition: &TenantDefinition, symbols: &mut Symbols) -> Arc<Comparison> {
    if !definition.is_readable() {
        return Arc::new(Comparison::by_namespace(Lacking::Own));
    }
    let lacking = match definition.unlabeled {
        Unlabeled::SharedTenant => Lacking::Shared,
        Unlabeled::NoTenant => Lacking::NoTenant,
        _ => Lacking::Own,
    };
    Arc::new(Comparison { labels: Key::of_namespace_labels(&definition.labels, symbols), lacking })
}

pub(super) fn tenant_namespaces(
    definition: &TenantDefinition,
    symbols: &mut Symbols,
) -> Conditions {
    let comparison = comparison(definition, symbols);
    match comparison.lacking {
        Lacking::Own => Conditions::every_pod(),
        _ => Conditions::every_pod().and(Condition::InTenant(comparison.labels.clone())),
    }
}

pub(super) fn peer(comparison: &Arc<Comparison>, relation: Relation) -> Peer {
    let same = relation == Relation::Same;
    Peer::Tenant { comparison: comparison.clone(), same, pods: Conditions::every_pod() }
}

/// Whether the policy denies by default within a tenant, which tenancy's Accept would void.
fn closes_tenants(policy: &DefaultPolicy, side: Side) -> bool {
    let within = policy.entries(side).range(..=DefaultScope::WithinTenant);
    policy.is_readable()
        && within.into_iter().any(|(_, value)| *value == DefaultAction::DefaultDeny)
}

pub(super) fn lower(
    definition: &TenantDefinition,
    cluster: &Cluster,
    symbols: &mut Symbols,
) -> (Conditions, Vec<Rule>) {
    let subject = tenant_namespaces(definition, symbols);
    let (tenancy, listed) = if definition.is_readable() {
        (definition.tenancy_type, &definition.rules[..])
    } else {
        (Some(TenancyType::Hard), &[][..])
    };
    let implied = [
        (Place::SameTenantAccept, Action::Accept, Relation::Same),
        (Place::TenancyDeny, Action::Deny, Relation::NotSame),
        (Place::HardDeny, Action::Deny, Relation::NotSame),
    ];
    let implied = match tenancy {
        None => &implied[..0],
        Some(TenancyType::Soft) => &implied[..2],
        Some(_) => &implied[..],
    };
    let comparison = comparison(definition, symbols);
    let peers = |relation| OneOf::Only(vec![peer(&comparison, relation)]);

    let mut rules = Vec::new();
    for side in Side::ALL {
        let is_closed = cluster.default_policies().any(|policy| closes_tenants(policy, side));
        let kept = implied.iter().filter(|(_, action, _)| !is_closed || *action != Action::Accept);
        rules.extend(kept.map(|&(place, action, relation)| {
            let name = RuleName::Tenancy(relation);
            place.rule(side, (action, peers(relation)), name, &definition.source)
        }));
        rules.extend(listed.iter().enumerate().filter_map(|(index, rule)| {
            let effect = if rule.unreadable {
                contained(rule.action)?
            } else {
                (rule.action, peers(rule.tenant))
            };
            let name = RuleName::Listed { index, name: None };
            Some(Place::Prioritized(rule.tier, rule.priority).rule(
                side,
                effect,
                name,
                &rule.source,
            ))
        }));
    }
    (subject, rules)
}
