//! Rules that never decide, and names that never resolve.

use std::collections::{BTreeMap, BTreeSet};

use fixedbitset::FixedBitSet;
use indexmap::IndexMap;
use tenantflow_evaluate::{Evaluator, Rung};
use tenantflow_model::read::Manifests;
use tenantflow_model::{
    Action, BudgetStatus, Cluster, Kind, Mode, NAME_LABEL, NetworkPeer, Object, OneOf, Operator,
    PortMatch, Requirement, RuleName, RuleOrigin, Side, Tier,
};

use super::{Example, Findings, Lint, Subject};
use crate::reach::{self, Fan};
use crate::services::NONE;

/// What is known of one rule, across the pods that it governs.
#[derive(Default)]
struct Record {
    has_peer: bool,
    decides: bool,
    /// An earlier rule that takes some of what it matches. One that disagrees with it, if any does.
    shadow: Option<(RuleOrigin, Example, bool)>,
    /// Whether each named port resolves, once it has had a pod to resolve on.
    ports: BTreeMap<String, bool>,
}

#[derive(Default)]
pub(super) struct Usage {
    rules: IndexMap<RuleOrigin, Record, foldhash::fast::RandomState>,
}

impl Usage {
    pub fn add(&mut self, subject: &mut Subject) {
        let Some(pod) = subject.lanes.pod(subject.lane) else { return };
        let (rungs, mut open) = (&subject.ladder.rungs, BTreeMap::new());
        for (index, rung) in rungs.iter().enumerate() {
            if !matches!(rung.origin.rule, RuleName::Listed { .. }) {
                continue;
            }
            let entry = self.rules.entry(rung.origin.clone());
            let (number, record, peers) =
                (entry.index(), entry.or_default(), subject.lanes.peers(rung));
            record.has_peer |= !peers.is_clear();
            for port in rung.ports.listed() {
                let PortMatch::Named(only, name) = port else { continue };
                let servers: Box<dyn Iterator<Item = _>> = match subject.side {
                    Side::Egress => Box::new(peers.ones().filter_map(|it| subject.lanes.pod(it))),
                    Side::Ingress => Box::new([pod].into_iter()),
                };
                for server in servers {
                    let resolves = record.ports.entry(name.clone()).or_default();
                    *resolves = *resolves || !reach::resolve(server, *only, name).is_empty();
                    if *resolves {
                        break;
                    }
                }
            }
            open.extend((!record.decides).then_some((index, number)));
        }
        let (mut lanes, terms) = (
            FixedBitSet::with_capacity(subject.others.len()),
            subject.ladder.terms.iter().filter(|it| open.contains_key(&it.rung)),
        );
        terms.clone().for_each(|it| lanes.union_with(&it.peers));
        lanes.intersect_with(&subject.others);
        let fan = Fan::new(&subject.ladder, &lanes, subject.catalog);
        fan.used()
            .filter_map(|it| open.get(&it))
            .for_each(|&number| self.rules[number].decides = true);

        for term in terms {
            let (own, record) = (&rungs[term.rung], &mut self.rules[open[&term.rung]]);
            for peer in term.peers.intersection(&lanes) {
                if record.decides || record.shadow.as_ref().is_some_and(|it| it.2) {
                    break;
                }
                for (earlier, taken) in fan.hits(peer).filter(|it| it.0 < term.rung) {
                    let (earlier, services): (&Rung, _) =
                        (&rungs[earlier], subject.catalog.and(taken, term.services));
                    if services == NONE
                        || earlier.action == Action::Pass && earlier.origin.tier != own.origin.tier
                    {
                        continue;
                    }
                    // A namespace's rules have no order that matters.
                    record.decides |= own.origin.policy.namespace.is_some()
                        && earlier.origin.tier == own.origin.tier;
                    let disagrees = earlier.action != own.action;
                    if record.shadow.as_ref().is_none_or(|it| disagrees && !it.2) {
                        record.shadow = Some((
                            earlier.origin.clone(),
                            subject.example(peer, services),
                            disagrees,
                        ));
                    }
                }
            }
        }
    }

    pub fn report(self, manifests: &Manifests, evaluator: &Evaluator, found: &mut Findings) {
        let cluster = &manifests.cluster;
        let populated = BTreeSet::from_iter(
            evaluator
                .held()
                .into_iter()
                .filter(|it| it.2.source.0.is_some() || !manifests.is_repository)
                .map(|it| it.2.namespace.as_str()),
        );
        for (rule, record) in self.rules {
            // A repository may lack the other namespaces.
            let is_complete = !manifests.is_repository || is_confined(&rule, cluster, &populated);
            if let Some((earlier, example, disagrees)) = record.shadow.filter(|_| !record.decides) {
                // To repeat what the platform has decided does a namespace no harm.
                if disagrees || [Tier::Admin, Tier::Baseline].contains(&rule.tier) {
                    found.add_rule(Lint::Shadowed, &rule, format!("never decides, as earlier rules take all that it matches, such as {earlier}"), Some(example));
                }
            } else if !record.has_peer
                && is_complete
                && !super::empty::has_moving_peers(&rule, cluster)
            {
                found.add_rule(Lint::MatchesNothing, &rule, super::empty::NO_PEER, None);
            }
            for (name, _) in record
                .ports
                .iter()
                .filter(|it| !it.1 && (is_complete || rule.side == Side::Ingress))
            {
                found.add_rule(
                    Lint::UnresolvedPort,
                    &rule,
                    format!("names the port {name:?}, which none of its servers has"),
                    None,
                );
            }
        }
        super::empty::contradictions(cluster, found);

        let accounts = cluster.accounts();
        let within = accounts.iter().filter(|it| {
            it.status() != BudgetStatus::Over && populated.contains(it.namespace.as_str())
        });
        let delegated = within.flat_map(|it| it.charges()).filter_map(|it| cluster.get(it.0));
        let platforms = cluster
            .objects()
            .filter(|it| matches!(it, Object::ClusterPolicy(_)) && !manifests.is_repository);
        for policy in delegated
            .chain(platforms)
            .filter(|it| it.mode() == Mode::Enforce && it.kind() != Kind::TrafficTarget)
        {
            if !evaluator.governs_any(policy) {
                found.add(
                    Lint::MatchesNothing,
                    (&policy.key(), policy.source()),
                    super::empty::NO_SUBJECT.to_owned(),
                    None,
                );
            }
        }
    }
}

/// Whether all a rule's peers are pods of its own namespace, or of others that it names and that have pods.
fn is_confined(rule: &RuleOrigin, cluster: &Cluster, populated: &BTreeSet<&str>) -> bool {
    let names_those = |it: &Requirement| {
        it.key == NAME_LABEL
            && matches!(&it.operator, Operator::In(names) if names.iter().all(|it| populated.contains(it.as_str())))
    };
    let is_known = |peer: &NetworkPeer| matches!(peer, NetworkPeer::Pods { namespaces, .. } if namespaces.as_ref().is_none_or(|it| it.requirements().iter().any(names_those)));
    matches!(super::empty::network_rule(rule, cluster).map(|it| &it.peers), Some(OneOf::Only(peers)) if peers.iter().all(is_known))
}
