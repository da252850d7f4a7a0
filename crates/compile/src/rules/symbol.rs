//! Interned strings, so that labels compare and hash by pointer. A symbol's order and digest depend
//! on its text alone, so nothing that is derived from them depends on history.

use std::borrow::Borrow;
use std::cmp::Ordering;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use foldhash::HashSet;

use crate::util::digest::Digest;

#[derive(Debug)]
struct Text {
    digest: u64,
    text: Box<str>,
}

/// A string of one [`Symbols`] table. Its order depends on its text alone, but is not alphabetical.
#[derive(Debug, Clone)]
pub(crate) struct Symbol(Arc<Text>);

impl Symbol {
    pub fn as_str(&self) -> &str {
        &self.0.text
    }

    pub fn digest(&self) -> u64 {
        self.0.digest
    }
}

impl PartialEq for Symbol {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Symbol {}

impl Hash for Symbol {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}

impl Ord for Symbol {
    fn cmp(&self, other: &Self) -> Ordering {
        if self == other {
            return Ordering::Equal;
        }
        self.digest().cmp(&other.digest()).then_with(|| self.as_str().cmp(other.as_str()))
    }
}

impl PartialOrd for Symbol {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

#[derive(PartialEq, Eq)]
struct ByText(Symbol);

impl Borrow<str> for ByText {
    fn borrow(&self) -> &str {
        self.0.as_str()
    }
}

impl Hash for ByText {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.as_str().hash(state);
    }
}

/// The table. It forgets unused symbols whenever it has doubled.
#[derive(Default)]
pub(crate) struct Symbols {
    known: HashSet<ByText>,
    sweep_at: usize,
}

impl Symbols {
    pub fn intern(&mut self, text: &str) -> Symbol {
        if let Some(known) = self.known.get(text) {
            return known.0.clone();
        }
        if self.known.len() >= self.sweep_at {
            self.known.retain(|known| Arc::strong_count(&known.0.0) > 1);
            self.sweep_at = 64 + 2 * self.known.len();
        }
        let digest = Digest::of(text);
        let symbol = Symbol(Arc::new(Text { digest, text: text.into() }));
        self.known.insert(ByText(symbol.clone()));
        symbol
    }

    /// Interns each text, and returns the symbols as a sorted set.
    pub fn set<'a>(&mut self, texts: impl IntoIterator<Item = &'a String>) -> Box<[Symbol]> {
        let mut symbols: Vec<_> = texts.into_iter().map(|text| self.intern(text)).collect();
        symbols.sort();
        symbols.dedup();
        symbols.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unused_symbols_are_forgotten_and_used_ones_kept() {
        let mut symbols = Symbols::default();
        let kept = symbols.intern("kept");
        for number in 0..10_000 {
            symbols.intern(&number.to_string());
        }
        assert!(symbols.known.len() < 100);
        assert_eq!(symbols.intern("kept"), kept);
    }
}
