//! A live compiler must stay equal to a fresh one, whatever changes it has seen. Its deltas must be
//! minimal, and a refused change must leave no trace.

use proptest::{prop_assert, prop_assert_eq};
use tenantflow::compile::flow::{Delta, FlowTable};
use tenantflow::compile::{Change, Compiler};
use tenantflow::model::{Cluster, ClusterPolicy, Mode, Object, Policy, Subject};
use tenantflow_testkit::generate::{self, Boundaries, Random};

use crate::runner::{Outcome, for_all};

#[test]
fn deltas_add_up_to_a_fresh_compile() {
    let tally = for_all(200, |case, tally| {
        let Some(mut live) = generate::compile(&case.cluster, &case.config) else { return Ok(()) };
        let (mut switch, mut rng) = (live.flows().clone(), case.rng());
        for _ in 0..16 {
            let before = live.cluster().clone();
            let most = rng.pick(&[1, 1, 8]);
            let changes = rng.several(1, most, |rng| change(rng, &before));
            let update = live.apply(changes.clone());

            is_minimal(&update.delta, &switch)?;
            switch.apply(&update.delta);
            prop_assert_eq!(switch.delta_to(live.flows()), Delta::default(), "after {:?}", changes);
            let fresh = Compiler::new(live.cluster().clone(), case.config.clone())?;
            prop_assert_eq!(
                switch.delta_to(fresh.flows()),
                Delta::default(),
                "after {:?}",
                changes
            );
            prop_assert_eq!(live.diagnostics(), fresh.diagnostics());

            if update.refused.is_empty() {
                prop_assert!(
                    live.cluster() == &changed(&before, &changes),
                    "{:?} is lost",
                    changes
                );
            } else if let [only] = &changes[..] {
                prop_assert!(live.cluster() == &before, "{:?} is refused, but applied", only);
            }
            if !update.delta.is_empty() {
                tally.note(match &changes[..] {
                    [Change::Put(object)] => format!("put {}", object.key().kind),
                    [Change::Remove(key)] => format!("remove {}", key.kind),
                    [Change::Now(_)] => "time".to_owned(),
                    [_] => "pod CIDRs".to_owned(),
                    _ => "batch".to_owned(),
                });
            }
        }

        let fresh = Compiler::new(live.cluster().clone(), case.config.clone())?;
        prop_assert_eq!(live.dump().to_string(), fresh.dump().to_string());
        for cookie in switch.iter().map(|flow| flow.cookie()) {
            prop_assert_eq!(live.rule(cookie), fresh.rule(cookie));
        }
        let connections = Boundaries::new(live.cluster(), &case.config.node).sample(&mut rng, 10);
        generate::check(&live, &case.config, &connections)?;
        Ok(())
    });
    tally.require(
        3,
        &[
            "batch",
            "pod CIDRs",
            "put Namespace",
            "put Node",
            "put Pod",
            "put PodAttachment",
            "put NetworkPolicy",
            "put ClusterNetworkPolicy",
            "put TenantDefinition",
            "put DenyPolicy",
            "put FlowBudget",
            "time",
            "remove Namespace",
            "remove Pod",
            "remove PodAttachment",
            "remove NetworkPolicy",
        ],
    );
}

#[test]
fn a_refused_change_leaves_the_earlier_version_and_lets_others_go_on() {
    let tally = for_all(60, |case, tally| {
        let Some(mut live) = generate::compile(&case.cluster, &case.config) else { return Ok(()) };
        let mut rng = case.rng();
        for broken in
            case.cluster.objects().filter_map(|object| break_readable(&case.cluster, object))
        {
            let (key, other) = (broken.key(), Change::PodCidrs(generate::pod_cidrs(&mut rng)));
            let wanted = changed(live.cluster(), std::slice::from_ref(&other));
            let update = live.apply([Change::Put(broken), other]);

            let named: Vec<_> =
                update.refused.iter().map(|refusal| refusal.object.as_ref()).collect();
            prop_assert_eq!(named, [Some(&key)]);
            prop_assert!(live.cluster() == &wanted, "{} is not its earlier version", key);
            let fresh = Compiler::new(wanted, case.config.clone())?;
            prop_assert_eq!(live.flows().delta_to(fresh.flows()), Delta::default());
            tally.note(key.kind.name());
        }
        Ok(())
    });
    tally.require(5, &["ClusterNetworkPolicy", "TenantDefinition", "ClusterDefaultPolicy"]);
}

pub fn change(rng: &mut Random, cluster: &Cluster) -> Change {
    let present: Vec<_> = cluster.objects().collect();
    match rng.below(16) {
        0..5 if !present.is_empty() => Change::Remove(rng.pick(&present).key()),
        5 => Change::Remove(generate::object(rng).key()),
        6 => Change::PodCidrs(generate::pod_cidrs(rng)),
        7 => Change::Now(generate::time(rng)),
        _ => Change::Put(generate::object(rng)),
    }
}

fn changed(cluster: &Cluster, changes: &[Change]) -> Cluster {
    let mut cluster = cluster.clone();
    for change in changes {
        match change {
            Change::Put(object) => drop(cluster.insert(object.clone())),
            Change::Remove(key) => drop(cluster.remove(key)),
            Change::PodCidrs(cidrs) => cluster.set_pod_cidrs(cidrs.iter().copied()),
            Change::Now(now) => cluster.set_now(*now),
        }
    }
    cluster
}

/// An unreadable version of a cluster-scoped policy or definition that is in force.
fn break_readable(cluster: &Cluster, object: &Object) -> Option<Object> {
    match object.as_policy()? {
        Policy::Cluster(policy) => {
            let is_in_force =
                !policy.unreadable && policy.mode == Mode::Enforce && has_subject(cluster, policy);
            let mut broken = policy.clone();
            broken.unreadable = true;
            is_in_force.then(|| broken.into())
        }
        Policy::Default(policy) => {
            let mut broken = policy.clone();
            broken.unreadable = true;
            (policy.is_readable() && policy.mode == Mode::Enforce).then(|| broken.into())
        }
        Policy::Tenancy(definition) => {
            let mut broken = definition.clone();
            broken.unreadable = true;
            (definition.is_readable() && definition.mode == Mode::Enforce).then(|| broken.into())
        }
        Policy::Allow(_) | Policy::Deny(_) | Policy::Network(_) | Policy::Target(_) => None,
    }
}

fn has_subject(cluster: &Cluster, policy: &ClusterPolicy) -> bool {
    matches!(policy.subject, Subject::Pods { .. })
        || cluster.tenant_definition_for(policy).is_some()
}

fn is_minimal(delta: &Delta, switch: &FlowTable) -> Outcome {
    for flow in &delta.add {
        prop_assert!(switch.get(flow.key()) != Some(flow), "{} is already there", flow);
    }
    for key in &delta.delete {
        prop_assert!(switch.get(key).is_some(), "{} is not there to delete", key);
    }
    let mut after = switch.clone();
    after.apply(delta);
    prop_assert_eq!(delta.len(), switch.delta_to(&after).len(), "a key is there twice");
    Ok(())
}
