//! The size and limits of the plan for OVN.

use tenantflow::compile::CompileError;
use tenantflow::compile::ovn::{Datum, Planner, Settings, Table};
use tenantflow::model::{
    Action, Cluster, ClusterPeer, ClusterPolicy, ClusterRule, NetworkPolicy, OneOf, Placement, Pod,
    Priority, Selector, Side, Subject,
};
use tenantflow_testkit::workload::{Shape, Workload};

fn with_tiers(tiers: std::ops::RangeInclusive<u8>) -> Settings {
    let mut settings = Settings::default();
    settings.tiers = tiers;
    settings
}

fn acls(planner: &Planner, column: &str) -> Vec<Datum> {
    let acls = planner.plan().rows().filter(|(key, _)| key.table == Table::Acl);
    acls.map(|(_, row)| row.get(column).unwrap().clone()).collect()
}

#[test]
fn tenancy_costs_acls_and_addresses_for_each_tenant_and_not_each_pair() {
    for tiers in [1..=3, 0..=0] {
        let size = |tenants| {
            let cluster =
                Workload { pods: 2000, tenants: Some(tenants), ..Workload::new(Shape::Tenants) }
                    .cluster();
            let planner = Planner::new(cluster, with_tiers(tiers.clone())).unwrap();
            let addresses = planner.plan().rows().map(|(_, row)| match row.get("addresses") {
                Some(Datum::Set(set)) => set.len(),
                _ => 0,
            });
            (acls(&planner, "match").len(), addresses.sum::<usize>())
        };
        let (few, many) = (size(10), size(80));
        assert!(many.0 - few.0 <= 2 * 70 && many.1 < 2 * few.1, "{few:?} {many:?}");
    }
}

#[test]
fn namespaces_share_an_acl_for_the_same_rule_unless_it_logs() {
    let count = |namespaces: u8, log_rate| {
        let mut cluster = Cluster::default();
        for number in 0..namespaces {
            let namespace = format!("ns-{number}");
            cluster.insert(Pod::new(&namespace, "db").running("n", [[10, 0, 0, number].into()]));
            cluster.insert(
                NetworkPolicy::new(namespace, "shut", Selector::all()).isolating(Side::Ingress, []),
            );
        }
        let mut settings = Settings::default();
        settings.log_rate = log_rate;
        acls(&Planner::new(cluster, settings).unwrap(), "match").len()
    };
    assert_eq!(count(12, None), count(2, None));
    assert!(count(12, Some(10)) >= count(2, Some(10)) + 10);
}

#[test]
fn no_match_has_a_negation() {
    let cluster = Workload { pods: 500, ..Workload::new(Shape::Mixed) }.cluster();
    for tiers in [1..=3, 0..=0] {
        let matches = acls(&Planner::new(cluster.clone(), with_tiers(tiers)).unwrap(), "match");
        assert!(matches.len() > 500);
        assert!(
            matches
                .iter()
                .all(|matching| matches!(matching, Datum::Text(text) if !text.contains('!')))
        );
    }
}

#[test]
fn every_priority_fits_and_a_change_past_the_range_is_refused() {
    let policy = |priority: i64| {
        let placement = Placement::Admin(Priority::new(priority).unwrap());
        let policy = ClusterPolicy::new(
            format!("p{priority}"),
            placement,
            Subject::namespaces(Selector::all()),
        );
        let peers = [ClusterPeer::namespaces(Selector::matching([("team", priority.to_string())]))];
        let action = [Action::Deny, Action::Accept][priority as usize % 2];
        policy.with_rule(Side::Ingress, ClusterRule::new(action, peers, OneOf::Any))
    };
    let mut settings = Settings::default();
    settings.priorities = 1..=1004;
    let mut planner = Planner::new((0..1000).map(policy).collect(), settings.clone()).unwrap();
    let update = planner.apply([policy(1000)]);
    assert!(
        update.delta.is_empty() && update.refused[0].message.contains("priorities"),
        "{update:?}"
    );

    settings.priorities = 1..=1005;
    let planner = Planner::new((0..=1000).map(policy).collect(), settings).unwrap();
    let priorities = acls(&planner, "priority");
    assert!((3..=1003).all(|priority| priorities.contains(&Datum::Integer(priority))));
}

#[test]
fn two_pods_with_one_port_name_are_an_error() {
    let pod =
        |namespace, name, host| Pod::new(namespace, name).running("n", [[10, 0, 0, host].into()]);
    let planner = Planner::new(
        Cluster::from_iter([pod("a_b", "c", 1), pod("a", "b_c", 2)]),
        Settings::default(),
    )
    .unwrap();
    let [fault] = &planner.diagnostics()[..] else { panic!("not one diagnostic") };
    assert!(fault.is_error() && fault.message.contains("\"a_b_c\""), "{fault}");
}

#[test]
fn each_bad_setting_is_named() {
    let changes: [(fn(&mut Settings), _); 7] = [
        (|settings| settings.owner = "a_b".into(), "owner"),
        (|settings| settings.tiers = 0..=4, "tiers"),
        (|settings| settings.priorities = 9..=40_000, "priorities"),
        (|settings| settings.port_name = "{namespace}".into(), "lacks {pod}"),
        (|settings| settings.attachment_name = "{pod}_{net}".into(), "{attachment}"),
        (|settings| settings.link_cidr = "fd00::/16".parse().unwrap(), "IPv4"),
        (|settings| settings.log_rate = Some(0), "rate"),
    ];
    for (change, word) in changes {
        let mut settings = Settings::default();
        change(&mut settings);
        let error = Planner::new(Cluster::default(), settings).unwrap_err();
        assert!(matches!(&error, CompileError::Settings(text) if text.contains(word)), "{error}");
    }
}
