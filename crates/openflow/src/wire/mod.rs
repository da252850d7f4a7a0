//! The messages of OpenFlow 1.5, with the Nicira extensions that our flows use.
//!
//! [`Request::encode`] appends a message to a buffer. [`split`] finds the end of a message from a
//! switch, and [`Message::decode`] reads it. The caller owns the socket, and no input makes the
//! decoder panic.
//!
//! The Nicira parts follow ovs-fields(7), ovs-actions(7) and `include/openflow/nicira-ext.h`.

mod action;
mod code;
mod conntrack;
mod entry;
mod group;
mod learn;
mod oxm;
mod reply;
mod request;
mod tlv;

pub use code::ErrorCode;
pub use entry::Entry;
pub use reply::{FlowChange, Message, PacketIn, Reply, split};
pub use request::{Bundle, FlowMod, Request, TooLong};
pub use tlv::DecodeError;

/// The wire version of OpenFlow 1.5.
pub const VERSION: u8 = 6;
const NICIRA: u32 = 0x2320;

/// Message types.
mod kind {
    pub const HELLO: u8 = 0;
    pub const ERROR: u8 = 1;
    pub const ECHO_REQUEST: u8 = 2;
    pub const ECHO_REPLY: u8 = 3;
    pub const EXPERIMENTER: u8 = 4;
    pub const FEATURES_REQUEST: u8 = 5;
    pub const FEATURES_REPLY: u8 = 6;
    pub const GET_CONFIG_REQUEST: u8 = 7;
    pub const GET_CONFIG_REPLY: u8 = 8;
    pub const SET_CONFIG: u8 = 9;
    pub const PACKET_OUT: u8 = 13;
    pub const FLOW_MOD: u8 = 14;
    pub const GROUP_MOD: u8 = 15;
    pub const MULTIPART_REQUEST: u8 = 18;
    pub const MULTIPART_REPLY: u8 = 19;
    pub const BARRIER_REQUEST: u8 = 20;
    pub const BARRIER_REPLY: u8 = 21;
    pub const METER_MOD: u8 = 29;
    pub const BUNDLE_CONTROL: u8 = 33;
    pub const BUNDLE_ADD: u8 = 34;
}

/// Multipart types.
mod multipart {
    pub const DESCRIPTION: u16 = 0;
    pub const FLOWS: u16 = 1;
    pub const GROUPS: u16 = 7;
    pub const METERS: u16 = 10;
    pub const FLOW_MONITOR: u16 = 16;
}

/// A meter's flags: it counts packets, has a burst size and keeps statistics.
const METER_FLAGS: u16 = 0b1110;
const DROP_BAND: u16 = 1;
const APPLY_ACTIONS: u16 = 4;
