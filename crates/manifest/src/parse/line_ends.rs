//! YAML 1.1, which kubectl reads, ends a line at three characters at which YAML 1.2 does not. What
//! is a comment to our parser could then be a rule to kubectl, so outside quotes they are errors.

use super::builder::{ParseError, ParseResult};
use crate::Code;

const AMBIGUOUS: [char; 3] = ['\u{85}', '\u{2028}', '\u{2029}'];

/// Finds the ambiguous line ends of a text, as the parser moves through it.
pub struct LineEnds<'a> {
    text: &'a str,
    next: Option<usize>,
}

impl<'a> LineEnds<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, next: if text.is_ascii() { None } else { text.find(AMBIGUOUS) } }
    }

    /// Moves on to `end`. It is an error if there is one on the way.
    pub fn pass(&mut self, end: usize) -> ParseResult {
        let Some(offset) = self.next.filter(|&next| next < end) else { return Ok(()) };
        self.next = self.text.get(end..).and_then(|rest| Some(end + rest.find(AMBIGUOUS)?));
        let found = self.text[offset..].chars().next().map_or(0, u32::from);
        let message = format!("U+{found:04X} ends a line for kubectl, but not in YAML 1.2");
        let mut reason = ParseError::new(Code::Syntax, message, offset);
        reason.error.help = Some("save it with LF or CRLF, or put the text in quotes".to_owned());
        Err(reason)
    }
}
