//! Adds a provider's side of the network to the lab.
//! Each node's uplink leads to a VLAN switch, as it would in a data centre.
//!
//! ```text
//! node-1 eth1 ──┐
//!               ├── a VLAN switch ── VLAN 100 ── the provider's router ── the internet
//! node-2 eth1 ──┘
//! ```

use serde_json::{Value, json};

use super::{AGENT, Lab, Netns, Pod, node, serve, until};
use crate::ovs::{Datapath, Sandbox};

/// What the agents need to reach a [`Provider`].
pub const UPLINK_FLAG: &str = "--uplink physnet1=eth1";
/// A server on the internet.
pub const INTERNET: [&str; 2] = ["198.51.100.2", "2001:db8:ff::2"];
/// The same server, by a path whose MTU is 1280.
pub const NARROW: [&str; 2] = ["198.51.100.3", "2001:db8:ff::3"];

/// The router is `203.0.113.1/24` and `2001:db8::1/64`. Its switch has the ports `node1` and `node2`.
#[derive(Debug)]
pub struct Provider {
    _switch: Sandbox,
    /// The namespace of the switch and the router.
    pub router: Netns,
    /// That of the server.
    pub internet: Netns,
}

impl Lab {
    /// Plugs each node's `eth1` into a provider's switch, and defines the kinds that go with that.
    pub fn connect_provider(&mut self) -> Provider {
        let router = Netns::default();
        let internet = Netns::default();
        let mut switch = Sandbox::default();
        let setup = "-- add-br wire -- set Bridge wire datapath_type=netdev -- add-port wire node1 -- add-port wire node2 \
                     -- add-port wire vlan100 tag=100 -- set Interface vlan100 type=internal";
        for (node, number) in self.nodes.iter().zip(1..) {
            router.sh(&format!(
                "ip link add name node{number} type veth peer name eth1 netns {}
                 echo 1 > /proc/sys/net/ipv6/conf/node{number}/disable_ipv6
                 echo 8 > /proc/sys/net/ipv4/conf/node{number}/arp_ignore
                 ip link set node{number} up",
                node.netns.process()
            ));
            // The provider's switch is in userspace, and finishes no checksum that a kernel left.
            // A tap would not see a VLAN tag that is left to the device either.
            node.netns.sh("ethtool -K eth1 tx off txvlan off");
        }
        node::start_switch(&router, &mut switch, Datapath::Userspace, setup);
        router.sh(&format!(
            "echo 1 > /proc/sys/net/ipv4/ip_forward; echo 1 > /proc/sys/net/ipv6/conf/all/forwarding
             echo 0 > /proc/sys/net/ipv6/conf/vlan100/accept_dad
             ip link add name out up type veth peer name eth0 netns {}
             ip link set vlan100 up; ethtool -K vlan100 tx off
             ip address add 203.0.113.1/24 dev vlan100; ip address add 2001:db8::1/64 dev vlan100 nodad
             ip address add 198.51.100.1/24 dev out; ip address add 2001:db8:ff::1/64 dev out nodad
             ip route add {} dev out mtu lock 1280; ip route add {} dev out mtu lock 1280",
            internet.process(), NARROW[0], NARROW[1]
        ));
        internet.sh(&format!(
            "ip link set eth0 up; ethtool -K eth0 tx off
             for address in {}/24 {}/24; do ip address add $address dev eth0; done
             for address in {}/64 {}/64; do ip address add $address dev eth0 nodad; done
             ip route add default via 198.51.100.1; ip route add default via 2001:db8:ff::1 ",
            INTERNET[0], NARROW[0], NARROW[1], INTERNET[1]
        ));
        serve(&internet, "internet");
        self.define_provider_kinds();
        for node in &mut self.nodes {
            node.restart(AGENT);
        }
        for node in &mut self.nodes {
            node.await_ready();
        }
        // Otherwise the first to report would get every router.
        until("each agent reports its uplink", || {
            let leases = "get leases -n tenantflow-system -o jsonpath={..annotations}";
            self.api.kubectl(leases, "").matches("physnet1").count() == self.nodes.len()
        });
        Provider { _switch: switch, router, internet }
    }

    /// Defines all kinds, Multus' among them, and applies the controller's manifests.
    pub fn define_provider_kinds(&self) {
        let spec = json!({"type": "object", "properties": {"config": {"type": "string"}}});
        self.api.apply(json!({
            "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
            "metadata": {"name": "network-attachment-definitions.k8s.cni.cncf.io"},
            "spec": {
                "group": "k8s.cni.cncf.io", "scope": "Namespaced",
                "names": {"kind": "NetworkAttachmentDefinition", "plural": "network-attachment-definitions"},
                "versions": [{
                    "name": "v1", "served": true, "storage": true,
                    "schema": {"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}},
                }],
            },
        }));
        self.define_kinds();
        self.admit_controller("provider");
    }

    /// Does Multus' part for one entry of a pod's annotation. Returns the plugin's result or error.
    pub fn attach(
        &self,
        node: usize,
        pod: &Pod,
        interface: &str,
        definition: &str,
    ) -> Result<Value, Value> {
        let (namespace, name) = definition.split_once('/').expect("a definition is namespace/name");
        let query = format!(
            "get network-attachment-definitions {name} -n {namespace} -o jsonpath={{.spec.config}}"
        );
        let mut config: Value =
            serde_json::from_str(&self.api.kubectl(&query, "")).expect("it is JSON");
        let node = &self.nodes[node];
        let own = node.network();
        for key in ["stateDir", "ovsdb", "timeoutSeconds"] {
            config[key] = own[key].clone();
        }
        node.cni_on(interface, "ADD", pod, &config)
    }
}
