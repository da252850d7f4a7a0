//! A chassis is a switch and its ovn-controller. OVN only logs a row that it cannot parse, so
//! dropping a chassis panics if the logs have such a complaint.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Stdio};
use std::thread;

use crate::ovs::{BRIDGE, Frame, Switch};

/// The physical network that every wired chassis has.
pub const PHYSICAL_NETWORK: &str = "physnet1";
/// The port by which it reaches that, and the other chassis.
pub const WIRE: u16 = 100;

const OUTER_BRIDGE: &str = "outer";
const GENEVE: u16 = 6081;

#[derive(Debug)]
pub(super) struct Chassis {
    // First, so that it ends before its switch does.
    controller: Controller,
    pub switch: Switch,
    /// What comes before its number in its name.
    stem: &'static str,
}

fn address(index: usize) -> String {
    format!("192.168.77.{}", index + 1)
}

fn mac(index: usize) -> String {
    format!("02:77:00:00:00:{:02x}", index + 1)
}

impl Chassis {
    pub fn start(mut switch: Switch, stem: &'static str, index: usize, south: &str) -> Self {
        let name = format!("{stem}-{}", index + 1);
        let settings = [
            ("system-id", name.as_str()),
            ("ovn-remote", south),
            ("ovn-bridge", BRIDGE),
            ("ovn-bridge-datapath-type", "dummy"),
            ("ovn-encap-type", "geneve"),
            ("ovn-encap-ip", &address(index)),
        ];
        let settings = settings.map(|(key, value)| format!("external_ids:{key}={value:?}"));
        switch.vsctl(
            ["set", "Open_vSwitch", "."].into_iter().chain(settings.iter().map(String::as_str)),
        );
        let controller = Controller::start(&mut switch);

        // With no chassis, every change would count as installed at once.
        let database = format!("--db={south}");
        let wait = [&database, "--timeout=300", "wait-until", "Chassis_Private", &name];
        switch.sandbox().run("ovn-sbctl", wait);
        Self { controller, switch, stem }
    }

    pub fn controller_id(&self) -> u32 {
        self.controller.child.id()
    }

    /// Adds the second bridge, and waits for the tunnels to the other chassis.
    pub fn wire(&mut self, index: usize, count: usize) {
        let bridge = format!(
            "add-br {OUTER_BRIDGE} -- set Bridge {OUTER_BRIDGE} datapath_type=dummy other_config:hwaddr={} \
             -- set Open_vSwitch . external_ids:ovn-bridge-mappings={PHYSICAL_NETWORK}:{OUTER_BRIDGE}",
            mac(index)
        );
        let switch = &mut self.switch;
        switch.vsctl(bridge.split(' '));
        switch.add_ports_to(OUTER_BRIDGE, [WIRE]);
        let own = format!("{}/24", address(index));
        switch.appctl("netdev-dummy/ip4addr", &[OUTER_BRIDGE, &own]);
        switch.appctl("ovs/route/add", &[&own, OUTER_BRIDGE]);
        for other in (0..count).filter(|&other| other != index) {
            switch.appctl("tnl/neigh/set", &[OUTER_BRIDGE, &address(other), &mac(other)]);
            switch.vsctl([
                "wait-until",
                "Interface",
                &format!("ovn-{}-{}-0", self.stem, other + 1),
                "ofport>0",
            ]);
        }
    }
}

pub(super) fn is_tunnelled(frame: &Frame) -> bool {
    frame.endpoints().is_some_and(|(_, to)| to.port == GENEVE)
}

/// Not one of the sandbox's daemons: 23.03 has no `--unixctl`, and it may end before they do.
#[derive(Debug)]
struct Controller {
    child: Child,
    directory: PathBuf,
}

impl Controller {
    fn start(switch: &mut Switch) -> Self {
        let directory = switch.directory().to_owned();
        let log = File::create(directory.join("controller.log")).expect("cannot create a log");
        let mut command = switch.sandbox().command("ovn-controller");
        let child = command.stdout(Stdio::null()).stderr(log).spawn();
        Self { child: child.expect("cannot start ovn-controller"), directory }
    }
}

impl Drop for Controller {
    fn drop(&mut self) {
        // These fail only if it is gone already.
        let _ = self.child.kill();
        let _ = self.child.wait();
        let logs = ["controller.log", "northd.log"]
            .map(|file| fs::read_to_string(self.directory.join(file)));
        let lines = logs.iter().flatten().flat_map(|log| log.lines());
        let faults = Vec::from_iter(lines.filter(|line| is_fault(line))).join("\n");
        if !thread::panicking() {
            assert!(faults.is_empty(), "OVN logged faults:\n{faults}");
        } else if !faults.is_empty() {
            eprintln!("OVN logged faults:\n{faults}");
        }
    }
}

/// Whether a line of a log is a complaint from a module that parses rows or installs their flows.
fn is_fault(line: &str) -> bool {
    let mut parts = line.split('|').skip(2);
    let modules = ["lflow", "expr", "actions", "lex", "ofctrl", "northd", "ovn_util", "lb"];
    let is_parser =
        parts.next().is_some_and(|module| modules.contains(&module) || module.starts_with("en_"));
    is_parser && matches!(parts.next(), Some("WARN" | "ERR" | "EMER"))
}
