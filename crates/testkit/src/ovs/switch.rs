//! A switch is one bridge on the dummy datapath. That has the real classifier and conntrack, and
//! needs no privileges.

use std::collections::BTreeMap;
use std::fmt::{Display, Write};
use std::os::unix::fs::symlink;
use std::path::Path;
use std::time::Instant;
use std::{fs, thread};

use tenantflow_compile::flow::Delta;

use super::capture::Capture;
use super::sandbox::TIMEOUT;
use super::{Control, Frame, Sandbox};

/// The name of every [`Switch`]'s bridge.
pub const BRIDGE: &str = "br0";

/// The name of a [`Switch`]'s ovs-vswitchd in its sandbox.
pub const VSWITCHD: &str = "vswitchd";

/// The name of a [`Switch`]'s ovsdb-server in its sandbox.
pub const DATABASE: &str = "db";

const FLOW_FILE: &str = "flows.txt";

/// A private ovs-vswitchd with one bridge, which starts with no flows.
///
/// A pipeline that breaks a limit of the switch drops the packet, which looks like a denial. So
/// dropping a `Switch` panics if it has logged such a fault.
#[derive(Debug)]
pub struct Switch {
    control: Control,
    ports: BTreeMap<u16, Capture>,
    port_type: &'static str,
    sandbox: Sandbox,
}

impl Switch {
    /// Starts a switch with these OpenFlow ports.
    pub fn new(ofports: impl IntoIterator<Item = u16>) -> Self {
        Self::start(ofports, "dummy")
    }

    /// Starts a switch in which a PMD thread forwards frames, even while flows are being changed. A
    /// frame may leave a little after [`receive`](Self::receive) returns.
    pub fn threaded(ofports: impl IntoIterator<Item = u16>) -> Self {
        Self::start(ofports, "dummy-pmd")
    }

    fn start(ofports: impl IntoIterator<Item = u16>, port_type: &'static str) -> Self {
        let mut sandbox = Sandbox::default();
        let database = sandbox.start_database(DATABASE, "openvswitch/vswitch.ovsschema");
        let args =
            [&database, "--enable-dummy=system", "--disable-system", "--disable-system-route"];
        let control = sandbox.start(VSWITCHD, "ovs-vswitchd", &args);
        // A backend looks for the socket under the name that it has by default.
        let usual = sandbox.directory().join("ovs-vswitchd.1.ctl");
        symlink(format!("{VSWITCHD}.ctl"), usual).expect("cannot link the control socket");
        let mut switch = Self { control, ports: BTreeMap::new(), port_type, sandbox };
        // On a slow machine, neither megaflows nor open bundles may expire.
        let setup = format!(
            "init -- set Open_vSwitch . other_config:max-idle=3600000 \
             other_config:bundle-idle-timeout=3600 other_config:max-revalidator=100 \
             other_config:n-handler-threads=1 other_config:n-revalidator-threads=1 \
             -- add-br {BRIDGE} -- set Bridge {BRIDGE} datapath_type=dummy fail_mode=secure"
        );
        switch.add_ports_after(&setup, BRIDGE, ofports);
        switch
    }

    /// Adds those of these ports that the bridge lacks. Port 3 has the name `p3`.
    pub fn add_ports(&mut self, ofports: impl IntoIterator<Item = u16>) {
        self.add_ports_to(BRIDGE, ofports);
    }

    /// Adds ports to another bridge. No two bridges may have a port of the same number.
    pub fn add_ports_to(&mut self, bridge: &str, ofports: impl IntoIterator<Item = u16>) {
        self.add_ports_after("", bridge, ofports);
    }

    /// Runs the commands `first` and adds the ports, with one start of `ovs-vsctl`.
    fn add_ports_after(
        &mut self,
        first: &str,
        bridge: &str,
        ofports: impl IntoIterator<Item = u16>,
    ) {
        let new = ofports.into_iter().filter(|port| !self.ports.contains_key(port));
        let new: BTreeMap<u16, String> = new.map(|port| (port, format!("p{port}.pcap"))).collect();
        if first.is_empty() && new.is_empty() {
            return;
        }
        let port_type = self.port_type;
        let commands = new.iter().map(|(port, capture)| {
            format!(
                "-- add-port {bridge} p{port} -- set Interface p{port} type={port_type} \
                 ofport_request={port} options:tx_pcap={capture} "
            )
        });
        self.vsctl(format!("{first} {}", String::from_iter(commands)).split_whitespace());
        for (port, capture) in new {
            self.ports.insert(port, Capture::open(&self.sandbox.directory().join(capture)));
        }
    }

