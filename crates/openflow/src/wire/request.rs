//! Encodes the messages that we send to a switch.
//!
//! Flows change only inside a bundle, so that a switch never has a part of a change. A message that
//! is too long for OpenFlow is refused whole, and leaves the buffer as it was.

use bytes::BufMut;

use super::tlv::{put_header, put_padded, put_tlv, put_u16s, put_u32s, set_length};
use super::{APPLY_ACTIONS, DROP_BAND, METER_FLAGS, NICIRA, VERSION};
use super::{action, group, kind, multipart, oxm};
use crate::{Action, Flow, FlowKey, Group, Match, Meter, TunnelOption};

const ALL_TABLES: u8 = 0xff;
const ALL_GROUPS: u32 = 0xffff_fffc;
/// For a port, a group, a buffer or a meter.
const ANY: u32 = u32::MAX;
/// We have one bundle open at a time.
const BUNDLE_ID: u32 = 1;
const ATOMIC_AND_ORDERED: u16 = 3;

/// A change to one flow or group.
#[derive(Debug, Clone, Copy)]
pub enum FlowMod<'a> {
    /// Adds the flow. If it replaces one, it takes over its counts.
    Add(&'a Flow),
    /// Deletes the flow with this key, if its cookie has this value under this mask.
    Delete(&'a FlowKey, (u64, u64)),
    /// Deletes all flows of this table that have this cookie.
    DeleteAll(u8, u64),
    /// Adds the group, or replaces the one with its id.
    AddGroup(&'a Group),
    /// Deletes the group with this id, and every flow that runs it.
    DeleteGroup(u32),
}

/// A step in the life of a bundle, which makes its changes in order, and all or none of them.
#[derive(Debug, Clone, Copy)]
pub enum Bundle {
    /// Starts it.
    Open = 0,
    /// Makes its changes.
    Commit = 4,
    /// Forgets its changes.
    Discard = 6,
}

/// A message to a switch.
#[derive(Debug, Clone, Copy)]
pub enum Request<'a> {
    /// The first message, which offers OpenFlow 1.5 only.
    Hello,
    /// Asks whether the switch is alive.
    Echo,
    /// Answers the switch's echo with its bytes.
    EchoReply(&'a [u8]),
    /// Asks for a reply once all earlier requests are dealt with.
    Barrier,
    /// Opens, commits or discards the connection's bundle.
    Bundle(Bundle),
    /// Adds a change to the open bundle.
    Bundled(FlowMod<'a>),
    /// Asks for the version of the software.
    Description,
    /// Asks for the datapath id.
    Features,
    /// Asks for the flows of one table or of all, with their counts.
    Flows(Option<u8>),
    /// Asks to be told of each flow that another connection adds, changes or deletes.
    Monitor,
    /// Asks for the groups.
    Groups,
    /// Asks which fields hold Geneve options.
    TunnelOptions,
    /// Has a field hold one.
    AddTunnelOption(TunnelOption),
    /// Asks for the meters.
    Meters,
    /// Adds a meter.
    AddMeter(Meter),
    /// Changes the meter that has this one's id.
    ModifyMeter(Meter),
    /// Asks for the flags that say how the whole bridge handles fragments.
    Configuration,
    /// Sets those flags, and asks for packets, which a management connection otherwise does not get.
    SetConfiguration(u16),
    /// Asks for packets in the form that has all their metadata.
    PacketInFormat,
    /// Asks for the packets that flows send to this controller id.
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
                change.put(xid, out);
            }),
            Self::Description => put_multipart(out, multipart::DESCRIPTION, xid, |_| {}),
            Self::Flows(table) => put_multipart(out, multipart::FLOWS, xid, |out| {
                out.put_slice(&[table.unwrap_or(ALL_TABLES), 0, 0, 0]);
                // Any output port and group, padding, and any cookie.
                put_u32s(out, &[ANY, ANY, 0, 0, 0, 0, 0]);
                oxm::put_match(out, &Match::any());
            }),
            Self::Monitor => put_multipart(out, multipart::FLOW_MONITOR, xid, |out| {
                const ADDED_REMOVED_MODIFIED: u16 = 0b1110;
                put_u32s(out, &[1, ANY, ANY]);
                out.put_u16(ADDED_REMOVED_MODIFIED);
                out.put_slice(&[ALL_TABLES, 0]);
                oxm::put_match(out, &Match::any());
            }),
            Self::Groups => {
                put_multipart(out, multipart::GROUPS, xid, |out| put_u32s(out, &[ALL_GROUPS, 0]))
            }
            Self::TunnelOptions => message(kind::EXPERIMENTER, &|out| put_u32s(out, &[NICIRA, 25])),
            Self::AddTunnelOption(TunnelOption { index, class, option_type }) => {
                message(kind::EXPERIMENTER, &|out| {
                    put_u32s(out, &[NICIRA, 24, 0, 0]);
                    put_u16s(out, &[class, u16::from_be_bytes([option_type, 4]), index.into(), 0]);
                })
            }
            Self::Meters => {
                put_multipart(out, multipart::METERS, xid, |out| put_u32s(out, &[ANY, 0]))
            }
            Self::AddMeter(meter) => message(kind::METER_MOD, &|out| put_meter(out, 0, meter)),
            Self::ModifyMeter(meter) => message(kind::METER_MOD, &|out| put_meter(out, 1, meter)),
            Self::Configuration => message(kind::GET_CONFIG_REQUEST, &|_| {}),
            Self::SetConfiguration(flags) => {
                message(kind::SET_CONFIG, &|out| put_u16s(out, &[flags, u16::MAX]))
            }
            Self::PacketOut(in_port, actions, frame) => message(kind::PACKET_OUT, &|out| {
                let mut encoded = Vec::new();
                action::put_all(&mut encoded, actions);
                put_u32s(out, &[ANY, (encoded.len() as u32) << 16]);
                oxm::put_match(out, &Match::in_port(in_port));
                out.extend(encoded.iter().chain(frame));
            }),
            Self::PacketInFormat => {
                message(kind::EXPERIMENTER, &|out| put_u32s(out, &[NICIRA, 16, 2]))
            }
            Self::ControllerId(id) => {
                message(kind::EXPERIMENTER, &|out| put_u32s(out, &[NICIRA, 20, 0, id.into()]))
            }
        }
    }
}

