//! Numbers the *classes*: the sets of addresses that the selectors without fields cannot tell
//! apart. An address is in at most one class, and a class exists only while it has an address. So a
//! selector is exactly the list of the classes that contain it.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use slab::Slab;

use super::Pattern;
use crate::error::Limit;
use crate::rules::owners::Address;
use crate::rules::select::{Selection, SelectorId};
use crate::util::count::unlink;
use crate::util::slots::Slots;

pub(crate) type ClassId = usize;

struct Class {
    selectors: Arc<[SelectorId]>,
    digest: u64,
    members: HashSet<Address>,
}

pub(crate) struct Classes {
    classes: Slab<Class>,
    by_selectors: HashMap<Arc<[SelectorId]>, ClassId>,
    by_selector: HashMap<SelectorId, HashSet<ClassId>>,
    numbers: Slots<ClassId>,
    /// The selectors whose list of classes changed.
    changed: HashSet<SelectorId>,
}

impl Default for Classes {
    fn default() -> Self {
        Self {
            classes: Slab::new(),
            by_selectors: HashMap::default(),
            by_selector: HashMap::default(),
            numbers: Slots::new(Pattern::CLASS_BITS),
            changed: HashSet::default(),
        }
    }
}

impl Classes {
    pub fn pattern(&self, id: ClassId) -> Pattern {
        Pattern::class(self.numbers.id(self.classes[id].digest, id))
    }

    /// One pattern for each class that the selector matches.
    pub fn patterns(&self, selector: SelectorId) -> impl Iterator<Item = Pattern> {
        self.by_selector.get(&selector).into_iter().flatten().map(|&id| self.pattern(id))
    }

    /// How many classes the selector matches.
    pub fn count(&self, selector: SelectorId) -> usize {
        self.by_selector.get(&selector).map_or(0, HashSet::len)
    }

    /// Moves an address to the class of exactly `selectors`. With none, it has no class.
    pub fn reassign(
        &mut self,
        address: &Address,
        old: Option<ClassId>,
        mut selectors: Vec<SelectorId>,
        selection: &Selection,
    ) -> Option<ClassId> {
        selectors.sort_unstable();
        let new = (!selectors.is_empty()).then(|| self.find_or_add(selectors, selection));
        if new != old {
            if let Some(id) = new {
                self.classes[id].members.insert(address.clone());
            }
            if let Some(id) = old {
                self.leave(id, address);
            }
        }
        new
    }

    /// The addresses whose class has a new number, and the selectors whose patterns changed.
    pub fn take_changed(&mut self) -> (Vec<Address>, HashSet<SelectorId>) {
        let mut addresses = Vec::new();
        for id in self.numbers.take_moved().into_iter().collect::<HashSet<_>>() {
            let Some(class) = self.classes.get(id) else { continue };
            addresses.extend(class.members.iter().cloned());
            self.changed.extend(class.selectors.iter());
        }
        (addresses, std::mem::take(&mut self.changed))
    }

    pub fn check(&self) -> Result<(), Limit> {
        let most = Slots::<ClassId>::capacity(Pattern::CLASS_BITS);
        let help = "use fewer distinct selectors";
        Limit::check("classes of addresses", self.classes.len(), most, help)
    }

    fn find_or_add(&mut self, selectors: Vec<SelectorId>, selection: &Selection) -> ClassId {
        if let Some(&id) = self.by_selectors.get(&selectors[..]) {
            return id;
        }
        let id = self.classes.vacant_key();
        let selectors = Arc::<[_]>::from(selectors);
        // A sum, because selector ids and so their order depend on history.
        let digest = selectors.iter().map(|&id| selection.digest(id)).fold(0, u64::wrapping_add);
        for &selector in selectors.iter() {
            self.by_selector.entry(selector).or_default().insert(id);
        }
        self.by_selectors.insert(selectors.clone(), id);
        self.numbers.insert(digest, id);
        self.classes.insert(Class { selectors, digest, members: HashSet::default() })
    }

    fn leave(&mut self, id: ClassId, address: &Address) {
        let members = &mut self.classes[id].members;
        if members.remove(address) && members.is_empty() {
            let Class { selectors, digest, .. } = self.classes.remove(id);
            for selector in selectors.iter() {
                unlink(&mut self.by_selector, selector, &id);
            }
            self.changed.extend(selectors.iter());
            self.by_selectors.remove(&selectors);
            self.numbers.remove(digest, id);
        }
    }
}
