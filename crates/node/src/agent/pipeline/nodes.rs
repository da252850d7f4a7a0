//! The tunnels to other nodes.

use std::collections::{BTreeMap, BTreeSet};

use tenantflow::model::provider::Topology;

use super::*;

/// The addresses of subnet pools, which are on the pod network too.
#[derive(Default, PartialEq)]
pub struct Routed {
    pub pools: Vec<Cidr>,
    /// The addresses of routers, and floating ones.
    pub published: Vec<Cidr>,
    /// Those that pods have, by node.
    pub addresses: BTreeMap<String, Vec<IpAddr>>,
}

impl Routed {
    pub fn of(topology: &Topology) -> Self {
        let mut routed = Self { pools: topology.pools.clone(), ..Self::default() };
        for segment in &topology.segments {
            let routers = segment.routers.iter().flat_map(|router| &router.addresses);
            let floating = segment.floating.iter().map(|floating| &floating.address);
            routed.published.extend(routers.chain(floating).map(|&address| Cidr::from(address)));
        }
        for (node, port) in topology
            .ports()
            .filter(|it| it.1.is_routed)
            .filter_map(|it| Some((it.1.node.clone()?, it.1)))
        {
            routed.addresses.entry(node).or_default().extend(&port.addresses);
        }
        routed
    }
}

impl Pipeline {
    pub fn nodes<'a>(
        &self,
        members: impl Iterator<Item = (&'a String, &'a Member)>,
        routed: &Routed,
    ) -> FlowTable {
        let mut flows = Flows::default();
        // No one else may send from a range of pods, and it leads nowhere else.
        let members = Vec::from_iter(members);
        for &range in
            members.iter().flat_map(|it| &it.1.ranges).map(|it| &it.0).chain(&routed.pools)
        {
            flows.add(Table::Guard, 150, Match::source(range), []);
            flows.add(Table::Route, 150, Match::destination(range), []);
        }
        let addresses = members.iter().flat_map(|(_, member)| member.all_addresses());
        for address in BTreeSet::from_iter(addresses) {
            let from_pod = Match::destination(address).with(Origin::Pod.term());
            flows.add(Table::Service, 150, from_pod, services::look_up(TO_SERVICE | TO_NODE));
        }
        // One without pod ranges runs no agent, so it is reached as the outside is.
        for (name, member) in members.into_iter().filter(|it| !it.1.ranges.is_empty()) {
            let Some([near, far]) = self.own.tunnel_to(member) else { continue };
            let [source, destination] = Field::tunnel_ends(Family::of(far));
            let arriving = Match::in_port(self.tunnel).with(Term::prefix(source, far));
            let ends = [(source, near), (destination, far)];
            let [near, far] =
                ends.map(|(field, address)| Action::SetField(Term::prefix(field, address)));
            let send = |then| [Action::set(OUTPUT, self.tunnel.into()), near, far, next(then)];

            let ranges = member.ranges.iter().filter(|it| !self.own.overlaps(it.0));
            let further =
                routed.addresses.get(name).into_iter().flatten().map(|&it| Cidr::from(it));
            for range in ranges.clone().map(|it| it.0).chain(further) {
                flows.add(
                    Table::Guard,
                    200,
                    Match::source(range).and(&arriving),
                    [next(Table::Route)],
                );
                flows.add(Table::Route, 200, Match::destination(range), send(Table::Policy));
            }
            ranges.for_each(|&(_, gateway)| {
                flows.add(Table::Route, 210, Match::destination(gateway), send(Table::Outside))
            });
            // Pods reach the node's own addresses the same way, so that it sees who they are.
            for &address in member.addresses.iter().filter(|it| !self.own.addresses.contains(it)) {
                flows.add(
                    Table::Guard,
                    100,
                    Match::source(address).and(&arriving),
                    [next(Table::Route)],
                );
                let from_pod = Match::destination(address).with(Origin::Pod.term());
                flows.add(Table::Route, 100, from_pod.clone(), send(Table::Outside));
                // With no agent there, no one listens on the tunnel. The mark keeps these connections
                // on their way when one comes.
                if !member.has_agent {
                    let mark = Action::Mark { zone: Zone::Field(sender_zone()), bit: BY_HOST };
                    let by_host = [&[mark][..], &self.to_host()].concat();
                    flows.add(Table::Route, 110, from_pod.with(tracked(CtState::NEW)), by_host);
                }
            }
        }
        flows.0
    }
}
