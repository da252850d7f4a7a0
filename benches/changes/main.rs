//! This benchmark measures what a change costs the live compiler, and what the hard shapes cost it.
//!
//! Criterion reports mean times. The targets are medians and flow counts, so each change is also
//! recorded by itself, and the Markdown tables at the end come from those records.

mod churn;
mod edits;
mod provider;

use std::time::{Duration, Instant};

use criterion::{Criterion, SamplingMode};
use tenantflow::compile::{Compiler, Config};
use tenantflow::model::{Cluster, Selector};
use tenantflow_testkit::stress::{NODE, Stress};
use tenantflow_testkit::workload::{self, HOST, Neighbor, Shape, UPLINK, Workload};

use edits::Edit;

fn compile(mut cluster: Cluster) -> Compiler {
    workload::attach(&mut cluster, NODE);
    Compiler::new(cluster, Config::standalone(NODE, UPLINK, HOST)).expect("workloads compile")
}

/// Sorted times and delta sizes.
#[derive(Default)]
struct Record {
    times: Vec<Duration>,
    flows: Vec<usize>,
}

fn percentile<T: Copy>(sorted: &[T], percent: usize) -> T {
    sorted[(sorted.len() - 1) * percent / 100]
}

impl Record {
    fn median(&self) -> Duration {
        percentile(&self.times, 50)
    }
}

/// Measures `edits` in turn, each done and undone. `None` if criterion's filter left them out.
fn measure(
    criterion: &mut Criterion,
    name: &str,
    compiler: &mut Compiler,
    edits: &[Edit],
) -> Option<Record> {
    let mut record = Record::default();
    let mut steps = edits.iter().flat_map(|edit| [&edit.make, &edit.undo]).cycle();
    let mut step = || {
        let changes = steps.next().expect("there are edits").clone();
        let start = Instant::now();
        let update = compiler.apply(changes);
        let time = start.elapsed();
        assert_eq!(update.refused, []);
        record.times.push(time);
        record.flows.push(update.delta.len());
        time
    };
    let mut group = criterion.benchmark_group("change");
    group.sampling_mode(SamplingMode::Flat).bench_function(name, |bencher| {
        // In pairs, so that the cluster is as it was whenever criterion stops.
        bencher.iter_custom(|count| (0..count).map(|_| (step() + step()) / 2).sum());
    });
    record.times.sort();
    record.flows.sort_unstable();
    (!record.times.is_empty()).then_some(record)
}

fn row(name: &str, record: &Record, target: &str, met: bool) -> String {
    let [median, slow] = [50, 99].map(|percent| percentile(&record.times, percent));
    let [flows, most] = [50, 100].map(|percent| percentile(&record.flows, percent));
    let verdict = if met { "met" } else { "**missed**" };
    format!("| {name} | {median:.1?} | {slow:.1?} | {flows} | {most} | {target}: {verdict} |")
}

fn changes(criterion: &mut Criterion) -> Vec<String> {
    let mut rows = Vec::new();
    let mixed = |pods| compile(Workload { pods, ..Workload::new(Shape::Mixed) }.cluster());
    let mut compiler = mixed(10_000);
    let most = |record: &Record| percentile(&record.flows, 100);

    let (name, replicas) = ("Remote replica", edits::remote_replicas(compiler.cluster()));
    let remote = measure(criterion, name, &mut compiler, &replicas);
    rows.extend(remote.iter().map(|record| {
        let met = record.median() <= Duration::from_micros(20) && most(record) <= 1;
        row(name, record, "median ≤ 20 µs, ≤ 1 flow", met)
    }));
    for (name, edits) in [
        ("Local pod", edits::local_pods(compiler.cluster())),
        ("NetworkPolicy edited", edits::policy_edits(compiler.cluster(), None)),
        ("Namespace relabelled", edits::relabellings(compiler.cluster(), "env")),
        ("Namespace moved to another tenant", edits::relabellings(compiler.cluster(), "tenant")),
    ] {
        rows.extend(measure(criterion, name, &mut compiler, &edits).map(|record| {
            let met =
                record.median() <= Duration::from_millis(1) && percentile(&record.flows, 50) <= 100;
            row(name, &record, "medians ≤ 1 ms, ≤ 100 flows", met)
        }));
    }
    let name = "NetworkPolicy gains a peer in all namespaces";
    let edits = edits::policy_edits(compiler.cluster(), Some(Selector::all()));
    rows.extend(measure(criterion, name, &mut compiler, &edits).map(|record| {
        row(name, &record, "median ≤ 10 ms", record.median() <= Duration::from_millis(10))
    }));
    let (name, rules) = ("Admin rule ahead of all", edits::first_admin_rules(&compiler));
    let first = measure(criterion, name, &mut compiler, &rules);
    rows.extend(first.map(|record| row(name, &record, "≤ 100 flows", most(&record) <= 100)));

    if let Some(small) = remote {
        let mut compiler = mixed(150_000);
        let (name, replicas) =
            ("Remote replica, 150,000 pods", edits::remote_replicas(compiler.cluster()));
        rows.extend(measure(criterion, name, &mut compiler, &replicas).map(|record| {
            let met = record.median() <= 2 * small.median() && most(&record) <= 1;
            row(name, &record, "≤ twice the median at 10,000, ≤ 1 flow", met)
        }));
    }
    rows
}

