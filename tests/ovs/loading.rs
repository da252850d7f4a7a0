//! The switch holds exactly the flows that the compiler printed.

use tenantflow::compile::Change;
use tenantflow::model::OneOf::Any;
use tenantflow::model::{
    Action, Cluster, ClusterPeer, ClusterPolicy, ClusterRule, Family, Kind, Namespace,
    NetworkPolicy, NetworkRule, Node, Object, ObjectKey, Placement, Pod, Priority, Selector, Side,
    Subject, TenancyType, TenantDefinition,
};
use tenantflow_testkit::workload::{self, Shape, Workload};

use crate::bench::{Bench, Talk};
use crate::shop::{self, CLIENT, Gate, NODE, OPEN, OUTSIDER, SERVER, SHUT, THIRD};

#[track_caller]
pub fn assert_holds_the_dump(bench: &Bench) {
    let difference = bench.switch.diff(bench.compiler.dump());
    assert!(difference.is_empty(), "{difference:.4000}");
    // Two lines that the switch takes for one flow would make no difference above.
    assert_eq!(bench.switch.flows().len(), bench.compiler.flows().len());
}

#[test]
fn the_switch_holds_the_dump() {
    let [allowing, denying] = Gate::ALL.map(|gate| shop::standalone(gate.initial()));
    assert_holds_the_dump(&allowing);
    assert_holds_the_dump(&denying);
    assert_ne!(allowing.switch.diff(denying.compiler.dump()), "");
}

#[test]
fn the_switch_holds_the_dump_after_each_delta() {
    let mut cluster = Workload { pods: 500, ..Workload::new(Shape::Mixed) }.cluster();
    workload::attach(&mut cluster, "node-0");
    let local = cluster.pods().filter(|pod| pod.node.as_deref() == Some("node-0")).last().unwrap();
    let namespace = local.namespace.as_str();
    let keys = [
        ObjectKey::namespaced(Kind::Pod, namespace, &local.name),
        ObjectKey::namespaced(Kind::NetworkPolicy, namespace, "platform"),
        ObjectKey::new(Kind::Namespace, namespace),
        ObjectKey::new(Kind::AdminNetworkPolicy, "platform"),
        ObjectKey::new(Kind::TenantDefinition, "default"),
        ObjectKey::new(Kind::Node, "node-0"),
    ];
    let restore = keys.each_ref().map(|key| Change::Put(cluster.get(key).unwrap().clone()));
    let mut bench = Bench::standalone(cluster, "node-0");
    let first = bench.compiler.dump().to_string();

    let pod_cidrs = Change::PodCidrs(vec!["10.0.0.0/8".parse().unwrap()]);
    for change in [pod_cidrs].into_iter().chain(keys.into_iter().rev().map(Change::Remove)) {
        assert_ne!(bench.apply([change]), 0);
        assert_holds_the_dump(&bench);
    }
    bench.apply(restore.into_iter().chain([Change::PodCidrs(Vec::new())]));
    assert_eq!(bench.switch.diff(first), "");
}

#[test]
fn a_name_with_a_newline_adds_no_flow() {
    const FLOW: &str = "priority=65535,actions=output:5";
    let name = &format!("x\n{FLOW}\r\n{FLOW}\r{FLOW}\0\n#");
    let mut rule = ClusterRule::new(
        Action::Deny,
        [ClusterPeer::namespaces(Selector::matching([(name, name)]))],
        shop::ports(&[SHUT]),
    );
    rule.name = Some(name.clone());
    let subject = Subject::namespaces(Selector::all());
    let admit = NetworkRule::new(Any, shop::ports(&[OPEN, SHUT]));
    let mut objects: Vec<Object> = vec![
        Node::new(name, NODE.addresses).into(),
        Namespace::new(name, [(name, name)]).into(),
        TenantDefinition::new(name, [name]).with_type(TenancyType::Hard).into(),
        NetworkPolicy::new(name, name, Selector::all()).isolating(Side::Ingress, [admit]).into(),
        ClusterPolicy::new(name, Placement::Admin(Priority::FIRST), subject)
            .with_rule(Side::Ingress, rule)
            .into(),
    ];
    for place in [CLIENT, SERVER, THIRD] {
        let pod = format!("{name}{}", place.ofport);
        let mut attachment = shop::attachment(&pod, place);
        (attachment.namespace, attachment.addresses) = (name.clone(), place.addresses.into());
        if place == THIRD {
            attachment.network = name.clone();
        }
        objects.extend([attachment.into(), Pod::new(name, pod).running(name, []).into()]);
    }

    let mut bench = Bench::standalone(Cluster::from_iter(objects), name);
    let dump = bench.compiler.dump().to_string();
    assert!(dump.contains(FLOW), "the names are in the comments");
    assert_holds_the_dump(&bench);
    for family in Family::ALL {
        let [client, server, outsider] = [CLIENT, SERVER, OUTSIDER].map(|place| place.end(family));
        assert!(bench.opens(Talk::tcp(client, server, OPEN)));
        assert!(!bench.opens(Talk::tcp(client, server, SHUT)));
        assert!(bench.opens(Talk::tcp(outsider, server, SHUT)));
    }
    assert_ne!(bench.switch.diff(format!("{dump}\n# x\n{FLOW}")), "", "unescaped, it is a flow");
}