impl FlowMod<'_> {
    fn put(self, xid: u32, out: &mut Vec<u8>) {
        const ADD: u8 = 0;
        const DELETE: u8 = 3;
        const DELETE_STRICT: u8 = 4;
        let of_group = matches!(self, Self::AddGroup(_) | Self::DeleteGroup(_));
        put_message(out, if of_group { kind::GROUP_MOD } else { kind::FLOW_MOD }, xid, |out| {
            match self {
                Self::Add(flow) => {
                    put_flow_mod(
                        out,
                        ADD,
                        flow.key(),
                        (flow.cookie(), 0),
                        [flow.idle_timeout(), flow.hard_timeout()],
                    );
                    if !flow.actions().is_empty() {
                        put_padded(out, APPLY_ACTIONS, |out| {
                            out.put_u32(0);
                            action::put_all(out, flow.actions());
                        });
                    }
                }
                Self::Delete(key, cookie) => put_flow_mod(out, DELETE_STRICT, key, cookie, [0; 2]),
                Self::DeleteAll(table, cookie) => {
                    put_flow_mod(
                        out,
                        DELETE,
                        &FlowKey::trusted(table, 0, Match::any()),
                        (cookie, u64::MAX),
                        [0; 2],
                    );
                }
                Self::AddGroup(group) => group::put(out, group),
                Self::DeleteGroup(id) => group::put_deletion(out, id),
            }
        });
    }
}

fn put_flow_mod(
    out: &mut Vec<u8>,
    command: u8,
    key: &FlowKey,
    (cookie, mask): (u64, u64),
    [idle, hard]: [u16; 2],
) {
    out.put_u64(cookie);
    out.put_u64(mask);
    out.put_slice(&[key.table(), command]);
    put_u16s(out, &[idle, hard, key.priority()]);
    // No buffer, any output port and group, and no flags or importance.
    put_u32s(out, &[ANY, ANY, ANY, 0]);
    oxm::put_match(out, key.matches());
}

fn put_message(out: &mut Vec<u8>, kind: u8, xid: u32, body: impl FnOnce(&mut Vec<u8>)) {
    let start = put_header(out, u16::from_be_bytes([VERSION, kind]));
    out.put_u32(xid);
    body(out);
    set_length(out, start);
}

fn put_multipart(out: &mut Vec<u8>, subtype: u16, xid: u32, body: impl FnOnce(&mut Vec<u8>)) {
    put_message(out, kind::MULTIPART_REQUEST, xid, |out| {
        put_u16s(out, &[subtype, 0, 0, 0]);
        body(out);
    });
}

fn put_bundle(out: &mut Vec<u8>, step: u16) {
    out.put_u32(BUNDLE_ID);
    put_u16s(out, &[step, ATOMIC_AND_ORDERED]);
}

fn put_meter(out: &mut Vec<u8>, command: u16, meter: Meter) {
    put_u16s(out, &[command, METER_FLAGS]);
    out.put_u32(meter.id);
    put_padded(out, DROP_BAND, |out| put_u32s(out, &[meter.rate; 2]));
}
