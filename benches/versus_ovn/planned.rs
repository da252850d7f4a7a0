//! This module measures our own backend for OVN, for one node's zone. The baseline's ACLs run in
//! the same version of OVN, and both clocks stop by ovn-controller's report, so the difference comes
//! from planning and from the ACLs.

use std::thread;
use std::time::{Duration, Instant, SystemTime};

use tenantflow::compile::ovn::{Planner, Settings};
use tenantflow_ovs_backend::Backend;
use tenantflow_ovs_backend::ovn::{Northbound, Options};
use tenantflow_testkit::ovn::Ovn;
use tenantflow_testkit::workload::Shape;

use crate::baseline::{self, Baseline};
use crate::markdown::{ABSENT, count, memory, table, time};
use crate::measure::{SETTLE_TIME, flow_count, median};
use crate::report::name;
use crate::setup::{NODE, Setup};

const TIMEOUT: Duration = Duration::from_secs(1800);

/// One set of ACLs in OVN. Times are in seconds, and memory is in MiB.
pub struct Costs {
    pub flows: f64,
    pub cold_start: f64,
    pub pod_time: f64,
    memory: f64,
}

impl From<&Baseline> for Costs {
    fn from(Baseline { installation, memory }: &Baseline) -> Self {
        Self {
            flows: installation.flows,
            cold_start: installation.time,
            pod_time: installation.pod_time,
            memory: *memory,
        }
    }
}

pub struct Planned {
    pub shape: Shape,
    pub baseline: Costs,
    pub ours: Costs,
    /// The part of our cold start that is planning.
    cold_planning: f64,
    /// The median time to plan a remote pod, with the usual number of pods and with many.
    pub planning: [f64; 2],
}

/// Measures the baseline too, if it is not `known`.
pub fn compare(shape: Shape, known: Option<&Baseline>, [pods, many_pods]: [usize; 2]) -> Planned {
    eprintln!("{}: our plan in OVN", shape.name());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let setup = Setup::new(shape, pods);
    let baseline = known.map_or_else(|| Costs::from(&baseline::measure(&setup).0), Costs::from);
    let (ours, cold_planning) = runtime.expect("cannot start a runtime").block_on(install(&setup));
    let planning = [planning(&setup), planning(&Setup::new(shape, many_pods))];
    Planned { shape, baseline, ours, cold_planning, planning }
}

pub fn print(all: &[Planned], [pods, many_pods]: [usize; 2]) {
    let mut rows = Vec::new();
    for planned in all {
        let [few, many] = planned.planning.map(time);
        let ours = [time(planned.cold_planning), few, many];
        for (acls, costs, [cold, few, many]) in [
            ("Baseline", &planned.baseline, [ABSENT; 3].map(String::from)),
            ("Our plan", &planned.ours, ours),
        ] {
            let Costs { flows, cold_start, pod_time, memory: peak } = *costs;
            rows.push([
                name(planned.shape),
                acls.into(),
                count(flows),
                time(cold_start),
                cold,
                time(pod_time),
                few,
                many,
                memory(peak),
            ]);
        }
    }
    let with_many = format!("The same at {} pods", count(many_pods as f64));
    let header = [
        "Workload",
        "ACLs",
        "Flows",
        "Cold start",
        "Of which planning",
        "Remote pod in force",
        "Planning that pod",
        &with_many,
        "OVN's memory",
    ];
    table(&format!("The backend for OVN, {} pods", count(pods as f64)), header, &rows);
}

fn zone() -> Settings {
    let mut settings = Settings::default();
    settings.zone = Some([NODE.to_owned()].into());
    settings
}

fn planning(setup: &Setup) -> f64 {
    let mut planner = Planner::new(setup.cluster.clone(), zone()).expect("the workload fits");
    median(setup.replicas().map(|(_, replica)| {
        let start = Instant::now();
        let update = planner.apply([replica]);
        let elapsed = start.elapsed();
        assert_eq!(update.refused, []);
        elapsed.as_secs_f64()
    }))
}

/// Also returns how long the first plan took.
async fn install(setup: &Setup) -> (Costs, f64) {
    let mut ovn = Ovn::new(setup.switch());
    let mut settings = zone();
    baseline::plug_in(&mut ovn, setup);
    let mut options = Options::new([ovn.remote().parse().expect("it is a remote")], &settings);
    (options.timeout, options.wait) = (TIMEOUT, Some(TIMEOUT));
    let mut northbound = Northbound::new(options);
    northbound.describe().await.expect("the database answers").fit(&mut settings);
    thread::sleep(SETTLE_TIME);

    let cluster = setup.cluster.clone();
    let start = SystemTime::now();
    let mut planner = Planner::new(cluster, settings).expect("the workload fits");
    let planning = seconds(start, SystemTime::now());
    assert!(!northbound.sync(planner.plan()).await.expect("the database takes it").lagging);
    let cold_start = seconds(start, ovn.northbound().installed_at());
    let flows = flow_count(ovn.switch());

    let mut pod_times = Vec::new();
    for (_, replica) in setup.replicas() {
        tokio::time::sleep(SETTLE_TIME).await;
        let start = SystemTime::now();
        let delta = planner.apply([replica]).delta;
        let applied = northbound.update(&delta).await.expect("the database takes it");
        assert!(!applied.lagging);
        // A pod that is in no address set takes no transaction.
        let end =
            if applied.written == 0 { SystemTime::now() } else { ovn.northbound().installed_at() };
        pod_times.push(seconds(start, end));
    }
    (
        Costs {
            flows,
            cold_start,
            pod_time: median(pod_times),
            memory: baseline::memory(&mut ovn),
        },
        planning,
    )
}

/// ovn-controller reports whole milliseconds, so its time may seem to be before the start.
fn seconds(start: SystemTime, end: SystemTime) -> f64 {
    end.duration_since(start).unwrap_or_default().as_secs_f64()
}
