//! The flows that lead to other nodes, and that check what comes from them.
//!
//! A pod's address is believed only from the tunnel of the node that has its range. Policy knows pods by
//! their addresses, so this is what keeps a host or another node from passing for a pod.

use std::net::IpAddr;

use tenantflow::compile::flow::{Action, CtState, Field, Match, Term, Zone};
use tenantflow::model::{Cidr, Family};

use super::state::{NodeInfo, Nodes};
use crate::agent::pipeline::{BY_HOST, Flows, OUTPUT, Origin, Pipeline, Table};
use crate::agent::pipeline::{next, sender_zone};
use crate::agent::provider::Routed;

pub fn nodes(flows: &mut Flows, pipeline: &Pipeline, nodes: &Nodes, routed: &Routed) {
    // No one else may send from a range of pods, and it leads nowhere else.
    for range in nodes.ranges().chain(routed.pools.iter().copied()) {
        flows.add(Table::Guard, 150, Match::source(range), []);
        flows.add(Table::Route, 150, Match::destination(range), []);
    }
    // A node without pod ranges runs no agent, so it is reached as the outside is.
    for (name, node) in nodes.named().filter(|(_, node)| !node.ranges.is_empty()) {
        tunnel(flows, pipeline, node, routed.addresses.get(name).map_or(&[], Vec::as_slice));
    }
}

/// `routed` are the addresses that the node's pods have from subnet pools.
fn tunnel(flows: &mut Flows, pipeline: &Pipeline, node: &NodeInfo, routed: &[IpAddr]) {
    let Pipeline { own, tunnel: Some(tunnel), .. } = pipeline else { return };
    let Some([near, far]) = own.tunnel_to(node) else { return };
    let [source, destination] = Field::tunnel_ends(Family::of(far));
    let arriving = Match::in_port(*tunnel).with(Term::prefix(source, far));
    let set_near = Action::SetField(Term::prefix(source, near));
    let set_far = Action::SetField(Term::prefix(destination, far));
    let send = |then| {
        [Action::set(OUTPUT, (*tunnel).into()), set_near.clone(), set_far.clone(), next(then)]
    };

    let ranges = node.ranges.iter().filter(|&&(range, _)| !own.overlaps(range));
    let routed = routed.iter().map(|&address| Cidr::from(address));
    for range in ranges.clone().map(|&(range, _)| range).chain(routed) {
        flows.goto(Table::Guard, 200, Match::source(range).and(&arriving), Table::Route);
        flows.add(Table::Route, 200, Match::destination(range), send(Table::Policy));
    }
    for &(_, gateway) in ranges {
        flows.add(Table::Route, 210, Match::destination(gateway), send(Table::Outside));
    }
    // Pods reach the node's own addresses the same way, so that it sees who they are.
    for &address in node.addresses.iter().filter(|address| !own.addresses.contains(address)) {
        flows.goto(Table::Guard, 100, Match::source(address).and(&arriving), Table::Route);
        let from_pod = Match::destination(address).with(Origin::Pod.term());
        flows.add(Table::Route, 100, from_pod.clone(), send(Table::Outside));
        // With no agent there, no one listens on the tunnel. The mark keeps these connections
        // on their way by the host when an agent comes.
        if !node.has_agent {
            let mark = Action::Mark { zone: Zone::Field(sender_zone()), bit: BY_HOST };
            let by_host = [&[mark][..], &pipeline.to_host()].concat();
            // A first packet may have lost its state to the commit in its sender's zone.
            let later = CtState::ESTABLISHED | CtState::REPLY | CtState::INVALID;
            let first = from_pod.with(Term::masked(Field::CtState, 0, later));
            flows.add(Table::Route, 110, first, by_host);
        }
    }
}
