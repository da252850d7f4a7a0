//! A [`Field`] is one value of a manifest that is being decoded. It knows its path and its place, so
//! it can report its own faults.
//!
//! A method that returns `None` has recorded an error. Decoders go on after one, to find them all,
//! and ask [`Field::contain`] whether the part that they built can be trusted.

use std::cell::{Cell, RefCell};
use std::fmt::Write;
use std::iter;

use super::spelling::quote;
use crate::limits::CappedDiagnostics;
use crate::tree::{Id, Node, Tree, Value};
use crate::{Code, DEFAULT_NAMESPACE, Diagnostic, Input, ObjectKey, Source};

/// The state of decoding one manifest.
pub struct Context<'t> {
    tree: &'t Tree<'t>,
    root: Id,
    input: Option<&'t Input<'t>>,
    diagnostics: RefCell<CappedDiagnostics>,
    faulty: Cell<bool>,
}

impl<'t> Context<'t> {
    /// Starts on the manifest at `root`. Without an `input`, diagnostics have no position.
    pub fn new(tree: &'t Tree<'t>, root: Id, input: Option<&'t Input<'t>>) -> Self {
        Self { tree, root, input, diagnostics: RefCell::default(), faulty: Cell::new(false) }
    }

    /// The manifest as a whole.
    pub fn root(&self) -> Field<'_> {
        Field { context: self, id: self.root }
    }

    /// Takes the diagnostics, in the order of the text.
    pub fn finish(&self) -> Vec<Diagnostic> {
        let mut diagnostics = self.diagnostics.take().list;
        diagnostics.sort_by(|left, right| left.position.cmp(&right.position));
        diagnostics
    }
}

/// One value of a manifest.
#[derive(Clone, Copy)]
pub struct Field<'t> {
    context: &'t Context<'t>,
    id: Id,
}

impl<'t> Field<'t> {
    /// Its index in the tree.
    pub fn id(self) -> Id {
        self.id
    }

    /// Its node in the tree.
    #[inline]
    pub fn node(self) -> &'t Node<'t> {
        self.context.tree.node(self.id)
    }

