//! A value being decoded, which can report its own faults.
//!
//! A method that returns `None` has recorded an error. Decoders go on after one, to find them all,
//! and ask [`Field::contain`] whether the part that they built can be trusted.

use std::cell::{Cell, RefCell};
use std::fmt::Write;
use std::iter;

use super::spelling::quote;
use crate::Input;
use crate::limits::Findings;
use crate::tree::{Id, Node, Tree, Value};
use crate::{Diagnostic, ObjectKey, Source};

/// The state of decoding one manifest.
pub struct Context<'t> {
    tree: &'t Tree<'t>,
    root: Id,
    input: Option<&'t Input<'t>>,
    findings: RefCell<Findings>,
    faulty: Cell<bool>,
}

impl<'t> Context<'t> {
    pub fn new(tree: &'t Tree<'t>, root: Id, input: Option<&'t Input<'t>>) -> Self {
        Self { tree, root, input, findings: RefCell::default(), faulty: Cell::new(false) }
    }

    pub fn root(&self) -> Field<'_> {
        Field { context: self, id: self.root }
    }

    /// Takes the diagnostics, in the order of the text.
    pub fn finish(&self) -> Vec<Diagnostic> {
        let mut diagnostics = self.findings.take().list;
        diagnostics.sort_by(|a, b| a.position.cmp(&b.position));
        diagnostics
    }
}

#[derive(Clone, Copy)]
pub struct Field<'t> {
    context: &'t Context<'t>,
    id: Id,
}

impl<'t> Field<'t> {
    pub fn id(self) -> Id {
        self.id
    }

    #[inline]
    pub fn node(self) -> &'t Node<'t> {
        self.context.tree.node(self.id)
    }

