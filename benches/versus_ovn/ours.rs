//! tenantflow on a workload: the command, and its table in a switch.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;
use std::{env, iter};

use tenantflow::compile::Change;
use tenantflow_testkit::ovs::Switch;
use tenantflow_testkit::workload::{Shape, Workload};

use crate::measure::{Installation, bundle, daemon_memory, flow_count, median};
use crate::scene::{NODE, Scene};

/// `tenantflow compile`, from the start of the process to its end.
pub struct Compilation {
    pub shape: Shape,
    pub pods: usize,
    /// In MiB, as is the memory.
    pub input: f64,
    pub flows: f64,
    /// The median, in seconds.
    pub time: f64,
    pub memory: f64,
}

pub fn compile(shape: Shape, pods: usize, runs: usize) -> Compilation {
    let directory = tempfile::tempdir().expect("cannot make a directory");
    let [input, output, usage] =
        ["cluster.json", "flows", "usage"].map(|name| directory.path().join(name));
    write_list(Workload { pods, ..Workload::new(shape) }, &input);
    let run = |command: &mut Command| {
        command.args(["compile", "--node", NODE, "-f"]).arg(&input);
        command.stdout(File::create(&output).expect("cannot create a file"));
        let start = Instant::now();
        let status = command.status();
        let time = start.elapsed().as_secs_f64();
        let status = status.unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
        assert!(status.success(), "{command:?} ended with {status}");
        time
    };
    // A child's peak starts from its parent's, so a small parent must ask. This warms caches too.
    run(Command::new("time").args(["-f", "%M", "-o"]).arg(&usage).arg(binary()));
    let time = median(iter::repeat_with(|| run(&mut Command::new(binary()))).take(runs));

    let read = |path| fs::read_to_string(path).expect("cannot read a result");
    let flows =
        read(&output).lines().filter(|line| !line.is_empty() && !line.starts_with('#')).count();
    let kibibytes: f64 = read(&usage).trim().parse().expect("GNU time prints a number");
    let input = fs::metadata(&input).expect("it was written").len() as f64 / f64::from(1 << 20);
    Compilation { shape, pods, input, flows: flows as f64, time, memory: kibibytes / 1024.0 }
}

/// Loads the table and then adds remote pods, each change by one `ovs-ofctl --bundle`.
pub fn install(scene: &Scene) -> (Installation, Switch) {
    let (mut compiler, mut switch) = (scene.compile(), scene.switch());
    let table = compiler.dump().to_string();
    let start = Instant::now();
    bundle(&mut switch, &table);
    let time = start.elapsed().as_secs_f64();
    let flows = flow_count(&switch);
    assert_eq!(flows, compiler.flows().len() as f64, "the switch lacks some flows");

    let pod_times = Vec::from_iter(scene.replicas().map(|(_, replica)| {
        let start = Instant::now();
        let delta = compiler.apply([Change::Put(replica.into())]).delta;
        if !delta.is_empty() {
            let deletions = delta.delete.iter().map(|key| format!("delete_strict {key}\n"));
            let additions = delta.add.iter().map(|flow| format!("add {flow}\n"));
            bundle(&mut switch, &String::from_iter(deletions.chain(additions)));
        }
        start.elapsed().as_secs_f64()
    }));
    let pod_flows = (flow_count(&switch) - flows) / pod_times.len() as f64;
    let (switch_memory, pod_time) = (daemon_memory(&mut switch, "vswitchd"), median(pod_times));
    (Installation { flows, time, switch_memory, pod_time, pod_flows }, switch)
}

fn write_list(workload: Workload, path: &Path) {
    let mut file = BufWriter::new(File::create(path).expect("cannot create a file"));
    serde_json::to_writer(&mut file, &workload.cluster()).expect("cannot write the workload");
    file.flush().expect("cannot write the workload");
}

/// Cargo puts a benchmark in a folder beside the binaries of its profile.
fn binary() -> PathBuf {
    let benchmark = env::current_exe().expect("cannot find this program");
    let binary = benchmark.parent().expect("it is in a folder").with_file_name("tenantflow");
    assert!(binary.is_file(), "{} is missing: run cargo build --release", binary.display());
    binary
}