    /// The switch's run directory and daemons, to which a test may add others.
    pub fn sandbox(&mut self) -> &mut Sandbox {
        &mut self.sandbox
    }

    /// The run directory, which holds `db.sock` and `br0.mgmt`.
    pub fn directory(&self) -> &Path {
        self.sandbox.directory()
    }

    /// Kills [`VSWITCHD`] or [`DATABASE`] if it runs, starts it again, and returns once the bridge
    /// is in service. A new ovs-vswitchd has no flows, and needs the database to be running.
    pub fn restart(&mut self, daemon: &str) {
        let control = self.sandbox.restart(daemon);
        if daemon == VSWITCHD {
            self.control = control;
            // ovs-vsctl waits for the switch only if it has changed something.
            let count = self.vsctl(["get", "Open_vSwitch", ".", "next_cfg"]);
            let mark = format!("external_ids:restarted-at={}", count.trim());
            self.vsctl(["set", "Open_vSwitch", ".", &mark]);
        }
    }

    /// The major and minor version of Open vSwitch.
    pub fn version(&mut self) -> (u32, u32) {
        let banner = self.appctl("version", &[]);
        let mut numbers = banner.split([' ', '.']).filter_map(|word| word.parse().ok());
        numbers.next().zip(numbers.next()).unwrap_or_else(|| panic!("no version in {banner:?}"))
    }

    /// Runs `ovs-vsctl`, which returns once the switch has made the change.
    pub fn vsctl<'a>(&self, args: impl IntoIterator<Item = &'a str>) -> String {
        let timeout = format!("--timeout={}", TIMEOUT.as_secs());
        let args: Vec<&str> = args.into_iter().collect();
        self.sandbox.run("ovs-vsctl", [timeout.as_str()].iter().chain(&args))
    }

    /// Runs `ovs-ofctl` with OpenFlow 1.5.
    pub fn ofctl(&self, args: &[&str]) -> String {
        self.sandbox.run("ovs-ofctl", ["-OOpenFlow15", "--no-names"].iter().chain(args))
    }

    /// Runs a command of `ovs-appctl`.
    pub fn appctl(&mut self, command: &str, args: &[&str]) -> String {
        let reply = self.control.call(command, args);
        reply.unwrap_or_else(|error| panic!("{command}: {error}\n{}", self.sandbox.log(VSWITCHD)))
    }

    /// Replaces all flows in one bundle, and empties the datapath's cache. Connections stay.
    pub fn load(&mut self, flows: impl Display) {
        self.bundle(&format!("delete\n{flows}\n"));
        self.flush_megaflows();
    }

    /// Applies strict deletions and then additions in one bundle, and waits until they are in force.
    pub fn apply(&mut self, delta: &Delta) {
        let deletions = delta.delete.iter().map(|key| format!("delete_strict {key}\n"));
        let additions = delta.add.iter().map(|flow| format!("add {flow}\n"));
        self.bundle(&deletions.chain(additions).collect::<String>());
        self.revalidate();
    }

    /// Waits until the datapath's cache agrees with the flows.
    pub fn revalidate(&mut self) {
        // The first round may have begun before the change.
        for _ in 0..2 {
            self.appctl("revalidator/wait", &[]);
        }
    }

    /// The bridge's flows, as it dumps them.
    pub fn flows(&self) -> Vec<String> {
        let dump = self.ofctl(&["--no-stats", "dump-flows", BRIDGE]);
        dump.lines().map(|flow| flow.trim().to_owned()).collect()
    }

    /// What `ovs-ofctl diff-flows` prints for the bridge and `flows`: nothing, if they are equal.
    pub fn diff(&self, flows: impl Display) -> String {
        self.write_flows(&format!("{flows}\n"));
        let mut command = self.sandbox.command("ovs-ofctl");
        command.args(["-OOpenFlow15", "--no-names", "diff-flows", BRIDGE]);
        let output = command.arg(format!("./{FLOW_FILE}")).output().expect("cannot run ovs-ofctl");
        let complaint = String::from_utf8_lossy(&output.stderr);
        let expected = if output.stdout.is_empty() { 0 } else { 2 };
        assert_eq!(output.status.code(), Some(expected), "diff-flows: {complaint}");
        String::from_utf8_lossy(&output.stdout).into_owned()
    }

    /// The datapath's cached flows.
    pub fn megaflows(&mut self) -> Vec<String> {
        let dump = self.appctl("dpctl/dump-flows", &[]);
        dump.lines().filter(|line| line.contains("actions:")).map(str::to_owned).collect()
    }

    /// Empties the datapath's cache.
    pub fn flush_megaflows(&mut self) {
        // A purge passes over any megaflow that the revalidator is working on.
        let start = Instant::now();
        while !self.megaflows().is_empty() {
            assert!(start.elapsed() < TIMEOUT, "the megaflows will not go");
            self.appctl("revalidator/purge", &[]);
        }
    }

    /// Forgets all connections.
    pub fn flush_conntrack(&mut self) {
        self.appctl("dpctl/flush-conntrack", &[]);
    }

    /// Receives a frame on a port, and returns what then left the bridge, by ascending port.
    pub fn send(&mut self, ofport: u16, frame: &Frame) -> Vec<(u16, Frame)> {
        // One thread forwards frames and answers commands. Once it says that it has received this
        // frame, it has also finished with it.
        self.receive(ofport, std::slice::from_ref(frame));
        self.sent()
    }

    /// Receives up to 100 frames on a port, and returns once the datapath has taken them.
    pub fn receive(&mut self, ofport: u16, frames: &[Frame]) {
        let mut args = vec![format!("p{ofport}")];
        for frame in frames {
            let mut hex = String::new();
            for byte in frame.bytes() {
                write!(hex, "{byte:02x}").expect("a string takes any text");
            }
            args.push(hex);
        }
        let (all, start) = (self.received() + frames.len(), Instant::now());
        self.appctl("netdev-dummy/receive", &Vec::from_iter(args.iter().map(String::as_str)));
        while self.received() < all {
            assert!(start.elapsed() < TIMEOUT, "the switch never took {frames:?}");
        }
    }

    /// What has left the bridge since the last call, by ascending port.
    pub fn sent(&mut self) -> Vec<(u16, Frame)> {
        let mut sent = Vec::new();
        for (&port, capture) in &mut self.ports {
            sent.extend(capture.take().into_iter().map(|frame| (port, frame)));
        }
        sent
    }

    fn received(&mut self) -> usize {
        let statistics = self.appctl("dpif-netdev/pmd-stats-show", &[]);
        let counts =
            statistics.lines().filter_map(|line| line.trim().strip_prefix("packets received: "));
        counts.map(|count| count.parse::<usize>().expect("the datapath counts packets")).sum()
    }

    fn write_flows(&self, text: &str) {
        fs::write(self.sandbox.directory().join(FLOW_FILE), text).expect("cannot write flows");
    }

    fn bundle(&mut self, text: &str) {
        self.write_flows(text);
        self.ofctl(&["--bundle", "add-flows", BRIDGE, FLOW_FILE]);
    }
}

