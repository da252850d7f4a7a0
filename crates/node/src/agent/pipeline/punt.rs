//! The flows that hand (punt) a packet to the agent's responder.
//!
//! They tell it why in a register, and they pass a meter, so that no pod can flood the agent.

use tenantflow::compile::flow::{Action, Field, Match, Meter};
use tenantflow::model::Protocol;

use super::builder::{Flows, next};
use super::layout::{FLAGS, OUTPUT, PORT, SCRATCH, Table, bits, port_key, sender_zone};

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
    pub fn actions(self) -> [Action; 2] {
        [Action::set(SCRATCH, self as u128), next(Table::Punt)]
    }

    pub fn of(fields: &Match) -> Option<Self> {
        let all = [Self::Reject, Self::Fragment, Self::Solicitation];
        all.into_iter().find(|&reason| reason as u128 == fields.reported(SCRATCH.into()))
    }
}

/// The actions that send a fragment on from where it was taken, with its datagram's port.
pub fn resume(fields: &Match, protocol: u8, port: u16) -> [Action; 5] {
    let restore = |field: Field| Action::set(field, fields.reported(field));
    let port = Protocol::from_number(protocol).map_or(0, |_| port);
    let port = Action::set(PORT, port_key(protocol, port));
    [
        restore(FLAGS.into()),
        restore(OUTPUT.into()),
        restore(Field::Metadata),
        port,
        next(Table::Frontend),
    ]
}

/// Picks the meter by the low bits of the sender's zone.
pub fn meter(flows: &mut Flows) {
    let low_bits = bits(FLAGS, sender_zone().offset(), METERS.ilog2() as u8);
    for index in 0..METERS {
        let senders = Match::any().exact(low_bits, index.into());
        let meter = Action::Meter(Meter::new(FIRST_METER + index, PACKETS_A_SECOND));
        flows.add(Table::Punt, 100, senders, [meter, Action::Controller(RESPONDER)]);
    }
}
