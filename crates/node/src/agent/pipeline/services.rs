//! ClusterIP Services.

use tenantflow::compile::flow::Affinity;
use tenantflow::model::Protocol;

use super::*;
use crate::agent::cluster::Balancer;

impl Pipeline {
    pub fn service(&self, address: IpAddr, ports: &[Balancer]) -> FlowTable {
        let mut flows = Flows::default();
        let udp_ports = ports.iter().filter(|it| it.protocol == Protocol::Udp).count();
        for balancer in ports.iter().filter(|it| !it.endpoints.is_empty()) {
            let new = Match::destination(address).with(tracked(CtState::NEW));
            // Conntrack's copy of the port is there for a first fragment too.
            let on_port = new.clone().exact(Field::CtTpDst, balancer.port.into());
            flows.balance(
                100,
                on_port.exact(Field::CtIpProto, balancer.protocol.number().into()),
                balancer,
            );
            // The userspace datapath splits a datagram again after conntrack, and all its fragments
            // must be translated alike. The later ones have no port, so there must be only one.
            if balancer.protocol == Protocol::Udp && udp_ports == 1 {
                flows.balance(
                    90,
                    new.exact(Field::IpFrag, Field::FRAGMENT | Field::LATER_FRAGMENT),
                    balancer,
                );
            }
        }
        flows.0
    }
}

impl Flows {
    fn balance(&mut self, priority: u16, packets: Match, balancer: &Balancer) {
        let choices = balancer.endpoints.len().try_into().unwrap_or(u16::MAX);
        let affinity = if balancer.sticky { Affinity::Client } else { Affinity::Connection };
        let pick = Action::Multipath { affinity, choices, to: SCRATCH.into() };
        self.add(Table::Balance, priority, packets.clone(), [pick, next(Table::Endpoint)]);
        for (choice, endpoint) in (0..choices).zip(&balancer.endpoints) {
            let nat = Nat::Destination(endpoint.ip(), endpoint.port());
            let chosen = packets.clone().exact(SCRATCH, choice.into());
            self.add(
                Table::Endpoint,
                priority,
                chosen,
                [translate(Zone::Field(sender_zone()), nat, Table::Route)],
            );
        }
    }
}
