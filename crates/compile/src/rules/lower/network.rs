//! Lowers NetworkPolicy. Each rule becomes an Accept, and each side that the policy isolates gets a
//! Deny below all of the namespace's Accepts. An unreadable policy isolates both sides and accepts
//! nothing.

use tenantflow_cluster::{Action, NetworkPeer, NetworkPolicy, NetworkRule, OneOf, RuleName, Side};

use super::place::own_rule;
use crate::rules::rule::{Lowered, Peer, Rule};
use crate::rules::select::Conditions;
use crate::rules::symbol::Symbols;

pub(super) fn lower(policy: &NetworkPolicy, symbols: &mut Symbols) -> Lowered {
    let mut rules = Vec::new();
    for side in Side::ALL {
        let listed = if policy.unreadable { Some(&[][..]) } else { policy.rules(side) };
        let Some(listed) = listed else { continue };
        rules.reserve_exact(listed.len() + 1);
        rules.extend(listed.iter().enumerate().map(|(index, rule)| Rule {
            peers: peers(rule, &policy.namespace, symbols),
            services: rule.ports.clone(),
            ..own_rule(side, Action::Accept, RuleName::Listed { index, name: None }, &rule.source)
        }));
        rules.push(own_rule(side, Action::Deny, RuleName::Isolation, &policy.source));
    }
    (Conditions::in_namespace(&policy.namespace, &policy.pod_selector, symbols), rules)
}

pub(super) fn peers(rule: &NetworkRule, namespace: &str, symbols: &mut Symbols) -> OneOf<Peer> {
    let OneOf::Only(peers) = &rule.peers else { return OneOf::Any };
    let lower = |peer: &NetworkPeer| match peer {
        NetworkPeer::Pods { namespaces: None, pods } => {
            Peer::Pods(Conditions::in_namespace(namespace, pods, symbols))
        }
        NetworkPeer::Pods { namespaces: Some(namespaces), pods } => {
            Peer::Pods(Conditions::of(namespaces, pods, symbols))
        }
        NetworkPeer::IpBlock(block) => Peer::Block(block.clone()),
    };
    OneOf::Only(peers.iter().map(lower).collect())
}