impl Drop for Switch {
    fn drop(&mut self) {
        let log = self.sandbox.log(VSWITCHD);
        let faults = log.lines().filter(|line| is_fault(line)).collect::<Vec<_>>().join("\n");
        if !thread::panicking() {
            self.sandbox.assert_running();
            assert!(faults.is_empty(), "ovs-vswitchd logged faults:\n{faults}");
        } else if !faults.is_empty() {
            eprintln!("ovs-vswitchd logged faults:\n{faults}");
        }
    }
}

/// Whether a line of the log is a complaint from a module that translates or executes flows.
fn is_fault(line: &str) -> bool {
    let mut parts = line.split('|').skip(2);
    let (Some(module), Some(level)) = (parts.next(), parts.next()) else {
        return false;
    };
    // The thread's name follows in brackets.
    let module = module.split('(').next().unwrap_or(module);
    let modules = ["ofproto_dpif_xlate", "odp_util", "odp_execute", "dpif", "dpif_netdev"];
    // The revalidator may look for a megaflow that has just been purged, and then say how many
    // more such lines it left out.
    let is_race = line.contains("|dpif(revalidator")
        && (line.contains("(No such file or directory)") || line.contains("due to excessive rate"));
    level == "EMER" || (matches!(level, "WARN" | "ERR") && modules.contains(&module) && !is_race)
}

#[cfg(test)]
mod tests {
    use tenantflow_cluster::Mac;

    use super::*;
    use crate::ovs::{Endpoint, IcmpError, Segment};

    fn ends(addresses: [&str; 2]) -> [Endpoint; 2] {
        let mac = Mac([2, 0, 0, 0, 0, 1]);
        addresses.map(|address| Endpoint { mac, address: address.parse().unwrap(), port: 7 })
    }

