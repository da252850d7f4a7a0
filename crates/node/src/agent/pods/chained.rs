//! The flows between pods and another plugin's network, in policy-only mode.
//!
//! Each pod has a network port beside its own. What it sends to anyone but a pod on this bridge leaves by that port, with
//! its MACs as they were. Only what is for that very pod may come in there, since a Linux bridge floods.

use std::collections::BTreeSet;

use tenantflow::compile::flow::{Action, Match};
use tenantflow::compile::port_security::{self, Sender};
use tenantflow::model::Family;

use super::state::LocalPod;
use crate::agent::pipeline::{Flows, OUTPUT, Origin, Table, next, receiver_zone};
use crate::agent::tunnels::Nodes;

/// The ICMPv6 type of a multicast listener query. A bridge that snoops sends a pod no solicitation unless it answers.
const LISTENER_QUERY: u8 = 130;
/// The number of the protocol that Calico, for one, tunnels in.
const IP_IN_IP: u8 = 4;

/// `network` is the pod's network port.
pub fn ports(flows: &mut Flows, pod: &LocalPod, network: u16) {
    for packets in Sender::new(pod.port).link_messages(&pod.addresses) {
        flows.add(Table::Admit, 350, packets, [Action::Output(network)]);
    }
    let arriving = Match::in_port(network);
    for packets in
        port_security::neighbor_discovery().chain([Match::arp(), Match::icmpv6(LISTENER_QUERY)])
    {
        flows.add(Table::Admit, 350, packets.and(&arriving), [Action::Output(pod.port.ofport)]);
    }
    for &address in &pod.addresses {
        let admit = [Action::SetField(Origin::Forwarded.term()), next(Table::Guard)];
        flows.add(Table::Admit, 100, Match::destination(address).and(&arriving), admit);
        // Pods on this bridge reach each other on it, so no one outside has their addresses.
        flows.add(Table::Guard, 150, Match::source(address), []);
    }
    flows.add(
        Table::Output,
        100,
        Match::any().exact(OUTPUT, network.into()),
        [Action::Output(network)],
    );
}

/// Keeps pods from the other plugin's tunnels, in which they could wrap packets with any source.
///
/// The tunnel's UDP port stays open towards the Nodes' pod ranges, but for the addresses at which a host listens there.
pub fn tunnels(flows: &mut Flows, nodes: &Nodes) {
    flows.add(
        Table::Outside,
        100,
        Match::protocol(Family::V4, IP_IN_IP).with(Origin::Pod.term()),
        [],
    );
    let leave = |then| [Action::set(receiver_zone(), 0), next(then)];
    let mut hosts = BTreeSet::from_iter(nodes.named().flat_map(|(_, node)| node.gateways()));
    for range in nodes.ranges() {
        flows.add(Table::Route, 150, Match::destination(range), leave(Table::Policy));
        // A Linux bridge's broadcast address.
        hosts.insert(range.last());
    }
    for address in hosts {
        flows.add(Table::Route, 210, Match::destination(address), leave(Table::Outside));
    }
}
