//! Encodes and decodes the `ct` action, with the `nat`, `set_field` or `move` that it may hold.
//!
//! On the wire, five of our actions are this one. Its flags, its table and what it holds tell them
//! apart, and any other combination decodes as `None`.

use std::net::IpAddr;

use bytes::{Buf, BufMut};

use super::action::{self, EXPERIMENTER, put_nicira, span, spanned};
use super::tlv::{Result, put_u16s, take, take_tlv};
use super::{NICIRA, oxm};
use crate::{Action, Nat, Zone};

pub(super) const SUBTYPE: u16 = 35;
const NAT: u16 = 36;

const COMMIT: u16 = 1;
const NO_TABLE: u8 = 0xff;

// What `nat` changes, and which lower bounds it has.
const SOURCE: u16 = 1;
const DESTINATION: u16 = 2;
const IPV4: u16 = 1;
const IPV6: u16 = 4;
const PORT: u16 = 16;

/// With no table it commits.
pub(super) fn put(
    out: &mut Vec<u8>,
    zone: Zone,
    table: Option<u8>,
    nat: Option<Nat>,
    exec: Option<Action>,
) {
    let (source, zone) = match zone {
        Zone::Fixed(zone) => (0, zone),
        Zone::Field(bits) => (oxm::header(bits.field()), span(bits)),
    };
    let commits = table.is_none() || nat.is_some_and(|nat| nat != Nat::Known);
    put_nicira(out, SUBTYPE, |out| {
        out.put_u16(if commits { COMMIT } else { 0 });
        out.put_u32(source);
        out.put_u16(zone);
        out.put_u8(table.unwrap_or(NO_TABLE));
        // Padding, and no helper such as FTP's.
        out.put_bytes(0, 5);
        if let Some(nat) = nat {
            put_nicira(out, NAT, |out| put_nat(out, nat));
        }
        action::put_all(out, exec.as_slice());
    });
}

fn put_nat(out: &mut Vec<u8>, nat: Nat) {
    out.put_u16(0);
    let (flags, address, port) = match nat {
        Nat::Source(address) => (SOURCE, address, None),
        Nat::Destination(address, port) => (DESTINATION, address, Some(port)),
        Nat::DestinationAddress(address) => (DESTINATION, address, None),
        Nat::Commit => return out.put_u32(u32::from(SOURCE) << 16),
        Nat::Known => return out.put_u32(0),
    };
    out.put_u16(flags);
    out.put_u16(if address.is_ipv4() { IPV4 } else { IPV6 } | port.map_or(0, |_| PORT));
    match address {
        IpAddr::V4(address) => out.put_u32(address.to_bits()),
        IpAddr::V6(address) => out.put_u128(address.to_bits()),
    }
    put_u16s(out, port.as_slice());
}

pub(super) fn decode(mut body: &[u8]) -> Result<Option<Action>> {
    let (flags, source) = (body.try_get_u16()?, body.try_get_u32()?);
    let (zone, table) = (body.try_get_u16()?, body.try_get_u8()?);
    let zone = match source {
        0 => Some(Zone::Fixed(zone)),
        _ => spanned(source, zone).map(Zone::Field),
    };
    let (Some(zone), [0, 0, 0, 0, 0]) = (zone, take(&mut body, 5)?) else { return Ok(None) };
    Ok(match (flags, table, body) {
        (COMMIT, NO_TABLE, []) => Some(Action::Commit { zone }),
        (COMMIT, NO_TABLE, _) => decode_exec(body, zone)?,
        (_, NO_TABLE, _) => None,
        (0, _, []) => Some(Action::Track { zone, table }),
        (_, _, []) => None,
        _ => decode_nat(body, flags)?.map(|nat| Action::Translate { zone, table, nat }),
    })
}

fn decode_exec(mut nested: &[u8], zone: Zone) -> Result<Option<Action>> {
    let (kind, body) = take_tlv(&mut nested)?;
    // A `ct` in a `ct` is none of ours, and could nest without end.
    if kind == EXPERIMENTER || !nested.is_empty() {
        return Ok(None);
    }
    Ok(action::decode_one(kind, body)?.and_then(|nested| Action::commit_with(zone, nested)))
}

fn decode_nat(mut nested: &[u8], conntrack_flags: u16) -> Result<Option<Nat>> {
    let (EXPERIMENTER, mut body) = take_tlv(&mut nested)? else { return Ok(None) };
    if (body.try_get_u32()?, body.try_get_u16()?) != (NICIRA, NAT) || !nested.is_empty() {
        return Ok(None);
    }
    let (_padding, flags, bounds) = (body.try_get_u16()?, body.try_get_u16()?, body.try_get_u16()?);
    let address = match bounds & !PORT {
        IPV4 => Some(IpAddr::from(body.try_get_u32()?.to_be_bytes())),
        IPV6 => Some(IpAddr::from(body.try_get_u128()?.to_be_bytes())),
        0 => None,
        _ => return Ok(None),
    };
    Ok(match (conntrack_flags, flags, address, bounds & PORT) {
        (0, 0, None, 0) => Some(Nat::Known),
        (COMMIT, SOURCE, None, 0) => Some(Nat::Commit),
        (COMMIT, SOURCE, Some(address), 0) => Some(Nat::Source(address)),
        (COMMIT, DESTINATION, Some(address), 0) => Some(Nat::DestinationAddress(address)),
        (COMMIT, DESTINATION, Some(address), PORT) => {
            Some(Nat::Destination(address, body.try_get_u16()?))
        }
        _ => None,
    })
}
