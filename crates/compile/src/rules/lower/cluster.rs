//! Lowers AdminNetworkPolicy, BaselineAdminNetworkPolicy and ClusterNetworkPolicy, rule for rule. A
//! rule with a peer that cannot be understood fails closed. An unreadable policy keeps only its
//! denials, which then apply to every pod, ahead of all other rules.

use std::collections::BTreeSet;
use std::sync::Arc;

use tenantflow_cluster::{
    Action, Cluster, ClusterPeer, ClusterPolicy, OneOf, Placement, PlatformTier, RuleName,
    Selector, Side, Subject,
};

use super::place::{Place, fail_closed};
use super::{Inputs, tenancy};
use crate::rules::rule::{Lowered, Peer, Rule};
use crate::rules::select::{Condition, Conditions, Key};
use crate::rules::symbol::Symbols;
use crate::rules::tenant::{Comparison, MissingLabels};

/// What the policy's rules depend on, besides the policy.
pub(super) fn inputs(policy: &ClusterPolicy) -> Inputs {
    let definitions = match policy.subject {
        Subject::TenantNamespaces(_) => true,
        Subject::Pods { .. } => false,
    };
    let mut inputs = Inputs { definitions, ..Inputs::default() };
    for peer in policy.ingress.iter().chain(&policy.egress).flat_map(|rule| &rule.peers) {
        match peer {
            ClusterPeer::Tenant(_) => inputs.definitions = true,
            ClusterPeer::DomainNames(_) => inputs.answers = true,
            ClusterPeer::Pods { .. } | ClusterPeer::RelatedNamespaces { .. } => {}
            ClusterPeer::Nodes(_) | ClusterPeer::Networks(_) => {}
        }
    }
    inputs
}

pub(super) fn lower(policy: &ClusterPolicy, cluster: &Cluster, symbols: &mut Symbols) -> Lowered {
    let definition = cluster.tenant_definition_for(policy);
    let unreadable = cluster.is_unreadable_policy(policy);
    let place = match policy.placement {
        _ if unreadable => Place::Unreadable,
        Placement::Admin(priority) => Place::Prioritized(PlatformTier::Admin, priority),
        Placement::Cluster(tier, priority) => Place::Prioritized(tier, priority),
        Placement::BaselineAdmin => Place::BaselineAdmin,
    };
    let subject = match (&policy.subject, definition) {
        _ if unreadable => Conditions::every_pod(),
        (Subject::Pods { namespaces, pods }, _) => Conditions::of(namespaces, pods, symbols),
        (Subject::TenantNamespaces(_), Some(definition)) => {
            tenancy::tenant_namespaces(definition, symbols)
        }
        (Subject::TenantNamespaces(_), None) => Conditions::every_pod(),
    };
    let tenants = definition.map(|definition| tenancy::comparison(definition, symbols));
    let mut answered = BTreeSet::new();
    if inputs(policy).answers {
        answered.extend(cluster.dns_answers().flat_map(|answer| answer.namespaces.keys()));
    }

    let mut rules = Vec::with_capacity(policy.ingress.len() + policy.egress.len());
    for side in Side::ALL {
        for (index, rule) in policy.rules(side).iter().enumerate() {
            let peers = peers(&rule.peers, tenants.as_ref(), symbols).filter(|_| !rule.unreadable);
            let services = if peers.is_some() { rule.ports.clone() } else { OneOf::Any };
            let effect = match peers {
                Some(peers) => Some((rule.action, OneOf::Only(peers))),
                None => fail_closed(rule.action),
            };
            let is_kept = |(action, _): &(Action, _)| match action {
                Action::Deny => true,
                Action::Accept | Action::Pass => !unreadable,
            };
            if let Some(effect) = effect.filter(is_kept) {
                let name = RuleName::Listed { index, name: rule.name.clone() };
                let rule = Rule { services, ..place.rule(side, effect, name, &rule.source) };
                let copies = answered.iter().filter_map(|name| for_namespace(&rule, name, symbols));
                let copies = Vec::from_iter(copies);
                rules.push(rule);
                rules.extend(copies);
            }
        }
    }
    (subject, rules)
}

/// The rule for one namespace's pods and that namespace's DNS answers, if it has `domainNames`.
fn for_namespace(rule: &Rule, namespace: &str, symbols: &mut Symbols) -> Option<Rule> {
    let namespace = symbols.intern(namespace);
    let peers = Vec::from_iter(rule.peers.listed().iter().filter_map(|peer| {
        let Peer::Listed(Condition::Domains(patterns, _)) = peer else { return None };
        Some(Peer::Listed(Condition::Domains(patterns.clone(), Some(namespace.clone()))))
    }));
    (!peers.is_empty()).then(|| Rule {
        only: Some(Condition::Equals(Key::Namespace, namespace)),
        peers: OneOf::Only(peers),
        services: rule.services.clone(),
        name: rule.name.clone(),
        source: rule.source.clone(),
        ..*rule
    })
}

/// `None` if one of them cannot be understood.
fn peers(
    peers: &[ClusterPeer],
    tenants: Option<&Arc<Comparison>>,
    symbols: &mut Symbols,
) -> Option<Vec<Peer>> {
    let mut lowered = Vec::with_capacity(peers.len());
    for peer in peers {
        match peer {
            ClusterPeer::Pods { namespaces, pods } => {
                lowered.push(Peer::Pods(Conditions::of(namespaces, pods, symbols)));
            }
            ClusterPeer::RelatedNamespaces { labels, .. } if labels.is_empty() => {}
            ClusterPeer::RelatedNamespaces { relation, labels, pods } => {
                let labels = Key::of_namespace_labels(labels, symbols);
                let comparison =
                    Arc::new(Comparison { labels, missing_labels: MissingLabels::Differs });
                let pods = Conditions::of(&Selector::all(), pods, symbols);
                lowered.push(tenancy::peer(&comparison, *relation, pods));
            }
            ClusterPeer::Tenant(relation) => {
                lowered.push(tenancy::peer(tenants?, *relation, Conditions::every_pod()));
            }
            ClusterPeer::Nodes(nodes) => {
                lowered.push(Peer::Listed(Condition::Nodes(nodes.clone())))
            }
            ClusterPeer::Networks(networks) => {
                lowered.extend(networks.iter().map(|&cidr| Peer::Block(cidr.into())));
            }
            ClusterPeer::DomainNames(names) => {
                lowered.push(Peer::Listed(Condition::domains(names, None)))
            }
        }
    }
    Some(lowered)
}
