//! Encodes and decodes fields and matches, in OpenFlow's extensible match format (OXM).
//!
//! A switch may report a match in other fields than it was given, such as `xreg0` for `reg0` and
//! `reg1`. The decoder turns those back, so a flow reads as it was sent. A match with any field
//! that we lack is marked incomplete.

use std::sync::LazyLock;

use bytes::{Buf, BufMut};

use super::tlv::{self, Result, put_tlv, take_tlv};
use crate::field::{Code, oxm};
use crate::{Field, Match, Register, Term};

const IN_PORT: Code = oxm(0);
const VLAN_VID: Code = oxm(6);
const VLAN_PCP: Code = oxm(7);
/// The 64-bit registers, in which a switch reports ours.
const XREG_CLASS: u32 = 0x8001;
const MATCH_TYPE: u16 = 1;

fn bytes(field: Field) -> usize {
    field.bits().div_ceil(8).into()
}

/// The header of an unmasked field.
pub(super) fn header(field: Field) -> u32 {
    field.codes()[0] << 9 | bytes(field) as u32
}

/// The field that an unmasked header names.
pub(super) fn field(header: u32) -> Option<Field> {
    by_code(header >> 9).filter(|&field| header & 0x1ff == bytes(field) as u32)
}

fn by_code(code: Code) -> Option<Field> {
    static FIELDS: LazyLock<Vec<(Code, Field)>> = LazyLock::new(|| {
        let entries = |field: Field| field.codes().map(|code| (code, field));
        let mut fields = Vec::from_iter(Field::all().flat_map(entries));
        fields.sort_unstable();
        fields
    });
    FIELDS.binary_search_by_key(&code, |&(code, _)| code).ok().map(|at| FIELDS[at].1)
}

pub(super) fn put_term(out: &mut Vec<u8>, Term { field, value, mask }: Term) {
    let width = bytes(field);
    let masked = mask != field.full_mask();
    out.put_u32(header(field) + if masked { 0x100 + width as u32 } else { 0 });
    for number in [value].into_iter().chain(masked.then_some(mask)) {
        out.put_slice(&number.to_be_bytes()[16 - width..]);
    }
}

pub(super) fn put_match(out: &mut Vec<u8>, matches: &Match) {
    put_tlv(out, MATCH_TYPE, |out| {
        for &term in matches.terms() {
            put_term(out, term);
        }
    });
}

pub(super) fn number(bytes: &[u8]) -> u128 {
    bytes.iter().fold(0, |sum, &byte| sum << 8 | u128::from(byte))
}

/// One entry as it is on the wire. A value that is too wide for any field of ours has no width.
struct Raw {
    code: Code,
    width: Option<usize>,
    value: u128,
    mask: u128,
}

impl Raw {
    fn take(input: &mut &[u8]) -> Result<Self> {
        let header = input.try_get_u32()?;
        let payload = tlv::take(input, (header & 0xff) as usize)?;
        let masked = header & 0x100 != 0;
        let (value, mask) = payload.split_at(payload.len() >> u8::from(masked));
        let width = Some(value.len()).filter(|&width| !masked || width == mask.len());
        let mask = if masked { number(mask) } else { u128::MAX };
        Ok(Self { code: header >> 9, width, value: number(value), mask })
    }

    fn term(&self) -> Option<Term> {
        let (field, width) = by_code(self.code).zip(self.width)?;
        // A switch leaves out the leading zeros of a tunnel option.
        let fits =
            width == bytes(field) || width < bytes(field) && Field::TUN_METADATA.contains(&field);
        fits.then(|| Term::masked(field, self.value, self.mask & field.full_mask()))
    }

    /// As terms of a match, in which a switch translates some of our fields into standard ones.
    fn terms(&self) -> Option<[Option<Term>; 2]> {
        let part = |field: Field, shift: u32, mask: u128| {
            Some(Term::masked(field, self.value >> shift, self.mask >> shift & mask))
        };
        Some(match (self.code, self.width?) {
            // The reserved ports, such as LOCAL, are the highest in either width.
            (IN_PORT, 4) if self.value < 0xff00 || self.value >= 0xffff_ff00 => {
                [part(Field::InPort, 0, 0xffff), None]
            }
            (VLAN_VID, 2) => [part(Field::VlanTci, 0, 0x1fff), None],
            (VLAN_PCP, 1) => [Some(Term::masked(Field::VlanTci, self.value << 13, 0xe000)), None],
            (code, 8) if code >> 7 == XREG_CLASS => {
                let pair = Register::ALL.chunks(2).nth((code & 0x7f) as usize)?;
                [part(pair[0].into(), 32, 0xffff_ffff), part(pair[1].into(), 0, 0xffff_ffff)]
            }
            _ => [Some(self.term()?), None],
        })
    }
}

/// The term of a `set_field`, if its field is one of ours.
pub(super) fn take_term(input: &mut &[u8]) -> Result<Option<Term>> {
    Raw::take(input).map(|raw| raw.term())
}

/// A match that a switch sent.
pub(super) struct Fields {
    pub known: Match,
    /// Whether it has nothing else.
    pub complete: bool,
}

pub(super) fn take_match(input: &mut &[u8]) -> Result<Fields> {
    match take_tlv(input)? {
        (MATCH_TYPE, entries) => decode_entries(entries),
        _ => Ok(Fields { known: Match::any(), complete: false }),
    }
}

pub(super) fn decode_entries(mut entries: &[u8]) -> Result<Fields> {
    let mut known = Match::any();
    let mut complete = true;
    while !entries.is_empty() {
        match Raw::take(&mut entries)?.terms() {
            Some(terms) => known = terms.into_iter().flatten().fold(known, Match::with),
            None => complete = false,
        }
    }
    Ok(Fields { known, complete })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_field_has_a_code_of_its_own() {
        for known in Field::all() {
            assert_eq!(field(header(known)), Some(known));
        }
    }
}
