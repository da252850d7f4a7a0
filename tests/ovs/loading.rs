//! These tests check that the switch holds exactly the flows that the compiler printed. That must
//! also hold after each delta, and for names that try to inject a flow.

use tenantflow::compile::Change;
use tenantflow::model::OneOf::Any;
use tenantflow::model::{
    Action, Cluster, ClusterPeer, ClusterPolicy, ClusterRule, Family, Kind, Namespace,
    NetworkPolicy, NetworkRule, Node, Object, ObjectKey, Placement, Pod, Priority, Selector, Side,
    Subject, TenancyType, TenantDefinition,
};
use tenantflow_testkit::workload::{self, Shape, Workload};

use crate::shop::{self, CLIENT, CLOSED, NODE, OPEN, OUTSIDER, PolicyStyle, SERVER, THIRD};
use crate::testbed::{TestConnection, Testbed};

#[track_caller]
pub fn assert_holds_the_dump(testbed: &Testbed) {
    let difference = testbed.switch.diff(testbed.compiler.dump());
    assert!(difference.is_empty(), "{difference:.4000}");
    // Two lines that the switch takes for one flow would make no difference above.
    assert_eq!(testbed.switch.flows().len(), testbed.compiler.flows().len());
}

#[test]
fn the_switch_holds_the_dump() {
    let [allowing, denying] = PolicyStyle::ALL.map(|style| shop::standalone(style.initial()));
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
    let mut testbed = Testbed::standalone(cluster, "node-0");
    let first = testbed.compiler.dump().to_string();

    let pod_cidrs = Change::PodCidrs(vec!["10.0.0.0/8".parse().unwrap()]);
    for change in [pod_cidrs].into_iter().chain(keys.into_iter().rev().map(Change::Remove)) {
        assert_ne!(testbed.apply([change]), 0);
        assert_holds_the_dump(&testbed);
    }
    testbed.apply(restore.into_iter().chain([Change::PodCidrs(Vec::new())]));
    assert_eq!(testbed.switch.diff(first), "");
}

#[test]
fn a_name_with_a_newline_adds_no_flow() {
    const FLOW: &str = "priority=65535,actions=output:5";
    let name = &format!("x\n{FLOW}\r\n{FLOW}\r{FLOW}\0\n#");
    let mut rule = ClusterRule::new(
        Action::Deny,
        [ClusterPeer::namespaces(Selector::matching([(name, name)]))],
        shop::ports(&[CLOSED]),
    );
    rule.name = Some(name.clone());
    let subject = Subject::namespaces(Selector::all());
    let admit = NetworkRule::new(Any, shop::ports(&[OPEN, CLOSED]));
    let mut objects: Vec<Object> = vec![
        Node::new(name, NODE.addresses).into(),
        Namespace::new(name, [(name, name)]).into(),
        TenantDefinition::new(name, [name]).with_type(TenancyType::Hard).into(),
        NetworkPolicy::new(name, name, Selector::all()).isolating(Side::Ingress, [admit]).into(),
        ClusterPolicy::new(name, Placement::Admin(Priority::FIRST), subject)
            .with_rule(Side::Ingress, rule)
            .into(),
    ];
    for host in [CLIENT, SERVER, THIRD] {
        let pod = format!("{name}{}", host.ofport);
        let mut attachment = shop::attachment(&pod, host);
        (attachment.namespace, attachment.addresses) = (name.clone(), host.addresses.into());
        if host == THIRD {
            attachment.network = name.clone();
        }
        objects.extend([attachment.into(), Pod::new(name, pod).running(name, []).into()]);
    }

    let mut testbed = Testbed::standalone(Cluster::from_iter(objects), name);
    let dump = testbed.compiler.dump().to_string();
    assert!(dump.contains(FLOW), "the names are in the comments");
    assert_holds_the_dump(&testbed);
    for family in Family::ALL {
        let [client, server, outsider] = [CLIENT, SERVER, OUTSIDER].map(|host| host.end(family));
        assert!(testbed.opens(TestConnection::tcp(client, server, OPEN)));
        assert!(!testbed.opens(TestConnection::tcp(client, server, CLOSED)));
        assert!(testbed.opens(TestConnection::tcp(outsider, server, CLOSED)));
    }
    assert_ne!(testbed.switch.diff(format!("{dump}\n# x\n{FLOW}")), "", "unescaped, it is a flow");
}
