//! A namespace must be able to hurt only itself. These tests add, break and suspend its policies,
//! and check that no other namespace's side changes.

use proptest::{prop_assert, prop_assert_eq};
use tenantflow::compile::flow::Delta;
use tenantflow::model::evaluate::{Evaluator, Outcome, SideVerdict};
use tenantflow::model::{
    AllowPolicy, Cluster, FlowBudget, NetworkPeer, Object, OneOf, Owner, RuleName, Service, Side,
    Suspension, Tier,
};
use tenantflow_testkit::generate::{self, Random};

use crate::runner::for_all;

fn with(cluster: &Cluster, objects: impl IntoIterator<Item = impl Into<Object>>) -> Cluster {
    let mut cluster = cluster.clone();
    cluster.extend(objects);
    cluster
}

#[test]
fn adding_a_deny_policy_never_allows_a_connection() {
    let tally = for_all(150, |case, tally| {
        let mut added = generate::deny_policy(&mut case.rng());
        added.name = "added".to_owned();
        let after = with(&case.cluster, [added]);
        let connections = case.connections_of(&after, 30);
        let (old, new) = (Evaluator::new(&case.cluster), Evaluator::new(&after));
        for connection in &connections {
            let [was, is] =
                [&old, &new].map(|evaluator| evaluator.evaluate(connection).is_allowed());
            prop_assert!(was || !is, "{} is opened", connection);
            tally.note_if(was && !is, "closed");
        }
        case.accepted(&after, &connections).map(drop)
    });
    tally.require(20, &["closed"]);
}

#[test]
fn adding_an_allow_policy_never_denies_a_connection() {
    let tally = for_all(200, |case, tally| {
        let (mut before, mut rng) = (case.cluster.clone(), case.rng());
        // Going over a budget is the one way in which it could.
        before.insert(FlowBudget::default());
        let added = (0..8).map(|number| {
            let mut policy = generate::allow_policy(&mut rng);
            policy.name = format!("added-{number}");
            policy
        });
        let after = with(&before, Vec::from_iter(added));
        let connections = case.connections_of(&after, 30);
        let (old, new) = (Evaluator::new(&before), Evaluator::new(&after));
        for connection in &connections {
            let [was, is] = [&old, &new].map(|evaluator| evaluator.evaluate(connection));
            prop_assert!(!was.is_allowed() || is.is_allowed(), "{} is closed", connection);
            tally.note_if(!was.is_allowed() && is.is_allowed(), "opened");
            for origin in Side::ALL.into_iter().flat_map(|side| is.side(side).decided_by()) {
                let policy = after.find::<AllowPolicy>(&origin.policy);
                let (Some(policy), &RuleName::Listed { index, .. }) = (policy, &origin.rule) else {
                    continue;
                };
                let rule = &policy.rules(origin.side)[index];
                tally.note_if(matches!(rule.peers.listed(), [NetworkPeer::Tenant(_)]), "tenant");
                tally.note_if(
                    matches!(rule.peers.listed(), [NetworkPeer::DomainNames(_)]),
                    "domain name",
                );
                tally.note_if(
                    matches!(connection.service, Service::Icmp(_)) && rule.ports != OneOf::Any,
                    "ICMP",
                );
            }
        }
        case.accepted(&after, &connections).map(drop)
    });
    tally.require(20, &["opened", "tenant", "ICMP"]);
    tally.require(2, &["domain name"]);
}

