//! Characters that end a line for some readers and not for others.

use super::builder::Break;

/// YAML 1.1, and so kubectl, ends a line at these. YAML 1.2 does not, so a comment could hide a rule.
pub const AMBIGUOUS: [char; 3] = ['\u{85}', '\u{2028}', '\u{2029}'];

pub const HELP: &str = "save it with LF or CRLF";

/// Finds those of a text, from its start to its end.
pub struct LineEnds<'a> {
    text: &'a str,
    next: Option<usize>,
}

impl<'a> LineEnds<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, next: if text.is_ascii() { None } else { text.find(AMBIGUOUS) } }
    }

    /// Moves on to `end`. It is an error if there is one on the way.
    pub fn pass(&mut self, end: usize) -> Result<(), Break> {
        let Some(offset) = self.next.filter(|&it| it < end) else { return Ok(()) };
        self.next = self.text.get(end..).and_then(|rest| Some(end + rest.find(AMBIGUOUS)?));
        let found = self.text[offset..].chars().next().map_or(0, u32::from);
        let message = format!("U+{found:04X} ends a line for kubectl, but not in YAML 1.2");
        let mut reason = Break::new("syntax", message, offset);
        reason.error.help = Some(format!("{HELP}, or put the text in quotes"));
        Err(reason)
    }
}
