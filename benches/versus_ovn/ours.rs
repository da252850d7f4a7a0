//! This module measures tenantflow on a workload. It times the real command for compiling and
//! installing, and the library for adding a pod.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Instant;
use std::{env, iter, thread};

use tenantflow_ovs_backend::{Applied, Backend, Bridge, Options, Remote};
use tenantflow_testkit::ovs::{BRIDGE, Switch, VSWITCHD};
use tenantflow_testkit::workload::{HOST, Shape, UPLINK, Workload};

use crate::measure::{Installation, SETTLE_TIME, daemon_memory, flow_count, median};
use crate::setup::{NODE, Setup};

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
        timed(command.stdout(File::create(&output).expect("cannot create a file")))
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

/// Runs `tenantflow apply` on fresh switches, and then adds remote pods through the library.
pub fn install(setup: &Setup, runs: usize) -> (Installation, Switch) {
    let directory = tempfile::tempdir().expect("cannot make a directory");
    let input = directory.path().join("cluster.json");
    write_list(setup.workload, &input);
    let mut last = None;
    let time = median((0..runs).map(|_| {
        last = None;
        let switch = last.insert(labelled_switch(setup));
        let mut command = Command::new(binary());
        command.args(["apply", "--node", NODE, "--bridge", BRIDGE, "-f"]).arg(&input);
        command.args(["--uplink", &UPLINK.to_string(), "--host-port", &HOST.to_string()]);
        timed(command.env("OVS_RUNDIR", switch.directory()).stdout(Stdio::null()))
    }));
    let mut switch = last.expect("there was a run");
    let flows = flow_count(&switch);

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let pod_times = runtime.expect("cannot start a runtime").block_on(add_replicas(setup, &switch));
    let pod_flows = (flow_count(&switch) - flows) / pod_times.len() as f64;
    let (switch_memory, pod_time) = (daemon_memory(&mut switch, VSWITCHD), median(pod_times));
    (Installation { flows, time, switch_memory, pod_time, pod_flows }, switch)
}

fn labelled_switch(setup: &Setup) -> Switch {
    let switch = setup.switch();
    let labels = String::from_iter(setup.local.iter().map(|(pod, port)| {
        format!(
            "-- set Interface p{} external_ids:iface-id={}_{} external_ids:attached-mac=\"{}\" ",
            port.ofport, pod.namespace, pod.name, port.mac
        )
    }));
    switch.vsctl(labels.split_whitespace());
    thread::sleep(SETTLE_TIME);
    switch
}

/// The time from each pod's event until its flow is installed.
async fn add_replicas(setup: &Setup, switch: &Switch) -> Vec<f64> {
    let remote = Remote::unix(switch.directory().join(format!("{BRIDGE}.mgmt")));
    let mut options = Options::new(remote, &Setup::config());
    // OVN's report does not wait for cached flows either.
    options.revalidate = false;
    let (mut compiler, mut bridge) = (setup.compile(), Bridge::new(options));
    let applied = bridge.sync(compiler.flows()).await.expect("cannot read the bridge");
    assert_eq!(applied, Applied::default(), "the command installed other flows");

    let mut times = Vec::new();
    for (_, replica) in setup.replicas() {
        tokio::time::sleep(SETTLE_TIME).await;
        let start = Instant::now();
        bridge.update(&compiler.apply([replica]).delta).await.expect("cannot add a pod");
        times.push(start.elapsed().as_secs_f64());
    }
    times
}

/// The seconds from the start of a process to its end.
fn timed(command: &mut Command) -> f64 {
    let start = Instant::now();
    let child = command.stderr(Stdio::piped()).spawn();
    let output = child.and_then(Child::wait_with_output);
    let time = start.elapsed().as_secs_f64();
    let output = output.unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    time
}

pub fn write_list(workload: Workload, path: &Path) {
    let mut file = BufWriter::new(File::create(path).expect("cannot create a file"));
    serde_json::to_writer(&mut file, &workload.cluster()).expect("cannot write the workload");
    file.flush().expect("cannot write the workload");
}

/// Cargo puts a benchmark in a folder beside the binaries of its profile.
pub fn binary() -> PathBuf {
    let benchmark = env::current_exe().expect("cannot find this program");
    let binary = benchmark.parent().expect("it is in a folder").with_file_name("tenantflow");
    assert!(binary.is_file(), "{} is missing: run scripts/bench", binary.display());
    binary
}
