//! How many flows the benchmark clusters need, and how that number moves.

use std::collections::{BTreeSet, HashSet};

use tenantflow::compile::Layout;
use tenantflow::model::{Cluster, Object, Pod};
use tenantflow_testkit::stress::Stress;
use tenantflow_testkit::workload::{Shape, Workload};

use crate::{NODE, compile};

const LOCAL_PODS: usize = 100;

#[track_caller]
fn assert_fits(cluster: Cluster, most: usize) {
    let flows = compile(cluster).flows().len();
    assert!(flows <= most, "{flows} flows, over {most}");
}

#[test]
fn tenants_fits_its_budget() {
    assert_fits(Workload::new(Shape::Tenants).cluster(), 11_500);
}

#[test]
fn a_pod_cidr_spares_the_pods_of_tenants_that_are_not_here() {
    let mut cluster = Workload::new(Shape::Tenants).cluster();
    cluster.set_pod_cidrs(["10.0.0.0/8".parse().unwrap()]);
    assert_fits(cluster, 7_800);
}

#[test]
fn apps_fits_its_budget() {
    assert_fits(Workload::new(Shape::Apps).cluster(), 6_200);
}

#[test]
fn admin_fits_its_budget() {
    assert_fits(Workload::new(Shape::Admin).cluster(), 13_800);
}

#[test]
fn mixed_fits_its_budget() {
    assert_fits(Workload::new(Shape::Mixed).cluster(), 15_800);
}

#[test]
fn a_policy_of_burner_takes_three_flows_and_keeps_its_count() {
    let compiler = compile(Workload { pods: 2400, ..Workload::new(Shape::Burner) }.cluster());
    let cluster = compiler.cluster();
    let local = cluster.pods().filter(|pod| pod.node.as_deref() == Some(NODE));
    let namespaces = BTreeSet::from_iter(local.map(|pod| &pod.namespace));
    let policies =
        cluster.network_policies().filter(|policy| namespaces.contains(&policy.namespace));
    let policies =
        HashSet::<_>::from_iter(policies.map(|policy| Object::from(policy.clone()).key()));
    let table = Layout::default().counter_table();
    let counters = compiler.flows().unordered().filter(|flow| Some(flow.key().table()) == table);
    let counted = counters.map(|flow| compiler.rule(flow.cookie()).unwrap().policy);
    assert_eq!(HashSet::from_iter(counted), policies);
    // The rest are the lookups of half of the pods, and the ports.
    let flows = compiler.flows().len();
    assert!(flows <= 3 * policies.len() + 2800, "{flows} flows for {} policies", policies.len());
}

#[test]
fn more_tenants_cost_at_most_a_flow_for_each_local_pod() {
    for shape in [Shape::Tenants, Shape::Mixed] {
        let [few, many] = [10, 400].map(|tenants| {
            let workload = Workload { tenants: Some(tenants), ..Workload::new(shape) };
            compile(workload.cluster()).flows().len()
        });
        assert!(many <= few + LOCAL_PODS, "{shape:?}: from {few} flows to {many}");
    }
}

#[test]
fn a_remote_replica_changes_few_flows_between_fresh_compiles() {
    for shape in [Shape::Tenants, Shape::Apps, Shape::Admin, Shape::Mixed] {
        let cluster = Workload::new(shape).cluster();
        let is_local = |pod: &&Pod| pod.node.as_deref() == Some(NODE);
        let neighbour = cluster.pods().filter(is_local).find(|pod| pod.name.starts_with("api"));
        let dns = cluster.pods().find(|pod| pod.namespace == "kube-system");
        let before = compile(cluster.clone());
        let mut total = 0;
        for original in [neighbour.unwrap(), dns.unwrap()] {
            let mut replica = original.clone().running("node-7", [[10, 0, 7, 200].into()]);
            replica.name = "another".to_owned();
            replica.labels.insert("statefulset.kubernetes.io/pod-name", "another");
            let mut grown = cluster.clone();
            grown.insert(replica);
            let changed = before.flows().delta_to(compile(grown).flows()).len();
            assert!(changed <= 10, "{shape:?}, {}: {changed} flows", original.name);
            total += changed;
        }
        assert_ne!(total, 0, "{shape:?}: no rule here sees either replica");
    }
}

#[test]
fn hard_shapes_grow_with_their_input() {
    for stress in Stress::ALL {
        let (what, full) = stress.full_size();
        // Wide selectors may cost classes times rules, but only once the bits have run out.
        let size = if stress == Stress::WideSelectors { 40 } else { full / 10 };
        let [few, many] =
            [1, 3].map(|times| compile(stress.cluster(times * size, 1000)).flows().len());
        assert!(few < many && many <= 3 * few, "{what}: from {few} flows to {many}");
    }
}
