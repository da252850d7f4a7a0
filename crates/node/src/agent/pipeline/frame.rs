//! The flows that do not depend on the cluster's objects.

use tenantflow::model::{Mac, Protocol};

use super::*;
use crate::agent::host::{self, Virtual};
use crate::net::ROUTER;

impl Pipeline {
    pub fn frame(&self) -> FlowTable {
        let mut flows = Flows::default();
        self.admit(&mut flows);
        self.reveal(&mut flows);
        self.route(&mut flows);
        self.hide(&mut flows);
        if self.is_userspace {
            flows.keep_too_big_intact();
        }
        flows.service_tables();
        flows.neighbor_table(&self.own);
        flows.punt_table();
        flows.0
    }

    fn admit(&self, flows: &mut Flows) {
        flows.add(
            Table::Enter,
            0,
            Match::any(),
            [Action::set(network(), POLICY_ZONE.into()), next(Table::Admit)],
        );
        flows.add(
            Table::Inbound,
            0,
            Match::any(),
            [Action::set(FLAGS, Origin::Forwarded as u128), next(Table::Route)],
        );
        // The parser looks past a tag, so a tagged frame would pass as plain IP.
        flows.add(Table::Admit, 400, Term::masked(Field::VlanTci, 0x1000, 0x1000).into(), []);
        // Policy lets neighbour discovery by, as it never leaves a link. This bridge routes.
        for kind in 133..=137 {
            let discovery = Match::protocol(Family::V6, 58).exact(Field::Icmpv6Type, kind);
            flows.add(Table::Admit, 300, discovery, []);
        }
        let originated = Match::in_port(self.host).with(Term::mac(Field::EthDst, host::ORIGIN));
        for (priority, matches, origin) in [
            (200, originated, Origin::Host),
            (100, Match::in_port(self.host), Origin::Forwarded),
            (100, Match::in_port(self.tunnel), Origin::Tunnel),
        ] {
            let zone = if matches!(origin, Origin::Tunnel) { 0 } else { SERVICE_ZONES.host };
            let zone = Action::set(sender_zone(), zone.into());
            flows.add(
                Table::Admit,
                priority,
                matches,
                [Action::SetField(origin.term()), zone, next(Table::Guard)],
            );
        }

        // The host may pass on anyone's packets, but none that claims a pod or a Service.
        for gateway in self.own.gateways() {
            flows.add(
                Table::Guard,
                300,
                Match::in_port(self.host).and(&Match::source(gateway)),
                [next(Table::UndoSnat)],
            );
        }
        for (family, ip) in each_family() {
            flows.add(Table::Guard, 250, Match::source(Virtual::Hairpin.address(family)), []);
            flows.add(
                Table::Guard,
                10,
                Match::in_port(self.host).and(&ip),
                [next(Table::UndoSnat)],
            );
        }
    }

    fn reveal(&self, flows: &mut Flows) {
        for family in Family::ALL {
            let undo = translate(HAIRPIN_ZONE, Nat::Known, Table::Route);
            flows.add(
                Table::UndoSnat,
                100,
                Match::destination(Virtual::Hairpin.address(family)),
                [undo],
            );
        }
        flows.add(Table::UndoSnat, 0, Match::any(), [next(Table::Service)]);
    }

    fn route(&self, flows: &mut Flows) {
        for family in Family::ALL {
            flows.add(Table::Route, 250, Match::destination(Virtual::Hairpin.address(family)), []);
        }
        let to_host = self.to_host();
        for own in self.own.gateways().chain(self.own.addresses.iter().copied()) {
            flows.add(Table::Route, 300, Match::destination(own), to_host);
        }
        let from_pod = Match::from(Origin::Pod.term());
        let by_host = Term::masked(Field::CtMark, 1 << BY_HOST, 1 << BY_HOST);
        flows.add(Table::Route, 120, from_pod.clone().with(by_host), to_host);
        // This is no reply to the host, so its zone has nothing to undo. A router may take it yet.
        flows.add(Table::Route, 10, from_pod, deliver(self.host, host::MAC, 0, Table::Outside));
        flows.add(Table::Route, 0, Match::any(), to_host);

        // A pod that reached a tunnel's port could send as any other. Nodes have addresses that the
        // API server does not list, so that port is closed on all that is not a pod. A match would
        // miss the port of a first fragment, but a copy does not.
        let port = Subfield::new(SCRATCH, 0, 16).unwrap_or(SCRATCH.into());
        for family in Family::ALL {
            let udp = Match::protocol(family, Protocol::Udp.number());
            let copy = Action::Move { from: Field::UdpDst.into(), to: port };
            flows.add(Table::Outside, 100, udp, [copy, next(Table::TunnelPort)]);
        }
        flows.add(Table::Outside, 0, Match::any(), [next(Table::Policy)]);
        flows.add(Table::TunnelPort, 100, Match::any().exact(port, self.tunnel_udp.into()), []);
        flows.add(Table::TunnelPort, 0, Match::any(), [next(Table::Policy)]);
    }

