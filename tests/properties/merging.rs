//! Large namespaces have their rules merged, and equal rules share a conjunction. These tests give
//! every namespace the same policies and enough price for that, and then change them.

use std::collections::BTreeSet;

use proptest::{prop_assert, prop_assert_eq};
use tenantflow::analyze::verify;
use tenantflow::compile::flow::Field;
use tenantflow::compile::{Change, Compiler};
use tenantflow::model::OneOf::{Any, Only};
use tenantflow::model::{
    Cluster, NetworkPolicy, NetworkRule, Object, PortMatch, PortRange, Protocol, RuleName,
    Selector, Side,
};
use tenantflow_testkit::generate::{self, Random};

use crate::runner::for_all;

/// Each of the cluster's NetworkPolicies in each namespace, with its rules again on some ranges.
fn copies(cluster: &Cluster, rng: &mut Random) -> Vec<Object> {
    let namespaces = BTreeSet::from_iter(cluster.pods().map(|pod| &pod.namespace));
    let mut copies = Vec::new();
    for policy in cluster.network_policies() {
        let mut policy = policy.clone();
        for rules in [&mut policy.ingress, &mut policy.egress].into_iter().flatten() {
            for mut rule in rules.clone() {
                let range = PortRange::new(rng.pick(&[79, 1001]), 1999).unwrap();
                rule.ports = Only(vec![PortMatch::Range(Protocol::Tcp, range)]);
                rules.push(rule);
            }
        }
        for &namespace in &namespaces {
            let mut copy = policy.clone();
            copy.namespace.clone_from(namespace);
            copies.push(copy.into());
        }
    }
    copies
}

/// A policy that makes its namespace large. If it has a local pod, its tenant is large too.
fn ballast(namespace: &str, has_pods: bool) -> Object {
    let pods = if has_pods { Selector::all() } else { Selector::matching([("no", "pod")]) };
    let port = |port: u16| Only(vec![PortMatch::Range(Protocol::Sctp, (20_000 + port).into())]);
    let rules = (0..520).map(|index| NetworkRule::new(Any, port(index)));
    NetworkPolicy::new(namespace, "ballast", pods)
        .isolating(Side::Ingress, Vec::from_iter(rules))
        .into()
}

#[test]
fn merged_and_shared_rules_are_the_policy_after_any_changes() {
    let tally = for_all(16, |case, tally| {
        let rng = &mut case.rng();
        let Some(mut live) = generate::compile(&case.cluster, &case.config) else { return Ok(()) };
        let namespaces = Vec::from_iter(case.cluster.pods().map(|pod| pod.namespace.clone()));
        let mut objects = copies(&case.cluster, rng);
        objects.extend(namespaces.iter().map(|namespace| ballast(namespace, false)));
        let mut table = live.flows().clone();
        let mut changes = Vec::from_iter(objects.iter().cloned().map(Change::Put));
        objects.extend(namespaces.iter().map(|namespace| ballast(namespace, true)));
        objects.extend(case.cluster.pods().cloned().map(Object::from));
        for _ in 0..if objects.is_empty() { 0 } else { 4 } {
            table.apply(&live.apply(changes).delta);
            let fresh = Compiler::new(live.cluster().clone(), case.config.clone())?;
            prop_assert_eq!(table.delta_to(fresh.flows()), Default::default());
            let proof = verify::verify(live.cluster(), &case.config, &table);
            prop_assert!(proof.is_ok(), "{:#?}", proof);

            let mut rules = table.unordered().filter_map(|flow| live.rule(flow.cookie()));
            tally.note_if(rules.any(|rule| rule.rule == RuleName::Merged), "merged");
            let ids = table.unordered().filter_map(|flow| flow.key().matches().term(Field::ConjId));
            let ids = Vec::from_iter(ids.map(|term| term.value));
            tally.note_if(BTreeSet::from_iter(&ids).len() < ids.len(), "shared");
            changes = rng.several(3, 6, |rng| {
                let object = rng.pick(&objects);
                if rng.pick(&[true, false]) { Change::Remove(object.key()) } else { object.into() }
            });
        }
        Ok(())
    });
    tally.require(4, &["merged", "shared"]);
}
