//! This module reads strings, numbers, and the values that are written as strings, such as addresses
//! and times. It reads an unquoted scalar as kubectl does, and warns where that may surprise.

use std::net::IpAddr;
use std::str::FromStr;
use std::time::SystemTime;

use tenantflow_net::{Cidr, Protocol, ValueError};

use super::Field;
use super::spelling::{self, quote};
use crate::limits::NAME_BYTES;
use crate::tree::Value;
use crate::{Code, Diagnostic, Kind};

impl<'t> Field<'t> {
    /// A string. What kubectl would take for a number or a boolean is the text as typed.
    pub fn text(self) -> Option<&'t str> {
        let Some(text) = self.peek() else { return self.mistyped("a string") };
        if self.is_damaged(text) {
            self.fail();
            return None;
        }
        if self.is_number() || self.plain().and_then(boolean).is_some() {
            let message = format!("{} is read as text, but an API server refuses it", quote(text));
            self.report(Diagnostic::warning(Code::UnquotedText, message).with_help("quote it"));
        }
        Some(text)
    }

    /// The text, if this is a quoted string or one of JSON. Reports nothing.
    pub fn peek_string(self) -> Option<&'t str> {
        self.peek().filter(|_| self.plain().is_none())
    }

    /// A name: a string that is neither empty nor very long.
    pub fn name(self) -> Option<&'t str> {
        match self.text()? {
            "" => self.invalid("this is empty"),
            text if text.len() > NAME_BYTES => {
                self.error(Code::Limit, format!("a name has at most {NAME_BYTES} bytes"));
                None
            }
            text => Some(text),
        }
    }

    /// A [name](Self::name), copied.
    pub fn owned_name(self) -> Option<String> {
        self.name().map(str::to_owned)
    }

    /// A TCP, UDP or SCTP port number.
    pub fn port(self) -> Option<u16> {
        self.number_up_to(u16::MAX)
    }

    fn plain(self) -> Option<&'t str> {
        let (Value::Plain(text) | Value::Parsed(text)) = &self.node().value else { return None };
        Some(text)
    }

    /// Whether kubectl would read this as a number. Reports nothing.
    pub fn is_number(self) -> bool {
        self.plain().and_then(number).is_some()
    }

    /// A boolean, in any spelling that kubectl reads.
    pub fn boolean(self) -> Option<bool> {
        self.plain().and_then(boolean).or_else(|| self.mistyped("true or false"))
    }

    /// A whole number, in any spelling that kubectl reads.
    pub fn integer(self) -> Option<i64> {
        let whole = self.plain().and_then(number).filter(|(value, _)| value.fract() == 0.0);
        let Some((value, octal)) = whole else { return self.mistyped("a whole number") };
        if octal && value >= 8.0 {
            self.warn(Code::OctalNumber, format!("the leading zero makes this octal, so {value}"));
        }
        Some(value as i64)
    }

    /// A number from 1 to `last`.
    pub fn number_up_to(self, last: u16) -> Option<u16> {
        let number = self.integer()?;
        let valid = u16::try_from(number).ok().filter(|valid| (1..=last).contains(valid));
        valid.or_else(|| self.invalid(format!("{number} is not from 1 to {last}")))
    }

    /// The value that goes with one of these words.
    pub fn choice<T: Copy>(self, choices: &[(&str, T)]) -> Option<T> {
        let Some(text) = self.peek() else { return self.mistyped("a string") };
        if let Some(&(_, value)) = choices.iter().find(|(word, _)| *word == text) {
            return Some(value);
        }
        let words: Vec<&str> = choices.iter().map(|&(word, _)| word).collect();
        let error = Diagnostic::error(Code::UnknownValue, format!("unknown value {}", quote(text)));
        self.report(error.with_help(spelling::advice(text, &words)));
        None
    }

    /// The name of one of these kinds.
    pub fn kind_among(self, kinds: impl IntoIterator<Item = Kind>) -> Option<Kind> {
        self.choice(&Vec::from_iter(kinds.into_iter().map(|kind| (kind.name(), kind))))
    }

    /// `TCP`, `UDP` or `SCTP`. Another case is accepted with a warning.
    pub fn protocol(self) -> Option<Protocol> {
        const NAMES: [(&str, Protocol); 3] =
            [("TCP", Protocol::Tcp), ("UDP", Protocol::Udp), ("SCTP", Protocol::Sctp)];
        let text = self.peek().unwrap_or_default();
        match NAMES.iter().find(|(name, _)| name.eq_ignore_ascii_case(text)) {
            Some(&(name, protocol)) if name != text => {
                self.warn(
                    Code::Nonstandard,
                    format!("an API server wants `{name}`, in upper case"),
                );
                Some(protocol)
            }
            _ => self.choice(&NAMES),
        }
    }

    /// A value that has a parser of its own.
    pub fn parsed<T: FromStr<Err = ValueError>>(self) -> Option<T> {
        self.ok(self.text()?.parse())
    }

    /// An IP address.
    pub fn address(self) -> Option<IpAddr> {
        self.parse_address(self.text()?)
    }

    /// Like [`address`](Self::address), for a caller that has already read this field's `text`.
    pub fn parse_address(self, text: &str) -> Option<IpAddr> {
        match text.parse() {
            Ok(address) => self.unmapped(address),
            Err(_) => self.invalid(format!("{} is not an IP address", quote(text))),
        }
    }

    /// An address with a prefix length.
    pub fn cidr(self) -> Option<Cidr> {
        let cidr: Cidr = self.parsed()?;
        self.unmapped(cidr.first()).map(|_| cidr)
    }

    /// Kubernetes takes `::ffff:10.0.0.1` for IPv4, and a switch for IPv6.
    fn unmapped(self, address: IpAddr) -> Option<IpAddr> {
        if address.to_canonical() != address {
            return self.invalid("an IPv4-mapped IPv6 address is ambiguous; write it as IPv4");
        }
        Some(address)
    }

    /// A time in RFC 3339 form.
    pub fn time(self) -> Option<SystemTime> {
        let text = self.text()?;
        let time = text.parse::<jiff::Timestamp>().and_then(SystemTime::try_from).ok();
        let bad = || format!("{} is not a time such as 2025-01-31T12:00:00Z", quote(text));
        time.or_else(|| self.invalid(bad()))
    }
}

