//! The [`Reporter`] writes diagnostics to standard error and counts them. Every diagnostic is
//! shown, and the first ones of a batch come with a snippet of their file. A failure to write is
//! ignored, because there is nowhere left to report it.

mod compiler;
mod json;
mod snippet;
mod source;

use std::collections::HashMap;
use std::fmt::Display;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::{env, fs};

use miette::{GraphicalReportHandler, GraphicalTheme};
use serde_json::{Value, json};
use tenantflow::model::{Code, Diagnostic, Position, Severity};
use tenantflow_report::json::{object_json, position_json};
use tenantflow_report::text::{Escaped, count};

use crate::Refusal;
pub use compiler::{expiry, failure, unreported};
pub use json::{json_cause, json_position};
use snippet::{Snippet, severity};
use source::{Source, Window};

/// How many errors of one batch get a snippet, and how many warnings. The rest get a line each.
const SNIPPETS: usize = 20;

pub struct Reporter {
    handler: GraphicalReportHandler,
    /// By name. `None` for a file that cannot be read again.
    sources: HashMap<String, Option<Source>>,
    /// How many errors have been reported.
    pub errors: usize,
    /// How many warnings have been reported.
    pub warnings: usize,
    findings: usize,
    /// A copy of each diagnostic is kept here while this is `Some`.
    pub record: Option<Vec<Diagnostic>>,
}

impl Reporter {
    pub fn new() -> Self {
        let plain = env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
        let theme = match io::stderr().is_terminal() {
            true if plain => GraphicalTheme::unicode_nocolor(),
            true => GraphicalTheme::unicode(),
            false => GraphicalTheme::none(),
        };
        let handler = GraphicalReportHandler::new_themed(theme).with_wrap_lines(false);
        Self { handler, sources: HashMap::new(), errors: 0, warnings: 0, findings: 0, record: None }
    }

    /// Keeps the part of `name` that starts at line `first_line`, for snippets.
    pub fn remember(&mut self, name: &str, first_line: u32, bytes: Vec<u8>) {
        self.sources.insert(name.to_owned(), Some(Source::new(first_line, bytes)));
    }

    pub fn report(&mut self, diagnostics: impl IntoIterator<Item = Diagnostic>) {
        let mut out = BufWriter::new(io::stderr().lock());
        let Self { errors, warnings, findings, .. } = *self;
        for found in diagnostics {
            let (total, before) = match found.severity {
                Severity::Error => (&mut self.errors, errors),
                Severity::Finding => (&mut self.findings, findings),
                Severity::Warning => (&mut self.warnings, warnings),
            };
            *total += 1;
            let _ = match (*total - before <= SNIPPETS).then(|| self.draw(&found)).flatten() {
                Some(drawing) => writeln!(out, "{}\n", drawing.trim_end()),
                None => writeln!(out, "{}[{}]: {}", severity(&found), found.code, Escaped(&found)),
            };
            if let Some(record) = &mut self.record {
                record.push(found);
            }
        }
    }

    /// Reports `diagnostics`, and refuses if one is an error that is not `contained`.
    pub fn admit(&mut self, diagnostics: Vec<Diagnostic>, contained: bool) -> Result<(), Refusal> {
        let refused = !contained && diagnostics.iter().any(Diagnostic::is_error);
        self.report(diagnostics);
        if refused { Err(Refusal::Input) } else { Ok(()) }
    }

    /// Reports bad input.
    pub fn refuse(&mut self, error: Diagnostic) -> Refusal {
        self.refuse_all([error])
    }

    pub fn refuse_all(&mut self, errors: impl IntoIterator<Item = Diagnostic>) -> Refusal {
        self.report(errors);
        Refusal::Input
    }

    /// Reports bad usage that needs no help text.
    pub fn usage(&mut self, message: impl Into<String>) -> Refusal {
        self.refuse(Diagnostic::error(Code::Usage, message))
    }

    /// Reports a failure of the backend.
    pub fn fail(&mut self, error: Diagnostic) -> Refusal {
        self.report([error]);
        Refusal::Backend
    }

    /// Writes one line of progress.
    pub fn note(&self, line: impl Display) {
        let _ = io::stderr().write_all(format!("{}\n", Escaped(line)).as_bytes());
    }

    /// Counts the diagnostics, so that an error is not lost among warnings.
    pub fn summarize(&self) {
        if self.errors + self.warnings > 1 {
            let (errors, warnings) = (count(self.errors, "error"), count(self.warnings, "warning"));
            self.note(format_args!("{errors}, {warnings}"));
        }
    }

    fn draw(&mut self, diagnostic: &Diagnostic) -> Option<String> {
        let window = diagnostic.position.as_ref().and_then(|position| self.window(position));
        let mut drawing = String::new();
        self.handler.render_report(&mut drawing, &Snippet { diagnostic, window }).ok()?;
        Some(drawing)
    }

    fn window(&mut self, position: &Position) -> Option<Window> {
        let name = &*position.file;
        let source = self.sources.entry(name.to_owned()).or_insert_with(|| {
            let is_regular = fs::metadata(name).is_ok_and(|metadata| metadata.is_file());
            Some(Source::new(1, is_regular.then(|| fs::read(name))?.ok()?))
        });
        source.as_mut()?.window(position)
    }
}

pub fn json(found: &Diagnostic) -> Value {
    json!({
        "severity": severity(found),
        "code": found.code.as_str(),
        "message": found.message,
        "help": found.help,
        "object": found.object.as_ref().map(object_json),
        "field": found.field,
        "position": found.position.as_ref().map(position_json),
    })
}
