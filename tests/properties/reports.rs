//! These tests check `graph`, `diff` and the lints against brute force. That asks the evaluator
//! about every pair of boundary addresses.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use proptest::{prop_assert, prop_assert_eq};
use tenantflow::analyze::End;
use tenantflow::analyze::diff::{self, Decider};
use tenantflow::analyze::graph::{Graph, Level};
use tenantflow::analyze::lint::{self, Lint};
use tenantflow::model::evaluate::{Connection, Evaluator, Service, SideVerdict};
use tenantflow::model::read::Manifests;
use tenantflow::model::{Cluster, DEFAULT_NETWORK, Family, Object, Side};
use tenantflow_testkit::generate::{self, Boundaries, NODES, Random, unscheduled};

use crate::runner::for_all;

/// Each connection on a few of the services that has a pod at one end, with its ends. The last cluster
/// names those.
fn connections(clusters: &[&Cluster], rng: &mut Random) -> Vec<([End; 2], Connection)> {
    let cluster = clusters[clusters.len() - 1];
    let boundaries =
        Vec::from_iter(clusters.iter().map(|cluster| Boundaries::new(cluster, NODES[0])));
    let evaluator = Evaluator::new(cluster);
    let services = Vec::from_iter(boundaries.iter().flat_map(Boundaries::services));
    let services = BTreeSet::from_iter(rng.several(4, 4, |rng| rng.pick(&services)));
    let ends =
        clusters.iter().flat_map(|cluster| Graph::new(cluster, Level::Workload).ends().to_vec());
    let ranges = BTreeSet::from_iter(
        ends.filter_map(|end| if let End::Range(cidr) = end { Some(cidr) } else { None }),
    );
    let nodes = Vec::from_iter(
        cluster
            .nodes()
            .flat_map(|node| &node.addresses)
            .chain(cluster.gateways().flat_map(|gateway| &gateway.addresses)),
    );
    let mut all = Vec::new();
    for (network, family) in BTreeSet::from_iter(
        evaluator.held().iter().map(|&(network, address, ..)| (network, Family::of(address))),
    ) {
        let end = |address: IpAddr| match evaluator.pod_at(network, address) {
            Some(pod) => End::Workload(pod.namespace.clone(), pod.workload().to_owned()),
            None if network == DEFAULT_NETWORK && nodes.contains(&&address) => End::Nodes,
            None => ranges
                .iter()
                .rfind(|range| range.contains(address))
                .map_or(End::Outside, |&range| End::Range(range)),
        };
        let addresses = BTreeSet::from_iter(
            boundaries.iter().flat_map(|boundaries| boundaries.addresses(family)).copied(),
        );
        for (&client, &server) in
            addresses.iter().flat_map(|client| addresses.iter().map(move |server| (client, server)))
        {
            if evaluator.pod_at(network, client) != evaluator.pod_at(network, server) {
                all.extend(services.iter().map(|&service| {
                    (
                        [end(client), end(server)],
                        Connection::new(client, server, service).on(network),
                    )
                }));
            }
        }
    }
    all
}

#[test]
fn the_graph_is_what_brute_force_finds() {
    let tally = for_all(25, |case, tally| {
        // Reports leave out that a node reaches its own pods.
        let cluster = unscheduled(&case.cluster);
        let (evaluator, connections) =
            (Evaluator::new(&cluster), connections(&[&cluster], &mut case.rng()));
        let verdicts = Vec::from_iter(
            connections.iter().map(|(_, connection)| evaluator.evaluate(connection).is_allowed()),
        );
        for level in [Level::Workload, Level::Namespace] {
            let group = |end: &End| {
                let End::Workload(namespace, _) = end else { return end.clone() };
                if level == Level::Namespace {
                    End::Namespace(namespace.clone())
                } else {
                    end.clone()
                }
            };
            let mut cells = BTreeMap::<([End; 2], Service), (bool, bool)>::new();
            for ((ends, connection), allowed) in connections.iter().zip(&verdicts) {
                let (any, every) = cells
                    .entry((ends.each_ref().map(group), connection.service))
                    .or_insert((false, true));
                (*any, *every) = (*any | allowed, *every & allowed);
            }
            let graph = Graph::new(&case.cluster, level);
            let edges =
                BTreeMap::from_iter(graph.edges().map(|edge| ([edge.client, edge.server], edge)));
            for ((ends, service), wanted) in &cells {
                let found = edges.get(&ends.each_ref()).map_or((false, false), |edge| {
                    (edge.any.contains(*service), edge.every.contains(*service))
                });
                prop_assert_eq!(found, *wanted, "{:?} {}", ends, service);
                tally.note(format!("{wanted:?}"));
            }
        }
        Ok(())
    });
    tally.require(100, &["(false, false)", "(true, false)", "(true, true)"]);
}

