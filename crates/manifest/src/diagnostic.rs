//! A [`Diagnostic`] is an error or a warning about the input. It has a stable code, and names the
//! object, the field and the place at fault as far as those are known.

use std::fmt;
use std::sync::Arc;

use crate::{Code, ObjectKey};

/// A place in an input file.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    /// The file's name, as the user gave it.
    pub file: Arc<str>,
    /// The line, from 1.
    pub line: u32,
    /// The column in characters, from 1.
    pub column: u32,
}

impl Position {
    /// A place in the file of this name.
    pub fn new(file: impl Into<Arc<str>>, line: u32, column: u32) -> Self {
        Self { file: file.into(), line, column }
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", self.file, self.line, self.column)
    }
}

/// Where an object or rule was read, if it was read from a file.
///
/// All sources are equal, so that two objects are equal when they say the same.
#[derive(Debug, Clone, Default)]
pub struct Source(pub Option<Position>);

impl PartialEq for Source {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Source {}

impl std::hash::Hash for Source {
    fn hash<H: std::hash::Hasher>(&self, _: &mut H) {}
}

/// How much a diagnostic matters.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    /// The input has one reading, but may not be what was meant.
    Warning,
    /// The policy is valid, but a lint holds something against it.
    Finding,
    /// Part of the input cannot be understood, and fails closed.
    Error,
}

/// One finding about the input.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Diagnostic {
    /// How much it matters.
    pub severity: Severity,
    /// The kind of finding, such as `unknown-field`.
    pub code: Code,
    /// The cause.
    pub message: String,
    /// What to do about it.
    pub help: Option<String>,
    /// The object at fault.
    pub object: Option<ObjectKey>,
    /// The field at fault, such as `spec.ingress[0].from`.
    pub field: Option<String>,
    /// The place in the input.
    pub position: Option<Position>,
}

impl Diagnostic {
    /// An error.
    pub fn error(code: Code, message: impl Into<String>) -> Self {
        let (severity, message) = (Severity::Error, message.into());
        Self { severity, code, message, help: None, object: None, field: None, position: None }
    }

    /// A warning.
    pub fn warning(code: Code, message: impl Into<String>) -> Self {
        Self { severity: Severity::Warning, ..Self::error(code, message) }
    }

    /// Names the object at fault and its place.
    #[must_use]
    pub fn about(self, object: ObjectKey, source: &Source) -> Self {
        Self { object: Some(object), position: source.0.clone(), ..self }
    }

    /// Names the field at fault.
    pub fn in_field(self, field: impl Into<String>) -> Self {
        Self { field: Some(field.into()), ..self }
    }

    /// Adds what to do.
    #[must_use]
    pub fn with_help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }

    /// Whether this is an error.
    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(position) = &self.position {
            write!(f, "{position}: ")?;
        }
        if let Some(object) = &self.object {
            write!(f, "{object}: ")?;
        }
        if let Some(field) = &self.field {
            write!(f, "{field}: ")?;
        }
        f.write_str(&self.message)?;
        self.help.iter().try_for_each(|help| write!(f, " ({help})"))
    }
}

impl std::error::Error for Diagnostic {}
