//! ClusterDefaultPolicy: each entry is a rule at the end of Admin and one at the end of Baseline.

use std::sync::Arc;

use tenantflow_model::{
    Action, DefaultAction, DefaultPolicy, DefaultScope, OneOf, PlatformTier, Relation, RuleName,
    Selector, Side,
};

use super::{Place, tenancy};
use crate::rules::rule::{Peer, Rule};
use crate::rules::select::{Conditions, Key};
use crate::rules::symbol::Symbols;
use crate::rules::tenant::{Comparison, Lacking};

pub(super) fn lower(policy: &DefaultPolicy, symbols: &mut Symbols) -> (Conditions, Vec<Rule>) {
    let readable = policy.is_readable();
    let subject = match &policy.user_namespaces {
        Some(namespaces) if readable => Conditions::of(namespaces, &Selector::all(), symbols),
        _ => Conditions::every_pod(),
    };
    let mut rules = Vec::new();
    for side in Side::ALL {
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
                add(Place::ClusterDefault(PlatformTier::Baseline), baseline);
            } else if baseline == Action::Deny {
                add(Place::Unreadable, Action::Deny);
            }
        }
    }
    (subject, rules)
}

fn peers(scope: DefaultScope, policy: &DefaultPolicy, symbols: &mut Symbols) -> OneOf<Peer> {
    let same = |comparison| tenancy::peer(&Arc::new(comparison), Relation::Same);
    let peer = match scope {
        DefaultScope::WithinUserNamespace => same(Comparison::by_namespace(Lacking::Differs)),
        DefaultScope::WithinTenant if !policy.tenancy_labels.is_empty() => {
            let labels = Key::of_namespace_labels(&policy.tenancy_labels, symbols);
            same(Comparison { labels, lacking: Lacking::NoTenant })
        }
        DefaultScope::WithinPodNetwork => Peer::Pods(Conditions::every_pod()),
        _ => return OneOf::Any,
    };
    OneOf::Only(vec![peer])
}
