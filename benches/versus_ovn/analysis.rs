//! This module times `verify`, `check`, `diff` and `graph`. Each runs as a whole process, so its
//! time and peak memory include reading the input.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use tenantflow_testkit::workload::{Shape, Workload};

use crate::markdown::{ABSENT, count, memory, table, time};
use crate::ours::{binary, write_list};
use crate::report::name;
use crate::setup::{NODE, size};

/// Each with its arguments, and the worst status that is no failure.
const REPORTS: [(&str, &str, i32); 3] = [
    ("check", "-f in.json", 1),
    ("diff", "--old in.json --new in.json", 0),
    ("graph", "-f in.json", 0),
];

/// By what a report's time and its memory grow with ten times the pods.
pub struct Growth {
    pub report: &'static str,
    pub shape: Shape,
    pub factors: [f64; 2],
}

pub fn print(shapes: impl Iterator<Item = Shape>, pods: usize) -> Vec<Growth> {
    let directory = tempfile::tempdir().expect("cannot make a directory");
    let directory = directory.path();
    let show = |cost: Option<[f64; 2]>| {
        cost.map_or(ABSENT.into(), |[seconds, peak]| format!("{}, {}", time(seconds), memory(peak)))
    };
    let (mut rows, mut growth) = (Vec::new(), Vec::new());
    for shape in shapes {
        let mut row = |pods: usize, verifies: bool| {
            eprintln!("{}: the reports on {pods} pods", shape.name());
            write_list(Workload { pods, ..Workload::new(shape) }, &directory.join("in.json"));
            let verify = format!("-f in.json --node {NODE}");
            let verified = verifies.then(|| measure(directory, ("verify", &verify, 0)));
            // Each pod of `largest` has 200,000 rules, and no report is meant for that.
            let costs =
                REPORTS.map(|report| (shape != Shape::Largest).then(|| measure(directory, report)));
            let [check, diff, graph] = costs.map(show);
            rows.push([name(shape), count(pods as f64), show(verified), check, diff, graph]);
            costs
        };
        let small = row(size(shape, pods), true);
        if [Shape::Tenants, Shape::Mixed].contains(&shape) {
            for ((small, large), (report, ..)) in
                small.into_iter().zip(row(10 * pods, false)).zip(REPORTS)
            {
                let factors =
                    small.zip(large).map(|(small, large)| [0, 1].map(|at| large[at] / small[at]));
                growth.extend(factors.map(|factors| Growth { report, shape, factors }));
            }
        }
    }
    table(
        "Reports",
        ["Workload", "Pods", "`verify`", "`check`", "`diff` with itself", "`graph`"],
        &rows,
    );
    growth
}

/// The seconds, and the peak memory in MiB.
fn measure(directory: &Path, (report, arguments, worst): (&str, &str, i32)) -> [f64; 2] {
    let mut command = Command::new("time");
    command.args(["-q", "-f", "%M", "-o", "usage"]).arg(binary()).arg(report);
    command.args(arguments.split(' ')).current_dir(directory);
    let start = Instant::now();
    let status = command.stdout(Stdio::null()).stderr(Stdio::null()).status();
    let (seconds, status) = (start.elapsed().as_secs_f64(), status.expect("cannot run GNU time"));
    assert!(status.code().is_some_and(|code| code <= worst), "{report}: {status}");
    let usage = fs::read_to_string(directory.join("usage")).expect("cannot read a result");
    [seconds, usage.trim().parse::<f64>().expect("it is a number") / 1024.0]
}
