//! These helpers format values for people. Names come from manifests that anyone may have written,
//! so [`Escaped`] makes sure that they cannot break a line or steer a terminal.

use std::fmt::{self, Display, Write};
use std::time::SystemTime;

/// In the form of RFC 3339.
pub fn time(time: SystemTime) -> String {
    jiff::Timestamp::try_from(time).unwrap_or(jiff::Timestamp::MAX).to_string()
}

/// A number and its noun, as in `1 error` and `2 errors`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Displays on one line, with whatever would steer a terminal escaped.
pub struct Escaped<T>(pub T);

impl<T: Display> Display for Escaped<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.to_string().chars().try_for_each(|character| match character {
            // Line and paragraph separators, and marks that reorder text.
            '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => character.escape_unicode().fmt(f),
            _ if character.is_control() => character.escape_debug().fmt(f),
            _ => f.write_char(character),
        })
    }
}