/// A boolean of YAML 1.1, which kubectl reads.
fn boolean(text: &str) -> Option<bool> {
    match text {
        "true" | "True" | "TRUE" | "on" | "On" | "ON" => Some(true),
        "yes" | "Yes" | "YES" | "y" | "Y" => Some(true),
        "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => Some(false),
        "no" | "No" | "NO" | "n" | "N" => Some(false),
        _ => None,
    }
}

/// A number as kubectl reads it, and whether a leading zero made it octal.
fn number(text: &str) -> Option<(f64, bool)> {
    if !text.starts_with(|first: char| first.is_ascii_digit() || "+-.".contains(first)) {
        return None;
    }
    if text.contains('_') {
        return number(&text.replace('_', ""));
    }
    let digits = text.strip_prefix(['+', '-']).unwrap_or(text);
    let sign = if text.starts_with('-') { -1.0 } else { 1.0 };
    let integer = |digits: &str, radix| {
        let value = u64::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'))?;
        Some(sign * value as f64)
    };
    let (value, octal) = match digits.as_bytes() {
        [b'0', b'x' | b'X', ..] => (integer(&digits[2..], 16)?, false),
        [b'0', b'o' | b'O', ..] => (integer(&digits[2..], 8)?, false),
        [b'0', b'b' | b'B', ..] => (integer(&digits[2..], 2)?, false),
        [b'0', _, ..] if let Some(value) = integer(digits, 8) => (value, true),
        _ => (text.parse().ok()?, false),
    };
    // kubectl writes a hash such as 64e895786 unquoted, since it overflows a float.
    value.is_finite().then_some((value, octal))
}
