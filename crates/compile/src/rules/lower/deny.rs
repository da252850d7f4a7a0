//! Lowers DenyPolicy. Each rule becomes a Deny in the Deny tier, and an unreadable policy denies
//! everything on both sides of its pods.

use tenantflow_cluster::{Action, DenyPolicy, RuleName, Side, Tier};

use super::network;
use super::place::own_rule;
use crate::rules::rule::{Lowered, Rule};
use crate::rules::select::Conditions;
use crate::rules::symbol::Symbols;

pub(super) fn lower(policy: &DenyPolicy, symbols: &mut Symbols) -> Lowered {
    let mut rules = Vec::new();
    for side in Side::ALL {
        let deny =
            |name, source| Rule { tier: Tier::Deny, ..own_rule(side, Action::Deny, name, source) };
        if policy.unreadable {
            rules.push(deny(RuleName::Unreadable, &policy.source));
            continue;
        }
        rules.extend(policy.rules(side).iter().enumerate().map(|(index, rule)| Rule {
            peers: network::peers(rule, &policy.namespace, symbols),
            services: rule.ports.clone(),
            ..deny(RuleName::Listed { index, name: rule.name.clone() }, &rule.source)
        }));
    }
    (Conditions::in_namespace(&policy.namespace, &policy.pod_selector, symbols), rules)
}
