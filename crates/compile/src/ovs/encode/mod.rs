//! How all that policy can tell about an address is packed into registers: the address's *word*.
//!
//! A selector whose conditions all have a field is one masked match on the word. Any other is a
//! list of classes. An address's word holds only what its own selectors need, so one that no rule
//! tells apart from its surroundings needs no lookup flow.

mod classes;
mod fields;
mod tenants;
mod word;

use foldhash::{HashMap, HashSet};

pub(crate) use classes::{ClassId, Classes};
pub(crate) use fields::ListBits;
pub(crate) use tenants::Tenants;
pub(crate) use word::{Pattern, Space, Word};

use crate::rules::select::{Reach, Selection, SelectorId};
use crate::util::count::{decrement, increment};
use fields::Fields;

/// How a selector in use is recognized.
#[derive(Clone, PartialEq)]
pub(crate) enum Code {
    Fields(Pattern),
    Classes,
}

/// The code of each selector that an active rule matches on.
#[derive(Default)]
pub(crate) struct Codes {
    uses: HashMap<SelectorId, usize>,
    touched: HashSet<SelectorId>,
    fields: Fields,
    /// By selector. A list, because every address reads it for each of its selectors.
    codes: Vec<Option<Code>>,
    /// The selectors in use that match unknown pods.
    every_pod: HashSet<SelectorId>,
    by_class: usize,
}

impl Codes {
    pub fn get(&self, id: SelectorId) -> Option<&Code> {
        self.codes.get(id)?.as_ref()
    }

    /// Where the flags of repeated lists are, if the word has room for them.
    pub fn list_bits(&self) -> Option<&ListBits> {
        self.fields.list_bits.as_ref()
    }

    /// Whether any selector goes by classes.
    pub fn has_classes(&self) -> bool {
        self.by_class > 0
    }

    pub fn acquire(&mut self, id: SelectorId) {
        if increment(&mut self.uses, id) {
            self.touched.insert(id);
        }
    }

    pub fn release(&mut self, id: SelectorId) {
        if decrement(&mut self.uses, &id) {
            self.touched.insert(id);
        }
    }

    /// What the selectors put in the word of an unknown pod.
    pub fn unknown_pod(&self) -> Word {
        if self.every_pod.is_empty() { Word::default() } else { Pattern::POD.value }
    }

    /// Brings the codes up to date, in the bits of `space`. Returns those that changed.
    pub fn settle(&mut self, selection: &Selection, space: &Space) -> Vec<SelectorId> {
        let mut stale = std::mem::take(&mut self.touched);
        for &id in &stale {
            match (self.get(id).is_some(), self.uses.contains_key(&id)) {
                (false, true) => self.fields.demand(id, selection.get(id)),
                (true, false) => self.fields.withdraw(id, selection.get(id)),
                _ => {}
            }
        }
        stale.extend(self.fields.settle(space));
        stale.into_iter().filter(|&id| self.recode(id, selection)).collect()
    }

    fn recode(&mut self, id: SelectorId, selection: &Selection) -> bool {
        let (selector, used) = (selection.get(id), self.uses.contains_key(&id));
        // A subject is matched only where its pod is known to be one, and local.
        let every_pod = selector.conditions.is_empty() && selector.reach == Reach::Cluster;
        if every_pod && used {
            self.every_pod.insert(id);
        } else {
            self.every_pod.remove(&id);
        }
        let code = used.then(|| {
            let pattern =
                if every_pod { Some(Pattern::POD) } else { self.fields.pattern(selector) };
            pattern.map_or(Code::Classes, Code::Fields)
        });
        if self.codes.len() <= id {
            self.codes.resize(id + 1, None);
        }
        let old = std::mem::replace(&mut self.codes[id], code.clone());
        self.by_class += usize::from(code == Some(Code::Classes));
        self.by_class -= usize::from(old == Some(Code::Classes));
        old != code
    }
}
