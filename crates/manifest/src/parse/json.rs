//! JSON text: one value, or many in a row.

use serde::de::DeserializeSeed;

use super::builder::{Break, Builder};
use super::visitor::Feeder;

const SPACE: [char; 4] = [' ', '\t', '\r', '\n'];

/// Follows the parser through the text, since serde tells no offsets.
pub(super) struct Cursor<'a> {
    text: &'a str,
    offset: usize,
}

impl<'a> Cursor<'a> {
    /// Moves past `part`, a slice of the text.
    #[inline]
    pub fn pass(&mut self, part: &str) {
        self.offset = part.as_ptr().addr().wrapping_sub(self.text.as_ptr().addr()) + part.len();
    }

    /// Moves past a string, given the slice between its quotes, and returns its offset.
    #[inline]
    pub fn string(&mut self, content: &str) -> usize {
        self.pass(content);
        self.offset += 1;
        self.offset.saturating_sub(content.len() + 2)
    }

    /// Moves past the opening bracket that the parser has just read, and returns its offset.
    #[inline]
    pub fn bracket(&mut self) -> usize {
        let rest = self.text.as_bytes().get(self.offset..).unwrap_or_default();
        self.offset += rest.iter().take_while(|byte| !matches!(byte, b'{' | b'[')).count() + 1;
        self.offset - 1
    }

    /// Moves past the scalar that the parser has just read.
    pub fn token(&mut self) -> (usize, &'a str) {
        let between = |byte: &u8| matches!(byte, 0..=b' ' | b',' | b':' | b']' | b'}');
        let rest = self.text.as_bytes().get(self.offset..).unwrap_or_default();
        let gap = rest.iter().take_while(|byte| between(byte)).count();
        let length = match &rest[gap..] {
            [b'"', content @ ..] => {
                let mut at = 0;
                while let Some(&byte) = content.get(at).filter(|&&byte| byte != b'"') {
                    at += if byte == b'\\' { 2 } else { 1 };
                }
                at + 2
            }
            [b't' | b'n', ..] => 4,
            [b'f', ..] => 5,
            number => number.iter().take_while(|byte| b"0123456789+-.eE".contains(byte)).count(),
        };
        let start = self.offset + gap;
        self.offset = start + length;
        (start, self.text.get(start..self.offset).unwrap_or_default())
    }
}

/// Whether the text starts as JSON does. Flow-style YAML does too.
pub fn may_be(text: &str) -> bool {
    text.trim_start_matches(SPACE).starts_with(['{', '['])
}

/// The offset of the first thing at or after `offset` that is not white space.
pub fn next_value(text: &str, offset: usize) -> Option<usize> {
    let rest = text.get(offset..)?.trim_start_matches(SPACE);
    (!rest.is_empty()).then_some(text.len() - rest.len())
}

/// Reads every value. After an error it goes on at the next line that starts with `{`.
pub fn parse<'a>(text: &'a str, builder: &mut Builder<'a, '_>) {
    let mut offset = 0;
    while let Some(start) = next_value(text, offset) {
        offset = value(text, start, builder).unwrap_or_else(|reason| {
            // From one byte back: a line that is cut short fails at the start of the next.
            let from = text.floor_char_boundary(reason.offset.saturating_sub(1).max(start));
            builder.cut(reason);
            text[from..].find("\n{").map_or(text.len(), |line| from + line + 1)
        });
    }
}

/// Reads the value at `start`, and returns the offset of its end.
pub fn value<'a>(
    text: &'a str,
    start: usize,
    builder: &mut Builder<'a, '_>,
) -> Result<usize, Break> {
    let rest = &text[start..];
    let mut parser = serde_json::Deserializer::from_str(rest);
    let mut feeder = Feeder::new(builder, Some(Cursor { text, offset: start }));
    match feeder.deserialize(&mut parser) {
        Ok(()) => Ok(start + parser.into_iter::<()>().byte_offset()),
        Err(error) => Err(feeder.stopped.take().unwrap_or_else(|| {
            let (within, cause) = fault(rest, &error);
            let offset = if error.is_eof() { text.len() } else { start + within };
            Break::new("syntax", format!("invalid JSON: {cause}"), offset)
        })),
    }
}

/// The offset at which a parser of `text` stopped, and its message without the place.
pub fn fault(text: &str, error: &serde_json::Error) -> (usize, String) {
    let lines = text.split_inclusive('\n').take(error.line().saturating_sub(1));
    let offset = (lines.map(str::len).sum::<usize>() + error.column()).saturating_sub(1);
    let message = error.to_string();
    (offset, message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause).to_owned())
}