    #[inline]
    pub fn key(self) -> &'t str {
        &self.node().key
    }

    #[inline]
    pub fn is_null(self) -> bool {
        matches!(self.node().value, Value::Null)
    }

    /// Whether this is a list.
    pub fn is_list(self) -> bool {
        matches!(self.node().value, Value::List)
    }

    /// Whether this is a mapping.
    #[inline]
    pub fn is_mapping(self) -> bool {
        matches!(self.node().value, Value::Mapping)
    }

    /// The text, if this is a string. Reports nothing.
    #[inline]
    pub fn peek(self) -> Option<&'t str> {
        self.context.tree.text(self.id)
    }

    /// Whether `text` holds a stand-in for bytes that were not text.
    #[inline]
    pub fn is_damaged(self, text: &str) -> bool {
        self.context.input.is_some_and(|input| input.damaged) && text.contains('\u{fffd}')
    }

    #[inline]
    pub fn children(self) -> impl Iterator<Item = Self> + Clone {
        self.context.tree.children(self.id).map(move |id| Self { id, ..self })
    }

    /// The entry of a mapping with this key, even if it is null. Reports nothing.
    #[inline]
    pub fn child(self, key: &str) -> Option<Self> {
        self.children().find(|entry| entry.key() == key)
    }

    #[inline]
    pub fn source(self) -> Source {
        Source(self.context.input.map(|input| input.position(self.node().key_offset)))
    }

    fn path(self) -> String {
        let Context { tree, root, .. } = *self.context;
        let upwards = iter::successors(Some(self.id), |&id| tree.node(id).parent);
        let steps: Vec<Id> = upwards.take_while(|&id| id != root).collect();
        let mut path = String::new();
        for node in steps.into_iter().rev().map(|id| tree.node(id)) {
            let in_list = node.parent.is_some_and(|id| matches!(tree.node(id).value, Value::List));
            let is_word = (1..64).contains(&node.key.len())
                && node.key.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
            let _ = match (in_list, is_word) {
                (true, _) => write!(path, "[{}]", node.index),
                (_, false) => write!(path, "[{}]", quote(&node.key)),
                _ if path.is_empty() => write!(path, "{}", node.key),
                _ => write!(path, ".{}", node.key),
            };
        }
        path
    }

    /// Reports at the value if that is a scalar, else at its key.
    pub fn report(self, diagnostic: Diagnostic) {
        match self.node().value {
            Value::Null | Value::List | Value::Mapping => self.report_key(diagnostic),
            _ => self.report_at(self.node().offset, diagnostic),
        }
    }

    pub fn report_key(self, diagnostic: Diagnostic) {
        self.report_at(self.node().key_offset, diagnostic);
    }

    fn report_at(self, offset: usize, diagnostic: Diagnostic) {
        if diagnostic.is_error() {
            self.fail();
        }
        let position = self.context.input.map(|input| input.position(offset));
        let field = Some(self.path()).filter(|path| !path.is_empty());
        self.context.findings.borrow_mut().push(Diagnostic { position, field, ..diagnostic });
    }

    pub fn error(self, code: &'static str, message: impl Into<String>) {
        self.report(Diagnostic::error(code, message));
    }

    pub fn warn(self, code: &'static str, message: impl Into<String>) {
        self.report(Diagnostic::warning(code, message));
    }

    /// Reports a value of the right type that cannot be used.
    pub fn invalid<T>(self, message: impl ToString) -> Option<T> {
        self.error("invalid-value", message.to_string());
        None
    }

    /// The value, or `None` after reporting the error as [`invalid`](Self::invalid).
    pub fn ok<T>(self, result: Result<T, impl ToString>) -> Option<T> {
        result.map_or_else(|error| self.invalid(error), Some)
    }

    pub fn mistyped<T>(self, expected: &str) -> Option<T> {
        let found = match &self.node().value {
            Value::Null => "nothing".to_owned(),
            Value::Text(text) => format!("the string {}", quote(text)),
            Value::Plain(text) => quote(text),
            Value::Parsed(text) => text.clone(),
            Value::Tagged => "a value with an unknown tag".to_owned(),
            Value::List => "a list".to_owned(),
            Value::Mapping => "a mapping".to_owned(),
        };
        self.error("wrong-type", format!("expected {expected}, found {found}"));
        None
    }

    /// Names the object in all that has been reported.
    pub fn attribute(self, key: impl Fn() -> ObjectKey) {
        for diagnostic in &mut self.context.findings.borrow_mut().list {
            diagnostic.object = Some(key());
        }
    }

    /// Records an error that is reported elsewhere.
    pub fn fail(self) {
        self.context.faulty.set(true);
    }

    /// Whether there has been an error that nothing contained.
    #[inline]
    pub fn is_faulty(self) -> bool {
        self.context.faulty.get()
    }

    /// Runs `decode` and says whether it met an error, which then counts for nothing outside.
    pub fn contain<T>(self, decode: impl FnOnce(Self) -> T) -> (T, bool) {
        let outside = self.context.faulty.replace(false);
        let value = decode(self);
        (value, self.context.faulty.replace(outside))
    }

    /// The result of `decode`, if it met no error.
    pub fn whole<T>(self, decode: impl FnOnce(Self) -> Option<T>) -> Option<T> {
        let (value, faulty) = self.contain(decode);
        if faulty {
            self.fail();
        }
        value.filter(|_| !faulty)
    }

    pub fn list(self) -> Option<impl Iterator<Item = Self> + Clone> {
        if !self.is_list() {
            return self.mistyped("a list");
        }
        if self.node().cut {
            self.fail();
        }
        Some(self.children())
    }

    /// Those items of a list that `decode` can read, with no spare capacity.
    pub fn each<T>(self, decode: impl FnMut(Self) -> Option<T>) -> Vec<T> {
        let Some(items) = self.list() else { return Vec::new() };
        let mut decoded = Vec::with_capacity(items.clone().count());
        decoded.extend(items.filter_map(decode));
        decoded.shrink_to_fit();
        decoded
    }
}
