//! What we send.

use crate::{Action, Flow, FlowKey, Match, Meter};
use bytes::BufMut;

use super::tlv::{put_header, put_padded, put_tlv, set_length};
use super::{APPLY_ACTIONS, DROP_BAND, METER_FLAGS, NICIRA, VERSION};
use super::{action, kind, multipart, oxm};

const ALL_TABLES: u8 = 0xff;
/// For a port, a group, a buffer or a meter.
const ANY: u32 = u32::MAX;
/// We have one bundle open at a time.
const BUNDLE_ID: u32 = 1;
const ATOMIC_AND_ORDERED: u16 = 3;

/// A change to one flow.
#[derive(Debug, Clone, Copy)]
pub enum FlowMod<'a> {
    /// Adds the flow. If it replaces one, it takes over its counts.
    Add(&'a Flow),
    /// Deletes the flow with this key, if its cookie has this value under this mask.
    Delete(&'a FlowKey, (u64, u64)),
    /// Deletes all flows of this table that have this cookie.
    Sweep(u8, u64),
}

#[derive(Debug, Clone, Copy)]
pub enum Bundle {
    Open = 0,
    Commit = 4,
    Discard = 6,
}

#[derive(Debug, Clone, Copy)]
pub enum Request<'a> {
    Hello,
    Echo,
    EchoReply(&'a [u8]),
    Barrier,
    Bundle(Bundle),
    Bundled(FlowMod<'a>),
    Description,
    Features,
    /// The flows of one table or of all, with their counts.
    Flows(Option<u8>),
    /// Asks for word of each flow that another connection adds, changes or deletes.
    Monitor,
    Meters,
    AddMeter(Meter),
    ModifyMeter(Meter),
    /// Asks for the switch's configuration, of which `Listen` must repeat the flags.
    Configuration,
    /// Asks for packets at all, which a management connection otherwise does not get.
    Listen {
        flags: u16,
    },
    /// Asks for them in the form that has all their metadata.
    PacketInFormat,
    ControllerId(u16),
    /// Runs actions on a frame, as if it had come in by this port.
    PacketOut(u16, &'a [Action], &'a [u8]),
}

/// The message does not fit OpenFlow's 16-bit length.
#[derive(Debug, Clone, Copy, thiserror::Error)]
#[error("the message is longer than 65,535 bytes")]
pub struct TooLong;

impl Request<'_> {
    /// Appends the message to `out`, or leaves that as it was.
    pub fn encode(self, xid: u32, out: &mut Vec<u8>) -> Result<(), TooLong> {
        let start = out.len();
        self.put(xid, out);
        if out.len() - start > u16::MAX.into() {
            out.truncate(start);
            return Err(TooLong);
        }
        Ok(())
    }

    fn put(self, xid: u32, out: &mut Vec<u8>) {
        let mut message = |kind, body: &dyn Fn(&mut Vec<u8>)| put_message(out, kind, xid, body);
        let put_multipart = |out: &mut Vec<u8>, kind: u16| out.put_u64(u64::from(kind) << 48);
        match self {
            Self::Hello => message(kind::HELLO, &|out| {
                put_tlv(out, 1, |versions| versions.put_u32(1 << VERSION));
            }),
            Self::Echo => message(kind::ECHO_REQUEST, &|_| {}),
            Self::EchoReply(data) => message(kind::ECHO_REPLY, &|out| out.put_slice(data)),
            Self::Features => message(kind::FEATURES_REQUEST, &|_| {}),
            Self::Barrier => message(kind::BARRIER_REQUEST, &|_| {}),
            Self::Bundle(step) => {
                message(kind::BUNDLE_CONTROL, &|out| put_bundle(out, step as u16))
            }
            Self::Bundled(change) => message(kind::BUNDLE_ADD, &|out| {
                put_bundle(out, 0);
                put_message(out, kind::FLOW_MOD, xid, |out| change.put(out));
            }),
            Self::Description => {
                message(kind::MULTIPART_REQUEST, &|out| put_multipart(out, multipart::DESCRIPTION));
            }
            Self::Flows(table) => message(kind::MULTIPART_REQUEST, &|out| {
                put_multipart(out, multipart::FLOWS);
                out.put_slice(&[table.unwrap_or(ALL_TABLES), 0, 0, 0]);
                [ANY, ANY].into_iter().for_each(|any| out.put_u32(any));
                // Padding, and any cookie.
                out.put_bytes(0, 20);
                oxm::put_match(out, &Match::any());
            }),
            Self::Monitor => message(kind::MULTIPART_REQUEST, &|out| {
                const ADDED_REMOVED_MODIFIED: u16 = 0b1110;
                put_multipart(out, multipart::FLOW_MONITOR);
                [1, ANY, ANY].into_iter().for_each(|number| out.put_u32(number));
                out.put_u16(ADDED_REMOVED_MODIFIED);
                out.put_slice(&[ALL_TABLES, 0]);
                oxm::put_match(out, &Match::any());
            }),
            Self::Meters => message(kind::MULTIPART_REQUEST, &|out| {
                put_multipart(out, multipart::METERS);
                out.put_u64(u64::from(ANY) << 32);
            }),
            Self::AddMeter(meter) => message(kind::METER_MOD, &|out| put_meter(out, 0, meter)),
            Self::ModifyMeter(meter) => message(kind::METER_MOD, &|out| put_meter(out, 1, meter)),
            Self::Configuration => message(kind::GET_CONFIG_REQUEST, &|_| {}),
            Self::Listen { flags } => message(kind::SET_CONFIG, &|out| {
                [flags, u16::MAX].into_iter().for_each(|number| out.put_u16(number));
            }),
            Self::PacketOut(in_port, list, frame) => message(kind::PACKET_OUT, &|out| {
                let mut actions = Vec::new();
                list.iter().for_each(|&one| action::put(&mut actions, one));
                [ANY, (actions.len() as u32) << 16].into_iter().for_each(|it| out.put_u32(it));
                oxm::put_match(out, &Match::in_port(in_port));
                out.put_slice(&actions);
                out.put_slice(frame);
            }),
            Self::PacketInFormat => message(kind::EXPERIMENTER, &|out| {
                [NICIRA, 16, 2].into_iter().for_each(|number| out.put_u32(number));
            }),
            Self::ControllerId(id) => message(kind::EXPERIMENTER, &|out| {
                [NICIRA, 20, 0, id.into()].into_iter().for_each(|number| out.put_u32(number));
            }),
        }
    }
}

impl FlowMod<'_> {
    fn put(self, out: &mut Vec<u8>) {
        const ADD: u8 = 0;
        const DELETE: u8 = 3;
        const DELETE_STRICT: u8 = 4;
        let (command, table, priority, (cookie, mask)) = match self {
            Self::Add(flow) => (ADD, flow.key().table(), flow.key().priority(), (flow.cookie(), 0)),
            Self::Delete(key, cookie) => (DELETE_STRICT, key.table(), key.priority(), cookie),
            Self::Sweep(table, cookie) => (DELETE, table, 0, (cookie, u64::MAX)),
        };
        out.put_u64(cookie);
        out.put_u64(mask);
        // No time-outs.
        out.put_slice(&[table, command, 0, 0, 0, 0]);
        out.put_u16(priority);
        // No buffer, any output port and group, and no flags or importance.
        [ANY, ANY, ANY, 0].into_iter().for_each(|number| out.put_u32(number));
        match self {
            Self::Add(flow) => {
                oxm::put_match(out, flow.key().matches());
                if !flow.actions().is_empty() {
                    put_padded(out, APPLY_ACTIONS, |out| {
                        out.put_u32(0);
                        flow.actions().iter().for_each(|&one| action::put(out, one));
                    });
                }
            }
            Self::Delete(key, _) => oxm::put_match(out, key.matches()),
            Self::Sweep(..) => oxm::put_match(out, &Match::any()),
        }
    }
}

fn put_message(out: &mut Vec<u8>, kind: u8, xid: u32, body: impl FnOnce(&mut Vec<u8>)) {
    let start = put_header(out, u16::from_be_bytes([VERSION, kind]));
    out.put_u32(xid);
    body(out);
    set_length(out, start);
}

fn put_bundle(out: &mut Vec<u8>, step: u16) {
    out.put_u32(BUNDLE_ID);
    out.put_u16(step);
    out.put_u16(ATOMIC_AND_ORDERED);
}

fn put_meter(out: &mut Vec<u8>, command: u16, meter: Meter) {
    out.put_u16(command);
    out.put_u16(METER_FLAGS);
    out.put_u32(meter.id);
    put_padded(out, DROP_BAND, |out| [meter.rate; 2].into_iter().for_each(|n| out.put_u32(n)));
}
