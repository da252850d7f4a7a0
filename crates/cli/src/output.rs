//! Commands write their results to standard output through this module. Output is buffered, and a
//! failed write becomes a diagnostic, never a panic.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::io::{self, BufWriter, ErrorKind, StdoutLock, Write};
use std::time::SystemTime;

use serde_json::Value;
use tenantflow::compile::flow::{Delta, Flow};
use tenantflow::model::{Code, Diagnostic};
use tenantflow_report::text::time;

use crate::Refusal;
use crate::diagnostics::Reporter;

pub type Out = BufWriter<StdoutLock<'static>>;

/// Whether anything still reads standard output.
#[derive(PartialEq, Eq)]
pub enum Pipe {
    Open,
    Closed,
}

/// Writes a result and flushes it. A closed pipe is no failure, so `| head` keeps the exit status.
pub fn print(
    reporter: &mut Reporter,
    write: impl FnOnce(&mut Out) -> io::Result<()>,
) -> Result<Pipe, Refusal> {
    let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Ok(()) => Ok(Pipe::Open),
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(Pipe::Closed),
        Err(error) => {
            let message = format!("cannot write to standard output: {error}");
            Err(reporter.refuse(Diagnostic::error(Code::Io, message)))
        }
    }
}

pub fn write_json(out: &mut Out, value: &Value) -> io::Result<()> {
    serde_json::to_writer_pretty(&mut *out, value)?;
    writeln!(out)
}

/// Writes the object `rest` with one more field, the list `key`. Its entries are written as they
/// come, one on each line, because there may be too many to hold in memory.
pub fn write_list(
    out: &mut Out,
    rest: Value,
    key: &str,
    entries: impl Iterator<Item = Value>,
) -> io::Result<()> {
    write!(out, "{{")?;
    for (key, value) in rest.as_object().into_iter().flatten() {
        write!(out, "\"{key}\": {value}, ")?;
    }
    write!(out, "\"{key}\": [")?;
    for (index, entry) in entries.enumerate() {
        write!(out, "{}\n{entry}", if index == 0 { "" } else { "," })?;
    }
    writeln!(out, "\n]}}")
}

/// Writes one line of the protocol of `stream`.
pub fn write_delta(
    out: &mut Out,
    delta: &Delta,
    next: Option<SystemTime>,
    errors: &[String],
) -> io::Result<()> {
    write_strings(out, "{\"add\"", &delta.add)?;
    write_strings(out, ", \"delete\"", &delta.delete)?;
    let meters = Vec::from_iter(BTreeSet::from_iter(delta.add.iter().flat_map(Flow::meters)));
    if !meters.is_empty() {
        write_strings(out, ", \"meters\"", &meters)?;
    }
    next.iter().try_for_each(|&next| write!(out, ", \"next\": \"{}\"", time(next)))?;
    if !errors.is_empty() {
        write_strings(out, ", \"errors\"", errors)?;
    }
    writeln!(out, "}}")
}

/// Writes a field whose value is a list of strings. `key` includes the punctuation before it.
fn write_strings(out: &mut Out, key: &str, values: &[impl Display]) -> io::Result<()> {
    write!(out, "{key}: [")?;
    for (index, value) in values.iter().enumerate() {
        out.write_all(if index == 0 { b"" } else { b", " })?;
        serde_json::to_writer(&mut *out, &format_args!("{value}"))?;
    }
    write!(out, "]")
}
