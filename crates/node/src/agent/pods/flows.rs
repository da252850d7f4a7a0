//! The flows of this node's pods.
//!
//! A pod may send only from its own MAC and addresses, since policy knows it by those. Its ARP and
//! neighbour solicitations reach no other pod: the bridge answers for the gateway, and drops the rest.

use tenantflow::compile::flow::{Action, Field, Match, Term};
use tenantflow::compile::{PodZone, port_security};
use tenantflow::model::SwitchPort;

use super::state::LocalPod;
use crate::agent::host::VirtualIp;
use crate::agent::pipeline::{Flows, OUTPUT, Origin, Pipeline, Punt, SERVICE_ZONES, Table};
use crate::agent::pipeline::{deliver, next, sender_zone};
use crate::net::ROUTER;

/// The ICMPv6 type of a neighbour solicitation.
const SOLICITATION: u8 = 135;

/// Admits what each pod sends as itself, and routes its addresses to its port.
pub fn ports(flows: &mut Flows, pods: &[LocalPod], zones: &[PodZone]) {
    let service_zone = |address| {
        let pod = zones.iter().find(|pod| pod.address == address);
        pod.map_or(SERVICE_ZONES.host, |pod| pod.zone + SERVICE_ZONES.pod_offset)
    };
    for pod in pods {
        let SwitchPort { ofport, mac } = pod.port;
        let sender = port_security::Sender::new(pod.port);
        for &address in &pod.addresses {
            let zone = service_zone(address);
            let origin = Action::SetField(Origin::Pod.term());
            let mut admit =
                Vec::from_iter(pod.network.map(|port| Action::set(OUTPUT, port.into())));
            admit.extend([origin, Action::set(sender_zone(), zone.into()), next(Table::UndoSnat)]);
            flows.add(Table::Admit, 100, sender.ip(address), admit);
            let to_pod = deliver(ofport, mac, zone, Table::Policy);
            // The first action sets the source MAC. The answer to a rejected packet needs the one that
            // another plugin's network has given it.
            let to_pod = &to_pod[usize::from(pod.network.is_some())..];
            flows.add(Table::Route, 300, Match::destination(address), to_pod);
        }
        flows.output(ofport);
        if let Some(network) = pod.network {
            super::chained::ports(flows, pod, network);
            continue;
        }
        // The zone picks the meter on the way to the responder.
        let zone = pod.addresses.first().map_or(0, |&address| service_zone(address));
        for asking in sender.address_resolution() {
            let answer = [Action::set(sender_zone(), zone.into()), next(Table::Neighbor)];
            flows.add(Table::Admit, 350, asking, answer);
        }
    }
}

/// Answers a pod that asks for its gateway's MAC, as it does after flushing its neighbours. Flows
/// answer ARP. The kernel's datapath cannot make an advertisement, so the responder does that.
pub fn gateways(flows: &mut Flows, pipeline: &Pipeline) {
    for gateway in pipeline.own.gateways().chain(VirtualIp::ForwardingHop.addresses()) {
        if gateway.is_ipv6() {
            let target = Term::prefix(Field::NdTarget, gateway);
            let solicitation = Match::neighbor_discovery(SOLICITATION).with(target);
            flows.add(Table::Neighbor, 100, solicitation, Punt::Solicitation.actions());
            continue;
        }
        let request =
            Match::arp().exact(Field::ArpOp, 1).with(Term::prefix(Field::ArpTpa, gateway));
        let copy = |from: Field, to: Field| Action::Move { from: from.into(), to: to.into() };
        let reply = [
            copy(Field::EthSrc, Field::EthDst),
            copy(Field::ArpSha, Field::ArpTha),
            copy(Field::ArpSpa, Field::ArpTpa),
            Action::SetField(Term::mac(Field::EthSrc, ROUTER)),
            Action::SetField(Term::mac(Field::ArpSha, ROUTER)),
            Action::SetField(Term::prefix(Field::ArpSpa, gateway)),
            Action::set(Field::ArpOp, 2),
            Action::Output(Action::IN_PORT),
        ];
        flows.add(Table::Neighbor, 100, request, reply);
    }
}
