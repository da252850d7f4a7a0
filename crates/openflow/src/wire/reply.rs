//! Decodes the messages that a switch sends.
//!
//! A message of a type that we never ask for is [`Reply::Other`], not an error. Bytes that cannot
//! be OpenFlow are an error, after which the connection is of no more use.

use bytes::Buf;

use super::tlv::{DecodeError, Result, items, take, take_tlv};
use super::{
    DROP_BAND, Entry, ErrorCode, METER_FLAGS, NICIRA, VERSION, group, kind, multipart, oxm,
};
use crate::{Group, Match, Meter, TunnelOption};

const HEADER: usize = 8;
/// `NXT_PACKET_IN2`, and the property that it has first.
const PACKET_IN: (u32, u32) = (NICIRA, 30);
const PACKET: u16 = 0;
const TLV_TABLE_REPLY: (u32, u32) = (NICIRA, 26);

/// Splits off one message, or returns `None` until it is complete.
pub fn split(input: &[u8]) -> Result<Option<(&[u8], &[u8])>> {
    let Some(&[_, kind, high, low, ..]) = input.first_chunk::<HEADER>() else { return Ok(None) };
    let mut length = usize::from(u16::from_be_bytes([high, low]));
    if kind == kind::EXPERIMENTER {
        // The switch sends a reassembled datagram whole, and lets both lengths wrap round.
        let Some(mut start) = input.get(HEADER..HEADER + 12) else { return Ok(None) };
        let is_packet_in = (start.get_u32(), start.get_u32()) == PACKET_IN;
        let (property, packet) = (start.get_u16(), usize::from(start.get_u16()));
        if is_packet_in && property == PACKET && (packet < 4 + 14 || HEADER + 8 + packet > length) {
            length += 1 << 16;
        }
    }
    match length {
        ..HEADER => Err(DecodeError::ShortLength(length)),
        _ => Ok(input.split_at_checked(length)),
    }
}

/// A message from a switch.
#[derive(Debug)]
pub struct Message {
    /// The number of the request that it answers, or 0.
    pub xid: u32,
    /// What it says.
    pub reply: Reply,
}

/// What a switch says. A long list comes as several replies of one variant.
#[derive(Debug)]
pub enum Reply {
    /// Its greeting, with a bit for each version that it allows.
    Hello(u32),
    /// It refused a request.
    Error(ErrorCode),
    /// It wants these bytes back, to see that we are alive.
    EchoRequest(Vec<u8>),
    /// The flags that say how the whole bridge handles fragments.
    Configuration(u16),
    /// The bridge's datapath id.
    Features(u64),
    /// It has dealt with all that was sent before the barrier.
    Barrier,
    /// The version of its software.
    Description(String),
    /// Some of its flows.
    Flows(Vec<Entry>),
    /// Some of its meters: each id, with its [`Meter`] if it is of that form.
    Meters(Vec<(u32, Option<Meter>)>),
    /// Some of its groups: each id, with its [`Group`] if it is of that form.
    Groups(Vec<(u32, Option<Group>)>),
    /// The Geneve options that its fields hold, each with its length in bytes.
    TunnelOptions(Vec<(TunnelOption, u8)>),
    /// What the flow monitor has seen.
    Changes(Vec<FlowChange>),
    /// A flow sent us a packet.
    PacketIn(PacketIn),
    /// Something that says nothing but that it came, such as the reply to an echo.
    Other,
}

/// What a flow monitor reports.
#[derive(Debug, Clone, Copy)]
pub enum FlowChange {
    /// This connection made the change.
    Own,
    /// Another connection added, changed or deleted a flow with this table and cookie.
    Flow(u8, u64),
    /// A flow has timed out.
    Expired,
    /// There were too many changes to report.
    Unknown,
}

/// A packet that a flow sent to the controller.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct PacketIn {
    /// The flow's cookie.
    pub cookie: u64,
    /// The registers and metadata that are not zero.
    pub fields: Match,
    /// The packet, from its Ethernet header on.
    pub frame: Vec<u8>,
}

