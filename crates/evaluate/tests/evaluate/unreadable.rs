//! What cannot be understood fails closed.

use Action::{Accept, Deny, Pass};
use PlatformTier::{Admin, Baseline};
use tenantflow_cluster::{DefaultAction, DefaultScope, Mode, Relation, TenantRule};

use super::tenancy::defaults;
use super::*;

#[test]
fn an_unreadable_accept_admits_nothing_and_any_other_rule_denies_everything() {
    let outcomes =
        [(Accept, ""), (Deny, "Baseline deny p rule 0"), (Pass, "Baseline deny p rule 0")];
    for (action, expected) in outcomes {
        let mut marked = rule(action, every_pod());
        marked.unreadable = true;
        // No definition says what a tenant is.
        let undefined = rule(action, ClusterPeer::Tenant(Relation::Same));
        let mut definition = TenantDefinition::new("p", ["user"]);
        definition.rules.push(TenantRule::new(Baseline, priority(1), Relation::Same, action));
        definition.rules[0].unreadable = true;

        let holding = |rule| {
            let mut policy = policy("p", Placement::Cluster(Baseline, priority(1)), [rule]);
            policy.subject = Subject::namespaces(Selector::matching([("user", "red")]));
            Object::from(policy)
        };
        for object in [holding(marked), holding(undefined), definition.into()] {
            let cluster = cluster([object]);
            assert_eq!([OUTSIDE, "red/web"].map(|client| ingress(&cluster, client)), [expected; 2]);
            assert_eq!(admitted(&cluster, &[OUTSIDE], "sys/db"), [OUTSIDE]);
        }
    }
}

#[test]
fn an_unreadable_network_policy_isolates_both_sides_of_its_pods() {
    let mut policy = isolating("np", [admit_all()]);
    (policy.pod_selector, policy.unreadable) = (Selector::matching([("app", "db")]), true);
    let cluster = cluster([policy.into()]);
    assert_eq!(ingress(&cluster, OUTSIDE), "Namespace deny np isolation");
    assert_eq!(admitted(&cluster, &["red/db", "red/web"], OUTSIDE), ["red/web"]);
}

#[test]
fn an_unreadable_policy_only_denies_for_every_pod_and_first() {
    let blue = ClusterPeer::namespaces(Selector::matching([("user", "blue")]));
    let rules = [rule(Accept, every_pod()), rule(Pass, every_pod()), rule(Deny, blue)];
    let mut marked = policy("z", Placement::Cluster(Baseline, priority(1000)), rules);
    let mut undefined = marked.clone();
    (marked.subject, marked.unreadable) =
        (Subject::namespaces(Selector::matching([("no", "one")])), true);
    undefined.subject = Subject::TenantNamespaces("missing".to_owned());
    for broken in [marked, undefined] {
        let cluster = cluster([broken.into(), blanket("a", Admin, 0, Accept), by_user().into()]);
        assert_eq!(ingress(&cluster, "blue/web"), "Admin deny z rule 2");
        assert_eq!(ingress(&cluster, "sys/web"), "Admin accept a rule 0");
    }
}

#[test]
fn unreadable_policies_go_by_name() {
    let broken = |name, number| {
        let mut policy =
            policy(name, Placement::Admin(priority(number)), [rule(Deny, every_pod())]);
        policy.unreadable = true;
        policy
    };
    let mut marked = defaults(&[(DefaultScope::Default, DefaultAction::Deny)]);
    marked.unreadable = true;
    let mut cluster = cluster([broken("e", 0).into(), marked.into()]);
    assert_eq!(ingress(&cluster, "blue/web"), "Admin deny default default");
    cluster.insert(broken("c", 1000));
    assert_eq!(ingress(&cluster, "blue/web"), "Admin deny c rule 0");
}

#[test]
fn an_unreadable_default_policy_keeps_only_what_denies() {
    use DefaultScope::{Default, WithinTenant, WithinUserNamespace};
    let mut policy = defaults(&[
        (WithinUserNamespace, DefaultAction::Allow),
        (WithinTenant, DefaultAction::DefaultDeny),
        (Default, DefaultAction::DefaultAllow),
    ]);
    policy.user_namespaces = None;
    let seen = |policy: &tenantflow_cluster::DefaultPolicy, client| {
        ingress(&cluster([policy.clone().into(), blanket("a", Admin, 0, Accept)]), client)
    };
    assert_eq!(seen(&policy, "red/web"), "Admin deny default withinTenant");
    assert_eq!(seen(&policy, OUTSIDE), "");
    policy.tenancy_labels.clear();
    assert_eq!(seen(&policy, OUTSIDE), "Admin deny default withinTenant");
}

#[test]
fn an_unreadable_definition_is_hard_with_a_tenant_for_each_namespace() {
    let mut marked = by_user();
    marked.unreadable = true;
    marked.rules.push(TenantRule::new(Admin, priority(0), Relation::NotSame, Accept));
    for mut definition in [marked, TenantDefinition::new("default", [""; 0])] {
        let enforced = cluster([definition.clone().into()]);
        assert_eq!(ingress(&enforced, "red2/web"), "Admin deny default other tenants");
        assert_eq!(ingress(&enforced, "red/web"), "Baseline accept default same tenant");
        assert_eq!(admitted(&enforced, &["sys2/web", OUTSIDE], "sys/db"), [OUTSIDE]);

        // In Audit mode it is absent, which leaves one definition for the peer to use.
        definition.mode = Mode::Audit;
        let same = rule(Deny, ClusterPeer::Tenant(Relation::Same));
        let audited = cluster([
            definition.into(),
            TenantDefinition::new("by-org", ["org"]).into(),
            policy("p", Placement::Admin(priority(0)), [same]).into(),
        ]);
        assert_eq!(admitted(&audited, &["blue/web", "red2/web"], "red/db"), ["red2/web"]);
    }
}
