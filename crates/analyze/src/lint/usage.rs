//! These lints find rules that never decide, policies that govern no pod, and ports that never resolve.
//!
//! A rule is reported only after all the pods that it governs have been looked at, so one that decides
//! for any of them never is.

use std::collections::{BTreeMap, BTreeSet};

use fixedbitset::FixedBitSet;
use indexmap::IndexMap;
use tenantflow_cluster::read::Manifests;
use tenantflow_cluster::{
    BudgetStatus, Cluster, ClusterPeer, Kind, NAME_LABEL, NetworkPeer, Object, OneOf, Operator,
    PortMatch, Requirement, RuleName, RuleOrigin, Selector, Side,
};
use tenantflow_evaluate::{Evaluator, Rule, port_ranges};

use super::empty::{NO_PEER, NO_SUBJECT, has_moving_peers, is_enforced, listed_peers};
use super::{Example, Findings, Lint, Subject};
use crate::contents::Contents;
use crate::reach::Decisions;
use crate::services::NONE;

/// What is known of one rule, across the pods that it governs.
#[derive(Default)]
struct Record {
    has_peer: bool,
    decides: bool,
    shadow: Option<Shadow>,
    /// Whether each named port resolves, once it has had a pod to resolve on.
    ports: BTreeMap<String, bool>,
}

/// An earlier rule that takes some of what a rule matches. One that disagrees with it is preferred.
struct Shadow {
    earlier: RuleOrigin,
    example: Example,
    disagrees: bool,
}

#[derive(Default)]
pub(super) struct Usage<'a> {
    records: IndexMap<&'a RuleOrigin, Record, foldhash::fast::RandomState>,
}

impl<'a> Usage<'a> {
    pub fn add(&mut self, subject: &mut Subject<'_, 'a>) {
        // The subject's rules that have not been seen to decide, each with the index of its record.
        let mut undecided = BTreeMap::new();
        for (index, &rule) in subject.rules.rules.iter().enumerate() {
            let RuleName::Listed { .. } = rule.origin.rule else { continue };
            let entry = self.records.entry(&rule.origin);
            let number = entry.index();
            let record = entry.or_default();
            let peers = subject.endpoints.peers_of(rule, subject.pod);
            record.has_peer |= !peers.is_clear();
            record.resolve_ports(rule, &peers, subject);
            undecided.extend((!record.decides).then_some((index, number)));
        }
        let side = &subject.rules;
        let terms = side.terms.iter().filter(|term| undecided.contains_key(&term.rule));
        let mut peers = FixedBitSet::with_capacity(subject.others.len());
        for term in terms.clone() {
            peers.union_with(&term.peers);
        }
        peers.intersect_with(&subject.others);
        let decisions = Decisions::new(side, &peers, subject.sets);
        for &number in decisions.used_rules().filter_map(|rule| undecided.get(&rule)) {
            self.records[number].decides = true;
        }

        for term in terms {
            let own = side.rules[term.rule];
            let record = &mut self.records[undecided[&term.rule]];
            for peer in term.peers.intersection(&peers) {
                if record.decides || record.shadow.as_ref().is_some_and(|known| known.disagrees) {
                    break;
                }
                for (index, taken) in decisions.hits(peer).filter(|&(index, _)| index < term.rule) {
                    let earlier = side.rules[index];
                    let services = subject.sets.and(taken, term.services);
                    let same_tier = earlier.origin.tier == own.origin.tier;
                    if services == NONE || !side.is_final(index) && !same_tier {
                        continue;
                    }
                    // A namespace's rules have no order that matters.
                    record.decides |= own.origin.policy.namespace.is_some() && same_tier;
                    let disagrees = earlier.action != own.action;
                    if record.shadow.as_ref().is_none_or(|known| disagrees && !known.disagrees) {
                        let earlier = earlier.origin.clone();
                        let example = subject.example(peer, services);
                        record.shadow = Some(Shadow { earlier, example, disagrees });
                    }
                }
            }
        }
    }

    pub fn report(self, manifests: &Manifests, populated: &BTreeSet<&str>, found: &mut Findings) {
        let cluster = &manifests.cluster;
        for (rule, record) in self.records {
            // A repository may lack the other namespaces.
            let is_complete = !manifests.is_repository || is_confined(rule, cluster, populated);
            if let Some(Shadow { earlier, example, disagrees }) = record.shadow
                && !record.decides
            {
                // To repeat what the platform has decided does a namespace no harm.
                if disagrees || rule.policy.namespace.is_none() {
                    let cause = format!(
                        "never decides, as earlier rules take all that it matches, such as {earlier}"
                    );
                    found.add_rule(Lint::Shadowed, rule, &cause, Some(example));
                }
            } else if !record.has_peer
                && is_complete
                && !has_moving_peers(rule, cluster)
                && !has_operators_peers(rule, manifests)
            {
                found.add_rule(Lint::MatchesNothing, rule, NO_PEER, None);
            }
            for (name, resolves) in record.ports {
                if !resolves && (is_complete || rule.side == Side::Ingress) {
                    let cause = format!("names the port {name:?}, which none of its servers has");
                    found.add_rule(Lint::UnresolvedPort, rule, &cause, None);
                }
            }
        }
    }
}

