//! These helpers count flows and read the memory of daemons. Both tenantflow and OVN are measured
//! with them, so that their figures can be compared.

use std::fs;
use std::time::Duration;

use tenantflow_testkit::ovs::{BRIDGE, Switch};

/// Lets the daemons finish with one change before the next is timed.
pub const SETTLE_TIME: Duration = Duration::from_millis(300);

/// What it costs to put a node's policy in force. Times are in seconds, and memory is in MiB.
pub struct Installation {
    pub flows: f64,
    /// From nothing until all flows are installed.
    pub time: f64,
    pub switch_memory: f64,
    /// The median time until a new remote pod is in force.
    pub pod_time: f64,
    /// The mean number of flows that such a pod adds.
    pub pod_flows: f64,
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    f64::midpoint(values[(values.len() - 1) / 2], values[values.len() / 2])
}

/// The number that follows the first `label` in `text`.
pub fn number_after(text: &str, label: &str) -> u64 {
    let rest = text.split_once(label).map(|(_, rest)| rest.trim_start());
    let number =
        rest.and_then(|rest| rest.split(|next: char| !next.is_ascii_digit()).next()?.parse().ok());
    number.unwrap_or_else(|| panic!("no number after {label:?} in {text}"))
}

/// Unlike the switch's own methods, this does not wait for cached flows.
pub fn bundle(switch: &mut Switch, text: &str) {
    fs::write(switch.directory().join("bundle"), text).expect("cannot write flows");
    switch.ofctl(&["--bundle", "add-flows", BRIDGE, "bundle"]);
}

pub fn flow_count(switch: &Switch) -> f64 {
    number_after(&switch.ofctl(&["dump-aggregate", BRIDGE]), "flow_count=") as f64
}

/// A process's peak resident memory, in MiB.
pub fn peak_memory(process: u32) -> f64 {
    let status = fs::read_to_string(format!("/proc/{process}/status")).expect("it is running");
    number_after(&status, "VmHWM:") as f64 / 1024.0
}

/// The peak resident memory of a daemon that this thread started in the switch's sandbox.
pub fn daemon_memory(switch: &mut Switch, name: &str) -> f64 {
    let socket = switch.sandbox().directory().join(format!("{name}.ctl"));
    let children = fs::read_to_string("/proc/thread-self/children").expect("cannot list children");
    let daemon = children.split_whitespace().find(|child| {
        let command = fs::read_to_string(format!("/proc/{child}/cmdline"));
        command.is_ok_and(|command| command.contains(&*socket.to_string_lossy()))
    });
    peak_memory(daemon.and_then(|id| id.parse().ok()).unwrap_or_else(|| panic!("{name} is gone")))
}
