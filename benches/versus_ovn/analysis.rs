//! This module times `verify`, `check`, `diff` and `graph`. Each runs as a whole process, so its
//! time and peak memory include reading the input.

use std::fs;
use std::process::{Command, Stdio};
use std::time::Instant;

use tenantflow_testkit::workload::{Shape, Workload};

use crate::markdown::{count, memory, table, time};
use crate::ours::{binary, write_list};
use crate::report::name;
use crate::setup::NODE;

pub fn print(shapes: impl Iterator<Item = Shape>, pods: usize) {
    let directory = tempfile::tempdir().expect("cannot make a directory");
    let row = |shape: Shape| {
        eprintln!("{}: verify and the reports", shape.name());
        write_list(Workload { pods, ..Workload::new(shape) }, &directory.path().join("in.json"));
        let measure = |arguments: &str, worst: i32| {
            let mut command = Command::new("time");
            command
                .args(["-q", "-f", "%M", "-o", "usage"])
                .arg(binary())
                .args(arguments.split(' '))
                .current_dir(&directory);
            let start = Instant::now();
            let status = command
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .status()
                .expect("cannot run GNU time");
            let seconds = start.elapsed().as_secs_f64();
            assert!(status.code().is_some_and(|code| code <= worst), "{arguments}: {status}");
            let usage =
                fs::read_to_string(directory.path().join("usage")).expect("cannot read a result");
            format!(
                "{}, {}",
                time(seconds),
                memory(usage.trim().parse::<f64>().expect("it is a number") / 1024.0)
            )
        };
        [
            name(shape),
            measure(&format!("verify -f in.json --node {NODE}"), 0),
            measure("check -f in.json", 1),
            measure("diff --old in.json --new in.json", 0),
            measure("graph -f in.json --format html", 0),
        ]
    };
    let header = [
        "Workload",
        &format!("`verify`, {} pods", count(pods as f64)),
        "`check`",
        "`diff` with itself",
        "`graph`",
    ];
    table("Reports", header, &Vec::from_iter(shapes.map(row)));
}
