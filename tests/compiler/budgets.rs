//! How a tenant's budget is shared, and the shapes of policy that must be cheap or over it.

use tenantflow::analyze::verify;
use tenantflow::compile::{Change, Compiler, Config, Layout};
use tenantflow::model::{
    BudgetStatus, Cluster, FlowBudget, Mode, NAME_LABEL, Namespace, NetworkPeer, NetworkPolicy,
    NetworkRule, Object, OneOf, Operator, Pod, PortMatch, Protocol, Requirement, Selector, Side,
    TenantDefinition,
};
use tenantflow_testkit::generate::noisy_neighbor;
use tenantflow_testkit::workload::{self, Shape, Workload};

use crate::{NODE, compile, shop};

fn is_over(compiler: &Compiler) -> bool {
    compiler.diagnostics().iter().any(|found| found.code == "over-budget")
}

/// A policy that costs `flows`, from 5 up.
fn costing(namespace: &str, flows: u16) -> NetworkPolicy {
    let ports = (5..flows).map(|port| PortMatch::Range(Protocol::Tcp, port.into()));
    let rule = NetworkRule::new(OneOf::Any, OneOf::Only(ports.collect()));
    NetworkPolicy::new(namespace, format!("costs-{flows}"), Selector::all())
        .isolating(Side::Ingress, [rule])
}

/// `shop` and two more namespaces of the tenant `red`, which may spend 90.
fn red() -> Cluster {
    let mut cluster = shop();
    let mut budget = FlowBudget::default();
    budget.per_tenant = 90;
    cluster.insert(budget);
    cluster.insert(TenantDefinition::new("default", ["team"]));
    cluster.extend(["blog", "mail"].map(|name| Namespace::new(name, [("team", "red")])));
    cluster
}

#[test]
fn empty_namespaces_take_nothing_from_their_siblings() {
    let mut cluster = red();
    cluster.insert(costing("shop", 80));
    let mut compiler = compile(cluster);
    let empty = (0..20).map(|number| Namespace::new(format!("new-{number}"), [("team", "red")]));
    assert!(compiler.apply(empty).delta.is_empty());
    assert_eq!(compiler.cluster().account("shop").status(), BudgetStatus::Within);
}

#[test]
fn past_a_tenants_budget_the_costliest_are_over_until_the_rest_fit() {
    use BudgetStatus::{Over, Within};
    for (costs, expected) in [
        ([10, 70, 10], [Within, Within, Within]),
        ([10, 71, 10], [Within, Over, Within]),
        ([50, 30, 60], [Within, Within, Over]),
        ([70, 30, 80], [Over, Within, Over]),
        ([200, 40, 50], [Over, Within, Within]),
    ] {
        let mut cluster = red();
        let names = ["blog", "mail", "shop"];
        cluster.extend(names.into_iter().zip(costs).map(|(name, flows)| costing(name, flows)));
        let statuses = Vec::from_iter(cluster.accounts().iter().map(|account| account.status()));
        assert_eq!(statuses, expected, "{costs:?}");
    }
}

#[test]
fn a_sibling_with_no_pod_here_counts_and_its_audits_get_only_what_is_left() {
    let mut cluster = red();
    cluster.insert(costing("shop", 60));
    let mut compiler = compile(cluster);
    let mut audit = costing("blog", 40);
    audit.mode = Mode::Audit;
    assert!(compiler.apply([audit]).delta.is_empty());
    assert_eq!(compiler.cluster().account("blog").status(), BudgetStatus::NoRoomToAudit);

    let enforced = Object::from(costing("blog", 40));
    let _ = compiler.apply([enforced.clone()]);
    let [found] = &compiler.diagnostics()[..] else { panic!("shop is not over") };
    assert!(found.message.contains("other namespaces leave 50 of the tenant's"), "{found}");
    let _ = compiler.apply([Change::Remove(enforced.key())]);
    assert!(!is_over(&compiler));
}

fn pods(namespaces: Option<Selector>, key: String, operator: Operator) -> NetworkPeer {
    NetworkPeer::Pods { namespaces, pods: Selector::from_iter([Requirement { key, operator }]) }
}

/// An ingress rule of `shop` with peers that each match every pod of the cluster.
fn absent_keys(count: usize) -> NetworkPolicy {
    let peer = |key| pods(Some(Selector::all()), format!("key-{key}"), Operator::DoesNotExist);
    let rule = NetworkRule::new(OneOf::Only((0..count).map(peer).collect()), OneOf::Any);
    NetworkPolicy::new("shop", "wide", Selector::all()).isolating(Side::Ingress, [rule])
}

