//! This module measures what a connection's first packet costs ovs-vswitchd in upcalls.
//!
//! A PMD thread forwards the packets and counts its busy cycles. Megaflows are off, so each pass of
//! each packet is an upcall. The same packets then go through again, with conntrack emptied and their
//! flows cached. The difference is the upcalls alone: translation, and caching the result.
//!
//! OVS's own figure for upcall cycles would not do. An upcall runs the packet's actions before it
//! stops its clock, so it counts every later pass again.

use std::collections::BTreeMap;
use std::thread;
use std::time::{Duration, Instant};

use tenantflow_testkit::ovs::Switch;
use tenantflow_testkit::workload::HOST;

use crate::measure::{bundle, median, number_after};
use crate::setup::{ROUTER, Setup};
use crate::traffic::Probe;

/// The port that takes every packet. No connection here involves the host.
const INJECTION_PORT: u16 = HOST;
/// Packets between two readings: so few that most readings span no preemption.
const BATCH: usize = 20;
/// Asking for the counters wakes a thread that may take the PMD thread's core.
const UNDISTURBED: Duration = Duration::from_millis(2);
const TIMEOUT: Duration = Duration::from_secs(60);

/// Means for one packet.
pub struct Cost {
    pub seconds: f64,
    pub cycles: f64,
    pub upcalls: f64,
    /// The share of the packets that was delivered.
    pub delivered: f64,
}

/// The PMD thread's counters.
#[derive(Clone, Copy)]
struct Counters {
    packets: u64,
    cached_passes: u64,
    upcalls: u64,
    idle: u64,
    busy: u64,
}

pub struct UpcallProfiler<'a> {
    setup: &'a Setup,
    switch: Switch,
}

impl<'a> UpcallProfiler<'a> {
    /// Starts a PMD thread, which takes a whole core until the profiler is dropped. `uplink` is the port
    /// by which packets from other nodes enter the bridge.
    ///
    /// The thread yields its core at each empty dummy port, and counts that as work. So it polls one
    /// port alone, and one more lookup gives each packet the input port of its sender.
    pub fn new(setup: &'a Setup, mut switch: Switch, uplink: u16) -> Self {
        let settings = format!(
            "set Open_vSwitch . other_config:max-revalidator=10000 \
             -- set Interface p{INJECTION_PORT} type=dummy-pmd"
        );
        // Recording what ports send would cost a system call a packet.
        let quiet = setup.ofports().map(|port| format!(" -- clear Interface p{port} options"));
        switch.vsctl((settings + &String::from_iter(quiet)).split(' '));
        let senders = setup.local.iter().map(|(_, port)| (port.mac, port.ofport));
        let flows = senders.chain([(ROUTER, uplink)]).map(|(mac, ofport)| {
            format!(
                "priority=65535,in_port={INJECTION_PORT},dl_src={mac},\
                 actions=set_field:{ofport}->in_port,resubmit(,0)\n"
            )
        });
        bundle(&mut switch, &String::from_iter(flows));
        switch.appctl("upcall/disable-megaflows", &[]);
        Self { setup, switch }
    }

    /// Panics unless every pass is an upcall and each port sends as many packets as `allowed` says.
    pub fn cost(&mut self, probes: &[Probe], allowed: fn(&Probe) -> bool, rounds: usize) -> Cost {
        let mut packets = Vec::new();
        let mut expected = BTreeMap::new();
        for (probe, client_port) in probes.iter().zip(40_000..) {
            let frame = self.setup.first_frame(&probe.connection, client_port);
            packets.push(String::from_iter(frame.bytes().iter().map(|byte| format!("{byte:02x}"))));
            if allowed(probe) {
                *expected.entry(self.setup.ofport(probe.connection.server)).or_default() += 1;
            }
        }

        let (start, first) = (Instant::now(), self.counters());
        let (mut missing, mut hitting) = (Vec::new(), Vec::new());
        for _ in 0..rounds {
            self.switch.appctl("revalidator/purge", &[]);
            let (cycles, cached_passes, _) = self.round(&packets, &expected);
            assert_eq!(cached_passes, 0, "a first packet found a cached flow");
            missing.push(cycles);
            let (cycles, _, upcalls) = self.round(&packets, &expected);
            assert_eq!(upcalls, 0, "a repeated packet found no cached flow");
            hitting.push(cycles);
        }
        let last = self.counters();
        let ticks = last.idle + last.busy - first.idle - first.busy;
        let frequency = ticks as f64 / start.elapsed().as_secs_f64();

        let count = packets.len() as f64;
        let cycles = (sum_of_medians(&missing) - sum_of_medians(&hitting)) / count;
        Cost {
            seconds: cycles / frequency,
            cycles,
            upcalls: (last.upcalls - first.upcalls) as f64 / rounds as f64 / count,
            delivered: expected.values().sum::<u64>() as f64 / count,
        }
    }

