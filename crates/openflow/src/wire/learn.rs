//! Encodes and decodes the `learn` action, in the form that has a limit.
//!
//! The decoder reads only the parts that a [`Learn`] has, encodes the result, and compares the
//! bytes. So it accepts exactly what the encoder writes.

use bytes::{Buf, BufMut};

use super::oxm;
use super::tlv::{Result, put_u16s, put_u32s, take};
use crate::{Family, Field, Learn};

pub(super) const SUBTYPE: u16 = 45;

/// The priority of a flow for which `ovs-ofctl` is given none.
const PRIORITY: u16 = 0x8000;

// What a specification does, beside its width in the low bits. With neither, it matches a field.
const IMMEDIATE: u16 = 1 << 13;
const LOAD: u16 = 1 << 11;

pub(super) fn put(out: &mut Vec<u8>, learn: Learn) {
    // No idle timeout.
    put_u16s(out, &[0, learn.hard_timeout, PRIORITY]);
    out.put_u64(learn.cookie);
    // No flags, and no timeouts after a FIN.
    out.put_slice(&[0, 0, learn.table, 0, 0, 0, 0, 0]);
    // No field takes the result.
    put_u32s(out, &[learn.limit, 0]);

    put_u16s(out, &[IMMEDIATE | 16, Field::eth_type(learn.family) as u16]);
    put_field(out, Field::EthType);
    let matches = learn.matches.into_iter().flatten().map(|field| (0, field));
    for (kind, field) in matches.chain([(LOAD, learn.load.into())]) {
        out.put_u16(kind | u16::from(field.bits()));
        put_field(out, field);
        put_field(out, field);
    }
}

fn put_field(out: &mut Vec<u8>, field: Field) {
    out.put_u32(oxm::header(field));
    // The offset.
    out.put_u16(0);
}

/// `None` if it is not as [`put`] writes it.
pub(super) fn decode(body: &[u8]) -> Result<Option<Learn>> {
    let mut rest = body;
    let (_idle, hard_timeout) = (rest.try_get_u16()?, rest.try_get_u16()?);
    let (_priority, cookie) = (rest.try_get_u16()?, rest.try_get_u64()?);
    let (table, limit) = (take(&mut rest, 8)?[2], rest.try_get_u32()?);
    take(&mut rest, 4)?;
    // Each specification of ours has the field that it reads after its first two bytes.
    let Some(([_, _, high, low, ..], specifications)) = rest.split_first_chunk::<10>() else {
        return Ok(None);
    };
    let is_ipv4 = u128::from(u16::from_be_bytes([*high, *low])) == Field::IPV4;
    let read = |bytes: &[u8]| oxm::field((&bytes[2..]).get_u32());
    let mut fields = Vec::from_iter(specifications.chunks_exact(14).map(read));
    let Some(Some(Field::Reg(load))) = fields.pop() else { return Ok(None) };
    let learn = Learn {
        table,
        cookie,
        limit,
        hard_timeout,
        family: if is_ipv4 { Family::V4 } else { Family::V6 },
        matches: std::array::from_fn(|at| fields.get(at).copied().flatten()),
        load,
    };

    // Writing it again checks all that was skipped.
    let mut written = Vec::new();
    put(&mut written, learn);
    let padding = body.strip_prefix(&written[..]);
    Ok(padding.is_some_and(|padding| padding.iter().all(|&byte| byte == 0)).then_some(learn))
}
