//! From bytes to text.

use std::borrow::Cow;
use std::char::REPLACEMENT_CHARACTER;

/// The text of a file, in which [`Position`](crate::Position)s count lines and columns.
///
/// The bytes are UTF-8 or UTF-16, with or without a byte-order mark, which is dropped. U+FFFD
/// stands for whatever is not text.
pub fn decode_text(bytes: &[u8]) -> Cow<'_, str> {
    decode(bytes).0
}

/// The text, and whether some of the bytes were not text.
pub(super) fn decode(bytes: &[u8]) -> (Cow<'_, str>, bool) {
    // Without a mark, UTF-16 shows in its first character, which YAML requires to be ASCII.
    let (text, damaged) = match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [1..=127, 0, ..] => utf16(bytes, u16::from_le_bytes),
        [0, 1..=127, ..] => utf16(bytes, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => match str::from_utf8(rest) {
            Ok(text) => (text.into(), false),
            Err(_) => (String::from_utf8_lossy(rest), true),
        },
    };
    // A parser may take NUL for the end of its input.
    if text.contains('\0') {
        return (text.replace('\0', "\u{fffd}").into(), true);
    }
    (text, damaged)
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> (Cow<'static, str>, bool) {
    let (pairs, odd) = bytes.as_chunks();
    let mut text = String::with_capacity(pairs.len());
    let mut damaged = false;
    let characters = char::decode_utf16(pairs.iter().copied().map(unit)).map(Result::ok);
    for character in characters.chain(odd.iter().map(|_| None)) {
        damaged |= character.is_none();
        text.push(character.unwrap_or(REPLACEMENT_CHARACTER));
    }
    (text.into(), damaged)
}
