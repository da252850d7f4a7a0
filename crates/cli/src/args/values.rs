//! These functions parse the values of flags. Each error says what was expected, and clap prints it
//! after the flag's name.

use std::time::{Duration, SystemTime};

use clap::builder::PossibleValuesParser;
use jiff::Timestamp;
use tenantflow::analyze::lint::Lint;

pub fn lint_codes() -> PossibleValuesParser {
    PossibleValuesParser::new(Lint::ALL.iter().map(|lint| lint.code().as_str()).chain(["all"]))
}

pub fn namespace(name: &str) -> Result<String, &'static str> {
    let is_allowed = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-');
    let is_name = (1..=63).contains(&name.len()) && name.bytes().all(is_allowed);
    is_name
        .then(|| name.to_owned())
        .ok_or("a namespace has 1 to 63 lower-case letters, digits and `-`")
}

pub fn bridge(name: &str) -> Result<String, &'static str> {
    let is_name = !name.is_empty() && !name.contains('/');
    is_name.then(|| name.to_owned()).ok_or("a bridge has a plain name; --openflow takes a socket")
}

pub fn request_path(text: &str) -> Result<String, &'static str> {
    text.starts_with('/').then(|| text.to_owned()).ok_or("a path starts with /")
}

pub fn header(text: &str) -> Result<(String, String), &'static str> {
    let parts = text.split_once(':').filter(|(name, _)| !name.is_empty());
    let (name, value) = parts.ok_or("expected NAME:VALUE")?;
    Ok((name.trim().to_owned(), value.trim().to_owned()))
}

pub fn seconds(text: &str) -> Result<Duration, &'static str> {
    // kubectl's users are used to the unit.
    let text = text.strip_suffix('s').unwrap_or(text);
    let seconds = text.parse().ok().filter(|seconds| (0.001..=86_400.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("expected seconds, from 0.001 to 86400")
}

pub fn time(text: &str) -> Result<SystemTime, &'static str> {
    // The parser also takes the shorter forms of ISO 8601.
    let is_full = matches!(
        text.as_bytes(),
        [_, _, _, _, b'-', _, _, b'-', _, _, _, _, _, b':', _, _, b':', ..]
    );
    let has_offset =
        matches!(text.as_bytes(), [.., b'Z' | b'z'] | [.., b'+' | b'-', _, _, b':', _, _]);
    let time = text.parse::<Timestamp>().ok().filter(|_| is_full && has_offset);
    let time = time.and_then(|time| time.try_into().ok());
    time.ok_or("expected an RFC 3339 time such as 2025-01-31T12:00:00Z")
}

pub fn port_pair(text: &str) -> Result<(u16, u16), &'static str> {
    let port = |text: &str| text.parse().ok().filter(|&port: &u16| port != 0);
    let pair = text.split_once(':').and_then(|(listening, to)| port(listening).zip(port(to)));
    pair.ok_or("write the port that clients connect to and then the application's, as in 8080:9080")
}
