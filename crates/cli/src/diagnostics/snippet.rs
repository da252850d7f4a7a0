//! This module presents a diagnostic to miette, which draws it with its line of source. All text
//! that comes from the input is escaped first.

use std::fmt::{self, Display};

use miette::Severity::{Error, Warning};
use miette::{LabeledSpan, MietteError, MietteSpanContents, SourceCode, SourceSpan, SpanContents};
use tenantflow::model::{Diagnostic, Severity};
use tenantflow_report::text::Escaped;

use super::source::Window;

pub fn severity(diagnostic: &Diagnostic) -> &'static str {
    match diagnostic.severity {
        Severity::Error => "error",
        Severity::Finding => "finding",
        Severity::Warning => "warning",
    }
}

#[derive(Debug)]
pub struct Snippet<'a> {
    pub diagnostic: &'a Diagnostic,
    pub window: Option<Window>,
}

impl Display for Snippet<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut headline = self.diagnostic.clone();
        headline.help = None;
        headline.position.take_if(|_| self.window.is_some());
        Escaped(headline).fmt(f)
    }
}

impl std::error::Error for Snippet<'_> {}

impl miette::Diagnostic for Snippet<'_> {
    fn code(&self) -> Option<Box<dyn Display + '_>> {
        Some(Box::new(format!("{}[{}]", severity(self.diagnostic), self.diagnostic.code)))
    }

    fn severity(&self) -> Option<miette::Severity> {
        Some(if self.diagnostic.is_error() { Error } else { Warning })
    }

    fn help(&self) -> Option<Box<dyn Display + '_>> {
        Some(Box::new(Escaped(self.diagnostic.help.as_ref()?)))
    }

    fn source_code(&self) -> Option<&dyn SourceCode> {
        Some(self.window.as_ref()?)
    }

    fn labels(&self) -> Option<Box<dyn Iterator<Item = LabeledSpan> + '_>> {
        let word = self.window.as_ref()?.word.clone();
        Some(Box::new([LabeledSpan::underline(word)].into_iter()))
    }
}

/// Whatever is asked for, the answer is the window, under the line and column of the whole file.
impl SourceCode for Window {
    fn read_span<'a>(
        &'a self,
        _: &SourceSpan,
        _: usize,
        _: usize,
    ) -> Result<Box<dyn SpanContents<'a> + 'a>, MietteError> {
        let from_zero = |number: u32| number.saturating_sub(1) as usize;
        Ok(Box::new(MietteSpanContents::new_named(
            Escaped(&self.position.file).to_string(),
            self.text.as_bytes(),
            (0..self.text.len()).into(),
            from_zero(self.position.line),
            from_zero(self.position.column),
            1,
        )))
    }
}
