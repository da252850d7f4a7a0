//! A value being decoded, which can report its own faults.
//!
//! A method that returns `None` has recorded an error. Decoders go on after one, to find them all,
//! and ask [`Field::contain`] whether the part that they built can be trusted.

use std::cell::{Cell, RefCell};
use std::fmt::Write;
use std::iter;

use super::spelling::quote;
use crate::read::input::Input;
use crate::read::limits::Findings;
use crate::read::tree::{Id, Node, Tree, Value};
use crate::{Diagnostic, ObjectKey, Source};

/// The state of decoding one manifest.
pub(in crate::read) struct Context<'t> {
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
pub(in crate::read) struct Field<'t> {
    context: &'t Context<'t>,
    id: Id,
}

impl<'t> Field<'t> {
    pub fn id(self) -> Id {
        self.id
    }

    pub(super) fn node(self) -> &'t Node<'t> {
        self.context.tree.node(self.id)
    }

    pub(super) fn key(self) -> &'t str {
        &self.node().key
    }

    pub(super) fn is_null(self) -> bool {
        matches!(self.node().value, Value::Null)
    }

    /// The text, if this is a string. Reports nothing.
    pub(super) fn peek(self) -> Option<&'t str> {
        self.context.tree.text(self.id)
    }

    /// Whether `text` holds a stand-in for bytes that were not text.
    pub(super) fn is_damaged(self, text: &str) -> bool {
        self.context.input.is_some_and(|input| input.damaged) && text.contains('\u{fffd}')
    }

    pub(super) fn children(self) -> impl Iterator<Item = Self> + Clone {
        self.context.tree.children(self.id).map(move |id| Self { id, ..self })
    }

    pub(super) fn source(self) -> Source {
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
    pub(super) fn report(self, diagnostic: Diagnostic) {
        match self.node().value {
            Value::Null | Value::List | Value::Mapping => self.report_key(diagnostic),
            _ => self.report_at(self.node().offset, diagnostic),
        }
    }

    pub(super) fn report_key(self, diagnostic: Diagnostic) {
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

    pub(super) fn warn(self, code: &'static str, message: impl Into<String>) {
        self.report(Diagnostic::warning(code, message));
    }

    /// Reports a value of the right type that cannot be used.
    pub(super) fn invalid<T>(self, message: impl ToString) -> Option<T> {
        self.error("invalid-value", message.to_string());
        None
    }

    pub(super) fn mistyped<T>(self, expected: &str) -> Option<T> {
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
    pub(super) fn attribute(self, key: impl Fn() -> ObjectKey) {
        for diagnostic in &mut self.context.findings.borrow_mut().list {
            diagnostic.object = Some(key());
        }
    }

    /// Records an error that is reported elsewhere.
    pub(super) fn fail(self) {
        self.context.faulty.set(true);
    }

    /// Whether there has been an error that nothing contained.
    pub(super) fn is_faulty(self) -> bool {
        self.context.faulty.get()
    }

    /// Runs `decode` and says whether it met an error, which then counts for nothing outside.
    pub(super) fn contain<T>(self, decode: impl FnOnce(Self) -> T) -> (T, bool) {
        let outside = self.context.faulty.replace(false);
        let value = decode(self);
        (value, self.context.faulty.replace(outside))
    }

    /// The result of `decode`, if it met no error.
    pub(super) fn whole<T>(self, decode: impl FnOnce(Self) -> Option<T>) -> Option<T> {
        let (value, faulty) = self.contain(decode);
        if faulty {
            self.fail();
        }
        value.filter(|_| !faulty)
    }

    pub(super) fn list(self) -> Option<impl Iterator<Item = Self> + Clone> {
        if !matches!(self.node().value, Value::List) {
            return self.mistyped("a list");
        }
        if self.node().cut {
            self.fail();
        }
        Some(self.children())
    }

    /// Those items of a list that `decode` can read, with no spare capacity.
    pub(super) fn each<T>(self, decode: impl FnMut(Self) -> Option<T>) -> Vec<T> {
        let Some(items) = self.list() else { return Vec::new() };
        let mut decoded = Vec::with_capacity(items.clone().count());
        decoded.extend(items.filter_map(decode));
        decoded.shrink_to_fit();
        decoded
    }
}