/// Policies of one namespace: few or many, whole or broken.
fn policies_of(rng: &mut Random, namespace: &str) -> Vec<Object> {
    let (most, mut count) = (rng.pick(&[3, 3, 60]), 0);
    rng.several(1, most, |rng| {
        count += 1;
        let (place, broken) = ((namespace.to_owned(), format!("added-{count}")), rng.one_in(4));
        match rng.below(4) {
            0 => {
                let mut policy = generate::network_policy(rng);
                ((policy.namespace, policy.name), policy.unreadable) = (place, broken);
                policy.into()
            }
            1 => {
                let mut policy = generate::deny_policy(rng);
                ((policy.namespace, policy.name), policy.unreadable) = (place, broken);
                policy.into()
            }
            2 => {
                let mut policy = generate::allow_policy(rng);
                ((policy.namespace, policy.name), policy.unreadable) = (place, broken);
                policy.into()
            }
            _ => {
                let mut target = generate::traffic_target(rng);
                ((target.namespace, target.name), target.unreadable) = (place, broken);
                target.into()
            }
        }
    })
}

#[test]
fn no_namespace_changes_an_admin_verdict_or_the_side_of_another() {
    let tally = for_all(120, |case, tally| {
        let mut rng = case.rng();
        let namespace = rng.pick(&Vec::from_iter(case.cluster.pods())).namespace.clone();
        let mut budget = case.cluster.flow_budgets().next().cloned().unwrap_or_default();
        budget.per_namespace = rng.pick(&[FlowBudget::default().per_namespace, 150]);
        // A tenant's own budget is the one way in which its namespaces bear on each other.
        (budget.per_tenant, budget.tenants) = (u64::MAX, Default::default());
        let before = with(&case.cluster, [budget]);
        let after = with(&before, policies_of(&mut rng, &namespace));
        let connections = case.connections_of(&after, 30);
        let (old, new) = (Evaluator::new(&before), Evaluator::new(&after));
        for connection in &connections {
            let (was, is) = (old.evaluate(connection), new.evaluate(connection));
            for (was, is) in Side::ALL.map(|side| (was.side(side), is.side(side))) {
                let SideVerdict::Judged { pod, steps, .. } = was else { continue };
                prop_assert_eq!(&steps[0], &is.steps()[0]);
                let is_admins = matches!(steps[0].outcome, Outcome::Accept(_) | Outcome::Deny(_));
                if is_admins || pod.namespace.as_ref() != Some(&namespace) {
                    prop_assert_eq!(was, is);
                    tally.note(if is_admins { "Admin decides" } else { "another's side" });
                }
                for rule in is
                    .decided_by()
                    .iter()
                    .filter(|rule| [Tier::Deny, Tier::Namespace].contains(&rule.tier))
                {
                    prop_assert_eq!(
                        Some(rule.owner()),
                        pod.namespace.as_deref().map(Owner::Namespace)
                    );
                    tally.note_if(rule.rule == RuleName::OverBudget, "over budget");
                }
                tally.note_if(was.is_allowed() != is.is_allowed(), "its own side changes");
            }
        }
        case.accepted(&after, &connections).map(drop)
    });
    tally.require(20, &["Admin decides", "another's side", "over budget", "its own side changes"]);
}

#[test]
fn suspending_equals_removing() {
    let tally = for_all(100, |case, tally| {
        let policies =
            Vec::from_iter(case.cluster.objects().filter(|object| object.kind().is_delegated()));
        if policies.is_empty() {
            return Ok(());
        }
        let key = case.rng().pick(&policies).key();
        let suspension = Suspension::new("added", key.clone(), "on-call", "an outage");
        let (suspended, mut removed) = (with(&case.cluster, [suspension]), case.cluster.clone());
        removed.remove(&key);
        let [present, one, other] = [&case.cluster, &suspended, &removed].map(Evaluator::new);
        for connection in &case.connections(30) {
            prop_assert_eq!(one.evaluate(connection), other.evaluate(connection));
            tally.note_if(one.evaluate(connection) != present.evaluate(connection), "it mattered");
        }
        if let [Some(one), Some(other)] =
            [&suspended, &removed].map(|cluster| generate::compile(cluster, &case.config))
        {
            prop_assert_eq!(one.flows().delta_to(other.flows()), Delta::default());
        }
        Ok(())
    });
    tally.require(30, &["it mattered"]);
}
