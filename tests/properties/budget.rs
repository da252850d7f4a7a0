//! A budget must bound what a namespace takes of a node. These tests count work and never time it,
//! so a slow machine cannot fail them.

use tenantflow::compile::flow::{Action, Flow};
use tenantflow::compile::{Change, Compiler, Config, Layout};
use tenantflow::model::{
    BudgetStatus, Cluster, FlowBudget, Mode, NetworkPeer, NetworkPolicy, NetworkRule, Object,
    OneOf, Pod, Selector, Side,
};
use tenantflow_testkit::generate::{self, Boundaries, Random, noisy_neighbor};
use tenantflow_testkit::workload::{self, Shape, Workload};

use crate::runner::{Tally, seeds};

const NODE: &str = "node-0";
const BUDGET: u64 = 10_000;
/// The largest dimension of a namespace. Its square is far past the bounds.
const MOST: usize = 400;
const OTHER_PODS: usize = 200;

// The multiples that docs/guides/delegation.md states, of a namespace's price and its allowance.
const ALLOWANCE: u64 = 4096;
const FLOWS: u64 = 4;
const BYTES: u64 = 4096;
const TESTS: u64 = 256;

fn config() -> Config {
    Config::stage(NODE, Layout::default())
}

fn others() -> Cluster {
    let mut cluster = Workload { pods: OTHER_PODS, ..Workload::new(Shape::Apps) }.cluster();
    let mut budget = FlowBudget::default();
    budget.namespaces.insert(noisy_neighbor::NAME.to_owned(), BUDGET);
    cluster.insert(budget);
    cluster
}

/// What a compile takes.
struct Work {
    /// A flow that several rules share counts once for each.
    flows: u64,
    bytes: u64,
    tests: u64,
}

fn shares<'a>(flows: impl Iterator<Item = &'a Flow>) -> u64 {
    let is_clause = |action: &&Action| matches!(action, Action::Conjunction { .. });
    flows.map(|flow| flow.actions().iter().filter(is_clause).count().max(1) as u64).sum()
}

fn compile(cluster: Cluster) -> (Compiler, Work) {
    let mut compiler = None;
    let memory = allocation_counter::measure(|| compiler = Compiler::new(cluster, config()).ok());
    let compiler = compiler.expect("no namespace can reach a limit of the node");
    let flows = shares(compiler.flows().iter());
    let work = Work { flows, bytes: memory.bytes_max, tests: compiler.selector_tests() };
    (compiler, work)
}

/// Another tenant's policy that brings a label into use, one that tells all pods apart, and a new pod.
fn neighbors_changes(cluster: &Cluster) -> [Object; 3] {
    let namespace = workload::local_namespace(cluster, NODE);
    let peer = NetworkPeer::Pods {
        namespaces: Some(Selector::all()),
        pods: Selector::matching([("role", "new")]),
    };
    let rule = NetworkRule::new(OneOf::Only(vec![peer]), OneOf::Any);
    let policy =
        NetworkPolicy::new(namespace, "new", Selector::all()).isolating(Side::Ingress, [rule]);
    let pod =
        Pod::new(namespace, "new").with_labels([("role", "new"), ("id", "1"), ("key-2", "x")]);
    [
        policy.into(),
        noisy_neighbor::dividing_policy(namespace, MOST).into(),
        pod.running(NODE, [[10, 251, 0, 1].into()]).into(),
    ]
}

