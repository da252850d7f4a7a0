//! This module parses JSON text, which may be one value or many in a row. `serde_json` does the
//! parsing, and each value still gets its offset, so that faults have a line and a column.

use serde::de::DeserializeSeed;

use super::builder::{Builder, ParseError, ParseResult};
use super::visitor::{Cursor, SerdeAdapter};
use crate::Code;

const SPACE: [char; 4] = [' ', '\t', '\r', '\n'];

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
            builder.abort(reason);
            text[from..].find("\n{").map_or(text.len(), |line| from + line + 1)
        });
    }
}

/// Reads text that must hold exactly one value. Messages call that value `what`.
pub fn parse_one<'a>(text: &'a str, what: &str, builder: &mut Builder<'a, '_>) -> ParseResult {
    let Some(extra) = next_value(text, value(text, 0, builder)?) else { return Ok(()) };
    Err(ParseError::new(Code::Syntax, format!("there is more after the {what}"), extra))
}

/// Reads the value at `start`, and returns the offset of its end.
fn value<'a>(text: &'a str, start: usize, builder: &mut Builder<'a, '_>) -> ParseResult<usize> {
    let rest = &text[start..];
    let mut parser = serde_json::Deserializer::from_str(rest);
    let cursor = Some(Cursor { text, offset: start });
    let mut adapter = SerdeAdapter { builder, cursor, stopped: None };
    let Err(error) = adapter.deserialize(&mut parser) else {
        return Ok(start + parser.into_iter::<()>().byte_offset());
    };
    // serde_json gives a line and a column, both as numbers and at the end of its message.
    let lines = rest.split_inclusive('\n').take(error.line().saturating_sub(1));
    let within = (lines.map(str::len).sum::<usize>() + error.column()).saturating_sub(1);
    let offset = if error.is_eof() { text.len() } else { start + within };
    let message = error.to_string();
    let cause = message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause);
    let syntax_error = ParseError::new(Code::Syntax, format!("invalid JSON: {cause}"), offset);
    Err(adapter.stopped.unwrap_or(syntax_error))
}
