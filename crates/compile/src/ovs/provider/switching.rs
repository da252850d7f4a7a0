//! A provider network as one link: attached pods, the switch's own addresses and the uplink.

use std::collections::BTreeSet;
use std::net::IpAddr;

use tenantflow_model::{Family, Mac};

use super::builder::{Builder, Flag, first_of, to_mac};
use super::scene::Link;
use super::{Presence, Table};
use crate::flow::{Action, Field, Match, Term};
use crate::ovs::pipeline::{
    ADVERTISEMENT, NEIGHBOR_DISCOVERY, SOLICITATION, arp, icmpv6, neighbor,
};

const REQUEST: u128 = 1;
const REPLY: u128 = 2;
const LISTENER_QUERY: u8 = 130;

fn multicast() -> Term {
    Term::masked(Field::EthDst, 1 << 40, 1 << 40)
}

impl Builder<'_> {
    pub(super) fn unmask(&mut self) {
        for family in Family::ALL {
            let masked = Match::ip(family).with(self.flag(Flag::MaskedSource, true));
            self.add(Table::Unmask, 100, masked, &[&[Action::Pop(Field::source(family).into())]]);
        }
    }

    pub(super) fn switch(&mut self, link: &Link<'_>) {
        let owned = Vec::from_iter(link.owned(self.scene.node));
        if link.ports.is_empty() && owned.is_empty() {
            return;
        }
        if let Some(uplink) = link.uplink {
            self.add(
                Table::Wire,
                100,
                self.on(link),
                &[&link.tag(true), &[Action::Output(uplink)]],
            );
            self.receive(link, &owned);
            owned.iter().for_each(|&(address, mac)| self.answer(link, uplink, address, mac));
        }
        self.resolve(link);
        self.judge_for_each(link);
        self.deliver(link, &owned);
    }

    fn receive(&mut self, link: &Link<'_>, owned: &[(IpAddr, Mac)]) {
        let network = self.on(link);
        for gateway in BTreeSet::from_iter(owned.iter().filter_map(|it| link.gateway_for(it.0))) {
            let news = match Family::of(gateway) {
                Family::V4 => arp().with(Term::prefix(Field::ArpSpa, gateway)),
                Family::V6 => neighbor(ADVERTISEMENT).with(Term::prefix(Field::NdTarget, gateway)),
            };
            let copy = [Action::Controller(Presence::CONTROLLER), self.goto(Table::Guard)];
            self.add(Table::Uplink, 400, news.and(&network), &[&copy]);
        }
        // A pod that took an address or a route from the provider's router could not use it.
        for kind in NEIGHBOR_DISCOVERY {
            let passes =
                !link.segment.port_security || [SOLICITATION, ADVERTISEMENT].contains(&kind);
            self.add(
                Table::Uplink,
                300,
                icmpv6(kind).and(&network),
                &[&Vec::from_iter(passes.then(|| self.goto(Table::Guard)))],
            );
        }
        for &(address, mac) in owned {
            self.pass(
                Table::Uplink,
                200,
                Match::ip(Family::of(address)).with(to_mac(mac)).and(&network),
                Table::Dnat,
            );
        }
        self.pass(Table::Uplink, 100, network.clone(), Table::Guard);
        self.pass(Table::Guard, 1, network, Table::Destination);
    }

    fn answer(&mut self, link: &Link<'_>, uplink: u16, address: IpAddr, mac: Mac) {
        let network = self.on(link);
        if address.is_ipv6() {
            let asking = neighbor(SOLICITATION).with(Term::prefix(Field::NdTarget, address));
            return self.add(
                Table::Resolve,
                300,
                asking.and(&network),
                &[&[Action::Controller(Presence::CONTROLLER)]],
            );
        }
        // To answer the announcement of the node that has taken over would draw the MAC back here.
        self.add(
            Table::Resolve,
            500,
            arp().with(Term::prefix(Field::ArpSpa, address)).and(&network),
            &[],
        );
        let asking = arp()
            .exact(Field::ArpOp, REQUEST)
            .with(Term::prefix(Field::ArpTpa, address))
            .and(&network);
        let turn = |from: Field, to: Field, own| {
            [Action::Move { from: from.into(), to: to.into() }, Action::SetField(own)]
        };
        let reply = [
            turn(Field::EthSrc, Field::EthDst, Term::mac(Field::EthSrc, mac)),
            turn(Field::ArpSha, Field::ArpTha, Term::mac(Field::ArpSha, mac)),
            turn(Field::ArpSpa, Field::ArpTpa, Term::prefix(Field::ArpSpa, address)),
        ]
        .concat();
        let (kind, back) = ([Action::set(Field::ArpOp, REPLY)], [Action::Output(Action::IN_PORT)]);
        self.add(
            Table::Resolve,
            400,
            asking.clone().and(&Match::in_port(uplink)),
            &[&reply, &kind, &link.tag(true), &back],
        );
        self.add(Table::Resolve, 300, asking, &[&reply, &kind, &back]);
    }

    /// ARP and neighbour discovery are not subject to policy, so they go by MAC alone.
    fn resolve(&mut self, link: &Link<'_>) {
        let network = self.on(link);
        self.pass(Table::Destination, 500, arp().and(&network), Table::Resolve);
        for kind in NEIGHBOR_DISCOVERY {
            self.pass(Table::Destination, 500, neighbor(kind).and(&network), Table::Discovery);
        }
        // What a router has passed on has a lower hop limit.
        let [groups, link_local] = [(0xff02, 0xffff), (0xfe80, 0xffc0)]
            .map(|(value, mask): (u128, u128)| (value << 112, mask << 112));
        let on =
            |field, (value, mask)| Match::ip(Family::V6).with(Term::masked(field, value, mask));
        let subnets = link
            .segment
            .subnets
            .iter()
            .filter(|it| it.cidr.family() == Family::V6)
            .map(|it| Match::destination(it.cidr));
        for packets in subnets.chain([groups, link_local].map(|it| on(Field::Ipv6Dst, it))) {
            self.pass(
                Table::Discovery,
                100,
                packets.exact(Field::IpTtl, 255).and(&network),
                Table::Resolve,
            );
        }
        // A switch that snoops forgets the groups of a pod that does not hear its queries.
        let queries = icmpv6(LISTENER_QUERY)
            .and(&on(Field::Ipv6Src, link_local))
            .and(&on(Field::Ipv6Dst, groups));
        self.pass(
            Table::Destination,
            500,
            queries.with(self.flag(Flag::FromPod, false)).and(&network),
            Table::Resolve,
        );
        let all = Vec::from_iter(link.ports.iter().map(|it| Action::Output(it.0)));
        for &(ofport, port) in &link.ports {
            self.add(
                Table::Resolve,
                200,
                network.clone().with(to_mac(port.mac)),
                &[&[Action::Output(ofport)]],
            );
        }
        self.add(
            Table::Resolve,
            150,
            network.clone().with(multicast()),
            &[&all, &[self.goto(Table::Wire)]],
        );
        if let Some(uplink) = link.uplink.filter(|_| !link.segment.port_security) {
            self.add(Table::Resolve, 120, Match::in_port(uplink).and(&network), &[&all]);
        }
        self.pass(Table::Resolve, 100, network, Table::Wire);
    }

    /// Has policy judge copies of a packet as if each were sent to one of these addresses.
    fn masked(&self, family: Family, addresses: impl IntoIterator<Item = IpAddr>) -> Vec<Action> {
        let (field, flag) = (Field::destination(family), |is_set| {
            Action::SetField(self.flag(Flag::MaskedDestination, is_set))
        });
        let copies = addresses
            .into_iter()
            .flat_map(|it| [Action::SetField(Term::prefix(field, it)), self.judge()]);
        let before = [Action::Push(field.into()), flag(true)].into_iter();
        before.chain(copies).chain([Action::Pop(field.into()), flag(false)]).collect()
    }

    /// Policy judges a pod's side only for the pod's own address. So nothing else may reach a pod
    /// without being shown to policy with that address.
    fn judge_for_each(&mut self, link: &Link<'_>) {
        let (network, is_open) = (self.on(link), !link.segment.port_security);
        let from_pod = |is_so| network.clone().with(self.flag(Flag::FromPod, is_so));
        let ([others, pods], judge) = ([false, true].map(from_pod), [self.judge()]);
        for &(_, port) in &link.ports {
            let frames = network.clone().with(to_mac(port.mac));
            self.add(Table::Destination, 250, frames.clone(), &[]);
            let (addresses, pairs) = link.addresses_of(port);
            for address in addresses {
                self.add(
                    Table::Destination,
                    400,
                    Match::destination(address).and(&frames),
                    &[&judge],
                );
            }
            for (family, own) in
                Family::ALL.into_iter().filter_map(|it| Some((it, first_of(&port.addresses, it)?)))
            {
                let pairs = pairs
                    .iter()
                    .filter(|&&it| Family::of(it) == family)
                    .map(|&it| Match::destination(it));
                for packets in if is_open { vec![Match::ip(family)] } else { pairs.collect() } {
                    self.add(
                        Table::Destination,
                        300,
                        packets.and(&frames),
                        &[&self.masked(family, [own])],
                    );
                }
            }
        }
        for family in Family::ALL.into_iter().filter(|_| !link.ports.is_empty()) {
            let all = self.masked(
                family,
                link.ports.iter().filter_map(|it| first_of(&it.1.addresses, family)),
            );
            let (ip, flooded) = (Match::ip(family), Match::ip(family).with(multicast()));
            self.add(Table::Destination, 200, flooded.clone().and(&pods), &[&all, &judge]);
            self.add(Table::Destination, 200, flooded.and(&others), &[&all]);
            self.add(Table::Destination, 100, ip.clone().and(&pods), &[&judge]);
            // Without port security, any MAC may be behind any pod.
            if is_open {
                self.add(Table::Destination, 100, ip.and(&others), &[&all]);
            }
        }
    }

    fn deliver(&mut self, link: &Link<'_>, owned: &[(IpAddr, Mac)]) {
        if link.ports.is_empty() {
            return;
        }
        let (network, unmask) = (self.on(link), self.goto(Table::Unmask));
        let [plain, masked] =
            [false, true].map(|it| network.clone().with(self.flag(Flag::MaskedDestination, it)));
        for &(ofport, port) in &link.ports {
            let output = [unmask, Action::Output(ofport)];
            self.add(Table::Deliver, 200, plain.clone().with(to_mac(port.mac)), &[&output]);
            for (family, own) in
                Family::ALL.into_iter().filter_map(|it| Some((it, first_of(&port.addresses, it)?)))
            {
                self.add(
                    Table::Deliver,
                    200,
                    Match::destination(own).and(&masked),
                    &[&[Action::Pop(Field::destination(family).into())], &output],
                );
            }
        }
        for &(_, mac) in owned {
            self.add(
                Table::Deliver,
                200,
                plain.clone().with(to_mac(mac)),
                &[&[unmask, self.goto(Table::Dnat)]],
            );
        }
        self.add(Table::Deliver, 100, plain, &[&[unmask, self.goto(Table::Wire)]]);
    }
}
