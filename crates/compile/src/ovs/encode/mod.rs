//! Packs all that policy can tell about an address into registers. That value is the address's
//! *identity*.
//!
//! A lookup flow loads each end's identity, and rules match on identities and never on pods'
//! addresses. So there is a flow for each address and about one for each rule, and none for each
//! pair. An identity has:
//!
//! - four fixed flags, such as "this is a local pod" ([`identity`]);
//! - a tenant id for each way of comparing tenants ([`tenants`]);
//! - a field for each label key that selectors compare, and a flag for each other condition ([`fields`]);
//! - a class, for the selectors whose fields did not fit ([`classes`]).
//!
//! # Why it is right
//!
//! A rule must match an address exactly when the address is a member of the rule's selector.
//!
//! An address's identity is the bitwise OR of the patterns of the selectors that match it. Fields
//! never overlap, and a pod has one value for a key, so those patterns never disagree, and a member
//! matches its selector's pattern. In the other direction, a field holds an id only if some
//! selector that matches the address asks for that value, and zero is no value's id. So an address
//! that matches a pattern meets every condition in it, and is a member.
//!
//! A class stands for one exact set of selectors, and a selector without fields is the list of the
//! classes that contain it. So running out of bits costs flows, and never changes a verdict.
//!
//! An address that no selector matches has the identity zero, or that of an unknown pod inside the
//! pod ranges, and needs no flow of its own. Ids are set and used with no recirculation between, so
//! one atomic update may renumber them all.

mod classes;
mod fields;
mod identity;
mod tenants;

use foldhash::{HashMap, HashSet};

pub(crate) use classes::{ClassId, Classes};
pub(crate) use fields::ListBits;
pub(crate) use identity::{FreeBits, Identity, Pattern};
pub(crate) use tenants::{ChangedTenants, Tenants};

use crate::rules::select::{Reach, Selection, SelectorId};
use crate::util::count::{decrement, increment};
use fields::Fields;

/// How a selector in use is recognized.
#[derive(Debug, Clone, PartialEq)]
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

    /// Where the flags of repeated lists are, if the identity has room for them.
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

    /// What the selectors put in the identity of an unknown pod.
    pub fn unknown_pod(&self) -> Identity {
        if self.every_pod.is_empty() { Identity::default() } else { Pattern::POD.value }
    }

    /// Brings the codes up to date, in the bits of `space`. Returns those that changed.
    pub fn encode(&mut self, selection: &Selection, space: &FreeBits) -> Vec<SelectorId> {
        let _span = tracing::debug_span!("encode_selectors").entered();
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
        let selector = selection.get(id);
        let used = self.uses.contains_key(&id);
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
        tracing::trace!(?selector, ?code, "encoded a selector");
        if self.codes.len() <= id {
            self.codes.resize(id + 1, None);
        }
        let old = std::mem::replace(&mut self.codes[id], code.clone());
        self.by_class += usize::from(code == Some(Code::Classes));
        self.by_class -= usize::from(old == Some(Code::Classes));
        old != code
    }
}
