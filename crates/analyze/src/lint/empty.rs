//! This lint finds selectors and address blocks that no cluster could satisfy.
//!
//! It reads only the policies, so it needs no pod and holds for any that may come.

use std::collections::BTreeSet;

use tenantflow_cluster::{
    Cluster, ClusterPeer, Mode, NetworkPeer, Object, OneOf, Operator, RuleName, RuleOrigin,
    Selector, Side,
};

use super::{Findings, Lint};
use crate::contents::Contents;
use crate::reach::Regions;

pub(super) const NO_PEER: &str = "matches no peer";
pub(super) const NO_SUBJECT: &str = "it governs no pod";

pub(super) fn contradictions(cluster: &Cluster, found: &mut Findings) {
    let suspended =
        Vec::from_iter(cluster.suspensions_in_force().map(|suspension| &suspension.target));
    let policies = cluster.objects().filter(|object| object.as_policy().is_some());
    for policy in
        policies.filter(|policy| is_enforced(policy) && !suspended.contains(&&policy.key()))
    {
        for side in Side::ALL {
            let Contents { namespaces, pods, network_rules, cluster_rules, .. } =
                Contents::of(policy, side);
            if namespaces.into_iter().chain(pods).any(is_contradictory) {
                found.add(Lint::MatchesNothing, &policy.key(), policy.source(), NO_SUBJECT);
            }
            let mut report = |index, name: &Option<String>, source| {
                let message =
                    format!("{side} {} {NO_PEER}", RuleName::Listed { index, name: name.clone() });
                found.add(Lint::MatchesNothing, &policy.key(), source, &message);
            };
            for (index, rule) in network_rules.iter().enumerate() {
                if let OneOf::Only(peers) = &rule.peers
                    && peers.iter().all(is_empty_network_peer)
                {
                    report(index, &rule.name, &rule.source);
                }
            }
            for (index, rule) in cluster_rules.iter().enumerate() {
                if !rule.unreadable && rule.peers.iter().all(is_empty_cluster_peer) {
                    report(index, &rule.name, &rule.source);
                }
            }
        }
    }
}

pub(super) fn is_enforced(policy: &Object) -> bool {
    match policy.mode() {
        Mode::Enforce => true,
        Mode::Audit => false,
    }
}

/// Whether no value of some label, nor its absence, meets all the requirements on it.
fn is_contradictory(selector: &Selector) -> bool {
    selector.requirements().chunk_by(|left, right| left.key == right.key).any(|requirements| {
        let holds = |value: Option<&String>| {
            requirements.iter().all(|requirement| match &requirement.operator {
                Operator::In(values) => value.is_some_and(|value| values.contains(value)),
                Operator::NotIn(values) => value.is_none_or(|value| !values.contains(value)),
                Operator::Exists => value.is_some(),
                Operator::DoesNotExist => value.is_none(),
            })
        };
        let listed = requirements.iter().filter_map(|requirement| match &requirement.operator {
            Operator::In(values) => Some(values),
            Operator::NotIn(_) | Operator::Exists | Operator::DoesNotExist => None,
        });
        // No label has a space in its value, so that stands for all the values which are not listed.
        !holds(None) && !listed.flatten().chain([&" ".to_owned()]).any(|value| holds(Some(value)))
    })
}

fn is_empty_network_peer(peer: &NetworkPeer) -> bool {
    match peer {
        NetworkPeer::Pods { namespaces, pods } => {
            namespaces.iter().chain([pods]).any(is_contradictory)
        }
        NetworkPeer::IpBlock(block) => {
            let cidrs = block.except.iter().copied().chain([block.cidr]);
            let regions = Regions::new(block.cidr.family(), cidrs);
            let own = regions.0.iter().find(|region| region.cidr == block.cidr);
            block.except.contains(&block.cidr)
                || own.is_some_and(|region| region.example(&BTreeSet::new()).is_none())
        }
        NetworkPeer::Tenant(_) | NetworkPeer::DomainNames(_) => false,
    }
}

fn is_empty_cluster_peer(peer: &ClusterPeer) -> bool {
    match peer {
        ClusterPeer::Pods { namespaces, pods } => {
            is_contradictory(namespaces) || is_contradictory(pods)
        }
        ClusterPeer::RelatedNamespaces { labels, pods, .. } => {
            labels.is_empty() || is_contradictory(pods)
        }
        ClusterPeer::Nodes(nodes) => is_contradictory(nodes),
        ClusterPeer::Tenant(_) | ClusterPeer::Networks(_) | ClusterPeer::DomainNames(_) => false,
    }
}

/// The peers that a namespaced policy lists in this rule.
pub(super) fn listed_peers<'a>(
    rule: &RuleOrigin,
    cluster: &'a Cluster,
) -> Option<&'a OneOf<NetworkPeer>> {
    let RuleName::Listed { index, .. } = rule.rule else { return None };
    Some(&Contents::of(cluster.get(&rule.policy)?, rule.side).network_rules.get(index)?.peers)
}

/// Whether a rule's peers are addresses or tenants, which come and go with no manifest of a pod.
pub(super) fn has_moving_peers(rule: &RuleOrigin, cluster: &Cluster) -> bool {
    let (RuleName::Listed { index, .. }, Some(policy)) = (&rule.rule, cluster.get(&rule.policy))
    else {
        return true;
    };
    let contents = Contents::of(policy, rule.side);
    let mut cluster_peers =
        contents.cluster_rules.get(*index).into_iter().flat_map(|rule| &rule.peers);
    let mut network_peers = listed_peers(rule, cluster).into_iter().flat_map(OneOf::listed);
    contents.compares_tenants
        || cluster_peers.any(|peer| match peer {
            ClusterPeer::Pods { .. } => false,
            ClusterPeer::RelatedNamespaces { .. }
            | ClusterPeer::Tenant(_)
            | ClusterPeer::Nodes(_)
            | ClusterPeer::Networks(_)
            | ClusterPeer::DomainNames(_) => true,
        })
        || network_peers.any(|peer| match peer {
            NetworkPeer::Pods { .. } => false,
            NetworkPeer::IpBlock(_) | NetworkPeer::Tenant(_) | NetworkPeer::DomainNames(_) => true,
        })
}
