//! This module reads the entries of a mapping, and reports keys that are missing, unknown or
//! repeated. It recognizes a typo for a known key, so that a misspelt field is never silently skipped.

use foldhash::HashSet;

use super::{Field, spelling};
use crate::tree::Value;
use crate::{Code, Diagnostic};

impl<'t> Field<'t> {
    /// A mapping that may have any keys.
    pub fn mapping(self) -> Option<Fields<'t>> {
        self.check_container(Value::Mapping, "a mapping")?;
        // A bit for each key shows at a glance that most mappings repeat none.
        let mut seen = 0u128;
        let may_repeat = self.children().any(|entry| {
            let key = entry.key().as_bytes();
            let ends = [key.first(), key.last()].map(|end| usize::from(*end.unwrap_or(&0)));
            let bit = 1 << ((key.len() * 11 + ends[0] * 5 + ends[1]) % 128);
            let before = seen;
            seen |= bit;
            seen == before
        });
        if may_repeat {
            self.report_repeats();
        }
        Some(self.fields())
    }

    /// The entries, with no checks. Use it where [`mapping`](Self::mapping) has already run.
    pub fn fields(self) -> Fields<'t> {
        Fields { field: self, known: &[] }
    }

    fn report_repeats(self) {
        let mut seen = HashSet::default();
        for entry in self.children().filter(|entry| !seen.insert(entry.key())) {
            let error = Diagnostic::error(Code::DuplicateKey, "this key appears twice");
            let help = (entry.key() == "kind").then_some("is a `---` missing between two objects?");
            entry.report_key(Diagnostic { help: help.map(str::to_owned), ..error });
        }
    }

    /// A mapping in which any key but the `known` is an error.
    pub fn record(self, known: &'static [&'static str]) -> Option<Fields<'t>> {
        self.mapping()?;
        for entry in self.children().filter(|entry| !known.contains(&entry.key())) {
            let error = Diagnostic::error(Code::UnknownField, "unknown field");
            entry.report_key(error.with_help(spelling::advice(entry.key(), known)));
        }
        Some(Fields { field: self, known })
    }

    /// Reports that this entry's key is a typo for `key`.
    pub fn misspells(self, key: &str, new: fn(Code, &'static str) -> Diagnostic) {
        let help = format!("did you mean `{key}`?");
        self.report_key(new(Code::UnknownField, "unknown field").with_help(help));
    }
}

/// The entries of a mapping. As in Kubernetes, a null is the same as no entry.
#[derive(Clone, Copy)]
pub struct Fields<'t> {
    /// The mapping itself.
    pub field: Field<'t>,
    /// The keys allowed, or none if any is.
    known: &'static [&'static str],
}

impl<'t> Fields<'t> {
    /// The entry, even if it is null.
    #[inline]
    pub fn entry(self, key: &str) -> Option<Field<'t>> {
        self.field.child(key)
    }

    /// The entry, unless it is null.
    #[inline]
    pub fn get(self, key: &str) -> Option<Field<'t>> {
        self.entry(key).filter(|entry| !entry.is_null())
    }

    /// Whether the key appears more than once.
    #[inline]
    pub fn repeats(self, key: &str) -> bool {
        self.field.children().filter(|entry| entry.key() == key).nth(1).is_some()
    }

    /// The entries that have `key` or a typo for it, so that a typo loses no Deny rule.
    pub fn meant_as(self, key: &'static str) -> impl Iterator<Item = Field<'t>> {
        self.field.children().filter(move |entry| {
            let is_typo = || match self.known {
                [] => spelling::is_near(entry.key(), key),
                known if known.contains(&entry.key()) => false,
                known => spelling::nearest(entry.key(), known.iter().copied()) == Some(key),
            };
            !entry.is_null() && (entry.key() == key || is_typo())
        })
    }

    /// An entry that must be there, once.
    pub fn require(self, key: &'static str) -> Option<Field<'t>> {
        let entry = self.get(key);
        if entry.is_none() {
            match self.meant_as(key).next() {
                None => self.field.error(Code::MissingField, format!("`{key}` is missing")),
                Some(typo) if self.known.is_empty() => typo.misspells(key, Diagnostic::error),
                Some(_) => {}
            }
        }
        let entry = entry.filter(|_| !self.repeats(key));
        if entry.is_none() {
            self.field.fail();
        }
        entry
    }

    /// Like [`require`](Self::require), but goes on with an entry whose key is misspelt.
    pub fn require_or_misspelt(self, key: &'static str) -> Option<Field<'t>> {
        self.get(key).or_else(|| self.require(key).or_else(|| self.meant_as(key).next()))
    }

    /// The items of the list under `key` that `decode` can read. The list may be absent.
    pub fn each<T>(self, key: &str, decode: impl FnMut(Field<'t>) -> Option<T>) -> Vec<T> {
        self.get(key).map(|list| list.each(decode)).unwrap_or_default()
    }

    /// The entry, unless it is the empty string that Go writes for no value.
    #[inline]
    pub fn filled(self, key: &str) -> Option<Field<'t>> {
        self.get(key).filter(|field| field.peek() != Some(""))
    }

    /// Warns of those `known` fields of `parent` that are here, because they lost their indentation.
    pub fn warn_of_unindented(self, parent: &str, known: &[&str]) {
        for entry in self.field.children().filter(|entry| known.contains(&entry.key())) {
            let warning = Diagnostic::warning(Code::UnknownField, "this field is skipped");
            entry.report_key(warning.with_help(format!("does it belong under `{parent}`?")));
        }
    }

    /// Like [`get`](Self::get), with a warning if a typo for `key` stands in its place.
    #[inline]
    pub fn expect(self, key: &'static str) -> Option<Field<'t>> {
        let entry = self.get(key);
        if entry.is_none() {
            self.meant_as(key).for_each(|typo| typo.misspells(key, Diagnostic::warning));
        }
        entry
    }

    /// The one entry of a record whose keys exclude each other, such as a peer.
    pub fn only(self) -> Option<Field<'t>> {
        let is_known = |entry: &Field<'_>| self.known.contains(&entry.key());
        let mut set = self.field.children().filter(|entry| is_known(entry) && !entry.is_null());
        match (set.next(), set.next()) {
            (Some(only), None) => return Some(only),
            (Some(one), Some(other)) if one.key() != other.key() => {
                other.report_key(excludes(other.key(), one.key()));
            }
            (None, _) if self.field.children().all(|entry| is_known(&entry)) => {
                let message = format!("expected one of {}", spelling::alternatives(self.known));
                self.field.error(Code::MissingField, message);
            }
            _ => self.field.fail(),
        }
        None
    }
}

/// The error for two keys that must not appear together.
pub fn excludes(one: &str, other: &str) -> Diagnostic {
    Diagnostic::error(Code::ExclusiveFields, format!("`{one}` cannot stand beside `{other}`"))
}
