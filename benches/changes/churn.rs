//! This benchmark makes a million changes that bring ever new names, labels and selectors, and that
//! return to the start. It shows whether a live compiler leaks memory, and it checks that the table
//! ends as it began.

use criterion::Criterion;
use tenantflow::compile::{Change, Compiler};
use tenantflow::model::{
    Namespace, NetworkPeer, NetworkPolicy, NetworkRule, Object, OneOf, Pod, PortMatch, Selector,
    Side,
};
use tenantflow_testkit::stress::NODE;
use tenantflow_testkit::workload::{Shape, Workload};

use crate::edits::replica;

const CHANGES: usize = 1_000_000;

fn resident_mib() -> f64 {
    let status = std::fs::read_to_string("/proc/self/status").expect("this is Linux");
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).expect("it is there");
    line.trim_end_matches("kB").trim().parse::<f64>().expect("it is a number") / 1024.0
}

/// Adds, then removes, a new tenant's namespace, pods and policy. Returns how many changes that was.
fn round(compiler: &mut Compiler, number: usize, local: &Pod, remote: &Pod) -> usize {
    let name = format!("churn-{number}");
    let pod = |index: usize, beside| {
        let mut pod = replica(remote, beside, index);
        pod.namespace.clone_from(&name);
        pod.labels.insert(format!("key-{}", number % 7), &name);
        Object::from(pod)
    };
    let pods = Selector::matching([(format!("key-{}", number % 7), &name)]);
    let rule = NetworkRule::new(
        OneOf::Only(vec![NetworkPeer::Pods { namespaces: None, pods }]),
        OneOf::Only(vec![PortMatch::Named(None, "main".into())]),
    );
    let policy = NetworkPolicy::new(&name, &name, Selector::all()).isolating(Side::Egress, [rule]);
    let mut objects =
        vec![Namespace::new(&name, [("tenant", &name)]).into(), policy.into(), pod(0, local)];
    objects.extend((1..48).map(|index| pod(index, remote)));

    let removals: Vec<_> =
        objects.iter().rev().map(|object| Change::Remove(object.key())).collect();
    let changes = objects.into_iter().map(Change::Put).chain(removals);
    changes.map(|change| assert_eq!(compiler.apply([change]).refused, [])).count()
}

/// The finding, or `None` if criterion's filter left it out.
pub fn run(criterion: &mut Criterion) -> Option<String> {
    let mut compiler = crate::compile(Workload::new(Shape::Mixed).cluster());
    let pod =
        |local| compiler.cluster().pods().find(|pod| (pod.node.as_deref() == Some(NODE)) == local);
    let [local, remote] = [true, false].map(|local| pod(local).expect("there are pods").clone());
    let start = compiler.flows().clone();

    let mut rounds = 0..;
    let mut next = || round(&mut compiler, rounds.next().expect("they never end"), &local, &remote);
    let mut warm_up = 0;
    criterion.bench_function("churn/100 changes", |bencher| bencher.iter(|| warm_up += next()));
    if warm_up == 0 {
        return None;
    }
    let before = resident_mib();
    let mut changes = 0;
    while changes < CHANGES {
        changes += next();
    }
    let after = resident_mib();
    assert!(*compiler.flows() == start, "the table is not as it was");
    Some(format!(
        "{changes} changes that return to the start: the same table, and {before:.1} MiB resident \
         before, {after:.1} MiB after."
    ))
}
