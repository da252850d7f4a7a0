//! Encodes and decodes the `learn` action, which has one subtype without a limit and another with one.

use bytes::{Buf, BufMut};

use super::action::{put_nicira, subfield};
use super::oxm;
use super::tlv::{Result, put_u16s, put_u32s, take};
use crate::{Learn, LearnSource, LearnSpec, Subfield};

pub(super) const UNLIMITED: u16 = 16;
pub(super) const LIMITED: u16 = 45;

const DELETE_LEARNED: u16 = 2;

// The parts of a specification's header.
const WIDTH: u16 = 0x3ff;
const KIND: u16 = 3 << 11;
const MATCH: u16 = 0;
const LOAD: u16 = 1 << 11;
const OUTPUT: u16 = 2 << 11;
const IMMEDIATE: u16 = 1 << 13;

pub(super) fn put(out: &mut Vec<u8>, learn: &Learn) {
    put_nicira(out, if learn.limit == 0 { UNLIMITED } else { LIMITED }, |out| {
        put_u16s(out, &[learn.idle_timeout, learn.hard_timeout, learn.priority]);
        out.put_u64(learn.cookie);
        out.put_u16(if learn.delete_learned { DELETE_LEARNED } else { 0 });
        // No timeouts after a FIN.
        out.put_slice(&[learn.table, 0, 0, 0, 0, 0]);
        if learn.limit != 0 {
            // No field takes the result.
            put_u32s(out, &[learn.limit, 0]);
        }
        for &spec in &learn.specs {
            match spec {
                LearnSpec::Match(to, from) => put_spec(out, MATCH, to, from),
                LearnSpec::Load(to, from) => put_spec(out, LOAD, to, from),
                LearnSpec::Output(port) => {
                    out.put_u16(OUTPUT | u16::from(port.bits()));
                    put_subfield(out, port);
                }
            }
        }
    });
}

fn put_spec(out: &mut Vec<u8>, kind: u16, to: Subfield, from: LearnSource) {
    let header = kind | u16::from(to.bits());
    match from {
        LearnSource::Field(from) => {
            out.put_u16(header);
            put_subfield(out, from);
        }
        LearnSource::Value(value) => {
            out.put_u16(header | IMMEDIATE);
            out.put_slice(&value.to_be_bytes()[16 - value_bytes(to.bits().into())..]);
        }
    }
    put_subfield(out, to);
}

fn value_bytes(bits: u16) -> usize {
    2 * usize::from(bits.div_ceil(16))
}

fn put_subfield(out: &mut Vec<u8>, subfield: Subfield) {
    out.put_u32(oxm::header(subfield.field()));
    out.put_u16(subfield.offset().into());
}

/// `None` if it has anything that a [`Learn`] lacks.
pub(super) fn decode(subtype: u16, mut body: &[u8]) -> Result<Option<Learn>> {
    let mut learn = Learn::new(0, []);
    (learn.idle_timeout, learn.hard_timeout) = (body.try_get_u16()?, body.try_get_u16()?);
    (learn.priority, learn.cookie) = (body.try_get_u16()?, body.try_get_u64()?);
    let flags = body.try_get_u16()?;
    (learn.delete_learned, learn.table) = (flags == DELETE_LEARNED, take(&mut body, 2)?[0]);
    if flags & !DELETE_LEARNED != 0 || body.try_get_u32()? != 0 {
        return Ok(None);
    }
    if subtype == LIMITED {
        learn.limit = body.try_get_u32()?;
        take(&mut body, 4)?;
    }
    // What follows a header of zeros is padding.
    while let Ok(header @ 1..) = body.try_get_u16() {
        let Some(spec) = take_spec(header, &mut body)? else { return Ok(None) };
        learn.specs.push(spec);
    }
    Ok(Some(learn))
}

fn take_spec(header: u16, body: &mut &[u8]) -> Result<Option<LearnSpec>> {
    let bits = header & WIDTH;
    let take_subfield =
        |body: &mut &[u8]| Result::Ok(subfield(body.try_get_u32()?, body.try_get_u16()?, bits));
    let from = match header & IMMEDIATE {
        0 => take_subfield(body)?.map(LearnSource::Field),
        _ => Some(LearnSource::Value(oxm::number(take(body, value_bytes(bits))?))),
    };
    Ok(match (header & KIND, from) {
        (MATCH, Some(from)) => take_subfield(body)?.map(|to| LearnSpec::Match(to, from)),
        (LOAD, Some(from)) => take_subfield(body)?.map(|to| LearnSpec::Load(to, from)),
        (OUTPUT, Some(LearnSource::Field(port))) => Some(LearnSpec::Output(port)),
        _ => None,
    })
}