impl Record {
    fn resolve_ports(&mut self, rule: &Rule, peers: &FixedBitSet, subject: &Subject) {
        for port in rule.ports.listed() {
            let name = match port {
                PortMatch::Named(_, name) => name,
                PortMatch::Range(..) | PortMatch::Icmp(_) => continue,
            };
            let servers: &mut dyn Iterator<Item = _> = match subject.side {
                Side::Egress => &mut peers.ones().filter_map(|peer| subject.endpoints.pod(peer)),
                Side::Ingress => &mut [subject.pod].into_iter(),
            };
            for server in servers {
                let resolves = self.ports.entry(name.clone()).or_default();
                *resolves |= port_ranges(port, Some(server)).next().is_some();
                if *resolves {
                    break;
                }
            }
        }
    }
}

/// The namespaces that have pods. The resolver that is assumed for a repository does not count.
pub(super) fn populated_namespaces<'a>(
    manifests: &Manifests,
    evaluator: &Evaluator<'a>,
) -> BTreeSet<&'a str> {
    let pods = evaluator.held().into_iter().map(|(.., pod)| pod);
    let real = pods.filter(|pod| pod.source.0.is_some() || !manifests.is_repository);
    real.map(|pod| pod.namespace.as_str()).collect()
}

pub(super) fn policies_without_pods<'a>(
    manifests: &'a Manifests,
    evaluator: &Evaluator<'a>,
    populated: &BTreeSet<&str>,
    found: &mut Findings,
) {
    let cluster = &manifests.cluster;
    let accounts = cluster.accounts();
    let within = accounts.iter().filter(|account| {
        account.status() != BudgetStatus::Over && populated.contains(account.namespace.as_str())
    });
    let charges = within.flat_map(|account| account.charges());
    let namespaced = charges.filter_map(|(key, _)| cluster.get(key));
    let platform = cluster.objects().filter(|object| matches!(object, Object::ClusterPolicy(_)));
    for policy in namespaced.chain(platform.filter(|_| !manifests.is_repository)) {
        if is_enforced(policy)
            && policy.kind() != Kind::TrafficTarget
            && !evaluator.governs_any(policy)
            && !Contents::of(policy, Side::Ingress).pods.is_some_and(|pods| {
                is_for_operator(pods, policy.key().namespace.as_deref(), manifests)
            })
        {
            found.add(Lint::MatchesNothing, &policy.key(), policy.source(), NO_SUBJECT);
        }
    }
}

/// Whether `pods` seems to select what an operator makes from a custom resource, in this namespace or in any.
fn is_for_operator(pods: &Selector, namespace: Option<&str>, manifests: &Manifests) -> bool {
    manifests.custom_resources.iter().any(|resource| {
        namespace.is_none_or(|namespace| namespace == resource.namespace)
            && resource.is_named_by(pods)
    })
}

/// Whether one of a rule's peers is such a selector.
fn has_operators_peers(rule: &RuleOrigin, manifests: &Manifests) -> bool {
    let RuleName::Listed { index, .. } = rule.rule else { return false };
    let Some(policy) = manifests.cluster.get(&rule.policy) else { return false };
    let Contents { network_rules, cluster_rules, .. } = Contents::of(policy, rule.side);
    let mut network_peers =
        network_rules.get(index).into_iter().flat_map(|rule| rule.peers.listed());
    let mut cluster_peers = cluster_rules.get(index).into_iter().flat_map(|rule| &rule.peers);
    network_peers.any(|peer| match peer {
        NetworkPeer::Pods { namespaces, pods } => {
            let own = rule.policy.namespace.as_deref().filter(|_| namespaces.is_none());
            is_for_operator(pods, own, manifests)
        }
        NetworkPeer::IpBlock(_) | NetworkPeer::Tenant(_) | NetworkPeer::DomainNames(_) => false,
    }) || cluster_peers.any(|peer| match peer {
        ClusterPeer::Pods { pods, .. } | ClusterPeer::RelatedNamespaces { pods, .. } => {
            is_for_operator(pods, None, manifests)
        }
        ClusterPeer::Tenant(_)
        | ClusterPeer::Nodes(_)
        | ClusterPeer::Networks(_)
        | ClusterPeer::DomainNames(_) => false,
    })
}

/// Whether all a rule's peers are pods of its own namespace, or of others that it names and that have pods.
fn is_confined(rule: &RuleOrigin, cluster: &Cluster, populated: &BTreeSet<&str>) -> bool {
    let names_populated = |Requirement { key, operator, .. }: &Requirement| match operator {
        Operator::In(names) => {
            key == NAME_LABEL && names.iter().all(|name| populated.contains(&**name))
        }
        Operator::NotIn(_) | Operator::Exists | Operator::DoesNotExist => false,
    };
    let Some(OneOf::Only(peers)) = listed_peers(rule, cluster) else { return false };
    peers.iter().all(|peer| match peer {
        NetworkPeer::Pods { namespaces: None, .. } => true,
        NetworkPeer::Pods { namespaces: Some(selector), .. } => {
            selector.requirements().iter().any(names_populated)
        }
        NetworkPeer::IpBlock(_) | NetworkPeer::Tenant(_) | NetworkPeer::DomainNames(_) => false,
    })
}
