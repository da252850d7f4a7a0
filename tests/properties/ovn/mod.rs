//! The plan for OVN must give the evaluator's verdicts, with ACL tiers and without. Its deltas must
//! add up to a fresh plan.

mod acls;
mod pods;
mod size;

use proptest::{prop_assert, prop_assert_eq};
use tenantflow::compile::Change;
use tenantflow::compile::ovn::{Plan, Planner, Row, Settings, Table};
use tenantflow::model::evaluate::{Connection, Evaluator, Outcome, Service};
use tenantflow::model::{DEFAULT_NETWORK, Object, RuleName, Side};
use tenantflow_testkit::generate::{self, Random};

use crate::incremental::change;
use crate::runner::for_all;
use acls::Packet;

fn settings(rng: &mut Random) -> Settings {
    let mut settings = Settings::default();
    settings.tiers = rng.pick(&[1..=3, 0..=0]);
    settings.log_rate = rng.one_in(4).then_some(10);
    settings.attachment_name = "{network}_{namespace}_{pod}".to_owned();
    settings
}

#[test]
fn each_side_has_the_verdict_of_the_evaluator() {
    let tally = for_all(250, |case, tally| {
        let (settings, evaluator) = (settings(&mut case.rng()), Evaluator::new(&case.cluster));
        let mode = if settings.tiers.len() > 1 { "tiers" } else { "flat" };
        let planner = Planner::new(case.cluster.clone(), settings)?;
        for connection in &case.connections(30) {
            let verdict = evaluator.evaluate(connection);
            let pods = [connection.client, connection.server]
                .map(|address| evaluator.pod_at(&connection.network, address));
            for (side, pod) in Side::ALL.into_iter().zip(pods).filter(|_| pods[0] != pods[1]) {
                let Some(pod) = pod else { continue };
                let network =
                    Some(&connection.network).filter(|network| *network != DEFAULT_NETWORK);
                let port = format!(
                    "{}{}_{}",
                    network.map_or(String::new(), |network| format!("{network}_")),
                    pod.namespace,
                    pod.name
                );
                let (packet, verdict) = (
                    Packet { plan: planner.plan(), connection, side, port: &port },
                    verdict.side(side),
                );
                prop_assert_eq!(
                    packet.is_allowed(),
                    verdict.is_allowed(),
                    "{} {} {}: {:?}",
                    mode,
                    side,
                    connection,
                    verdict
                );
                let passed = verdict
                    .steps()
                    .first()
                    .is_some_and(|step| matches!(step.outcome, Outcome::Pass(_)));
                let by_tenancy = verdict
                    .decided_by()
                    .iter()
                    .any(|rule| matches!(rule.rule, RuleName::Tenancy(_)));
                tally.note_if(passed, &format!("{mode}: passed, then {}", verdict.is_allowed()));
                tally.note_if(by_tenancy, &format!("{mode}: tenancy, {}", verdict.is_allowed()));
            }
        }
        Ok(())
    });
    for mode in ["tiers", "flat"] {
        let situations =
            ["passed, then true", "passed, then false", "tenancy, true", "tenancy, false"];
        for situation in situations {
            tally.require(15, &[&format!("{mode}: {situation}")]);
        }
    }
}

#[test]
fn a_hairpin_has_the_verdict_of_the_evaluator() {
    let tally = for_all(100, |case, tally| {
        let evaluator = Evaluator::new(&case.cluster);
        let planner = Planner::new(case.cluster.clone(), settings(&mut case.rng()))?;
        for sample in case.connections(20).iter().filter(|sample| sample.network == DEFAULT_NETWORK)
        {
            let Some(pod) = evaluator.pod_at(DEFAULT_NETWORK, sample.server) else { continue };
            // A Service has no other protocols.
            let Service::Port(..) = sample.service else { continue };
            let connection =
                &Connection::new(sample.server, sample.server, sample.service).through_service();
            // OVN runs only ingress ACLs on it.
            let (plan, port) = (planner.plan(), &format!("{}_{}", pod.namespace, pod.name));
            let is_allowed = Packet { plan, connection, side: Side::Ingress, port }.is_allowed();
            let verdict = evaluator.evaluate(connection);
            prop_assert_eq!(is_allowed, verdict.is_allowed(), "{}: {:?}", connection, verdict);
            tally.note(if is_allowed { "allowed" } else { "denied" });
        }
        Ok(())
    });
    tally.require(30, &["allowed", "denied"]);
}

#[test]
fn deltas_add_up_to_a_fresh_plan() {
    let tally = for_all(30, |case, tally| {
        let (mut rng, mut database) = (case.rng(), Plan::default());
        let settings = settings(&mut rng);
        let mut live = Planner::new(case.cluster.clone(), settings.clone())?;
        database.apply(&database.delta_to(live.plan()));
        for _ in 0..6 {
            let update = live.apply(rng.several(1, 3, |rng| change(rng, &case.cluster)));
            database.apply(&update.delta);
            prop_assert!(
                &database == Planner::new(live.cluster().clone(), settings.clone())?.plan()
            );
            tally.note_if(!update.delta.is_empty(), "a change");
        }
        Ok(())
    });
    tally.require(50, &["a change"]);
}

#[test]
fn a_pod_changes_only_sets_and_groups() {
    let tally = for_all(60, |case, tally| {
        let mut rng = case.rng();
        let mut live = Planner::new(case.cluster.clone(), settings(&mut rng))?;
        let Some(sibling) = case.cluster.pods().next() else { return Ok(()) };
        let mut pod = sibling.clone().running(generate::NODES[0], [[10, 0, 1, 250].into()]);
        // A port's name that has a new number is the exception.
        (pod.name, pod.ports) = ("new".to_owned(), Vec::new());
        let relabelled = pod.clone().with_labels([("app", rng.pick(&["web", "db"]))]);
        let key = Object::from(pod.clone()).key();
        for change in [pod.into(), relabelled.into(), Change::Remove(key)] {
            let before = live.plan().clone();
            let delta = live.apply([change]).delta;
            // So is a pod that is the first, or the last, at both ends of a rule that denies.
            let is_of_hairpin =
                |row: &Row| format!("{:?}", row.get("external_ids")).contains("hairpin");
            let mut deleted = delta.delete.iter().filter_map(|key| before.get(key));
            prop_assert!(deleted.all(is_of_hairpin));
            for (key, row) in delta.put.iter().filter(|(_, row)| !is_of_hairpin(row)) {
                prop_assert!(
                    [Table::AddressSet, Table::PortGroup].contains(&key.table),
                    "{:?}",
                    row
                );
                tally.note(key.table.name());
            }
            delta.mutate.iter().for_each(|mutation| tally.note(mutation.key.table.name()));
        }
        Ok(())
    });
    tally.require(50, &["Address_Set", "Port_Group"]);
}
