//! Lowers NetworkPolicy. Each rule becomes an Accept, and each side that the policy isolates gets a
//! Deny below all of the namespace's Accepts. An unreadable policy isolates both sides and accepts
//! nothing.

use tenantflow_cluster::{
    Action, Cluster, NetworkPeer, NetworkPolicy, NetworkRule, OneOf, RuleName, Side,
};

use super::place::own_rule;
use super::tenancy;
use crate::rules::rule::{Lowered, Peer, Rule};
use crate::rules::select::{Condition, Conditions};
use crate::rules::symbol::Symbols;

pub(super) fn lower(policy: &NetworkPolicy, cluster: &Cluster, symbols: &mut Symbols) -> Lowered {
    let mut rules = Vec::new();
    for side in Side::ALL {
        let listed = if policy.unreadable { Some(&[][..]) } else { policy.rules(side) };
        let Some(listed) = listed else { continue };
        rules.reserve_exact(listed.len() + 1);
        rules.extend(listed.iter().enumerate().filter_map(|(index, rule)| {
            Some(Rule {
                peers: peers(rule, &policy.namespace, cluster, symbols)?,
                services: rule.ports.clone(),
                ..own_rule(
                    side,
                    Action::Accept,
                    RuleName::Listed { index, name: None },
                    &rule.source,
                )
            })
        }));
        rules.push(own_rule(side, Action::Deny, RuleName::Isolation, &policy.source));
    }
    (Conditions::in_namespace(&policy.namespace, &policy.pod_selector, symbols), rules)
}

/// `None` if a `tenant` peer has no definition.
pub(super) fn peers(
    rule: &NetworkRule,
    namespace: &str,
    cluster: &Cluster,
    symbols: &mut Symbols,
) -> Option<OneOf<Peer>> {
    let OneOf::Only(peers) = &rule.peers else { return Some(OneOf::Any) };
    let mut lowered = Vec::with_capacity(peers.len());
    for peer in peers {
        let peer = match peer {
            NetworkPeer::Pods { namespaces: None, pods } => {
                Peer::Pods(Conditions::in_namespace(namespace, pods, symbols))
            }
            NetworkPeer::Pods { namespaces: Some(namespaces), pods } => {
                Peer::Pods(Conditions::of(namespaces, pods, symbols))
            }
            NetworkPeer::IpBlock(block) => Peer::Block(block.clone()),
            NetworkPeer::Tenant(relation) => {
                let comparison = tenancy::comparison(cluster.default_tenant_definition()?, symbols);
                tenancy::peer(&comparison, *relation, Conditions::every_pod())
            }
            // The answers that count for every namespace, and then those that this one was given.
            NetworkPeer::DomainNames(names) => {
                lowered.push(Peer::Listed(Condition::domains(names, None)));
                Peer::Listed(Condition::domains(names, Some(symbols.intern(namespace))))
            }
        };
        lowered.push(peer);
    }
    Some(OneOf::Only(lowered))
}
