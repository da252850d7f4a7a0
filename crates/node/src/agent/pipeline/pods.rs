//! The ports of this node's pods.

use tenantflow::compile::PodZone;
use tenantflow::model::SwitchPort;

use super::frame::deliver;
use super::*;

#[derive(PartialEq)]
pub struct LocalPod {
    pub port: SwitchPort,
    pub addresses: Vec<IpAddr>,
    pub tenant: String,
    pub has_domain_rules: bool,
}

impl Pipeline {
    pub fn pods(&self, pods: &[LocalPod], zones: &[PodZone]) -> FlowTable {
        let mut flows = Flows::default();
        for pod in zones.iter().filter(|_| pods.iter().any(|pod| pod.has_domain_rules)) {
            let mark = Action::Mark { zone: Zone::Fixed(pod.zone), bit: ANSWER_MARK };
            let mark = [mark, next(Table::UndoDnat)];
            flows.add(Table::Mark, pod.priority + 1, Match::source(pod.address), mark);
            flows.add(Table::Mark, pod.priority, Match::destination(pod.address), mark);
        }
        let service_zone = |address| {
            let pod = zones.iter().find(|pod| pod.address == address);
            pod.map_or(SERVICE_ZONES.host, |pod| pod.zone + SERVICE_ZONES.pod_offset)
        };
        for pod in pods {
            let SwitchPort { ofport, mac } = pod.port;
            let sender = Match::in_port(ofport).with(Term::mac(Field::EthSrc, mac));
            for &address in &pod.addresses {
                let zone = service_zone(address);
                let admit = [
                    Action::SetField(Origin::Pod.term()),
                    Action::set(sender_zone(), zone.into()),
                    next(Table::UndoSnat),
                ];
                flows.add(Table::Admit, 100, Match::source(address).and(&sender), admit);
                flows.add(
                    Table::Route,
                    300,
                    Match::destination(address),
                    deliver(ofport, mac, zone, Table::Policy),
                );
            }
            flows.port(ofport);
            let zone = pod.addresses.first().map_or(0, |&address| service_zone(address));
            for asking in [punt::arp(), punt::solicitation()] {
                let answer = [Action::set(sender_zone(), zone.into()), next(Table::Neighbor)];
                flows.add(Table::Admit, 350, asking.and(&sender), answer);
            }
        }
        self.dns(&mut flows, pods);
        flows.0
    }
}
