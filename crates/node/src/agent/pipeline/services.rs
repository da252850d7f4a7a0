//! ClusterIP Services.

use tenantflow::compile::flow::Affinity;

use super::*;
use crate::agent::cluster::Balancer;

impl Pipeline {
    pub fn service(&self, address: IpAddr, ports: &[Balancer]) -> FlowTable {
        let mut flows = Flows::default();
        for balancer in ports.iter().filter(|it| !it.endpoints.is_empty()) {
            // Conntrack's copy of the port is there for a first fragment too.
            let new =
                to(address).with(tracked(CtState::NEW)).exact(Field::CtTpDst, balancer.port.into());
            let new = new.exact(Field::IpProto, balancer.protocol.number().into());
            let choices = balancer.endpoints.len().try_into().unwrap_or(u16::MAX);
            let affinity = if balancer.sticky { Affinity::Client } else { Affinity::Connection };
            let pick = Action::Multipath { affinity, choices, to: SCRATCH.into() };
            flows.add(Table::Balance, 100, new.clone(), [pick, next(Table::Endpoint)]);
            for (choice, endpoint) in (0..choices).zip(&balancer.endpoints) {
                let nat = Nat::Destination(endpoint.ip(), endpoint.port());
                let chosen = new.clone().exact(SCRATCH, choice.into());
                flows.add(
                    Table::Endpoint,
                    100,
                    chosen,
                    [translate(SERVICE_ZONE, nat, Table::Route)],
                );
            }
        }
        flows.0
    }
}
