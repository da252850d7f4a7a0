//! Lowers ClusterDefaultPolicy. Each entry becomes one rule at the end of the Admin tier and one at
//! the end of Baseline, so that a default can be final or leave room for namespaces. An unreadable
//! policy keeps only the entries that deny.

use std::sync::Arc;

use tenantflow_cluster::{
    Action, Cluster, DefaultAction, DefaultPolicy, DefaultScope, OneOf, PlatformTier, Relation,
    RuleName, Selector, Side, TenantDefinition,
};

use super::place::{Place, fail_closed};
use super::tenancy;
use crate::rules::rule::{Lowered, Peer};
use crate::rules::select::{Conditions, Key};
use crate::rules::symbol::Symbols;
use crate::rules::tenant::{Comparison, MissingLabels};

pub(super) fn lower(policy: &DefaultPolicy, cluster: &Cluster, symbols: &mut Symbols) -> Lowered {
    let readable = policy.is_readable();
    let subject = match &policy.user_namespaces {
        Some(namespaces) if readable => Conditions::of(namespaces, &Selector::all(), symbols),
        _ => Conditions::every_pod(),
    };
    let mut rules = Vec::new();
    let has_accept = |definition: &TenantDefinition| {
        definition.mode.enforces()
            && (!definition.is_readable() || definition.tenancy_type.is_some())
    };
    let may_be_hidden = !policy.mode.enforces() && cluster.tenant_definitions().any(has_accept);
    for side in Side::ALL {
        // Enforced, these entries would displace tenancy's Accept. An audit goes ahead of it instead.
        let is_ahead = may_be_hidden && tenancy::denies_within_tenants(policy, side);
        for (&scope, value) in policy.entries(side) {
            let peers = peers(scope, policy, symbols);
            let mut add = |place: Place, action| {
                let name = RuleName::Default(scope);
                rules.push(place.rule(side, (action, peers.clone()), name, &policy.source));
            };
            let (admin, baseline) = match value {
                DefaultAction::Allow => (Action::Accept, Action::Accept),
                DefaultAction::Deny => (Action::Deny, Action::Deny),
                DefaultAction::DefaultAllow => (Action::Pass, Action::Accept),
                DefaultAction::DefaultDeny => (Action::Pass, Action::Deny),
            };
            if readable {
                add(Place::ClusterDefault(PlatformTier::Admin), admin);
                let place = match is_ahead && scope <= DefaultScope::WithinTenant {
                    true => Place::SameTenantAccept,
                    false => Place::ClusterDefault(PlatformTier::Baseline),
                };
                add(place, baseline);
            } else if let Some((action, _)) = fail_closed(baseline) {
                add(Place::Unreadable, action);
            }
        }
    }
    (subject, rules)
}

fn peers(scope: DefaultScope, policy: &DefaultPolicy, symbols: &mut Symbols) -> OneOf<Peer> {
    let same =
        |comparison| tenancy::peer(&Arc::new(comparison), Relation::Same, Conditions::every_pod());
    let peer = match scope {
        DefaultScope::WithinUserNamespace => same(Comparison::by_namespace(MissingLabels::Differs)),
        DefaultScope::WithinTenant if !policy.tenancy_labels.is_empty() => {
            let labels = Key::of_namespace_labels(&policy.tenancy_labels, symbols);
            same(Comparison { labels, missing_labels: MissingLabels::NoTenant })
        }
        DefaultScope::WithinPodNetwork => Peer::Pods(Conditions::every_pod()),
        DefaultScope::WithinTenant | DefaultScope::Default => return OneOf::Any,
    };
    OneOf::Only(vec![peer])
}
