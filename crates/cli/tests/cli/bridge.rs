//! A [`Host`] is the example's first node, as a real switch. Commands that run through it find only
//! that switch's sockets.

use tenantflow_testkit::ovs::{BRIDGE, Endpoint, Frame, Segment, Switch};

use super::*;

/// The flags that name the example on its bridge, and then those that `apply` needs too.
pub const NODE: &str = "-f manifests --node node-1 --bridge br0";
pub const APPLY: &str = "apply -f manifests --node node-1 --bridge br0 --uplink p1 --host-port p2";

/// Each pod's port, interface id and last byte of address, as in `ports.json`.
pub type PodPort = (u16, &'static str, u8);
pub const WEB: PodPort = (10, "shop_web", 5);
pub const DB: PodPort = (11, "shop_db", 6);
pub const BLOG: PodPort = (12, "blog_web", 7);

pub struct Host {
    pub switch: Switch,
}

impl Host {
    pub fn new() -> Self {
        let host = Self { switch: Switch::new([1, 2, WEB.0, DB.0, BLOG.0]) };
        for pod in [WEB, DB, BLOG] {
            host.label(pod.0, pod.1, &endpoint(pod, 0).mac.to_string());
        }
        host
    }

    pub fn label(&self, ofport: u16, id: &str, mac: &str) {
        let ids = format!("external_ids:iface-id={id} external_ids:attached-mac=\"{mac}\"");
        self.switch.vsctl(format!("set Interface p{ofport} {ids}").split(' '));
    }

    pub fn command(&self, arguments: &str) -> Command {
        let mut command = command(arguments);
        command.env("OVS_RUNDIR", self.switch.directory());
        command
    }

    pub fn run(&self, arguments: &str) -> Run {
        self.command(arguments).output().unwrap().into()
    }

    pub fn add_flow(&self, flow: &str) {
        self.switch.ofctl(&["add-flow", BRIDGE, flow]);
    }

    /// Checks that the bridge has what `compile` prints with these further arguments.
    #[track_caller]
    pub fn assert_has(&self, arguments: &str) {
        let compile = format!("compile -f manifests --node node-1 {arguments}");
        assert_eq!(self.switch.diff(run(&compile).exits(0).out), "");
    }

    /// Whether the first packet of a connection arrives.
    pub fn connects(&mut self, from: PodPort, to: PodPort, port: u16) -> bool {
        let frame = Frame::tcp(endpoint(from, 40_000), endpoint(to, port), Segment::Syn);
        self.switch.send(from.0, &frame) == [(to.0, frame)]
    }
}

fn endpoint((_, _, last): PodPort, port: u16) -> Endpoint {
    let mac = format!("0a:58:0a:f4:01:{last:02x}").parse().unwrap();
    Endpoint { mac, address: [10, 244, 1, last].into(), port }
}
