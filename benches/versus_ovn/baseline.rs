//! This module measures OVN on a workload, as the baseline for our figures. OVN gets one logical
//! switch, with the node's pods and an uplink.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::thread;

use serde_json::{Value, json};
use tenantflow::model::Pod;
use tenantflow_testkit::ovn::{Ovn, insert, references};
use tenantflow_testkit::ovs::{BRIDGE, Switch};
use tenantflow_testkit::workload::UPLINK;

use crate::acl::Policy;
use crate::measure::{Installation, SETTLE_TIME, daemon_memory, flow_count, median, peak_memory};
use crate::setup::{ROUTER, Setup, address};

const OUTSIDE: &str = "outside";

pub struct Baseline {
    pub installation: Installation,
    /// The peaks of both databases, ovn-northd and ovn-controller together, in MiB.
    pub memory: f64,
}

/// Also returns the switch, with OVN's flows in it.
pub fn measure(setup: &Setup) -> (Baseline, Switch) {
    let policy = Policy::new(setup);
    let mut ovn = Ovn::new(setup.switch());
    let ports = plug_in(&mut ovn, setup);
    thread::sleep(SETTLE_TIME);
    let time = ovn.northbound().realize(policy.operations(&ports)).as_secs_f64();
    let flows = flow_count(ovn.switch());

    let pod_times = Vec::from_iter(setup.replicas().map(|(sibling, replica)| {
        thread::sleep(SETTLE_TIME);
        ovn.northbound().realize(policy.add_replica(sibling, &replica)).as_secs_f64()
    }));
    let pod_flows = (flow_count(ovn.switch()) - flows) / pod_times.len() as f64;

    let memory = memory(&mut ovn);
    let switch_memory = daemon_memory(ovn.switch(), "vswitchd");
    let pod_time = median(pod_times);
    let installation = Installation { flows, time, switch_memory, pod_time, pod_flows };
    (Baseline { installation, memory }, ovn.into_switch())
}

pub fn memory(ovn: &mut Ovn) -> f64 {
    let central = ["nb", "sb", "northd"].map(|name| daemon_memory(ovn.switch(), name));
    central.iter().sum::<f64>() + peak_memory(ovn.controller_id())
}

/// The port by which packets from the uplink enter OVN's bridge.
pub fn uplink(switch: &Switch) -> u16 {
    ofport(switch, &format!("patch-{BRIDGE}-to-uplink"))
}

fn ofport(switch: &Switch, interface: &str) -> u16 {
    switch.vsctl(["wait-until", "Interface", interface, "ofport>0"]);
    switch.vsctl(["get", "Interface", interface, "ofport"]).trim().parse().expect("it is a number")
}

/// Creates and binds the logical ports, and returns the row of each pod's.
///
/// The uplink is a localnet port on a second bridge. OVN skips conntrack there, as it does at the
/// router port that ovn-kubernetes has in this place, and packets are spared the router's tables.
pub fn plug_in(ovn: &mut Ovn, setup: &Setup) -> BTreeMap<IpAddr, Value> {
    let capture =
        ovn.switch().vsctl(["get", "Interface", &format!("p{UPLINK}"), "options:tx_pcap"]);
    let capture = capture.trim();
    let second_bridge = format!(
        "del-port p{UPLINK} -- add-br {OUTSIDE} \
         -- set Bridge {OUTSIDE} datapath_type=dummy fail_mode=secure \
         -- add-port {OUTSIDE} p{UPLINK} -- set Interface p{UPLINK} type=dummy ofport_request={UPLINK} \
         options:tx_pcap={capture} \
         -- set Open_vSwitch . external_ids:ovn-bridge-mappings={OUTSIDE}:{OUTSIDE}"
    );
    ovn.switch().vsctl(second_bridge.split(' '));

    let name = |pod: &Pod| format!("{}_{}", pod.namespace, pod.name);
    let mut rows = Vec::from_iter(setup.local.iter().map(|(pod, port)| {
        let addresses = format!("{} {}", port.mac, address(pod));
        json!({"name": name(pod), "addresses": addresses, "port_security": addresses})
    }));
    rows.push(json!({
        "name": "uplink", "type": "localnet", "addresses": ROUTER.to_string(),
        "options": ["map", [["network_name", OUTSIDE]]],
    }));
    let ids = Vec::from_iter((0..rows.len()).map(|index| format!("port{index}")));
    let ports = rows.into_iter().zip(&ids).map(|(row, id)| insert("Logical_Switch_Port", id, row));
    let node = insert("Logical_Switch", "node", json!({"name": "node", "ports": references(&ids)}));
    let results = ovn.northbound().transact(ports.chain([node]).collect());
    ovn.bind(&Vec::from_iter(setup.local.iter().map(|(pod, port)| (port.ofport, name(pod)))));

    let patch = ofport(ovn.switch(), &format!("patch-uplink-to-{BRIDGE}"));
    for (from, to) in [(patch, UPLINK), (UPLINK, patch)] {
        ovn.switch().ofctl(&["add-flow", OUTSIDE, &format!("in_port={from},actions=output:{to}")]);
    }
    ovn.northbound().realize(Vec::new());
    let pods = setup.local.iter().map(|(pod, _)| address(pod));
    pods.zip(results.into_iter().map(|mut result| result["uuid"].take())).collect()
}
