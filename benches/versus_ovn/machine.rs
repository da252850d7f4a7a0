//! This module prints the hardware and the versions that the figures were measured on. They are
//! read from the machine, so they cannot be out of date.

use std::{env, fs, thread};

use tenantflow_testkit::ovs::Sandbox;

use crate::markdown::{number, table};
use crate::measure::number_after;

pub fn print(with_ovn: bool) {
    let read = |path| fs::read_to_string(path).unwrap_or_else(|error| panic!("{path}: {error}"));
    let processors = read("/proc/cpuinfo");
    let model =
        processors.lines().find_map(|line| line.strip_prefix("model name")?.split_once(':'));
    let model = model.map_or(env::consts::ARCH, |(_, model)| model.trim());
    let cores = thread::available_parallelism().expect("cannot count cores");
    let memory = number_after(&read("/proc/meminfo"), "MemTotal:") as f64 / f64::from(1 << 20);

    let mut rows = vec![
        ["Processor".into(), format!("{model}, {cores} cores")],
        ["Memory".into(), format!("{} GiB", number(memory))],
        ["Linux".into(), read("/proc/sys/kernel/osrelease").trim().into()],
        ["Open vSwitch".into(), version("ovs-vswitchd") + ", userspace datapath"],
    ];
    rows.extend(with_ovn.then(|| ["OVN".into(), version("ovn-controller")]));
    table("Machine", ["Part", "Model or version"], &rows);
}

fn version(program: &str) -> String {
    let banner = Sandbox::default().run(program, ["--version"]);
    let version = banner.lines().next().and_then(|line| line.split(' ').next_back());
    version.expect("it prints a version").into()
}