#[test]
fn flows_memory_time_and_others_deltas_stay_within_multiples_of_the_price() {
    let (others, tally) = (others(), Tally::default());
    for seed in seeds(80) {
        let objects = noisy_neighbor::namespace(&mut Random::seeded(seed), NODE, MOST);
        let mut cluster = others.clone();
        cluster.extend(objects.iter().filter(|object| !object.kind().is_delegated()).cloned());
        let (_, without) = compile(cluster.clone());
        cluster.extend(objects);
        let account = cluster.account(noisy_neighbor::NAME);
        let is_over = account.status() == BudgetStatus::Over;
        let price = ALLOWANCE + if is_over { 0 } else { account.total(Mode::Enforce) };
        tally.note(if is_over { "over" } else { "within" });
        tally.note_if(!is_over && account.surcharge(Mode::Enforce) > 0, "within, with a surcharge");

        let (mut compiler, work) = compile(cluster);
        let addresses = compiler.cluster().pods().count() as u64;
        let foreign = compiler.cluster().pods().filter(|pod| pod.namespace != noisy_neighbor::NAME);
        let numbers = |pod: &Pod| pod.ports.len().clamp(1, 16) as u64;
        let elsewhere =
            foreign.map(numbers).sum::<u64>() * (2 * price).isqrt() * u64::from(!is_over);
        let within = |what, taken: u64, before, multiple| {
            let taken = taken.saturating_sub(before);
            assert!(taken <= multiple * price, "seed {seed}: {taken} {what} at a price of {price}");
        };
        // Finding out that it is over may take the whole budget's worth.
        let looked_into = if is_over { BUDGET } else { 0 };
        within("flows", work.flows, without.flows + addresses + elsewhere, FLOWS);
        within(
            "bytes",
            work.bytes,
            without.bytes + looked_into * BYTES + elsewhere * BYTES / FLOWS,
            BYTES,
        );
        within("tests", work.tests, without.tests, TESTS);
        for change in neighbors_changes(&others) {
            let delta = compiler.apply([change]).delta;
            // Whatever that change takes by itself is a few flows for each address at most.
            within(
                "flows in another's delta",
                shares(delta.add.iter()),
                3 * addresses + elsewhere,
                FLOWS,
            );
        }
    }
    tally.require(2, &["over", "within", "within, with a surcharge"]);
}

#[test]
fn a_live_compiler_prices_as_a_fresh_one_does_while_pods_come_and_go() {
    let (others, tally) = (others(), Tally::default());
    for seed in seeds(25) {
        let mut rng = Random::seeded(!seed);
        let mut cluster = others.clone();
        cluster.extend(noisy_neighbor::namespace(&mut rng, NODE, MOST / 2));
        let own = cluster
            .pods()
            .filter(|pod| pod.namespace.starts_with(noisy_neighbor::NAME) && pod.name != "pod-0");
        let pods = Vec::from_iter(own.cloned());
        let mut live = Compiler::new(cluster, config()).unwrap();
        let victim = workload::local_namespace(&others, NODE);
        assert_eq!(live.apply([noisy_neighbor::dividing_policy(victim, MOST / 4)]).refused, []);
        let is_over = |compiler: &Compiler| {
            compiler.diagnostics().iter().any(|found| found.code == "over-budget")
        };
        let mut was_over = is_over(&live);
        let gone = Vec::from_iter(pods.iter().map(|pod| Change::Remove(pod.key())));
        for changes in [gone, pods.iter().cloned().map(Change::from).collect()] {
            assert_eq!(live.apply(changes).refused, []);
            let fresh = Compiler::new(live.cluster().clone(), config()).unwrap();
            assert_eq!(live.diagnostics(), fresh.diagnostics(), "seed {seed}");
            assert!(live.flows().delta_to(fresh.flows()).is_empty(), "seed {seed}");
            let now_over = is_over(&live);
            tally.note_if(std::mem::replace(&mut was_over, now_over) != now_over, "pods decide");
        }
        let connections = Boundaries::new(live.cluster(), NODE).sample(&mut rng, 20);
        generate::check(&live, &config(), &connections).unwrap();
    }
    tally.require(2, &["pods decide"]);
}

#[test]
fn no_other_tenants_pod_bears_on_a_price() {
    for seed in seeds(20) {
        let mut alone = Cluster::from_iter(noisy_neighbor::namespace(
            &mut Random::seeded(seed),
            NODE,
            MOST / 4,
        ));
        let before = alone.account(noisy_neighbor::NAME);
        let twins = alone.pods().cloned().map(|mut pod| {
            pod.namespace = "other".to_owned();
            pod
        });
        alone.extend(Vec::from_iter(twins));
        assert_eq!(alone.account(noisy_neighbor::NAME), before, "seed {seed}");
    }
}
