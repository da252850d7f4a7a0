//! `explain` and `test` judge one connection for all that are alike. This checks that against judging each.

use std::collections::{BTreeMap, BTreeSet};

use proptest::prop_assert_eq;
use tenantflow::model::evaluate::{Connection, Evaluator};
use tenantflow::model::{Pod, Side};
use tenantflow_testkit::generate::{Boundaries, NODES};

use crate::runner::for_all;

#[test]
fn alike_connections_have_one_verdict_and_all_are_counted() {
    let tally = for_all(150, |case, tally| {
        // All pods of a namespace are one workload, however they differ.
        let mut cluster = case.cluster.clone();
        let replica = |pod: &Pod| {
            let mut pod = pod.clone();
            pod.controller = Some("all".into());
            pod
        };
        cluster.extend(case.cluster.pods().map(replica));
        let workloads =
            BTreeSet::from_iter(cluster.pods().map(|pod| format!("{}/all", pod.namespace)));
        let evaluator = Evaluator::new(&cluster);
        let outcome = |connection: &Connection| {
            let verdict = evaluator.evaluate(connection);
            format!(
                "{:?}",
                Side::ALL.map(|side| (verdict.side(side).is_allowed(), verdict.side(side).steps()))
            )
        };
        let services = Vec::from_iter(Boundaries::new(&cluster, NODES[0]).services());
        let mut rng = case.rng();
        for (client, server) in
            workloads.iter().flat_map(|client| workloads.iter().map(move |server| (client, server)))
        {
            let service = rng.pick(&services);
            let Ok(all) = evaluator.connections(client, server, service) else { continue };
            let mut expected = BTreeMap::<_, usize>::new();
            for connection in &all {
                *expected.entry(outcome(connection)).or_default() += 1;
            }
            let mut found = BTreeMap::new();
            for path in evaluator.paths(client, server, service).unwrap() {
                *found.entry(outcome(&path.connection)).or_default() += path.count;
                tally.note(if path.count > 1 { "merged" } else { "alone" });
            }
            prop_assert_eq!(found, expected, "{} {} {}", client, server, service);
        }
        Ok(())
    });
    tally.require(100, &["merged", "alone"]);
}