    fn run(flows: &str) {
        let [from, to] = ends(["10.0.0.1", "10.0.0.2"]);
        let mut switch = Switch::new([1]);
        switch.load(flows);
        switch.send(1, &Frame::udp(from, to, b""));
    }

    /// Conntrack checks checksums, sequence numbers and quoted headers, so it judges our frames.
    #[test]
    fn conntrack_places_every_kind_of_frame() {
        let (new, reply, related) = (2, 3, 4);
        let mut switch = Switch::new(1..=4);
        let flows = ["ip", "ipv6"].map(|ip| {
            format!(
                "{ip},actions=ct(commit,table=1)\n\
                 table=1,{ip},ct_state=-inv-rel-rpl,actions={new}\n\
                 table=1,{ip},ct_state=-inv-rel+rpl,actions={reply}\n\
                 table=1,{ip},ct_state=-inv+rel,actions={related}\n"
            )
        });
        switch.load(flows.concat());
        for [a, b] in [["10.0.0.1", "10.0.0.2"], ["fd00::1", "fd00::2"]].map(ends) {
            let syn = Frame::tcp(a, b, Segment::Syn);
            for (frame, port) in [
                (syn.clone(), new),
                (Frame::tcp(b, a, Segment::SynAck), reply),
                (Frame::tcp(a, b, Segment::ClientAck), new),
                (Frame::tcp(b, a, Segment::ServerAck), reply),
                (Frame::icmp_error(b, a, IcmpError::TooBig, &syn), related),
                (Frame::icmp_error(b, a, IcmpError::PortUnreachable, &syn), related),
                (Frame::icmp_error(b, a, IcmpError::TimeExceeded, &syn), related),
                (Frame::udp(a, b, b"ping"), new),
                (Frame::udp(b, a, b"pong"), reply),
                (Frame::sctp(a, b), new),
                (Frame::sctp(b, a), reply),
                (Frame::echo_request(a, b), new),
                (Frame::echo_reply(b, a), reply),
            ] {
                assert_eq!(switch.send(1, &frame), [(port, frame)]);
            }
            let fragments = Frame::udp(b, a, &[7; 4000]).fragments(1);
            let sent: Vec<_> = fragments.iter().flat_map(|part| switch.send(1, part)).collect();
            assert_eq!(sent, [0, 1, 2].map(|index| (reply, fragments[index].clone())));
        }
    }

    #[test]
    fn the_switch_reads_link_frames_as_they_were_meant() {
        let mut switch = Switch::new([1, 2]);
        let ([a4, b4], [a6, b6]) = (ends(["10.0.0.1", "10.0.0.2"]), ends(["fd00::1", "fd00::2"]));
        let mac = a4.mac;
        for (frame, matches) in [
            (Frame::arp_request(a4, b4.address), "arp,arp_op=1,arp_tpa=10.0.0.2".to_owned()),
            (Frame::arp_reply(a4, b4), format!("arp,arp_op=2,arp_spa=10.0.0.1,arp_sha={mac}")),
            (
                Frame::solicitation(a6, b6.address, Some(mac)),
                format!("icmp6,ipv6_dst=ff02::1:ff00:2,icmp_type=135,nd_sll={mac}"),
            ),
            (
                Frame::advertisement(a6, b6, a6.address, Some(mac)),
                format!("icmp6,icmp_type=136,nd_target=fd00::1,nd_tll={mac}"),
            ),
            (Frame::router_advertisement(a6, b6), "icmp6,icmp_type=134,nw_ttl=255".to_owned()),
            (Frame::udp(a4, b4, b"").tagged(5), "udp,dl_vlan=5,udp_dst=7".to_owned()),
        ] {
            assert_eq!(switch.send(1, &frame), [], "the previous flow is too wide");
            let flow = format!("{matches},actions=2");
            assert_ne!(switch.diff(&flow), "");
            switch.load(&flow);
            assert_eq!(switch.diff(&flow), "");
            assert_eq!(switch.send(1, &frame), [(2, frame)]);
            assert_eq!((switch.flows().len(), switch.megaflows().len()), (1, 1));
        }
    }

    #[test]
    #[should_panic(expected = "stack underflow")]
    fn a_stack_underflow_fails_the_test() {
        run("actions=pop:reg0");
    }

    #[test]
    #[should_panic(expected = "translation depth")]
    fn a_resubmit_loop_fails_the_test() {
        run("actions=resubmit(,0)");
    }

    #[test]
    #[should_panic(expected = "recirculation depth")]
    fn a_recirculation_loop_fails_the_test() {
        run("ip,actions=ct(table=0)");
    }
}