/// A pod's changes where there are provider networks, in a cluster and in one of 15 times its size.
fn provider_changes(criterion: &mut Criterion) -> Vec<String> {
    let mut rows = Vec::new();
    let mut small = [None; 2];
    for pods in [10_000, 150_000] {
        let mut compiler = provider::compile(pods);
        let cluster = compiler.cluster();
        let kinds = [
            ("Local pod", edits::local_pods(cluster)),
            ("Attached pod", edits::attached_pods(cluster)),
        ];
        for ((kind, edits), small) in kinds.iter().zip(&mut small) {
            let name = format!("{kind} with provider networks, {pods} pods");
            let Some(record) = measure(criterion, &name, &mut compiler, edits) else { continue };
            let met = record.median() <= 2 * *small.get_or_insert(record.median());
            rows.push(row(&name, &record, "≤ twice the median at 10,000", met));
        }
    }
    rows
}

/// Other tenants' changes, beside one tenant's worst.
fn neighbors(criterion: &mut Criterion) -> Vec<String> {
    let quiet = Workload::new(Shape::Mixed).cluster();
    let culprit = workload::local_namespace(&quiet, NODE);
    let others = Cluster::from_iter(
        quiet
            .objects()
            .filter(|object| object.key().namespace.as_deref() != Some(culprit))
            .cloned(),
    );
    let edits = [
        edits::remote_replicas(&others),
        edits::local_pods(&others),
        edits::policy_edits(&others, None),
    ];
    let cases = [
        ("Nothing", None),
        ("10,000 policies", Some(Neighbor::ManyPolicies)),
        ("An unreadable policy", Some(Neighbor::Unreadable)),
    ];
    let row = |(name, neighbor): (&str, Option<Neighbor>)| {
        let mut cluster = quiet.clone();
        cluster.extend(neighbor.iter().flat_map(|neighbor| neighbor.policies(culprit)));
        let mut compiler = compile(cluster);
        let mut row = format!("| {name} |");
        for (index, edits) in edits.iter().enumerate() {
            let record =
                measure(criterion, &format!("Neighbour: {name} {index}"), &mut compiler, edits)?;
            row += &format!(" {:.1?} |", record.median());
        }
        Some(row)
    };
    cases.into_iter().filter_map(row).collect()
}

/// The median time of a fresh compile, and the last compiler. `None` if the filter left it out.
fn fresh(criterion: &mut Criterion, name: &str, cluster: &Cluster) -> Option<(Duration, Compiler)> {
    let (mut times, mut last) = (Vec::new(), None);
    let mut once = || {
        let cluster = cluster.clone();
        // The last compiler is freed before the clock starts.
        last = None;
        let start = Instant::now();
        last = Some(compile(cluster));
        times.push(start.elapsed());
        times[times.len() - 1]
    };
    let mut group = criterion.benchmark_group("compile");
    group.sampling_mode(SamplingMode::Flat).bench_function(name, |bencher| {
        bencher.iter_custom(|count| (0..count).map(|_| once()).sum());
    });
    times.sort();
    last.map(|compiler| (percentile(&times, 50), compiler))
}

fn hard_shapes(criterion: &mut Criterion) -> Vec<String> {
    let mut rows = Vec::new();
    for stress in Stress::ALL {
        let (what, full) = stress.full_size();
        for size in [full / 2, full] {
            let name = format!("{size} {what}");
            let Some((time, mut compiler)) = fresh(criterion, &name, &stress.cluster(size, 10_000))
            else {
                continue;
            };
            let flows = compiler.flows().len();
            let replicas = edits::remote_replicas(compiler.cluster());
            rows.extend(measure(criterion, &name, &mut compiler, &replicas).map(|record| {
                let most = percentile(&record.flows, 100);
                format!("| {name} | {flows} | {time:.0?} | {:.1?} | {most} |", record.median())
            }));
        }
    }
    rows
}

fn main() {
    let mut criterion = Criterion::default()
        .sample_size(10)
        .warm_up_time(Duration::from_millis(200))
        .measurement_time(Duration::from_secs(1))
        .configure_from_args();
    // First, while the process has no freed memory that growth could hide in.
    let churn = churn::run(&mut criterion);
    let changes = [changes(&mut criterion), provider_changes(&mut criterion)].concat();
    let hard = hard_shapes(&mut criterion);
    let neighbors = neighbors(&mut criterion);
    println!(
        "\n| Change to `mixed`, done and undone | Median | 99th percentile | Median flows | Most flows | Target |"
    );
    println!("|---|---|---|---|---|---|\n{}\n", changes.join("\n"));
    println!("| Hard shape | Flows | Compile | Remote replica | Its most flows |");
    println!("|---|---|---|---|---|\n{}\n", hard.join("\n"));
    println!("| One tenant adds | Another's remote replica | Local pod | NetworkPolicy edited |");
    println!("|---|---|---|---|\n{}\n", neighbors.join("\n"));
    println!("{}", churn.unwrap_or_default());
}
