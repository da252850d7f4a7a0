//! One tenant's policies, however many or broken, leave the others' verdicts and deltas alone.

use tenantflow::compile::Compiler;
use tenantflow::compile::flow::{Action, Field, Flow, Term};
use tenantflow::model::evaluate::{Connection, Evaluator};
use tenantflow::model::{
    Cidr, DEFAULT_NETWORK, DenyPolicy, FlowBudget, Namespace, NetworkPeer, NetworkPolicy,
    NetworkRule, Object, OneOf, Pod, PortMatch, PortRange, Protocol, Selector, Side,
    TenantDefinition,
};
use tenantflow_testkit::generate::{self, Boundaries, Random};
use tenantflow_testkit::workload::{self, Neighbor, Shape, Workload};

use crate::{NODE, compile, config, shop};

/// How many flows change as a local pod's policies go and come back, and as a remote pod does.
fn deltas(compiler: &mut Compiler, culprit: &str) -> Vec<usize> {
    let cluster = compiler.cluster();
    let is_local = |pod: &&Pod| pod.node.as_deref() == Some(NODE);
    let policies = cluster.network_policies().filter(|policy| {
        policy.namespace != culprit
            && cluster.pods().filter(is_local).any(|pod| pod.namespace == policy.namespace)
    });
    let remote =
        cluster.pods().filter(|pod| pod.namespace != culprit && !is_local(pod)).step_by(40);
    let objects = Vec::from_iter(
        policies.step_by(5).cloned().map(Object::from).chain(remote.cloned().map(Object::from)),
    );
    let again = |object: Object| [tenantflow::compile::Change::Remove(object.key()), object.into()];
    objects.into_iter().flat_map(again).map(|change| compiler.apply([change]).delta.len()).collect()
}

#[test]
fn a_flood_of_policies_or_an_unreadable_one_stays_in_its_namespace() {
    let mut quiet = compile(Workload { pods: 1000, ..Workload::new(Shape::Mixed) }.cluster());
    let culprit = workload::local_namespace(quiet.cluster(), NODE).to_owned();
    let evaluator = Evaluator::new(quiet.cluster());
    let is_others = |connection: &Connection| {
        [connection.client, connection.server].iter().all(|&end| {
            evaluator.pod_at(DEFAULT_NETWORK, end).is_none_or(|pod| pod.namespace != culprit)
        })
    };
    let mut connections =
        Boundaries::new(quiet.cluster(), NODE).sample(&mut Random::seeded(1), 150);
    connections.retain(is_others);
    let verdicts = generate::check(&quiet, &config(), &connections).unwrap();
    assert!(verdicts.contains(&Some(true)) && verdicts.contains(&Some(false)));
    let sizes = deltas(&mut quiet, &culprit);
    assert!(sizes.iter().sum::<usize>() > 50);

    let mut tight = FlowBudget::default();
    tight.namespaces.insert(culprit.clone(), 1000);
    for (neighbor, budget) in [
        (Neighbor::ManyPolicies, None),
        (Neighbor::ManyPolicies, Some(tight)),
        (Neighbor::Unreadable, None),
    ] {
        let mut noisy = compile(quiet.cluster().clone());
        let is_over = budget.is_some();
        let policies = neighbor.policies(&culprit).into_iter().map(Object::from);
        let update = noisy.apply(policies.chain(budget.map(Object::from)));
        assert!(update.refused.is_empty() && !update.delta.is_empty());
        assert_eq!(noisy.diagnostics().iter().any(|found| found.code == "over-budget"), is_over);
        assert_eq!(generate::check(&noisy, &config(), &connections).unwrap(), verdicts);
        assert_eq!(deltas(&mut noisy, &culprit), sizes, "{neighbor:?}");
    }
}

#[test]
fn a_tenant_of_many_small_namespaces_shares_no_flow_with_another() {
    let ranged = |namespace: &str, number: u16| {
        let ports =
            OneOf::Only(vec![PortMatch::Range(Protocol::Tcp, PortRange::new(1001, 1999).unwrap())]);
        let peer = NetworkPeer::IpBlock(
            Cidr::from(std::net::IpAddr::from([192, 0, 2, number as u8])).into(),
        );
        NetworkPolicy::new(namespace, format!("p-{number}"), Selector::all())
            .isolating(Side::Ingress, [NetworkRule::new(OneOf::Only(vec![peer]), ports)])
    };
    let mut cluster = shop();
    cluster.insert(TenantDefinition::new("default", ["team"]));
    for number in 0..20 {
        let name = format!("blue-{number}");
        cluster.insert(Namespace::new(&name, [("team", "blue")]));
        cluster.insert(Pod::new(&name, "web").running(NODE, [[10, 0, 1, number].into()]));
        cluster.extend((0..20).map(|number| ranged(&name, number)));
    }
    let delta = compile(cluster).apply([ranged("shop", 0)]).delta;
    let conjunctions = delta
        .add
        .iter()
        .flat_map(|flow| flow.actions())
        .filter(|action| matches!(action, Action::Conjunction { .. }));
    assert!((1..30).contains(&conjunctions.count()));
}

#[test]
fn no_clause_of_a_deny_rule_or_a_large_tenant_matches_another_namespaces_packet() {
    let rules = (0..600).map(|number| {
        let ports = PortMatch::Range(Protocol::Tcp, PortRange::new(1001, 2000 + number).unwrap());
        let blocks = ["0.0.0.0/0", "10.0.0.0/8"]
            .map(|cidr| NetworkPeer::IpBlock(cidr.parse::<Cidr>().unwrap().into()));
        NetworkRule::new(OneOf::Only(blocks.into()), OneOf::Only(vec![ports]))
    });
    let mut denying = DenyPolicy::new("greedy", "few", Selector::all());
    denying.ingress = rules.clone().take(10).collect();
    let accepting = NetworkPolicy::new("greedy", "many", Selector::all())
        .isolating(Side::Ingress, Vec::from_iter(rules));
    for policy in [Object::from(denying), accepting.into()] {
        let mut cluster = shop();
        cluster.insert(Pod::new("greedy", "web").running(NODE, [[10, 0, 1, 99].into()]));
        cluster.insert(policy);
        let compiler = compile(cluster);
        // The server's identity is in these, and no other pod has any bit of greedy's.
        let asks_for_subject = |flow: &Flow| {
            let of_server = |term: &Term| matches!(term.field, Field::Reg(own) if own.index() < 8 && own.index() != 1);
            flow.key().matches().terms().iter().any(|term| of_server(term) && term.value != 0)
        };
        let clauses = Vec::from_iter(compiler.flows().iter().filter(|flow| flow.is_clause()));
        assert!(clauses.len() > 10);
        assert_eq!(clauses.into_iter().find(|flow| !asks_for_subject(flow)), None);
    }
}