#[test]
fn the_diff_is_what_brute_force_finds() {
    let tally = for_all(25, |case, tally| {
        let (old, mut rng) = (unscheduled(&case.cluster), case.rng());
        let mut new = old.clone();
        new.extend(rng.several(1, 3, generate::policy));
        new.extend(
            rng.several(0, 6, generate::object)
                .into_iter()
                .filter(|object| matches!(object, Object::Namespace(_))),
        );
        let mut pod = rng.pick(&Vec::from_iter(old.pods())).clone();
        pod.labels.insert("role", "front");
        new.insert(pod);
        prop_assert_eq!(diff::changes(&new, &new), []);

        let (changes, evaluators) = (diff::changes(&old, &new), [&old, &new].map(Evaluator::new));
        let listed = BTreeMap::from_iter(
            changes.iter().map(|change| ((change.opens, [&change.client, &change.server]), change)),
        );
        let (connections, mut changed) = (connections(&[&old, &new], &mut rng), BTreeSet::new());
        for (ends, connection) in &connections {
            let [was, is] = evaluators.each_ref().map(|evaluator| evaluator.evaluate(connection));
            if was.is_allowed() == is.is_allowed() {
                continue;
            }
            changed.insert((is.is_allowed(), ends, connection.service));
            let change = listed.get(&(is.is_allowed(), ends.each_ref()));
            let decider = |side: &SideVerdict| {
                side.decided_by()
                    .first()
                    .map_or(Decider::Default, |rule| Decider::Rule(rule.clone().into()))
            };
            for side in Side::ALL
                .into_iter()
                .filter(|&side| was.side(side).is_allowed() != is.side(side).is_allowed())
            {
                let mut causes = change.iter().flat_map(|change| &change.causes).filter(|cause| {
                    cause.side == side && cause.services.contains(connection.service)
                });
                prop_assert!(
                    causes.any(|cause| (&cause.old, &cause.new)
                        == (&decider(was.side(side)), &decider(is.side(side)))),
                    "{} {:?}",
                    connection,
                    change
                );
            }
            tally.note(if is.is_allowed() { "opens" } else { "closes" });
        }
        for ((ends, connection), opens) in
            connections.iter().flat_map(|entry| [(entry, false), (entry, true)])
        {
            let is_listed = listed
                .get(&(opens, ends.each_ref()))
                .is_some_and(|change| change.services.contains(connection.service));
            prop_assert_eq!(
                is_listed,
                changed.contains(&(opens, ends, connection.service)),
                "{:?} {}",
                ends,
                connection
            );
        }
        Ok(())
    });
    tally.require(100, &["opens", "closes"]);
}

#[test]
fn no_rule_that_decides_is_called_shadowed_or_empty() {
    let tally = for_all(80, |case, tally| {
        let mut manifests = Manifests::default();
        manifests.cluster = case.cluster.clone();
        let findings = lint::findings(&manifests, Lint::ALL);
        for finding in &findings {
            tally.note(finding.lint.code().as_str());
        }
        let evaluator = Evaluator::new(&case.cluster);
        for verdict in case.connections(100).iter().map(|connection| evaluator.evaluate(connection))
        {
            let steps = Side::ALL.into_iter().flat_map(|side| verdict.side(side).steps());
            for rule in steps.flat_map(|step| step.outcome.rules()) {
                let mut accused = findings
                    .iter()
                    .filter(|finding| {
                        [Lint::Shadowed, Lint::MatchesNothing].contains(&finding.lint)
                    })
                    .map(|finding| &finding.diagnostic);
                let names = |message: &str| {
                    ["never", "matches no"].iter().any(|phrase| {
                        message.starts_with(&format!("{} {} {phrase}", rule.side, rule.rule))
                    })
                };
                let wrong = accused.find(|diagnostic| {
                    diagnostic.object.as_ref() == Some(&rule.policy) && names(&diagnostic.message)
                });
                prop_assert!(wrong.is_none(), "{:?}", wrong);
            }
        }
        Ok(())
    });
    // Generated clusters have no Services.
    let expected = Lint::ALL.iter().filter(|&&lint| lint != Lint::ClusterIp);
    tally.require(3, &Vec::from_iter(expected.map(|lint| lint.code().as_str())));
}