impl Message {
    /// Decodes what [`split`] gave.
    pub fn decode(mut input: &[u8]) -> Result<Self> {
        let (version, kind) = (input.try_get_u8()?, input.try_get_u8()?);
        let (_length, xid) = (input.try_get_u16()?, input.try_get_u32()?);
        let reply = match kind {
            kind::HELLO => Reply::Hello(versions(version, input)?),
            kind::ERROR => Reply::Error(ErrorCode::decode(input)?),
            _ if version != VERSION => return Err(DecodeError::Version(version)),
            kind::ECHO_REQUEST => Reply::EchoRequest(input.to_vec()),
            kind::FEATURES_REPLY => Reply::Features(input.try_get_u64()?),
            kind::BARRIER_REPLY => Reply::Barrier,
            kind::GET_CONFIG_REPLY => Reply::Configuration(input.try_get_u16()?),
            kind::MULTIPART_REPLY => multipart(input)?,
            _ if HEADER + input.len() > u16::MAX.into() => Reply::Other,
            kind::EXPERIMENTER => match (input.try_get_u32()?, input.try_get_u32()?) {
                PACKET_IN => Reply::PacketIn(PacketIn::decode(input)?),
                TLV_TABLE_REPLY => Reply::TunnelOptions(tunnel_options(input)?),
                _ => Reply::Other,
            },
            _ => Reply::Other,
        };
        Ok(Self { xid, reply })
    }
}

/// Without a bitmap, a peer speaks every version up to its header's.
fn versions(highest: u8, mut elements: &[u8]) -> Result<u32> {
    while !elements.is_empty() {
        if let (1, mut bitmap) = take_tlv(&mut elements)? {
            return Ok(bitmap.try_get_u32()?);
        }
    }
    Ok(u32::MAX >> (31 - highest.min(31)) & !1)
}

fn multipart(mut body: &[u8]) -> Result<Reply> {
    // A barrier tells when the last part has come, so the flags are of no use.
    let (kind, _flags) = (body.try_get_u16()?, take(&mut body, 6)?);
    Ok(match kind {
        multipart::DESCRIPTION => {
            // The maker and the hardware come first.
            take(&mut body, 512)?;
            let text = take(&mut body, 256)?.split(|&byte| byte == 0).next();
            Reply::Description(String::from_utf8_lossy(text.unwrap_or_default()).into_owned())
        }
        multipart::FLOWS => Reply::Flows(items(body, Entry::decode)?),
        multipart::GROUPS => Reply::Groups(items(body, group::decode)?),
        multipart::METERS => Reply::Meters(items(body, meter)?),
        multipart::FLOW_MONITOR => Reply::Changes(items(body, FlowChange::decode)?),
        _ => Reply::Other,
    })
}

fn tunnel_options(mut input: &[u8]) -> Result<Vec<(TunnelOption, u8)>> {
    // The switch's limits come first.
    take(&mut input, 16)?;
    let option = |&[high, low, option_type, length, _, index, ..]: &[u8; 8]| {
        (TunnelOption { index, class: u16::from_be_bytes([high, low]), option_type }, length)
    };
    Ok(input.as_chunks().0.iter().map(option).collect())
}

fn meter(mut input: &[u8]) -> Result<(u32, Option<Meter>)> {
    let (flags, id) = (input.try_get_u16()?, input.try_get_u32()?);
    if flags != METER_FLAGS || input.is_empty() {
        return Ok((id, None));
    }
    let (kind, mut band) = take_tlv(&mut input)?;
    let (rate, burst) = (band.try_get_u32()?, band.try_get_u32()?);
    let as_ours = kind == DROP_BAND && rate == burst && input.is_empty();
    Ok((id, as_ours.then(|| Meter::new(id, rate))))
}

impl FlowChange {
    fn decode(mut input: &[u8]) -> Result<Self> {
        Ok(match input.try_get_u16()? {
            // Initial, added, removed and modified.
            event @ 0..=3 => {
                let (table, reason) = (input.try_get_u8()?, input.try_get_u8()?);
                take(&mut input, 10)?;
                // The first two reasons for a removal are the idle and the hard timeout.
                if event == 2 && reason <= 1 {
                    Self::Expired
                } else {
                    Self::Flow(table, input.try_get_u64()?)
                }
            }
            4 => Self::Own,
            _ => Self::Unknown,
        })
    }
}

impl PacketIn {
    fn decode(mut properties: &[u8]) -> Result<Self> {
        const COOKIE: u16 = 4;
        const METADATA: u16 = 6;
        let mut packet = Self { cookie: 0, fields: Match::any(), frame: Vec::new() };
        while !properties.is_empty() {
            match take_tlv(&mut properties)? {
                (PACKET, frame) => packet.frame = frame.to_vec(),
                (COOKIE, mut value) => {
                    take(&mut value, 4)?;
                    packet.cookie = value.try_get_u64()?;
                }
                (METADATA, entries) => packet.fields = oxm::decode_entries(entries)?.known,
                _ => {}
            }
        }
        Ok(packet)
    }
}
