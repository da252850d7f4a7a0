//! This module measures our own backend for OVN, for one node's zone. The baseline's ACLs run in
//! the same version of OVN, so the difference comes from the ACLs alone.

use std::thread;
use std::time::{Duration, Instant};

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

/// Measures the baseline too, where it is not given.
pub fn print<'a>(shapes: impl Iterator<Item = (Shape, Option<&'a Baseline>)>, pods: usize) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.expect("cannot start a runtime");
    let mut rows = Vec::new();
    for (shape, known) in shapes {
        eprintln!("{}: our plan in OVN", shape.name());
        let setup = Setup::new(shape, pods);
        let cells = |baseline: &Baseline| {
            let Baseline { installation: theirs, memory: peak } = baseline;
            [
                count(theirs.flows),
                time(theirs.time),
                time(theirs.pod_time),
                ABSENT.into(),
                memory(*peak),
            ]
        };
        let theirs = known.map_or_else(|| cells(&baseline::measure(&setup).0), cells);
        for (acls, [flows, cold, pod, planning, memory]) in
            [("Baseline", theirs), ("Our plan", runtime.block_on(measure(&setup)))]
        {
            rows.push([name(shape), acls.to_owned(), flows, cold, pod, planning, memory]);
        }
    }
    let header = [
        "Workload",
        "ACLs",
        "Flows",
        "Cold start",
        "Remote pod in force",
        "Of which planning",
        "OVN's memory",
    ];
    table(&format!("The backend for OVN, {} pods", count(pods as f64)), header, &rows);
}

async fn measure(setup: &Setup) -> [String; 5] {
    let mut ovn = Ovn::new(setup.switch());
    let mut settings = Settings::default();
    baseline::plug_in(&mut ovn, setup);
    settings.zone = Some([NODE.to_owned()].into());
    let mut options = Options::new([ovn.remote().parse().expect("it is a remote")], &settings);
    (options.timeout, options.wait) = (TIMEOUT, Some(TIMEOUT));
    let mut northbound = Northbound::new(options);
    northbound.describe().await.expect("the database answers").fit(&mut settings);
    thread::sleep(SETTLE_TIME);

    let cluster = setup.cluster.clone();
    let start = Instant::now();
    let mut planner = Planner::new(cluster, settings).expect("the workload fits");
    assert!(!northbound.sync(planner.plan()).await.expect("the database takes it").lagging);
    let (cold, flows) = (start.elapsed().as_secs_f64(), flow_count(ovn.switch()));

    let (mut whole, mut planning) = (Vec::new(), Vec::new());
    for (_, replica) in setup.replicas() {
        tokio::time::sleep(SETTLE_TIME).await;
        let start = Instant::now();
        let update = planner.apply([replica]);
        planning.push(start.elapsed().as_secs_f64());
        assert!(!northbound.update(&update.delta).await.expect("the database takes it").lagging);
        whole.push(start.elapsed().as_secs_f64());
    }
    [
        count(flows),
        time(cold),
        time(median(whole)),
        time(median(planning)),
        memory(baseline::memory(&mut ovn)),
    ]
}
