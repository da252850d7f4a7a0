//! The packets that go to the agent's responder.

use tenantflow::model::Protocol;

use super::frame::routed_by;
use super::services::port_key;
use super::*;
use crate::net::ROUTER;

/// The responder's controller id.
pub const RESPONDER: u16 = 0x7470;

/// Senders are spread over so many meters, so that one's flood leaves most others their turn.
const METERS: u32 = 16;
/// The id of the first. Those for logging start at `0x7400`.
const FIRST_METER: u32 = 0x7300;
const PACKETS_A_SECOND: u32 = 500;

/// Why a packet goes there.
#[derive(Clone, Copy)]
pub enum Punt {
    /// Its Service has no endpoint.
    Reject = 1,
    /// It is a fragment of a new connection's first datagram.
    Fragment,
    /// It asks for the MAC of a pod's IPv6 gateway.
    Solicitation,
}

impl Punt {
    pub(super) fn actions(self) -> [Action; 2] {
        [Action::set(SCRATCH, self as u128), next(Table::Punt)]
    }

    pub fn of(fields: &Match) -> Option<Self> {
        let all = [Self::Reject, Self::Fragment, Self::Solicitation];
        all.into_iter().find(|&reason| reason as u128 == fields.reported(SCRATCH.into()))
    }
}

/// The actions that send a fragment on from where it was taken, with its datagram's port.
pub fn resume(fields: &Match, protocol: u8, port: u16) -> [Action; 4] {
    let restore = |field: Field| Action::set(field, fields.reported(field));
    let port = Protocol::from_number(protocol).map_or(0, |_| port);
    let port = Action::set(PORT, port_key(protocol, port));
    [restore(FLAGS.into()), restore(Field::Metadata), port, next(Table::Frontend)]
}

impl Flows {
    pub(super) fn punt_table(&mut self) {
        let low_bits = Subfield::new(FLAGS, sender_zone().offset(), METERS.ilog2() as u8);
        for index in 0..METERS {
            let senders =
                Match::any().exact(low_bits.clone().unwrap_or(sender_zone()), index.into());
            let meter = Action::Meter(Meter::new(FIRST_METER + index, PACKETS_A_SECOND));
            self.add(Table::Punt, 100, senders, [meter, Action::Controller(RESPONDER)]);
        }
    }

    /// A pod has its gateway as a permanent neighbour, but may flush that. Flows answer ARP. The
    /// kernel's datapath cannot make an advertisement, so the agent answers solicitations.
    pub(super) fn neighbor_table(&mut self, own: &Member) {
        for gateway in routed_by(own) {
            if gateway.is_ipv6() {
                let solicitation = solicitation().with(Term::prefix(Field::NdTarget, gateway));
                self.add(Table::Neighbor, 100, solicitation, Punt::Solicitation.actions());
                continue;
            }
            let request = arp().exact(Field::ArpOp, 1).with(Term::prefix(Field::ArpTpa, gateway));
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
            self.add(Table::Neighbor, 100, request, reply);
        }
    }
}

pub(super) fn arp() -> Match {
    Match::any().exact(Field::EthType, Field::ARP)
}

pub(super) fn solicitation() -> Match {
    icmp(Family::V6).exact(Field::Icmpv6Type, 135).exact(Field::Icmpv6Code, 0)
}
