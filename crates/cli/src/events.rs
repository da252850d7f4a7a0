//! This module cuts standard input into watch events. It never waits for a byte past the end of an
//! event, because the sender may be waiting for the answer.
//!
//! The usual event has a line to itself, and is parsed once. For any other, serde_json first skips
//! over the object to find its end, or the byte at which the JSON breaks.

use std::io::{self, BufRead, Read};

use serde::Deserialize;
use serde::de::IgnoredAny;
use tenantflow::model::read::{WatchEvent, watch_event};
use tenantflow::model::{Code, Diagnostic, Position};

use crate::diagnostics::{json_cause, json_position};
use crate::input::{STDIN, Tee};

/// The most bytes in one event. An API server stores no object of a tenth of this.
const EVENT_BYTES: u64 = 64 << 20;

pub struct Events<R> {
    stream: R,
    line: u32,
}

/// One event, with its text or as much of that as was read.
pub struct Frame {
    pub line: u32,
    pub bytes: Vec<u8>,
    pub event: WatchEvent,
    /// Why there is no telling where the next event starts.
    pub broken: Option<Diagnostic>,
}

impl<R: BufRead> Events<R> {
    pub fn new(stream: R) -> Self {
        Self { stream, line: 1 }
    }

    /// Moves to the first byte of an event, and returns it.
    fn skip_space(&mut self) -> io::Result<Option<u8>> {
        loop {
            match self.stream.fill_buf()? {
                [] => return Ok(None),
                [b'\n', ..] => self.line = self.line.saturating_add(1),
                [b' ' | b'\t' | b'\r', ..] => {}
                // A byte-order mark.
                [0xef, 0xbb, 0xbf, ..] => self.stream.consume(2),
                [first, ..] => return Ok(Some(*first)),
            }
            self.stream.consume(1);
        }
    }

    /// Takes the next line, if all of it has arrived and it is one event without an error.
    fn whole_line(&mut self) -> Option<(Vec<u8>, WatchEvent)> {
        let buffer = self.stream.fill_buf().ok()?;
        let bytes = buffer[..=buffer.iter().position(|&byte| byte == b'\n')?].to_vec();
        let event = watch_event(STDIN, self.line, &bytes);
        let is_good = !event.diagnostics.iter().any(Diagnostic::is_error);
        is_good.then(|| self.stream.consume(bytes.len())).map(|()| (bytes, event))
    }

    /// Finds the end of a JSON object by skipping it, which stops at the first bad byte.
    fn object(&mut self) -> (Vec<u8>, Option<Diagnostic>) {
        let mut tee = Tee { stream: (&mut self.stream).take(EVENT_BYTES), copy: Vec::new() };
        let parsed = IgnoredAny::deserialize(&mut serde_json::Deserializer::from_reader(&mut tee));
        let broken = parsed.err().map(|cause| {
            let mut error = match tee.stream.limit() {
                0 => framing(format!("the event is larger than the limit of {EVENT_BYTES} bytes")),
                _ => framing(format!("invalid JSON: {}", json_cause(&cause))),
            };
            let text = String::from_utf8_lossy(&tee.copy);
            error.position = json_position(STDIN, self.line, &text, &cause);
            error
        });
        (tee.copy, broken)
    }
}

impl<R: BufRead> Iterator for Events<R> {
    type Item = Frame;

    fn next(&mut self) -> Option<Frame> {
        let mut parsed = None;
        let (bytes, broken) = match self.skip_space().transpose()? {
            Ok(b'{') if let Some((bytes, event)) = self.whole_line() => {
                parsed = Some(event);
                (bytes, None)
            }
            Ok(b'{') => self.object(),
            Ok(_) => {
                let mut error = framing("expected an event, which starts with `{`".to_owned());
                error.position = Some(Position::new(STDIN, self.line, 1));
                (self.stream.fill_buf().unwrap_or_default().to_vec(), Some(error))
            }
            Err(cause) => (
                Vec::new(),
                Some(Diagnostic::error(Code::Io, format!("cannot read {STDIN}: {cause}"))),
            ),
        };
        let line = self.line;
        self.line = line.saturating_add(bytes.iter().filter(|&&byte| byte == b'\n').count() as u32);
        let event = parsed.unwrap_or_else(|| watch_event(STDIN, line, &bytes));
        Some(Frame { line, bytes, event, broken })
    }
}

fn framing(message: String) -> Diagnostic {
    Diagnostic::error(Code::Framing, message)
        .with_help("send JSON objects such as {\"type\": \"ADDED\", \"object\": {...}}")
}
