//! The `spec` of a manifest. A kind's reader must produce an object that fails closed even when the
//! `spec` is missing or is no mapping, so [`Spec`] then acts like one with no entries.

use super::{Field, Fields};

/// A mapping that may be missing.
#[derive(Clone, Copy)]
pub struct Spec<'t>(pub Option<Fields<'t>>);

impl<'t> Spec<'t> {
    /// Finds the `spec` of a manifest, even under a misspelt key. Any field but the `known` is an error.
    pub fn read(manifest: Fields<'t>, known: &'static [&'static str]) -> Self {
        let spec = manifest.require_or_misspelt("spec");
        manifest.warn_of_unindented("spec", known);
        Self(spec.and_then(|spec| spec.record(known)))
    }

    /// See [`Fields::get`].
    pub fn get(self, key: &str) -> Option<Field<'t>> {
        self.0?.get(key)
    }

    /// See [`Fields::require`].
    pub fn require(self, key: &'static str) -> Option<Field<'t>> {
        self.0?.require(key)
    }

    /// See [`Fields::each`].
    pub fn each<T>(self, key: &str, decode: impl FnMut(Field<'t>) -> Option<T>) -> Vec<T> {
        self.0.map(|fields| fields.each(key, decode)).unwrap_or_default()
    }

    /// See [`Fields::repeats`].
    pub fn repeats(self, key: &str) -> bool {
        self.0.is_some_and(|fields| fields.repeats(key))
    }
}
