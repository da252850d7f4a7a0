//! Lowers AllowPolicy and DenyPolicy, whose rules each become an Accept in the Namespace tier or a
//! Deny in the Deny tier. An unreadable AllowPolicy has no rules, and an unreadable DenyPolicy denies
//! everything on both sides of its pods.

use tenantflow_cluster::{
    Action, AllowPolicy, Cluster, DenyPolicy, NetworkRule, RuleName, Side, Tier,
};

use super::network;
use super::place::{fail_closed, own_rule};
use crate::rules::rule::{Lowered, Rule};
use crate::rules::select::Conditions;
use crate::rules::symbol::Symbols;

pub(super) fn allow(policy: &AllowPolicy, cluster: &Cluster, symbols: &mut Symbols) -> Lowered {
    let mut rules = Vec::new();
    for side in Side::ALL {
        let listed = (policy.rules(side), side, Action::Accept);
        rules.extend(lower(listed, &policy.namespace, cluster, symbols));
    }
    (Conditions::in_namespace(&policy.namespace, &policy.pod_selector, symbols), rules)
}

pub(super) fn deny(policy: &DenyPolicy, cluster: &Cluster, symbols: &mut Symbols) -> Lowered {
    let mut rules = Vec::new();
    for side in Side::ALL {
        if policy.unreadable {
            rules.push(own_rule(side, Action::Deny, RuleName::Unreadable, &policy.source));
        } else {
            let listed = (policy.rules(side), side, Action::Deny);
            rules.extend(lower(listed, &policy.namespace, cluster, symbols));
        }
    }
    rules.iter_mut().for_each(|rule| rule.tier = Tier::Deny);
    (Conditions::in_namespace(&policy.namespace, &policy.pod_selector, symbols), rules)
}

fn lower(
    (listed, side, action): (&[NetworkRule], Side, Action),
    namespace: &str,
    cluster: &Cluster,
    symbols: &mut Symbols,
) -> Vec<Rule> {
    let lower = |(index, rule): (usize, &NetworkRule)| {
        let name = RuleName::Listed { index, name: rule.name.clone() };
        let for_all = own_rule(side, action, name, &rule.source);
        match network::peers(rule, namespace, cluster, symbols) {
            Some(peers) => Some(Rule { peers, services: rule.ports.clone(), ..for_all }),
            None => fail_closed(action).map(|_| for_all),
        }
    };
    listed.iter().enumerate().filter_map(lower).collect()
}
