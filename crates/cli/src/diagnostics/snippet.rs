//! A diagnostic as miette draws it.

use std::fmt::{self, Display};

use miette::{
    LabeledSpan, MietteError, MietteSpanContents, Severity, SourceCode, SourceSpan, SpanContents,
};
use tenantflow::model::Diagnostic;

use super::source::Window;
use crate::output::Escaped;

pub struct Snippet<'a> {
    diagnostic: &'a Diagnostic,
    window: Option<Window>,
}

impl<'a> Snippet<'a> {
    pub fn new(diagnostic: &'a Diagnostic, window: Option<Window>) -> Self {
        Self { diagnostic, window }
    }
}

impl Display for Snippet<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut headline = self.diagnostic.clone();
        headline.help = None;
        headline.position.take_if(|_| self.window.is_some());
        Escaped(headline).fmt(f)
    }
}

impl fmt::Debug for Snippet<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self.diagnostic, f)
    }
}

impl std::error::Error for Snippet<'_> {}

impl miette::Diagnostic for Snippet<'_> {
    fn code(&self) -> Option<Box<dyn Display + '_>> {
        Some(Box::new(format!("{}[{}]", super::severity(self.diagnostic), self.diagnostic.code)))
    }

    fn severity(&self) -> Option<Severity> {
        Some(if self.diagnostic.is_error() { Severity::Error } else { Severity::Warning })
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
