//! These tests check what priorities, Pass and Hard tenancy promise. They compare the flows' own
//! verdicts before and after a change, so they would catch a mistake that the evaluator shares.

use std::collections::BTreeSet;

use proptest::prop_assert_eq;
use tenantflow::model::evaluate::{Connection, Evaluator, SideVerdict};
use tenantflow::model::{
    Action, Cluster, ClusterPeer, ClusterPolicy, ClusterRule, Kind, NetworkPolicy, NetworkRule,
    Object, ObjectKey, OneOf, Placement, PlatformTier, Pod, Priority, RuleName, RuleOrigin,
    Selector, Side, Subject, TenancyType, TenantDefinition,
};
use tenantflow_testkit::generate;

use crate::runner::{Case, for_all};
use Action::{Accept, Deny, Pass};
use PlatformTier::{Admin, Baseline};

#[test]
fn a_lower_rule_never_changes_what_a_higher_one_decided() {
    let tally = for_all(100, |case, tally| {
        let mut rng = case.rng();
        let (tier, number) = (rng.pick(&[Admin, Baseline]), rng.pick(&[1, 11, 12, 501, 1000]));
        let (priority, last_action) = (Priority::new(number)?, rng.pick(&[Accept, Deny]));
        let (random, mut lower) =
            (generate::cluster_policy(&mut rng), catch_all("new", tier, priority, last_action));
        lower.ingress.splice(..0, random.ingress);
        lower.egress.splice(..0, random.egress);

        let evaluator = Evaluator::new(&case.cluster);
        let is_higher = |rule: &RuleOrigin| {
            let before = priority_of(&case.cluster, rule).is_some_and(|own| own < priority);
            rule.tier < tier.into() || rule.tier == tier.into() && before
        };
        let mut connections = case.connections(50);
        connections.retain(|connection| {
            let sides = local_sides(case, &evaluator, connection);
            let is_settled = |side: &SideVerdict| side.decided_by().first().is_some_and(is_higher);
            sides.iter().any(|side| is_settled(side) && !side.is_allowed())
                || !sides.is_empty() && sides.iter().all(is_settled)
        });
        connections.truncate(20);

        let with_lower = plus(&case.cluster, [lower.clone()]);
        let lower_alone = plus(&without(&case.cluster, is_policy), [lower]);
        let verdicts = |cluster| case.accepted(cluster, &connections);
        let (Some(before), Some(after), Some(alone)) =
            (verdicts(&case.cluster)?, verdicts(&with_lower)?, verdicts(&lower_alone)?)
        else {
            return Ok(());
        };
        prop_assert_eq!(&after, &before);
        for pair in before.into_iter().zip(alone) {
            tally.note_if(pair == (Some(true), Some(false)), "an accept outranks a deny");
            tally.note_if(pair == (Some(false), Some(true)), "a deny outranks an accept");
        }
        Ok(())
    });
    tally.require(30, &["an accept outranks a deny", "a deny outranks an accept"]);
}

#[test]
fn pass_reaches_each_later_tier() {
    let tally = for_all(40, |case, tally| {
        let (first, last) = (Priority::FIRST, Priority::LAST);
        // The Admin policies stay, for the Pass to skip. Its name sorts before theirs.
        let is_admin = |object: &Object| {
            matches!(object, Object::ClusterPolicy(policy)
                if in_admin(policy) && !policy.unreadable && matches!(policy.subject, Subject::Pods { .. }))
        };
        let admin = without(&case.cluster, |object| is_policy(object) && !is_admin(object));
        let passed =
            plus(&admin, [catch_all("0", Admin, first, Pass), catch_all("zz", Admin, last, Deny)]);
        let baseline = |action| plus(&passed, [catch_all("base", Baseline, last, action)]);
        let expectations = [
            ("default", passed.clone(), true),
            ("Baseline", baseline(Deny), false),
            ("Namespace admits", with_network_policies(&baseline(Deny), true), true),
            ("Namespace isolates", with_network_policies(&baseline(Accept), false), false),
            ("past Baseline", plus(&baseline(Deny), [catch_all("1", Baseline, first, Pass)]), true),
        ];

        let evaluator = Evaluator::new(&case.cluster);
        let mut connections = case.connections(16);
        connections.retain(|connection| !local_sides(case, &evaluator, connection).is_empty());
        for (reached, cluster, allowed) in expectations {
            for accepted in case.accepted(&cluster, &connections)?.into_iter().flatten().flatten() {
                prop_assert_eq!(accepted, allowed, "{}", reached);
                tally.note(reached);
            }
        }
        Ok(())
    });
    let tiers = ["default", "Baseline", "Namespace admits", "Namespace isolates", "past Baseline"];
    tally.require(100, &tiers);
}

