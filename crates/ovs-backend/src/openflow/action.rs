//! Actions.

use bytes::{Buf, BufMut};
use tenantflow_compile::flow::{Action, Meter, Subfield, Zone};

use super::wire::{Result, put_padded, put_tlv, take, take_tlv};
use super::{NICIRA, oxm};

const OUTPUT: u16 = 0;
const SET_FIELD: u16 = 25;
const COPY_FIELD: u16 = 28;
const EXPERIMENTER: u16 = 0xffff;

// Nicira's subtypes.
const RESUBMIT_TABLE: u16 = 14;
const PUSH: u16 = 27;
const POP: u16 = 28;
const CONJUNCTION: u16 = 34;
const CONNTRACK: u16 = 35;
const CONTROLLER: u16 = 37;

// The properties of the last.
const CONTROLLER_ID: u16 = 1;
const USERDATA: u16 = 3;
const METER_ID: u16 = 5;

/// In a resubmit, keeps the packet's input port.
const IN_PORT: u16 = 0xfff8;
const COMMIT: u16 = 1;
const NO_TABLE: u8 = 0xff;
/// The first of the reserved ports, which are the highest in 16 bits as in 32.
const RESERVED: u16 = 0xff00;
pub(super) const NORMAL: u16 = 0xfffa;

pub(super) fn put(out: &mut Vec<u8>, action: Action) {
    match action {
        Action::Output(port) => put_padded(out, OUTPUT, |out| {
            out.put_u32(u32::from(port) | if port < RESERVED { 0 } else { 0xffff_0000 });
            out.put_u64(0);
        }),
        Action::SetField(term) => put_padded(out, SET_FIELD, |out| oxm::put_term(out, term)),
        Action::Move { from, to } => put_padded(out, COPY_FIELD, |out| {
            for number in [to.bits(), from.offset(), to.offset(), 0] {
                out.put_u16(number.into());
            }
            out.put_u32(oxm::header(from.field()));
            out.put_u32(oxm::header(to.field()));
        }),
        Action::Resubmit(table) => put_nicira(out, RESUBMIT_TABLE, |out| {
            out.put_u16(IN_PORT);
            out.put_u8(table);
        }),
        Action::Push(subfield) => put_stack(out, PUSH, subfield),
        Action::Pop(subfield) => put_stack(out, POP, subfield),
        Action::Track { zone, table } => put_conntrack(out, 0, zone, table),
        Action::Commit { zone } => put_conntrack(out, COMMIT, zone, NO_TABLE),
        Action::Conjunction { id, clause, clauses } => put_nicira(out, CONJUNCTION, |out| {
            out.put_slice(&[clause.wrapping_sub(1), clauses]);
            out.put_u32(id);
        }),
        Action::Log(meter) => put_nicira(out, CONTROLLER, |out| {
            out.put_bytes(0, 6);
            put_tlv(out, CONTROLLER_ID, |out| out.put_u32(u32::from(Action::LOG_CONTROLLER) << 16));
            put_tlv(out, USERDATA, |out| out.put_u32(meter.rate));
            put_tlv(out, METER_ID, |out| out.put_u32(meter.id));
        }),
        // No such subtype exists, so the switch refuses the flow, where leaving it out would not.
        _ => put_nicira(out, u16::MAX, |_| {}),
    }
}

fn put_nicira(out: &mut Vec<u8>, subtype: u16, body: impl FnOnce(&mut Vec<u8>)) {
    put_padded(out, EXPERIMENTER, |out| {
        out.put_u32(NICIRA);
        out.put_u16(subtype);
        body(out);
    });
}

fn put_stack(out: &mut Vec<u8>, subtype: u16, subfield: Subfield) {
    put_nicira(out, subtype, |out| {
        out.put_u16(subfield.offset().into());
        out.put_u32(oxm::header(subfield.field()));
        out.put_u16(subfield.bits().into());
    });
}

fn put_conntrack(out: &mut Vec<u8>, flags: u16, zone: Zone, table: u8) {
    let (source, zone) = match zone {
        Zone::Fixed(zone) => (0, zone),
        Zone::Field(bits) => {
            (oxm::header(bits.field()), u16::from(bits.offset()) << 6 | u16::from(bits.bits() - 1))
        }
    };
    put_nicira(out, CONNTRACK, |out| {
        out.put_u16(flags);
        out.put_u32(source);
        out.put_u16(zone);
        out.put_u8(table);
    });
}