#[test]
fn peers_and_named_ports_do_not_multiply() {
    let peer =
        |value| pods(None, "app".into(), Operator::In(vec!["web".into(), format!("v{value}")]));
    let port = |name| PortMatch::Named(Some(Protocol::Tcp), format!("port-{name}"));
    let rule = NetworkRule::new(
        OneOf::Only((0..300).map(peer).collect()),
        OneOf::Only((0..300).map(port).collect()),
    );
    let mut compiler = compile(shop());
    let _ =
        compiler
            .apply([NetworkPolicy::new("shop", "named", Selector::all())
                .isolating(Side::Egress, [rule])]);
    assert!(!is_over(&compiler));
    assert!(compiler.selector_tests() < 10_000, "{}", compiler.selector_tests());
}

#[test]
fn thousands_of_peers_that_match_every_pod_are_over_budget_before_any_is_tried() {
    let mut compiler = compile(shop());
    let _ = compiler.apply([absent_keys(5000)]);
    assert!(is_over(&compiler));
    assert!(compiler.selector_tests() < 100);
}

#[test]
fn peers_that_match_every_pod_do_not_swell_another_tenants_delta() {
    let mut cluster = Workload { pods: 500, ..Workload::new(Shape::Apps) }.cluster();
    let victim = workload::local_namespace(&cluster, NODE).to_owned();
    cluster.insert(Namespace::new("shop", [("team", "red")]));
    cluster.insert(Pod::new("shop", "web").running(NODE, [[10, 250, 0, 5].into()]));
    for count in [1, 8, 9, 300] {
        let mut noisy = cluster.clone();
        noisy.insert(absent_keys(count));
        let mut compiler = compile(noisy);
        for key in 0..12 {
            let peer =
                pods(Some(Selector::all()), format!("role-{key}"), Operator::In(vec!["x".into()]));
            let rule = NetworkRule::new(OneOf::Only(vec![peer]), OneOf::Any);
            let policy = NetworkPolicy::new(&victim, "new", Selector::all())
                .isolating(Side::Ingress, [rule]);
            let delta = compiler.apply([policy]).delta;
            assert!(delta.len() < 250, "{} flows beside {count} peers", delta.len());
        }
    }
}

#[test]
fn rules_that_repeat_a_long_list_look_it_up_once() {
    let config = Config::stage(NODE, Layout::default());
    let [few, many] = [20, 40].map(|rules| {
        Compiler::new(noisy_neighbor::repeating(NODE, rules), config.clone()).unwrap()
    });
    let size = |compiler: &Compiler| {
        compiler.flows().iter().map(|flow| flow.actions().len()).sum::<usize>()
    };
    // Listing 20 classes and 20 ports in each of the 120 further rules would take over 4,800.
    assert!(size(&many) - size(&few) < 120 * 20, "{} to {}", size(&few), size(&many));
    verify::verify(few.cluster(), &config, few.flows()).unwrap();

    let mut live = many;
    let keys = Vec::from_iter(live.cluster().objects().map(Object::key).step_by(3));
    for key in keys {
        let _ = live.apply([Change::Remove(key)]);
        let fresh = Compiler::new(live.cluster().clone(), config.clone()).unwrap();
        assert!(live.flows().delta_to(fresh.flows()).is_empty());
    }
}

#[test]
fn a_large_ordinary_namespace_pays_for_its_rules_alone() {
    let mut cluster = shop();
    let named = |name: &str| Some(Selector::matching([(NAME_LABEL, name)]));
    let labelled = |namespaces, key: &str, value: String| {
        pods(namespaces, key.into(), Operator::In(vec![value]))
    };
    for app in 0..400 {
        let name = format!("app-{app}");
        let replica =
            |replica| Pod::new("shop", format!("{name}-{replica}")).with_labels([("app", &name)]);
        cluster.extend((0..3).map(replica));
        let clients = vec![
            labelled(
                Some(Selector::matching([("team", format!("team-{}", app % 20))])),
                "app",
                format!("client-{app}"),
            ),
            labelled(
                named(&format!("ns-{}", app % 30)),
                "app.kubernetes.io/name",
                format!("client-{app}"),
            ),
            labelled(named("monitoring"), "app", "prometheus".into()),
        ];
        let resolver =
            OneOf::Only(vec![labelled(named("kube-system"), "k8s-app", "kube-dns".into())]);
        let dns = [(Protocol::Udp, "dns"), (Protocol::Tcp, "dns-tcp")];
        let dns = OneOf::Only(
            dns.map(|(protocol, name)| PortMatch::Named(Some(protocol), name.into())).into(),
        );
        let policy = NetworkPolicy::new("shop", &name, Selector::matching([("app", &name)]));
        let policy =
            policy.isolating(Side::Ingress, [NetworkRule::new(OneOf::Only(clients), OneOf::Any)]);
        cluster.insert(policy.isolating(Side::Egress, [NetworkRule::new(resolver, dns)]));
    }
    let account = cluster.account("shop");
    assert_eq!((account.total(Mode::Enforce), account.surcharge(Mode::Enforce)), (400 * 16, 0));
}