#[test]
fn without_an_admin_pass_no_namespaced_policy_opens_hard_tenancy() {
    let tally = for_all(80, |case, tally| {
        let mut hard =
            Cluster::from_iter(case.cluster.objects().cloned().map(without_admin_exceptions));
        hard.insert(TenantDefinition::new("hard", ["user"]).with_type(TenancyType::Hard));
        let mut rng = case.rng();
        hard.extend(rng.several(0, 6, generate::network_policy));
        let hard = with_network_policies(&hard, true);

        let evaluator = Evaluator::new(&hard);
        let user = |pod: &Pod| match hard.get(&ObjectKey::new(Kind::Namespace, &pod.namespace)) {
            Some(Object::Namespace(namespace)) => namespace.labels.get("user"),
            _ => None,
        };
        let guards = |own: &Pod, peer: &Pod| {
            own.node.as_ref() == Some(&case.config.node)
                && user(own).is_some()
                && user(own) != user(peer)
        };
        let mut crossing = case.connections(40);
        crossing.retain(|connection| {
            let ends = evaluator
                .pod_at(&connection.network, connection.client)
                .zip(evaluator.pod_at(&connection.network, connection.server));
            ends.is_some_and(|(client, server)| guards(client, server) || guards(server, client))
        });
        crossing.truncate(20);

        let Some(closed) = case.accepted(&hard, &crossing)? else { return Ok(()) };
        prop_assert_eq!(closed.iter().position(|&accepted| accepted == Some(true)), None);
        let passed = plus(&hard, [catch_all("0", Admin, Priority::FIRST, Pass)]);
        for accepted in case.accepted(&passed, &crossing)?.into_iter().flatten() {
            tally.note_if(accepted == Some(true), "a Pass lets the same policies open it");
        }
        Ok(())
    });
    tally.require(100, &["a Pass lets the same policies open it"]);
}

/// The sides of `connection` that the node judges.
fn local_sides(case: &Case, evaluator: &Evaluator, connection: &Connection) -> Vec<SideVerdict> {
    let verdict = evaluator.evaluate(connection);
    let is_local = |side: &SideVerdict| {
        matches!(side, SideVerdict::Judged { pod, .. }
            if matches!(case.cluster.get(pod), Some(Object::Pod(pod)) if pod.node.as_ref() == Some(&case.config.node)))
    };
    [verdict.egress, verdict.ingress].into_iter().filter(is_local).collect()
}

fn priority_of(cluster: &Cluster, origin: &RuleOrigin) -> Option<Priority> {
    match (cluster.get(&origin.policy)?, &origin.rule) {
        (Object::TenantDefinition(definition), RuleName::Listed { index, .. }) => {
            Some(definition.rules[*index].priority)
        }
        (Object::ClusterPolicy(policy), _) => match policy.placement {
            Placement::Admin(priority) | Placement::Cluster(_, priority) => Some(priority),
            Placement::BaselineAdmin => None,
        },
        _ => None,
    }
}

/// A policy that does `action` to all traffic of all pods.
fn catch_all(name: &str, tier: PlatformTier, priority: Priority, action: Action) -> ClusterPolicy {
    let everywhere = ["0.0.0.0/0", "::/0"].map(|text| text.parse().unwrap());
    let rule = ClusterRule::new(action, [ClusterPeer::Networks(everywhere.into())], OneOf::Any);
    ClusterPolicy::new(
        name,
        Placement::Cluster(tier, priority),
        Subject::namespaces(Selector::all()),
    )
    .with_rule(Side::Egress, rule.clone())
    .with_rule(Side::Ingress, rule)
}

/// Isolates both sides of every pod, and admits everything or nothing.
fn with_network_policies(cluster: &Cluster, admit: bool) -> Cluster {
    let rules = Vec::from_iter(admit.then(|| NetworkRule::new(OneOf::Any, OneOf::Any)));
    let namespaces: BTreeSet<_> = cluster.pods().map(|pod| &pod.namespace).collect();
    let policy = |namespace| {
        NetworkPolicy::new(namespace, "all", Selector::all())
            .isolating(Side::Egress, rules.clone())
            .isolating(Side::Ingress, rules.clone())
    };
    plus(cluster, namespaces.into_iter().map(policy))
}

/// Drops the Admin rules that accept or pass, with which the platform opens Hard tenancy itself.
fn without_admin_exceptions(mut object: Object) -> Object {
    if let Object::ClusterPolicy(policy) = &mut object
        && in_admin(policy)
    {
        policy.ingress.retain(|rule| rule.action == Deny);
        policy.egress.retain(|rule| rule.action == Deny);
    } else if let Object::TenantDefinition(definition) = &mut object {
        definition.rules.retain(|rule| rule.tier != Admin || rule.action == Deny);
    }
    object
}

fn in_admin(policy: &ClusterPolicy) -> bool {
    match policy.placement {
        Placement::Admin(_) | Placement::Cluster(Admin, _) => true,
        Placement::BaselineAdmin | Placement::Cluster(Baseline, _) => false,
    }
}

fn is_policy(object: &Object) -> bool {
    object.kind().is_policy() || object.kind() == Kind::FlowBudget
}

fn plus(cluster: &Cluster, objects: impl IntoIterator<Item = impl Into<Object>>) -> Cluster {
    let mut cluster = cluster.clone();
    cluster.extend(objects);
    cluster
}

fn without(cluster: &Cluster, unwanted: impl Fn(&Object) -> bool) -> Cluster {
    let mut rest =
        Cluster::from_iter(cluster.objects().filter(|object| !unwanted(object)).cloned());
    rest.set_pod_cidrs(cluster.given_pod_cidrs().iter().copied());
    rest
}
