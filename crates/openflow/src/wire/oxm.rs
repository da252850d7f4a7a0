//! Fields and matches.

use crate::{Field, Match, Register, Term};
use bytes::{Buf, BufMut};

use super::tlv::{self, Result, put_tlv, take_tlv};

/// A field's class and number, as the top 23 bits of its header.
type Code = u32;

const fn code(class: u32, number: u32) -> Code {
    class << 7 | number
}

const fn basic(number: u32) -> Option<Code> {
    Some(code(0x8000, number))
}

const fn nxm(class: u32, number: u32) -> Option<Code> {
    Some(code(class, number))
}

const IN_PORT: Code = code(0x8000, 0);
const VLAN_VID: Code = code(0x8000, 6);
const VLAN_PCP: Code = code(0x8000, 7);
/// The 64-bit registers, in which a switch reports ours.
const XREG_CLASS: u32 = 0x8001;
const MATCH_TYPE: u16 = 1;

/// A field's Nicira code and its standard one, where that has the same width. The switch takes
/// either, and answers with whichever it likes.
fn codes(field: Field) -> [Option<Code>; 2] {
    match field {
        Field::Reg(register) => [nxm(1, register.index() as u32), None],
        Field::InPort => [nxm(0, 0), None],
        Field::Metadata => [None, basic(2)],
        Field::PktMark => [nxm(1, 33), None],
        Field::ConjId => [nxm(1, 37), None],
        Field::CtState => [nxm(1, 105), None],
        Field::CtZone => [nxm(1, 106), None],
        Field::CtMark => [nxm(1, 107), None],
        Field::CtLabel => [nxm(1, 108), None],
        Field::TunId => [nxm(1, 16), basic(38)],
        Field::TunIpv4Src => [nxm(1, 31), None],
        Field::TunIpv4Dst => [nxm(1, 32), None],
        Field::TunIpv6Src => [nxm(1, 109), None],
        Field::TunIpv6Dst => [nxm(1, 110), None],
        Field::EthSrc => [nxm(0, 2), basic(4)],
        Field::EthDst => [nxm(0, 1), basic(3)],
        Field::VlanTci => [nxm(0, 4), None],
        Field::EthType => [nxm(0, 3), basic(5)],
        Field::IpProto => [nxm(0, 6), basic(10)],
        Field::IpTtl => [nxm(1, 29), None],
        Field::IpFrag => [nxm(1, 26), None],
        Field::Ipv4Src => [nxm(0, 7), basic(11)],
        Field::Ipv4Dst => [nxm(0, 8), basic(12)],
        Field::Ipv6Src => [nxm(1, 19), basic(26)],
        Field::Ipv6Dst => [nxm(1, 20), basic(27)],
        Field::TcpSrc => [nxm(0, 9), basic(13)],
        Field::TcpDst => [nxm(0, 10), basic(14)],
        Field::TcpFlags => [nxm(1, 34), basic(42)],
        Field::UdpSrc => [nxm(0, 11), basic(15)],
        Field::UdpDst => [nxm(0, 12), basic(16)],
        Field::SctpSrc => [None, basic(17)],
        Field::SctpDst => [None, basic(18)],
        Field::Icmpv6Type => [nxm(1, 21), basic(29)],
        Field::Icmpv6Code => [nxm(1, 22), basic(30)],
        Field::NdTarget => [nxm(1, 23), basic(31)],
        Field::NdSll => [nxm(1, 24), basic(32)],
        Field::NdTll => [nxm(1, 25), basic(33)],
        Field::ArpOp => [nxm(0, 15), basic(21)],
        Field::ArpSpa => [nxm(0, 16), basic(22)],
        Field::ArpTpa => [nxm(0, 17), basic(23)],
        Field::ArpSha => [nxm(1, 17), basic(24)],
        Field::ArpTha => [nxm(1, 18), basic(25)],
        Field::CtIpProto => [nxm(1, 119), None],
        Field::CtIpv4Src => [nxm(1, 120), None],
        Field::CtIpv4Dst => [nxm(1, 121), None],
        Field::CtIpv6Src => [nxm(1, 122), None],
        Field::CtIpv6Dst => [nxm(1, 123), None],
        Field::CtTpDst => [nxm(1, 125), None],
    }
}

fn bytes(field: Field) -> usize {
    field.bits().div_ceil(8).into()
}

/// The header of an unmasked field. One that has no code gets one that every switch refuses.
pub(super) fn header(field: Field) -> u32 {
    let [nicira, standard] = codes(field);
    nicira.or(standard).unwrap_or(code(0x7fff, 0)) << 9 | bytes(field) as u32
}

/// The field that an unmasked header names.
pub(super) fn field(header: u32) -> Option<Field> {
    by_code(header >> 9).filter(|&field| header & 0x1ff == bytes(field) as u32)
}

fn by_code(code: Code) -> Option<Field> {
    static FIELDS: std::sync::LazyLock<Vec<(Code, Field)>> = std::sync::LazyLock::new(|| {
        let each = |field| codes(field).into_iter().flatten().map(move |code| (code, field));
        let mut fields = Vec::from_iter(Field::all().flat_map(each));
        fields.sort_unstable();
        fields
    });
    FIELDS.binary_search_by_key(&code, |entry| entry.0).ok().map(|at| FIELDS[at].1)
}

pub(super) fn put_term(out: &mut Vec<u8>, Term { field, value, mask, .. }: Term) {
    let (width, masked) = (bytes(field), mask != field.full_mask());
    out.put_u32(header(field) + if masked { 0x100 + width as u32 } else { 0 });
    for number in [value].into_iter().chain(masked.then_some(mask)) {
        out.put_slice(&number.to_be_bytes()[16 - width..]);
    }
}

pub(super) fn put_match(out: &mut Vec<u8>, matches: &Match) {
    put_tlv(out, MATCH_TYPE, |out| matches.terms().iter().for_each(|&term| put_term(out, term)));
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
        let number = |bytes: &[u8]| bytes.iter().fold(0, |sum, &byte| sum << 8 | u128::from(byte));
        let width = Some(value.len()).filter(|&width| !masked || width == mask.len());
        let mask = if masked { number(mask) } else { u128::MAX };
        Ok(Self { code: header >> 9, width, value: number(value), mask })
    }

    fn term(&self) -> Option<Term> {
        let field = by_code(self.code).filter(|&field| Some(bytes(field)) == self.width)?;
        Some(Term::masked(field, self.value, self.mask & field.full_mask()))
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
                [(pair[0], 32), (pair[1], 0)].map(|(it, shift)| part(it.into(), shift, 0xffff_ffff))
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
    let (mut known, mut complete) = (Match::any(), true);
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
        for one in Field::all() {
            assert_eq!(field(header(one)), Some(one));
        }
    }
}
