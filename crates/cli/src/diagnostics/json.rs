//! serde_json puts the place of a syntax error into its message, and counts columns in bytes. These
//! functions separate the place from the cause, and count in characters as other diagnostics do.

use tenantflow::model::Position;

/// Where in `text`, which starts at line `first_line` of `name`, the parser stopped.
pub fn json_position(
    name: &str,
    first_line: u32,
    text: &str,
    error: &serde_json::Error,
) -> Option<Position> {
    let index = error.line().checked_sub(1)?;
    let line = text.split('\n').nth(index)?;
    let before = &line[..line.floor_char_boundary(error.column().saturating_sub(1))];
    let line = first_line.saturating_add(index.try_into().ok()?);
    Some(Position::new(name, line, (before.chars().count() + 1).try_into().ok()?))
}

/// The parser's message, without its own account of the place.
pub fn json_cause(error: &serde_json::Error) -> String {
    let message = error.to_string();
    message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause).to_owned()
}