    /// Its key, which is empty outside a mapping.
    #[inline]
    pub fn key(self) -> &'t str {
        &self.node().key
    }

    /// Whether this is null.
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

    /// The namespace of an object that gives none.
    pub fn default_namespace(self) -> &'t str {
        self.context.input.map_or(DEFAULT_NAMESPACE, |input| input.default_namespace)
    }

    /// Whether `text` holds a stand-in for bytes that were not text.
    #[inline]
    pub fn is_damaged(self, text: &str) -> bool {
        self.context.input.is_some_and(|input| input.damaged) && text.contains('\u{fffd}')
    }

    /// The items of a list or the entries of a mapping. A scalar has none. Reports nothing.
    #[inline]
    pub fn children(self) -> impl Iterator<Item = Self> + Clone {
        self.context.tree.children(self.id).map(move |id| Self { id, ..self })
    }

    /// The entry of a mapping with this key, even if it is null. Reports nothing.
    #[inline]
    pub fn child(self, key: &str) -> Option<Self> {
        self.children().find(|entry| entry.key() == key)
    }

    /// The place of its key, or in a list that of the value.
    #[inline]
    pub fn source(self) -> Source {
        Source(self.context.input.and_then(|input| input.position(self.node().key_offset)))
    }

    /// The way from the root to this value, such as `spec.ingress[0].from`.
    pub fn path(self) -> String {
        let Context { tree, root, .. } = *self.context;
        let upwards = iter::successors(Some(self.id), |&id| tree.node(id).parent);
        let steps: Vec<Id> = upwards.take_while(|&id| id != root).collect();
        let mut path = String::new();
        for node in steps.into_iter().rev().map(|id| tree.node(id)) {
            let in_list = node.parent.is_some_and(|id| tree.node(id).value == Value::List);
            let is_simple = (1..64).contains(&node.key.len())
                && node.key.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
            let _ = match (in_list, is_simple) {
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
        let node = self.node();
        let at_key = matches!(node.value, Value::Null | Value::List | Value::Mapping);
        self.report_at(if at_key { node.key_offset } else { node.offset }, diagnostic);
    }

    /// Reports at the key.
    pub fn report_key(self, diagnostic: Diagnostic) {
        self.report_at(self.node().key_offset, diagnostic);
    }

    /// Reports a fault of this field at a byte offset into the input.
    pub fn report_at(self, offset: usize, diagnostic: Diagnostic) {
        if diagnostic.is_error() {
            self.fail();
        }
        let position = self.context.input.and_then(|input| input.position(offset));
        let field = Some(self.path()).filter(|path| !path.is_empty());
        let located = Diagnostic { position, field, ..diagnostic };
        self.context.diagnostics.borrow_mut().extend([located]);
    }

    /// [Reports](Self::report) an error.
    pub fn error(self, code: Code, message: impl Into<String>) {
        self.report(Diagnostic::error(code, message));
    }

    /// [Reports](Self::report) a warning.
    pub fn warn(self, code: Code, message: impl Into<String>) {
        self.report(Diagnostic::warning(code, message));
    }

    /// Reports a value of the right type that cannot be used.
    pub fn invalid<T>(self, message: impl ToString) -> Option<T> {
        self.error(Code::InvalidValue, message.to_string());
        None
    }

    /// Reports a field that its record lists but no reader takes, so that it fails closed.
    pub fn unsupported<T>(self) -> Option<T> {
        self.error(Code::UnknownField, "this field is not supported");
        None
    }

    /// The value, or `None` after reporting the error as [`invalid`](Self::invalid).
    pub fn ok<T>(self, result: Result<T, impl ToString>) -> Option<T> {
        result.map_or_else(|error| self.invalid(error), Some)
    }

    /// Reports that this is not the `expected` type of value, such as "a list".
    pub fn mistyped<T>(self, expected: &str) -> Option<T> {
        let found = match &self.node().value {
            Value::Null => "nothing".to_owned(),
            Value::Text(text) => format!("the string {}", quote(text)),
            Value::Plain(text) => quote(text),
            Value::Parsed(text) => text.to_string(),
            Value::Tagged => "a value with an unknown tag".to_owned(),
            Value::List => "a list".to_owned(),
            Value::Mapping => "a mapping".to_owned(),
        };
        self.error(Code::WrongType, format!("expected {expected}, found {found}"));
        None
    }

    /// Names the object at fault in every diagnostic so far.
    pub fn attribute(self, key: impl Fn() -> ObjectKey) {
        for diagnostic in &mut self.context.diagnostics.borrow_mut().list {
            diagnostic.object = Some(key());
        }
    }

    /// Records an error that is reported elsewhere.
    pub fn fail(self) {
        self.context.faulty.set(true);
    }

    /// Whether there has been an error outside [`contain`](Self::contain).
    #[inline]
    pub fn is_faulty(self) -> bool {
        self.context.faulty.get()
    }

    /// Runs `decode` and says whether it met an error. The error is still reported, but it does not
    /// make the rest of the manifest [faulty](Self::is_faulty), so one bad rule can fail closed alone.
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

    /// The items, if this is a list. A truncated list counts as an error.
    pub fn list(self) -> Option<impl Iterator<Item = Self> + Clone> {
        self.check_container(Value::List, "a list").map(|()| self.children())
    }

    /// Checks that this is a list or a mapping, as `expected`. A truncated one can still be read, but
    /// counts as an error.
    pub(super) fn check_container(self, expected: Value<'_>, name: &str) -> Option<()> {
        if self.node().truncated {
            self.fail();
        }
        if self.node().value == expected { Some(()) } else { self.mistyped(name) }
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
