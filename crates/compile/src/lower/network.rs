//! NetworkPolicy: an Accept for each rule, and a Deny for each side that it isolates.

use tenantflow_model::{Action, NetworkPeer, NetworkPolicy, OneOf, RuleName, Side, Tier};

use crate::rule::{Peer, Rule};
use crate::select::Conditions;
use crate::symbol::Symbols;

pub(super) fn lower(policy: &NetworkPolicy, symbols: &mut Symbols) -> (Conditions, Vec<Rule>) {
    let mut rules = Vec::new();
    for side in Side::ALL {
        let listed = if policy.unreadable { Some(&[][..]) } else { policy.rules(side) };
        let Some(listed) = listed else { continue };
        let isolation = || Rule {
            side,
            tier: Tier::Namespace,
            level: 0,
            peers: OneOf::Any,
            services: OneOf::Any,
            action: Action::Deny,
            name: RuleName::Isolation,
            source: policy.source.clone(),
        };
        rules.reserve_exact(listed.len() + 1);
        rules.extend(listed.iter().enumerate().map(|(index, rule)| Rule {
            peers: match &rule.peers {
                OneOf::Any => OneOf::Any,
                OneOf::Only(peers) => {
                    OneOf::Only(peers.iter().filter_map(|p| peer(p, policy, symbols)).collect())
                }
            },
            services: rule.ports.clone(),
            action: Action::Accept,
            name: RuleName::Listed { index, name: None },
            source: rule.source.clone(),
            ..isolation()
        }));
        rules.push(isolation());
    }
    (Conditions::in_namespace(&policy.namespace, &policy.pod_selector, symbols), rules)
}

fn peer(peer: &NetworkPeer, policy: &NetworkPolicy, symbols: &mut Symbols) -> Option<Peer> {
    Some(match peer {
        NetworkPeer::Pods { namespaces: None, pods } => {
            Peer::Pods(Conditions::in_namespace(&policy.namespace, pods, symbols))
        }
        NetworkPeer::Pods { namespaces: Some(namespaces), pods } => {
            Peer::Pods(Conditions::of(namespaces, pods, symbols))
        }
        NetworkPeer::IpBlock(block) => Peer::Block(block.clone()),
        _ => return None,
    })
}
