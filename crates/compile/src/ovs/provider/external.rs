//! Routers and floating addresses: between the pod network and a provider network.
//!
//! On its way, a packet's Ethernet source names the router of its tenant.
//! Conntrack does all translation, as only that also translates what an ICMP error quotes.

use std::net::IpAddr;

use tenantflow_model::provider::{FloatingPort, Mapping, RouterPort};
use tenantflow_model::{Family, Mac};

use super::Table;
use super::builder::{Builder, from_mac, from_peer, to_mac, tunnel};
use super::scene::Link;
use crate::flow::{Action, CtState, Field, Match, Nat, Term, Zone};
use crate::ovs::pipeline::{self, NEIGHBOR_DISCOVERY, icmp, icmpv6};

fn send_as(mac: Mac) -> Action {
    Action::SetField(from_mac(mac))
}

impl Builder<'_> {
    pub(super) fn route_all(&mut self) {
        let (scene, back) = (self.scene, [Action::Resubmit(self.layout.egress.accept)]);
        self.pass(Table::Egress, 100, self.on_pod_network(), Table::Outside);
        for &range in &scene.internal {
            self.add(Table::Outside, 100, Match::destination(range), &[&back]);
            self.add(Table::Foreign, 100, Match::source(range), &[]);
        }
        // Policy lets neighbour discovery by, as it never leaves a link.
        for kind in NEIGHBOR_DISCOVERY {
            self.add(Table::Outside, 100, icmpv6(kind), &[&back]);
            self.add(Table::Foreign, 100, icmpv6(kind), &[]);
        }
        self.pass(Table::Outside, 0, Match::any(), Table::Route);
        self.add(Table::Route, 0, Match::any(), &[&back]);
        let inbound = [Action::Resubmit(self.layout.inbound)];
        self.add(Table::Foreign, 0, Match::any(), &[&self.enter(&self.on_pod_network()), &inbound]);

        for &(address, is_stranded) in &scene.routerless {
            self.add(
                Table::Route,
                100,
                Match::source(address),
                &[&Vec::from_iter((!is_stranded).then(|| self.goto(Table::Routerless)))],
            );
        }
        if scene.routerless.iter().any(|it| !it.1) {
            for pool in scene.links.iter().flat_map(|it| it.segment.pool_prefixes()) {
                self.add(Table::Routerless, 100, Match::destination(pool), &[]);
            }
            self.add(Table::Routerless, 0, Match::any(), &[&back]);
        }

        let is_gateway = scene
            .links
            .iter()
            .any(|link| link.routers.iter().any(|it| link.runs(it.0, scene.node)));
        let Some(port) = scene.fabric.and_then(|it| it.tunnel).filter(|_| is_gateway) else {
            return;
        };
        for &(range, peer) in &scene.remote {
            self.pass(
                Table::Peer,
                100 + u16::from(range.length()),
                Match::source(range).with(from_peer(peer)),
                Table::Routed,
            );
            self.add(
                Table::Forward,
                100 + u16::from(range.length()),
                Match::destination(range),
                &[&tunnel(port, peer)],
            );
        }
    }

    pub(super) fn route(&mut self, link: &Link<'_>) {
        for (router, pods) in &link.routers {
            for &pod in pods {
                self.pass(
                    Table::Received,
                    200,
                    Match::destination(pod).with(from_mac(router.mac)).and(&self.on(link)),
                    Table::Foreign,
                );
            }
            if link.runs(router, self.scene.node) {
                self.run_router(link, router, pods);
            } else {
                self.reach_router(link, router, pods);
            }
        }
        for (floating, router, mappings) in &link.floating {
            self.publish(link, floating, router, mappings);
        }
        if link.owned(self.scene.node).next().is_some() {
            self.keep_apart(link);
            self.find_our_own(link);
        }
    }

    /// Policy would take what crosses a router for the outside, so that would be a way around tenancy.
    fn keep_apart(&mut self, link: &Link<'_>) {
        let (segment, network) = (link.segment, self.on(link));
        self.pass(Table::ApartOut, 0, Match::any(), Table::Sent);
        self.pass(Table::ApartIn, 0, Match::any(), Table::Received);
        for port in segment.ports.iter().filter(|it| !it.is_routed && self.scene.is_separated) {
            let own = segment.router_of(&port.tenant).map(|it| from_mac(it.mac));
            // What is published answers anyone.
            let replies = Term::masked(Field::CtState, CtState::REPLY, CtState::REPLY);
            self.pass(Table::ApartOut, 300, replies.into(), Table::Sent);
            for &address in port.addresses.iter().chain(&port.pairs) {
                for (table, packets, next) in [
                    (Table::ApartOut, Match::destination(address), Table::Sent),
                    (Table::ApartIn, Match::source(address), Table::Received),
                ] {
                    self.add(table, 100, packets.clone().and(&network), &[]);
                    own.into_iter().for_each(|own| {
                        self.pass(table, 200, packets.clone().with(own).and(&network), next)
                    });
                }
            }
        }
    }

    fn translate(&self, link: &Link<'_>, nat: Nat, table: Table) -> Action {
        let table = self.plan.number(pipeline::Table::Provider(table));
        Action::Translate { zone: Zone::Fixed(self.layout.nat_zone(link.segment.id)), table, nat }
    }

    /// Lets an address that the switch has send, by its subnet's gateway.
    fn send_from(&mut self, link: &Link<'_>, router: &RouterPort, address: IpAddr, mac: Mac) {
        let [carried, ours] = [router.mac, mac].map(|it| self.on(link).with(from_mac(it)));
        self.add(
            Table::Sent,
            100,
            Match::source(address).and(&carried),
            &[&[send_as(mac), self.goto(Table::NextHop)]],
        );
        if let Some(gateway) = link.gateway_for(address).and_then(|it| self.scene.mac_of(link, it))
        {
            let send = [Action::SetField(to_mac(gateway)), self.goto(Table::Wire)];
            self.add(Table::NextHop, 100, Match::ip(Family::of(address)).and(&ours), &[&send]);
        }
    }

    fn run_router(&mut self, link: &Link<'_>, router: &RouterPort, pods: &[IpAddr]) {
        let (network, own) = (self.on(link), [send_as(router.mac)]);
        let (enter, sent) = (self.enter(&network), network.clone().with(from_mac(router.mac)));
        for &pod in pods.iter().filter(|&&it| router.address(Family::of(it)).is_some()) {
            self.add(
                Table::Route,
                100,
                Match::source(pod),
                &[&enter, &own, &[self.goto(Table::Routed)]],
            );
        }
        if let Some(port) = self.scene.fabric.and_then(|it| it.tunnel) {
            let forwarded = Match::in_port(port).with(link.key(false)).with(to_mac(router.mac));
            self.add(Table::Ingress, 200, forwarded, &[&enter, &own, &[self.goto(Table::Peer)]]);
            self.add(
                Table::Received,
                100,
                sent.clone(),
                &[&[Action::SetField(link.key(true)), self.goto(Table::Forward)]],
            );
        }
        self.pass(Table::Routed, 0, Match::any(), Table::Snat);
        let received = network.with(to_mac(router.mac));
        for &address in &router.addresses {
            let translate = self.translate(link, Nat::Source(address), Table::ApartOut);
            self.add(Table::Snat, 100, Match::ip(Family::of(address)).and(&sent), &[&[translate]]);
            self.send_from(link, router, address, router.mac);
            self.add(
                Table::Dnat,
                100,
                Match::destination(address).and(&received),
                &[&own, &[self.translate(link, Nat::Known, Table::Received)]],
            );
        }
        for prefix in router.prefixes.iter().map(|it| it.cidr) {
            // The state is that of another zone.
            self.add(
                Table::Routed,
                100,
                Match::source(prefix).and(&sent),
                &[&[Action::Untrack, self.goto(Table::ApartOut)]],
            );
            self.pass(Table::Sent, 100, Match::source(prefix).and(&sent), Table::NextHop);
            self.add(
                Table::Dnat,
                100,
                Match::destination(prefix).and(&received),
                &[&own, &[self.goto(Table::ApartIn)]],
            );
        }
        // The reply of a floating address's pod would not come back this way to a routed address.
        let is_meant = |other: &Link<'_>, address| {
            other.zone == link.zone || link.segment.subnet_of(address).is_none()
        };
        for other in self.scene.links.iter().filter(|_| !router.prefixes.is_empty()) {
            for floating in other.segment.floating.iter().filter(|it| is_meant(other, it.address)) {
                self.pass(
                    Table::Routed,
                    200,
                    Match::destination(floating.address).and(&self.on(link)),
                    Table::Snat,
                );
            }
        }
    }

    /// With no way to the router, the pods' packets are dropped: they must not leave by the host.
    fn reach_router(&mut self, link: &Link<'_>, router: &RouterPort, pods: &[IpAddr]) {
        let mut forward = Vec::new();
        if let Some((port, peer)) = self.scene.tunnel_to(router) {
            forward.extend(
                [link.key(false), to_mac(router.mac)]
                    .map(Action::SetField)
                    .into_iter()
                    .chain(tunnel(port, peer)),
            );
            let returned = Match::in_port(port)
                .with(link.key(true))
                .with(from_peer(peer))
                .with(from_mac(router.mac));
            self.add(
                Table::Ingress,
                200,
                returned,
                &[&self.enter(&self.on(link)), &[self.goto(Table::Received)]],
            );
        }
        for &pod in pods.iter().filter(|&&it| router.address(Family::of(it)).is_some()) {
            self.add(Table::Route, 100, Match::source(pod), &[&forward]);
        }
    }

    fn publish(
        &mut self,
        link: &Link<'_>,
        floating: &FloatingPort,
        router: &RouterPort,
        mappings: &[&Mapping],
    ) {
        let (network, family) = (self.on(link), Family::of(floating.address));
        let frames = network.clone().with(to_mac(floating.mac));
        let received = Match::destination(floating.address).and(&frames);
        self.send_from(link, router, floating.address, floating.mac);
        let translate =
            |this: &Self, nat| [send_as(router.mac), this.translate(link, nat, Table::Received)];
        for mapping in mappings {
            if let Some((protocol, external, internal)) = mapping.ports {
                let port = Match::protocol(family, protocol.number())
                    .exact(Field::ports(protocol)[1], external.into());
                self.add(
                    Table::Dnat,
                    200,
                    port.and(&received),
                    &[&translate(self, Nat::Destination(mapping.address, internal))],
                );
                continue;
            }
            self.add(
                Table::Dnat,
                200,
                received.clone(),
                &[&translate(self, Nat::DestinationAddress(mapping.address))],
            );
            // Conntrack may remember another pod.
            self.pass(
                Table::Received,
                400,
                Match::destination(mapping.address).and(&frames),
                Table::Foreign,
            );
            self.add(Table::Received, 300, frames.clone(), &[]);
            let leave = [
                send_as(router.mac),
                self.translate(link, Nat::Source(floating.address), Table::ApartOut),
            ];
            self.add(
                Table::Route,
                200,
                Match::source(mapping.address),
                &[&self.enter(&network), &leave],
            );
        }
        if floating.forwards {
            // These have no port to match, so they pass only for a connection that is known.
            let fragments = [0, Field::LATER_FRAGMENT]
                .map(|it| Match::from(Term::new(Field::IpFrag, Field::FRAGMENT | it)));
            let fragments = fragments.map(|packets| (packets, Nat::Known));
            // The kernel translates a client's ICMP error only if the action may commit.
            let all = fragments.into_iter().chain([(icmp(family), Nat::Commit)]);
            for ((packets, nat), priority) in all.zip(100..) {
                self.add(Table::Dnat, priority, packets.and(&received), &[&translate(self, nat)]);
            }
        }
    }

    /// The MACs of the cluster's own addresses are known, so the provider need not turn packets round.
    fn find_our_own(&mut self, link: &Link<'_>) {
        let segment = link.segment;
        let routers = segment.routers.iter().map(|it| (&it.addresses[..], it.mac));
        let floating =
            segment.floating.iter().map(|it| (std::slice::from_ref(&it.address), it.mac));
        let pods =
            segment.ports.iter().filter(|it| !it.is_routed).map(|it| (&it.addresses[..], it.mac));
        let remote = routers
            .chain(floating)
            .chain(pods)
            .flat_map(|(all, mac)| all.iter().map(move |&it| (it, mac)));
        let local =
            link.ports.iter().flat_map(|(_, port)| port.addresses.iter().map(|&it| (it, port.mac)));
        // A later flow replaces an earlier one. Without `ct_clear`, NAT would take it for the same connection.
        for (addresses, next) in [
            (Vec::from_iter(remote), vec![self.goto(Table::Wire)]),
            (local.collect(), vec![self.goto(Table::Destination)]),
            (link.owned(self.scene.node).collect(), vec![Action::Untrack, self.goto(Table::Dnat)]),
        ] {
            for (address, mac) in addresses {
                self.add(
                    Table::NextHop,
                    200,
                    Match::destination(address).and(&self.on(link)),
                    &[&[Action::SetField(to_mac(mac))], &next],
                );
            }
        }
    }
}