    pub(super) fn to_host(&self) -> [Action; 5] {
        deliver(self.host, host::MAC, SERVICE_ZONES.host, Table::Outside)
    }

    fn hide(&self, flows: &mut Flows) {
        flows.add(
            Table::Accepted,
            100,
            Match::any().exact(network(), POLICY_ZONE.into()),
            [next(Table::Answer)],
        );
        flows.add(Table::Accepted, 0, Match::any(), [next(Table::Provider)]);
        flows.add(Table::Answer, 0, Match::any(), [next(Table::UndoDnat)]);
        flows.markable_table();
        flows.add(Table::Mark, 0, Match::any(), [next(Table::UndoDnat)]);
        let (receiver, zone) = (receiver_zone(), Zone::Field(receiver_zone()));
        flows.add(Table::UndoDnat, 130, Match::any().exact(receiver, 0), [next(Table::Provider)]);
        for (_, ip) in each_family() {
            // The host's zone has only the connections that the host opens. Pods add none to it.
            let to_host = ip.clone().exact(receiver, SERVICE_ZONES.host.into());
            flows.add(Table::UndoDnat, 120, to_host, [translate(zone, Nat::Known, Table::Output)]);
            flows.add(
                Table::UndoDnat,
                100,
                ip.clone(),
                [translate(zone, Nat::Commit, Table::FromHost)],
            );
            // The host may have translated it, so the replies must pass the host too.
            let new = Match::in_port(self.host).and(&ip).with(tracked(CtState::NEW));
            flows.add(
                Table::FromHost,
                100,
                new,
                [Action::Mark { zone, bit: BY_HOST }, next(Table::Dns)],
            );
        }
        flows.add(Table::FromHost, 0, Match::any(), [next(Table::Dns)]);
        flows.add(Table::Dns, 0, Match::any(), [next(Table::Provider)]);
        flows.port(self.host);
        let output = Action::Output(self.tunnel);
        flows.add(Table::Output, 100, Match::any().exact(OUTPUT, self.tunnel.into()), [output]);
    }
}

/// The next hops that this node's pods have: its gateways, and those of routed attachments.
pub(super) fn routed_by(own: &Member) -> impl Iterator<Item = IpAddr> {
    own.gateways().chain(Family::ALL.map(|family| Virtual::ForwardingHop.address(family)))
}

/// Routes a packet to a port of this node, whose connections to Services are in `zone`.
pub(super) fn deliver(port: u16, mac: Mac, zone: u16, then: Table) -> [Action; 5] {
    let [source, destination] = [(Field::EthSrc, ROUTER), (Field::EthDst, mac)]
        .map(|(field, mac)| Action::SetField(Term::mac(field, mac)));
    let zone = Action::set(receiver_zone(), zone.into());
    [Action::set(OUTPUT, port.into()), zone, source, destination, next(then)]
}

impl Flows {
    /// Where OVS 3.1 changes the source of an ICMPv6 error, it adjusts a TCP or UDP checksum that is
    /// not there, and so spoils the quoted address or the MTU. So an error for a client first gets
    /// the source that translation would give it, and one for a server is not translated.
    fn keep_too_big_intact(&mut self) {
        let (zone, too_big) =
            (Zone::Field(receiver_zone()), icmp(Family::V6).exact(Field::Icmpv6Type, 2));
        self.add(
            Table::UndoDnat,
            125,
            too_big.clone(),
            [Action::Track { zone, table: Table::TooBig as u8 }],
        );
        let source = Action::Move { from: Field::CtIpv6Dst.into(), to: Field::Ipv6Src.into() };
        let to_client = too_big.with(tracked(CtState::RELATED | CtState::REPLY));
        self.add(
            Table::TooBig,
            100,
            to_client,
            [source, translate(zone, Nat::Known, Table::Output)],
        );
        self.add(Table::TooBig, 0, Match::any(), [next(Table::Output)]);
    }

    /// The output to a port, also for what a Service sends back by it.
    pub(super) fn port(&mut self, port: u16) {
        let leaving = Match::any().exact(OUTPUT, port.into());
        let returning = Match::in_port(port).and(&leaving);
        for (family, ip) in each_family() {
            let hide = translate(
                HAIRPIN_ZONE,
                Nat::Source(Virtual::Hairpin.address(family)),
                Table::Output,
            );
            let to_service = ip.with(Term::masked(FLAGS, TO_SERVICE, TO_SERVICE));
            self.add(Table::UndoDnat, 200, to_service.and(&returning), [hide]);
        }
        self.add(Table::Output, 200, returning, [Action::Output(Action::IN_PORT)]);
        self.add(Table::Output, 100, leaving, [Action::Output(port)]);
    }
}
