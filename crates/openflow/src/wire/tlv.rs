//! The framing that all of OpenFlow's structures share: a type, a length, a value, and padding to
//! eight bytes.
//!
//! Every read checks its length first, so short or false lengths are errors and never panics.

use bytes::{Buf, BufMut, TryGetError};

/// Why bytes are not OpenFlow.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    /// A length points past the end of the bytes.
    #[error("a structure is cut short")]
    Truncated,
    /// A length is too small to be true.
    #[error("a structure declares {0} bytes, fewer than its own header")]
    ShortLength(usize),
    /// A message is not of OpenFlow 1.5.
    #[error("a message has the version {0:#x}")]
    Version(u8),
}

impl From<TryGetError> for DecodeError {
    fn from(_: TryGetError) -> Self {
        Self::Truncated
    }
}

pub(super) type Result<T> = std::result::Result<T, DecodeError>;

pub(super) fn take<'a>(input: &mut &'a [u8], length: usize) -> Result<&'a [u8]> {
    input.split_off(..length).ok_or(DecodeError::Truncated)
}

/// Takes a type, a length that counts both, and a value. The padding after it is skipped.
pub(super) fn take_tlv<'a>(input: &mut &'a [u8]) -> Result<(u16, &'a [u8])> {
    let (kind, length) = (input.try_get_u16()?, usize::from(input.try_get_u16()?));
    let value = take(input, length.checked_sub(4).ok_or(DecodeError::ShortLength(length))?)?;
    take(input, length.next_multiple_of(8) - length)?;
    Ok((kind, value))
}

/// The items of a list, each of which starts with its own length. That is taken off.
pub(super) fn items<T>(mut input: &[u8], decode: impl Fn(&[u8]) -> Result<T>) -> Result<Vec<T>> {
    let mut items = Vec::new();
    while !input.is_empty() {
        let length = usize::from(input.try_get_u16()?);
        let rest = length.checked_sub(2).ok_or(DecodeError::ShortLength(length))?;
        items.push(decode(take(&mut input, rest)?)?);
    }
    Ok(items)
}

pub(super) fn put_u16s(out: &mut Vec<u8>, numbers: &[u16]) {
    out.extend(numbers.iter().flat_map(|number| number.to_be_bytes()));
}

pub(super) fn put_u32s(out: &mut Vec<u8>, numbers: &[u32]) {
    out.extend(numbers.iter().flat_map(|number| number.to_be_bytes()));
}

/// Writes a type, a length and a value, then pads them. The length leaves the padding out.
pub(super) fn put_tlv(out: &mut Vec<u8>, kind: u16, value: impl FnOnce(&mut Vec<u8>)) {
    let start = put_header(out, kind);
    value(out);
    set_length(out, start);
    pad(out, start);
}

/// As [`put_tlv`], but the length counts the padding, as that of a message or an action does.
pub(super) fn put_padded(out: &mut Vec<u8>, kind: u16, value: impl FnOnce(&mut Vec<u8>)) {
    let start = put_header(out, kind);
    value(out);
    pad(out, start);
    set_length(out, start);
}

pub(super) fn put_header(out: &mut Vec<u8>, kind: u16) -> usize {
    out.put_u32(u32::from(kind) << 16);
    out.len() - 4
}

/// A length that does not fit makes its whole message too long, and that is never sent.
pub(super) fn set_length(out: &mut [u8], start: usize) {
    let length = (out.len() - start) as u16;
    out[start + 2..start + 4].copy_from_slice(&length.to_be_bytes());
}

fn pad(out: &mut Vec<u8>, start: usize) {
    out.resize(start + (out.len() - start).next_multiple_of(8), 0);
}
