//! TenantDefinition, tenant peers and ClusterDefaultPolicy.

use Action::{Accept, Deny, Pass};
use PlatformTier::{Admin, Baseline};
use Relation::{NotSame, Same};
use TenancyType::{Hard, Soft};
use Unlabeled::{NoTenant, OwnTenant, SharedTenant};
use tenantflow_cluster::{
    DefaultAction, DefaultPolicy, DefaultScope, Mode, Relation, TenancyType, TenantRule, Unlabeled,
};

use super::*;

const CLIENTS: [&str; 9] = [
    "red/web",
    "red2/web",
    "blue/web",
    "sys/web",
    "sys2/web",
    "ghost/web",
    "ghost2/web",
    "10.0.9.9",
    OUTSIDE,
];

fn by_tenant() -> ClusterPolicy {
    let rules = [rule(Accept, ClusterPeer::Tenant(Same)), rule(Deny, ClusterPeer::Tenant(NotSame))];
    policy("p", Placement::Admin(priority(0)), rules)
}

/// A letter for each of `CLIENTS`: its ingress is Accepted or Denied by a rule, or neither.
fn decisions(mut cluster: Cluster, server: &str) -> String {
    cluster.set_pod_cidrs([cidr("10.0.0.0/16")]);
    let letter = |client| match verdict(&cluster, client, server, "tcp/80").ingress {
        side if side.decided_by().is_empty() => '-',
        side if side.is_allowed() => 'A',
        _ => 'D',
    };
    CLIENTS.into_iter().map(letter).collect()
}

fn with(unlabeled: Unlabeled) -> TenantDefinition {
    let mut definition = by_user();
    definition.unlabeled = unlabeled;
    definition
}

#[test]
fn unlabeled_decides_who_is_same_and_not_same() {
    let seen = |unlabeled, server| {
        decisions(cluster([with(unlabeled).into(), by_tenant().into()]), server)
    };
    assert_eq!(seen(SharedTenant, "red/db"), "AADDDDDD-");
    assert_eq!(seen(SharedTenant, "sys/db"), "DDDAADDD-");
    assert_eq!(seen(SharedTenant, "ghost/db"), "DDDDDADD-");
    assert_eq!(seen(OwnTenant, "sys/db"), "DDDADDDD-");
    assert_eq!(seen(NoTenant, "red/db"), "AAD--DD--");
    assert_eq!(seen(NoTenant, "sys/db"), "---------");
    assert_eq!(seen(NoTenant, "ghost/db"), "DDD--AD--");
}

#[test]
fn a_tenant_has_equal_values_for_all_labels() {
    let both = TenantDefinition::new("default", ["user", "org"]);
    let cluster = cluster([both.into(), by_tenant().into()]);
    assert_eq!(decisions(cluster.clone(), "red/db"), "ADDDDDDD-");
    assert_eq!(decisions(cluster, "sys/db"), "DDDAADDD-");
}

#[test]
fn tenancy_governs_tenant_namespaces_only() {
    let governed = |unlabeled| {
        let typed = cluster([with(unlabeled).with_type(Soft).into()]);
        let mut subject = by_tenant();
        subject.subject = Subject::TenantNamespaces("default".to_owned());
        let named = cluster([with(unlabeled).into(), subject.into()]);
        ["red/db", "sys/db", "ghost/db"].map(|server| {
            assert_eq!(decisions(typed.clone(), server), decisions(named.clone(), server));
            decisions(typed.clone(), server).contains('D')
        })
    };
    assert_eq!(governed(SharedTenant), [true, false, true]);
    assert_eq!(governed(OwnTenant), [true, true, true]);
    assert_eq!(governed(NoTenant), [true, false, true]);
}

#[test]
fn tenancy_holds_on_both_sides() {
    let verdict =
        verdict(&cluster([by_user().with_type(Hard).into()]), "red/web", "sys/db", "tcp/80");
    assert_eq!(
        [path(&verdict.egress), path(&verdict.ingress)],
        ["Admin deny default other tenants", ""]
    );
}

#[test]
fn a_network_policy_opens_soft_and_only_an_admin_opens_hard() {
    let open = || Object::from(isolating("np", [admit_all()]));
    let (soft, hard) = (|| by_user().with_type(Soft).into(), || by_user().with_type(Hard).into());
    let from_blue = |cluster: Cluster| ingress(&cluster, "blue/web");
    assert_eq!(from_blue(cluster([soft()])), "Baseline deny default other tenants");
    assert_eq!(from_blue(cluster([soft(), open()])), "Namespace accept np rule 0");
    assert_eq!(from_blue(cluster([hard(), open()])), "Admin deny default other tenants");
    assert_eq!(
        from_blue(cluster([hard(), blanket("p", Admin, 1000, Accept)])),
        "Admin accept p rule 0"
    );
    let pass = || blanket("p", Admin, 1000, Pass);
    assert_eq!(
        from_blue(cluster([hard(), pass()])),
        "Admin pass p rule 0; Baseline deny default other tenants"
    );
    assert_eq!(
        from_blue(cluster([hard(), pass(), open()])),
        "Admin pass p rule 0; Namespace accept np rule 0"
    );
}

#[test]
fn tenancy_accepts_at_the_head_of_baseline_and_denies_at_its_end() {
    let soft = || by_user().with_type(Soft).into();
    let denying = cluster([soft(), blanket("p", Baseline, 0, Deny)]);
    assert_eq!(ingress(&denying, "red2/web"), "Baseline accept default same tenant");
    let banp = policy("default", Placement::BaselineAdmin, [rule(Accept, every_pod())]);
    assert_eq!(
        ingress(&cluster([soft(), banp.into()]), "blue/web"),
        "Baseline accept default rule 0"
    );
    let isolated = cluster([soft(), isolating("np", []).into()]);
    assert_eq!(ingress(&isolated, "red2/web"), "Namespace deny np isolation");
}