/// The actions, or `None` if one of them is of a kind that we never send.
pub(super) fn decode(mut input: &[u8]) -> Result<Option<Vec<Action>>> {
    let mut actions = Vec::new();
    while !input.is_empty() {
        let (kind, body) = take_tlv(&mut input)?;
        let Some(action) = decode_one(kind, body)? else { return Ok(None) };
        actions.push(action);
    }
    Ok(Some(actions))
}

fn decode_one(kind: u16, mut body: &[u8]) -> Result<Option<Action>> {
    Ok(match kind {
        OUTPUT => {
            let port = body.try_get_u32()?;
            let fits = port < RESERVED.into() || port >= 0xffff_0000 | u32::from(RESERVED);
            fits.then_some(Action::Output(port as u16))
        }
        SET_FIELD => oxm::take_term(&mut body)?.map(Action::SetField),
        COPY_FIELD => {
            let (bits, from, to) = (body.try_get_u16()?, body.try_get_u16()?, body.try_get_u16()?);
            take(&mut body, 2)?;
            let from = subfield(body.try_get_u32()?, from, bits);
            let to = subfield(body.try_get_u32()?, to, bits);
            from.zip(to).map(|(from, to)| Action::Move { from, to })
        }
        EXPERIMENTER if body.try_get_u32()? == NICIRA => decode_nicira(body.try_get_u16()?, body)?,
        _ => None,
    })
}

fn decode_nicira(subtype: u16, mut body: &[u8]) -> Result<Option<Action>> {
    Ok(match subtype {
        RESUBMIT_TABLE => {
            let (port, table) = (body.try_get_u16()?, body.try_get_u8()?);
            (port == IN_PORT).then_some(Action::Resubmit(table))
        }
        PUSH | POP => {
            let (offset, header) = (body.try_get_u16()?, body.try_get_u32()?);
            let action = if subtype == PUSH { Action::Push } else { Action::Pop };
            subfield(header, offset, body.try_get_u16()?).map(action)
        }
        CONJUNCTION => {
            let (clause, clauses) = (body.try_get_u8()?.wrapping_add(1), body.try_get_u8()?);
            Some(Action::Conjunction { id: body.try_get_u32()?, clause, clauses })
        }
        CONNTRACK => {
            let (flags, source) = (body.try_get_u16()?, body.try_get_u32()?);
            let (zone, table) = (body.try_get_u16()?, body.try_get_u8()?);
            let zone = match source {
                0 => Some(Zone::Fixed(zone)),
                _ => subfield(source, zone >> 6, (zone & 0x3f) + 1).map(Zone::Field),
            };
            // What remains is padding, a helper such as FTP's, and nested actions.
            zone.filter(|_| body == [0; 5]).and_then(|zone| match (flags, table) {
                (COMMIT, NO_TABLE) => Some(Action::Commit { zone }),
                (0, _) if table != NO_TABLE => Some(Action::Track { zone, table }),
                _ => None,
            })
        }
        CONTROLLER => decode_log(body)?,
        _ => None,
    })
}

fn decode_log(mut body: &[u8]) -> Result<Option<Action>> {
    take(&mut body, 6)?;
    let (mut ours, mut rate, mut id) = (false, None, None);
    while !body.is_empty() {
        match take_tlv(&mut body)? {
            (CONTROLLER_ID, mut value) => ours = value.try_get_u16()? == Action::LOG_CONTROLLER,
            (USERDATA, value) => rate = value.try_into().ok().map(u32::from_be_bytes),
            (METER_ID, mut value) => id = Some(value.try_get_u32()?),
            _ => return Ok(None),
        }
    }
    Ok(id.zip(rate).filter(|_| ours).map(|(id, rate)| Action::Log(Meter::new(id, rate))))
}

fn subfield(header: u32, offset: u16, bits: u16) -> Option<Subfield> {
    Subfield::new(oxm::field(header)?, offset.try_into().ok()?, bits.try_into().ok()?).ok()
}
