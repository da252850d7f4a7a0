//! The flows between pods and another plugin's network, in policy-only mode.
//!
//! Each pod has a network port beside its own. What it sends to anyone but a pod on this bridge leaves by that port, with
//! its MACs as they were. Only what is for that very pod may come in there, since a Linux bridge floods.

use tenantflow::compile::flow::{Action, Match};
use tenantflow::compile::port_security::{self, Sender};
use tenantflow::model::Cidr;

use super::state::LocalPod;
use crate::agent::pipeline::{Flows, OUTPUT, Origin, Table, next, receiver_zone};
use crate::agent::tunnels::Nodes;

/// The ICMPv6 type of a multicast listener query. A bridge that snoops sends a pod no solicitation unless it answers.
const LISTENER_QUERY: u8 = 130;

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

/// Lets pods reach each other at the tunnel's UDP port, which is closed on all else.
pub fn ranges(flows: &mut Flows, ranges: &[Cidr], nodes: &Nodes) {
    let leave = |then| [Action::set(receiver_zone(), 0), next(then)];
    for &range in ranges {
        flows.add(Table::Route, 150, Match::destination(range), leave(Table::Policy));
    }
    for gateway in nodes.named().flat_map(|(_, node)| node.gateways()) {
        flows.add(Table::Route, 210, Match::destination(gateway), leave(Table::Outside));
    }
}
