//! An [`Input`] is the text of one file. It turns a byte offset into a line and a column in constant
//! time, so parsers need to record only offsets.
//!
//! Decoding never fails. Bytes that are not text become U+FFFD, and a value that holds one is
//! refused when it is read, so the rest of the file still counts.

use std::borrow::Cow;
use std::sync::Arc;

use crate::{Code, Diagnostic, Position};

/// The namespace of an object that gives none, unless the user chooses another.
pub const DEFAULT_NAMESPACE: &str = "default";

/// Bytes between checkpoints, so that finding a position costs the same on any length of line.
const STRIDE: usize = 128;

/// The decoded text of one file or one line of a stream.
pub struct Input<'a> {
    name: Arc<str>,
    /// The text, without a byte-order mark.
    pub text: Cow<'a, str>,
    /// Some bytes were not text, so U+FFFD is not what the user wrote.
    pub(crate) damaged: bool,
    /// The namespace of the objects that give none.
    pub default_namespace: &'a str,
    /// The line and column at each multiple of [`STRIDE`].
    checkpoints: Vec<(u32, u32)>,
}

impl<'a> Input<'a> {
    /// Decodes `bytes`, which start at line `first_line` of the file `name`.
    pub fn new(name: &str, first_line: u32, bytes: &'a [u8]) -> Self {
        let (text, damaged) = decode(bytes);
        let mut checkpoints = Vec::with_capacity(text.len() / STRIDE + 1);
        let mut place = (first_line, 1);
        checkpoints.push(place);
        for stretch in text.as_bytes().as_chunks::<STRIDE>().0 {
            place = advance(place, stretch);
            checkpoints.push(place);
        }
        Self { name: name.into(), text, damaged, default_namespace: DEFAULT_NAMESPACE, checkpoints }
    }

    /// The line and column of a byte offset into the text. Text with an empty name has no positions.
    pub fn position(&self, offset: usize) -> Option<Position> {
        let offset = offset.min(self.text.len());
        let rest = &self.text.as_bytes()[offset - offset % STRIDE..offset];
        let (line, column) = advance(self.checkpoints[offset / STRIDE], rest);
        (!self.name.is_empty()).then(|| Position { file: self.name.clone(), line, column })
    }

    /// The error for the first bytes that were not text, if there are any.
    pub fn encoding_error(&self) -> Option<Diagnostic> {
        let offset = self.damaged.then(|| self.text.find('\u{fffd}'))??;
        let message = "this is not UTF-8 text, or UTF-16 with a byte-order mark";
        let error = Diagnostic::error(Code::Encoding, message);
        Some(Diagnostic { position: self.position(offset), ..error })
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

/// Moves a line and a column over at most [`STRIDE`] bytes.
fn advance((line, column): (u32, u32), bytes: &[u8]) -> (u32, u32) {
    let starts_character = |byte| byte & 0xc0 != 0x80;
    match count(bytes, |byte| byte == b'\n') {
        0 => (line, column.saturating_add(count(bytes, starts_character))),
        breaks => {
            let last = bytes.rsplit(|&byte| byte == b'\n').next().unwrap_or_default();
            (line.saturating_add(breaks), 1 + count(last, starts_character))
        }
    }
}

/// Counts among at most [`STRIDE`] bytes. The sum fits in a byte, which vectorizes well.
fn count(bytes: &[u8], is_counted: impl Fn(u8) -> bool) -> u32 {
    bytes.iter().fold(0u8, |sum, &byte| sum.wrapping_add(is_counted(byte).into())).into()
}
