//! The order of evaluation.

use Action::{Accept, Deny, Pass};
use PlatformTier::{Admin, Baseline};
use tenantflow_cluster::{Kind, Relation, TenantRule, Tier};

use super::*;

#[test]
fn with_no_policy_all_tiers_are_walked_and_the_default_accepts() {
    let verdict = verdict(&cluster([]), "blue/web", "red/db", "tcp/80");
    assert!(verdict.is_allowed());
    for side in Side::ALL {
        let tiers: Vec<_> = verdict.side(side).steps().iter().map(|step| step.tier).collect();
        assert_eq!(tiers, [Tier::Admin, Tier::Deny, Tier::Namespace, Tier::Baseline]);
        assert_eq!(verdict.side(side).decided_by(), []);
    }
}

#[test]
fn either_side_can_deny_and_an_accept_ends_only_its_own() {
    let shut = NetworkPolicy::new("blue", "shut", Selector::all()).isolating(Side::Egress, []);
    let cluster = cluster([shut.into(), blanket("open", Admin, 0, Accept)]);
    let denied = verdict(&cluster, "blue/web", "red/db", "tcp/80");
    assert_eq!(path(&denied.egress), "Namespace deny shut isolation");
    assert_eq!(path(&denied.ingress), "Admin accept open rule 0");
    assert!(!denied.is_allowed());
    assert!(verdict(&cluster, "red/db", "blue/web", "tcp/80").is_allowed());
}

#[test]
fn a_network_policy_overturns_baseline_but_not_admin() {
    let with =
        |platform, policy: NetworkPolicy| ingress(&cluster([platform, policy.into()]), "blue/web");
    let (open, shut) = (|| isolating("np", [admit_all()]), || isolating("np", []));
    assert_eq!(with(blanket("p", Admin, 9, Deny), open()), "Admin deny p rule 0");
    assert_eq!(with(blanket("p", Admin, 9, Accept), shut()), "Admin accept p rule 0");
    assert_eq!(with(blanket("p", Baseline, 9, Deny), open()), "Namespace accept np rule 0");
    assert_eq!(with(blanket("p", Baseline, 9, Accept), shut()), "Namespace deny np isolation");
}

#[test]
fn pass_skips_the_rest_of_its_tier_only() {
    let mut cluster = cluster([blanket("pass", Admin, 1, Pass), blanket("no", Admin, 2, Deny)]);
    assert_eq!(ingress(&cluster, "blue/web"), "Admin pass pass rule 0");
    cluster.insert(policy("default", Placement::BaselineAdmin, [rule(Deny, every_pod())]));
    assert_eq!(
        ingress(&cluster, "blue/web"),
        "Admin pass pass rule 0; Baseline deny default rule 0"
    );
    cluster.insert(blanket("last", Baseline, 1000, Pass));
    assert_eq!(ingress(&cluster, "blue/web"), "Admin pass pass rule 0; Baseline pass last rule 0");
    assert_eq!(admitted(&cluster, &["blue/web"], "red/db"), ["blue/web"]);
    cluster.insert(isolating("np", []));
    assert_eq!(
        ingress(&cluster, "blue/web"),
        "Admin pass pass rule 0; Namespace deny np isolation"
    );
}

#[test]
fn priority_goes_before_name_and_rules_keep_their_order() {
    let mut first = rule(Accept, ClusterPeer::namespaces(Selector::matching([("user", "blue")])));
    first.name = Some("blue".to_owned());
    let ordered = policy("z", Placement::Admin(priority(9)), [first, rule(Deny, every_pod())]);
    let cluster = cluster([ordered.into(), blanket("a", Admin, 10, Pass)]);
    assert_eq!(ingress(&cluster, "blue/web"), "Admin accept z rule 0 \"blue\"");
    assert_eq!(ingress(&cluster, "sys/web"), "Admin deny z rule 1");
}

#[test]
fn a_tie_goes_to_tenancy_then_to_the_name_then_to_the_kind() {
    let anp = |name| policy(name, Placement::Admin(priority(5)), [rule(Deny, every_pod())]);
    let definition = |name: &str| {
        let mut definition = TenantDefinition::new(name, ["user"]);
        definition.rules.push(TenantRule::new(Admin, priority(5), Relation::NotSame, Deny));
        definition
    };
    let mut cluster = cluster([]);
    let mut after = |object: Object| {
        cluster.insert(object);
        let verdict = verdict(&cluster, "blue/web", "red/db", "tcp/80");
        let winner = &verdict.ingress.decided_by()[0].policy;
        (winner.kind, winner.name.clone())
    };
    assert_eq!(after(anp("c").into()), (Kind::AdminNetworkPolicy, "c".into()));
    assert_eq!(after(blanket("b", Admin, 5, Deny)), (Kind::ClusterNetworkPolicy, "b".into()));
    assert_eq!(after(anp("b").into()), (Kind::AdminNetworkPolicy, "b".into()));
    assert_eq!(after(definition("y").into()), (Kind::TenantDefinition, "y".into()));
    assert_eq!(after(definition("z").into()), (Kind::TenantDefinition, "y".into()));
    assert_eq!(after(blanket("x", Admin, 4, Deny)), (Kind::ClusterNetworkPolicy, "x".into()));
}

#[test]
fn network_policies_add_up_and_isolation_names_them_all() {
    let only_web = NetworkPolicy::new("red", "web", Selector::matching([("app", "web")]));
    let egress = NetworkPolicy::new("red", "out", Selector::all()).isolating(Side::Egress, []);
    let mut cluster = cluster([
        isolating("a", []).into(),
        isolating("b", []).into(),
        only_web.isolating(Side::Ingress, [admit_all()]).into(),
        egress.into(),
    ]);
    assert_eq!(ingress(&cluster, OUTSIDE), "Namespace deny a isolation + b isolation");
    assert_eq!(admitted(&cluster, &[OUTSIDE], "red/web"), [OUTSIDE]);
    assert_eq!(admitted(&cluster, &[OUTSIDE], "red2/db"), [OUTSIDE]);
    let nobody = NetworkRule::new(OneOf::Only(Vec::new()), OneOf::Any);
    cluster.insert(isolating("c", [nobody, admit_all()]));
    assert_eq!(ingress(&cluster, OUTSIDE), "Namespace accept c rule 1");
}

#[test]
fn a_cluster_policy_governs_only_its_subject() {
    let mut deny = policy("p", Placement::Admin(priority(0)), [rule(Deny, every_pod())]);
    deny.subject = Subject::Pods {
        namespaces: Selector::matching([("user", "red")]),
        pods: Selector::matching([("app", "db")]),
    };
    let cluster = cluster([deny.into()]);
    let reached = |server| verdict(&cluster, "sys/web", server, "tcp/80").is_allowed();
    assert_eq!(
        ["red/db", "red2/db", "red/web", "blue/db"].map(reached),
        [false, false, true, true]
    );
}