    /// Sends each packet once. Returns each batch's cycles, the cached passes and the upcalls.
    fn round(&mut self, packets: &[String], expected: &BTreeMap<u16, u64>) -> (Vec<u64>, u64, u64) {
        self.switch.flush_conntrack();
        let (before, first) = (self.sent(), self.counters());
        let (mut cycles, mut last) = (Vec::new(), first);
        for batch in packets.chunks(BATCH) {
            let port = format!("p{INJECTION_PORT}");
            let arguments = Vec::from_iter([&port].into_iter().chain(batch).map(String::as_str));
            self.switch.appctl("netdev-dummy/receive", &arguments);
            let taken = self.wait(|now| now.packets == last.packets + batch.len() as u64);
            // Cycles are booked when a loop ends, so wait for an idle one after the last packet's.
            let done = self.wait(|now| now.idle > taken.idle);
            cycles.push(done.busy - last.busy);
            last = done;
        }
        let sent = self.sent().into_iter().map(|(port, count)| (port, count - before[&port]));
        let sent = BTreeMap::from_iter(sent.filter(|&(_, count)| count > 0));
        assert_eq!(&sent, expected, "the packets that each port sent differ from the verdicts");
        (cycles, last.cached_passes - first.cached_passes, last.upcalls - first.upcalls)
    }

    fn wait(&mut self, done: impl Fn(Counters) -> bool) -> Counters {
        let start = Instant::now();
        loop {
            thread::sleep(UNDISTURBED);
            let counters = self.counters();
            if done(counters) {
                return counters;
            }
            assert!(start.elapsed() < TIMEOUT, "the PMD thread is stuck");
        }
    }

    fn counters(&mut self) -> Counters {
        let report = self.switch.appctl("dpif-netdev/pmd-stats-show", &[]);
        let threads = Vec::from_iter(report.split("pmd thread").skip(1));
        let [thread] = threads[..] else { panic!("there must be one PMD thread:\n{report}") };
        let read = |label| number_after(thread, label);
        let (packets, upcalls) = (read("packets received:"), read("miss with success upcall:"));
        let caches = ["emc hits:", "smc hits:", "megaflow hits:"];
        // Cycles are not shown before the first packet.
        let cycles = |label| if thread.contains(label) { read(label) } else { 0 };
        let (idle, busy) = (cycles("idle cycles:"), cycles("processing cycles:"));
        Counters { packets, cached_passes: caches.map(read).iter().sum(), upcalls, idle, busy }
    }

    /// How many packets each port has sent.
    fn sent(&mut self) -> BTreeMap<u16, u64> {
        let report = self.switch.appctl("dpctl/show", &["-s"]);
        let count = |port| {
            let (_, rest) = report.split_once(&format!(": p{port} ")).expect("the port is listed");
            (port, number_after(rest, "TX packets:"))
        };
        self.setup.ofports().map(count).collect()
    }
}

/// Takes each batch's median over the rounds, and adds those up.
fn sum_of_medians(rounds: &[Vec<u64>]) -> f64 {
    let typical = |batch: usize| median(rounds.iter().map(|round| round[batch] as f64));
    (0..rounds[0].len()).map(typical).sum()
}
