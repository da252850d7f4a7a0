//! One file's text, and the lines and columns of its byte offsets.

use std::borrow::Cow;
use std::sync::Arc;

use crate::{Diagnostic, Position};

/// Bytes between checkpoints, so that finding a position costs the same on any length of line.
const STRIDE: usize = 128;

pub struct Input<'a> {
    name: Arc<str>,
    pub text: Cow<'a, str>,
    /// Some bytes were not text, so U+FFFD is not what the user wrote.
    pub damaged: bool,
    /// The line and column at each multiple of [`STRIDE`].
    checkpoints: Vec<(u32, u32)>,
}

impl<'a> Input<'a> {
    pub fn new(name: &str, first_line: u32, bytes: &'a [u8]) -> Self {
        let (text, damaged) = decode(bytes);
        let mut checkpoints = Vec::with_capacity(text.len() / STRIDE + 1);
        let mut place = (first_line, 1);
        checkpoints.push(place);
        for stretch in text.as_bytes().as_chunks::<STRIDE>().0 {
            place = advance(place, stretch);
            checkpoints.push(place);
        }
        Self { name: name.into(), text, damaged, checkpoints }
    }

    pub fn position(&self, offset: usize) -> Position {
        let offset = offset.min(self.text.len());
        let rest = &self.text.as_bytes()[offset - offset % STRIDE..offset];
        let (line, column) = advance(self.checkpoints[offset / STRIDE], rest);
        Position { file: self.name.clone(), line, column }
    }

    pub fn encoding_error(&self) -> Option<Diagnostic> {
        let offset = self.damaged.then(|| self.text.find('\u{fffd}'))??;
        let error = Diagnostic::error(
            "encoding",
            "this is not UTF-8 text, or UTF-16 with a byte-order mark",
        );
        Some(Diagnostic { position: Some(self.position(offset)), ..error })
    }
}

/// The text of a file, in which [`Position`]s count lines and columns.
///
/// The bytes are UTF-8, or UTF-16 with a byte-order mark. The mark is dropped, and U+FFFD stands for
/// whatever is not text.
pub fn decode_text(bytes: &[u8]) -> Cow<'_, str> {
    decode(bytes).0
}

/// The text, and whether some of the bytes were not text.
fn decode(bytes: &[u8]) -> (Cow<'_, str>, bool) {
    let (text, _, damaged) = encoding_rs::UTF_8.decode(bytes);
    // A parser may take NUL for the end of its input.
    if text.contains('\0') {
        (text.replace('\0', "\u{fffd}").into(), true)
    } else {
        (text, damaged)
    }
}

/// Moves over at most [`STRIDE`] bytes, so the counts fit in a byte and vectorize well.
fn advance((line, column): (u32, u32), bytes: &[u8]) -> (u32, u32) {
    let characters = |bytes: &[u8]| {
        u32::from(bytes.iter().fold(0u8, |n, &byte| n.wrapping_add(u8::from(byte & 0xc0 != 0x80))))
    };
    match bytes.iter().fold(0u8, |n, &byte| n.wrapping_add(u8::from(byte == b'\n'))) {
        0 => (line, column.saturating_add(characters(bytes))),
        breaks => {
            let last = bytes.rsplit(|&byte| byte == b'\n').next().unwrap_or_default();
            (line.saturating_add(breaks.into()), 1 + characters(last))
        }
    }
}
