//! The tunnels to other nodes.

use super::*;

impl Pipeline {
    pub fn nodes<'a>(&self, members: impl Iterator<Item = &'a Member>) -> FlowTable {
        let mut flows = Flows::default();
        // One without pod ranges runs no agent, so it is reached as the outside is.
        for member in members.filter(|it| !it.ranges.is_empty()) {
            let ranges = member.ranges.iter().map(|&(range, _)| range);
            // No one else may send from a node's pod range, and it leads nowhere else.
            for range in ranges.clone() {
                flows.add(Table::Guard, 150, from(range), []);
                flows.add(Table::Route, 150, to(range), []);
            }
            let Some([near, far]) = self.tunnel_to(member) else { continue };
            let [source, destination] = match Family::of(far) {
                Family::V4 => [Field::TunIpv4Src, Field::TunIpv4Dst],
                Family::V6 => [Field::TunIpv6Src, Field::TunIpv6Dst],
            };
            let arriving = on_port(self.tunnel).with(Term::prefix(source, far));
            let ends = [(source, near), (destination, far)];
            let [near, far] =
                ends.map(|(field, address)| Action::SetField(Term::prefix(field, address)));
            let send = |then| [Action::set(OUTPUT, self.tunnel.into()), near, far, next(then)];

            for (range, gateway) in
                member.ranges.iter().copied().filter(|it| !self.own.overlaps(it.0))
            {
                flows.add(Table::Guard, 200, from(range).and(&arriving), [next(Table::Route)]);
                flows.add(Table::Route, 200, to(range), send(Table::Policy));
                flows.add(Table::Route, 210, to(gateway), send(Table::Outside));
            }
            // The node's own addresses go the same way, so that a pod's replies to it do.
            for &address in member.addresses.iter().filter(|it| !self.own.addresses.contains(it)) {
                flows.add(Table::Guard, 100, from(address).and(&arriving), [next(Table::Route)]);
                flows.add(Table::Route, 100, to(address), send(Table::Outside));
            }
        }
        flows.0
    }

    /// Both nodes choose the same two addresses: IPv4 ones if they can.
    fn tunnel_to(&self, member: &Member) -> Option<[IpAddr; 2]> {
        let of = |member: &Member, family| {
            member.addresses.iter().copied().find(|&it| Family::of(it) == family)
        };
        let ends =
            Family::ALL.into_iter().find_map(|it| Some([of(&self.own, it)?, of(member, it)?]));
        ends.filter(|[near, far]| near != far)
    }
}