#[test]
fn an_audit_definition_decides_nothing_but_defines_tenants() {
    let mut audit = by_user().with_type(Hard);
    audit.rules.push(TenantRule::new(Admin, priority(0), Same, Deny));
    assert_eq!(decisions(cluster([audit.clone().into()]), "red/db"), "DDDDDDDD-");
    audit.mode = Mode::Audit;
    assert_eq!(decisions(cluster([audit.clone().into()]), "red/db"), "---------");
    assert_eq!(decisions(cluster([audit.into(), by_tenant().into()]), "red/db"), "AADDDDDD-");
}

#[test]
fn a_peer_uses_the_subjects_definition_else_default_else_the_only_one() {
    let by_org = || Object::from(TenantDefinition::new("by-org", ["org"]));
    let (users, orgs) = ("AADDDDDD-", "ADAADDDD-");
    assert_eq!(decisions(cluster([by_org(), by_tenant().into()]), "red/db"), orgs);
    assert_eq!(
        decisions(cluster([by_org(), by_user().into(), by_tenant().into()]), "red/db"),
        users
    );
    let mut named = by_tenant();
    named.subject = Subject::TenantNamespaces("by-org".to_owned());
    assert_eq!(decisions(cluster([by_org(), by_user().into(), named.into()]), "red/db"), orgs);
}

pub(super) fn defaults(entries: &[(DefaultScope, DefaultAction)]) -> DefaultPolicy {
    let mut policy = DefaultPolicy::default();
    policy.tenancy_labels = vec!["user".to_owned()];
    policy.user_namespaces = Some(Selector::all());
    policy.ingress = entries.iter().copied().collect();
    policy
}

#[test]
fn each_default_scope_and_the_first_that_applies() {
    use DefaultAction::{Allow, Deny};
    use DefaultScope::{Default, WithinPodNetwork, WithinTenant, WithinUserNamespace};
    let seen = |entries: &[_], server| decisions(cluster([defaults(entries).into()]), server);
    assert_eq!(seen(&[(WithinUserNamespace, Deny)], "red/db"), "D--------");
    assert_eq!(seen(&[(WithinTenant, Deny)], "red/db"), "DD-------");
    assert_eq!(seen(&[(WithinTenant, Deny)], "sys/db"), "---------");
    assert_eq!(seen(&[(WithinTenant, Deny)], "ghost/db"), "-----D---");
    assert_eq!(seen(&[(WithinPodNetwork, Deny)], "red/db"), "DDDDDDDD-");
    let all = [
        (WithinUserNamespace, Deny),
        (WithinTenant, Allow),
        (WithinPodNetwork, Deny),
        (Default, Allow),
    ];
    assert_eq!(seen(&all, "red/db"), "DADDDDDDA");

    let mut narrow = defaults(&all);
    narrow.user_namespaces = Some(Selector::matching([("user", "blue")]));
    assert_eq!(decisions(cluster([narrow.into()]), "red/db"), "---------");
}

#[test]
fn default_values_act_at_the_end_of_admin_and_of_baseline() {
    let with = |value| Object::from(defaults(&[(DefaultScope::Default, value)]));
    let alone = |value| ingress(&cluster([with(value)]), "blue/web");
    assert_eq!(alone(DefaultAction::Allow), "Admin accept default default");
    assert_eq!(alone(DefaultAction::Deny), "Admin deny default default");
    assert_eq!(
        alone(DefaultAction::DefaultAllow),
        "Admin pass default default; Baseline accept default default"
    );
    assert_eq!(
        alone(DefaultAction::DefaultDeny),
        "Admin pass default default; Baseline deny default default"
    );

    let passed = cluster([with(DefaultAction::Deny), blanket("p", Admin, 1000, Pass)]);
    assert_eq!(ingress(&passed, "blue/web"), "Admin pass p rule 0; Baseline deny default default");
    let hard = cluster([with(DefaultAction::Allow), by_user().with_type(Hard).into()]);
    assert_eq!(ingress(&hard, "blue/web"), "Admin deny default other tenants");
    let soft = cluster([with(DefaultAction::DefaultAllow), by_user().with_type(Soft).into()]);
    assert_eq!(
        ingress(&soft, "blue/web"),
        "Admin pass default default; Baseline deny default other tenants"
    );
}

#[test]
fn a_default_deny_within_a_tenant_holds_under_tenancy_on_its_own_side() {
    for tenancy in [Soft, Hard] {
        let with = |scope| {
            let closed = defaults(&[(scope, DefaultAction::DefaultDeny)]);
            cluster([closed.into(), by_user().with_type(tenancy).into()])
        };
        let red = ["red/web", "red2/web"];
        assert_eq!(admitted(&with(DefaultScope::WithinTenant), &red, "red/db"), [""; 0]);
        assert_eq!(admitted(&with(DefaultScope::WithinUserNamespace), &red, "red/db"), red[1..]);
        assert_eq!(admitted(&with(DefaultScope::WithinPodNetwork), &red, "red/db"), red);
        let egress =
            verdict(&with(DefaultScope::WithinTenant), "red/web", "red/db", "tcp/80").egress;
        assert_eq!(path(&egress), "Baseline accept default same tenant");
    }
}
