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
        flows.add(Table::Admit, 300, Term::masked(Field::VlanTci, 0x1000, 0x1000).into(), []);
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
        let hairpins = Family::ALL.map(|family| Virtual::Hairpin.address(family).into());
        for &range in self.services.iter().chain(&hairpins) {
            flows.add(Table::Guard, 250, Match::source(range), []);
        }
        for (_, ip) in each_family() {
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

        for &range in &self.services {
            let look_up = translate(Zone::Field(sender_zone()), Nat::Known, Table::Balance);
            flows.add(
                Table::Service,
                100,
                Match::destination(range),
                [Action::SetField(to_service()), look_up],
            );
        }
        flows.add(Table::Service, 0, Match::any(), [next(Table::Route)]);
        // A known connection is translated by now. What is not, the next table drops.
        flows.add(Table::Balance, 0, Match::any(), [next(Table::Route)]);
    }

    fn route(&self, flows: &mut Flows) {
        let hairpins = Family::ALL.map(|family| Virtual::Hairpin.address(family).into());
        for &range in self.services.iter().chain(&hairpins) {
            flows.add(Table::Route, 250, Match::destination(range), []);
        }
        let to_host = deliver(self.host, host::MAC, SERVICE_ZONES.host, Table::Outside);
        for gateway in self.own.gateways() {
            flows.add(Table::Route, 300, Match::destination(gateway), to_host);
        }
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

    fn hide(&self, flows: &mut Flows) {
        flows.add(
            Table::Accepted,
            100,
            Match::any().exact(network(), POLICY_ZONE.into()),
            [next(Table::Answer)],
        );
        flows.add(Table::Accepted, 0, Match::any(), [next(Table::Provider)]);
        flows.add(Table::Answer, 0, Match::any(), [next(Table::UndoDnat)]);
        // Marking commits, and a packet in mid-stream may not be the client's.
        for family in Family::ALL {
            let tcp = Match::protocol(family, Protocol::Tcp.number());
            let later = tcp.with(Term::masked(Field::TcpFlags, Field::ACK, Field::ACK));
            flows.add(Table::Mark, u16::MAX, later, [next(Table::UndoDnat)]);
        }
        flows.add(Table::Mark, 0, Match::any(), [next(Table::UndoDnat)]);
        flows.add(Table::UndoDnat, 200, to_service().into(), [next(Table::Snat)]);
        // The commit keeps a later translation from choosing this connection's ports.
        let commit = |zone| [translate(Zone::Field(zone), Nat::Commit, Table::Dns)];
        let (sender, receiver) = (sender_zone(), receiver_zone());
        let elsewhere = Match::any().exact(sender, 0).exact(receiver, 0);
        flows.add(Table::UndoDnat, 130, elsewhere, [next(Table::Provider)]);
        for (_, ip) in each_family() {
            flows.add(Table::UndoDnat, 120, ip.clone().exact(sender, 0), commit(receiver));
            flows.add(Table::UndoDnat, 110, ip.clone().exact(receiver, 0), commit(sender));
            // Either end may be the client, and only the client's zone knows the connection.
            let look_up = translate(Zone::Field(receiver), Nat::Known, Table::Reserve);
            flows.add(Table::UndoDnat, 100, ip.clone(), [look_up]);
            // The way from a pod to a floating address on its own node has no recirculation to spare.
            let reserve = [Action::Commit { zone: Zone::Field(sender) }, next(Table::Provider)];
            flows.add(Table::Reserve, 100, ip, reserve);
        }
        flows.add(Table::Reserve, 200, tracked(CtState::REPLY).into(), [next(Table::Dns)]);
        flows.add(Table::Snat, 0, Match::any(), [next(Table::Provider)]);
        flows.add(Table::Dns, 0, Match::any(), [next(Table::Provider)]);
        flows.port(self.host);
        let output = Action::Output(self.tunnel);
        flows.add(Table::Output, 100, Match::any().exact(OUTPUT, self.tunnel.into()), [output]);
    }
}

/// Routes a packet to a port of this node, whose connections to Services are in `zone`.
pub(super) fn deliver(port: u16, mac: Mac, zone: u16, then: Table) -> [Action; 5] {
    let [source, destination] = [(Field::EthSrc, ROUTER), (Field::EthDst, mac)]
        .map(|(field, mac)| Action::SetField(Term::mac(field, mac)));
    let zone = Action::set(receiver_zone(), zone.into());
    [Action::set(OUTPUT, port.into()), zone, source, destination, next(then)]
}

impl Flows {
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
            self.add(Table::Snat, 100, returning.clone().and(&ip), [hide]);
        }
        self.add(Table::Output, 200, returning, [Action::Output(Action::IN_PORT)]);
        self.add(Table::Output, 100, leaving, [Action::Output(port)]);
    }
}
