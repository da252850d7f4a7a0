//! Keeps track of which pods and addresses each selector matches. A change of one pod or one
//! selector is answered through indexes, so it does not test every pod against every selector.

mod condition;
mod inventory;
mod listed;
mod selection;

use std::net::IpAddr;

pub(crate) use condition::{Condition, Conditions, Key, LabelSet, NamespaceLabels};
pub(crate) use inventory::{Inventory, PodId, PodState};
pub use listed::DomainRules;
pub(crate) use listed::{Listed, listings};
pub(crate) use selection::{Rank, Reach, Selection, Selector, SelectorId};

/// The indexes that together say what each selector matches.
#[derive(Default)]
pub(crate) struct Selectors {
    pub inventory: Inventory,
    pub selection: Selection,
    pub listed: Listed,
}

impl Selectors {
    pub fn acquire(&mut self, selector: Selector) -> SelectorId {
        self.selection.acquire(selector, &mut self.inventory)
    }

    /// How many conditions pods and namespaces have been tested against, at most.
    pub fn tests(&self) -> u64 {
        self.inventory.tests() + self.selection.tests
    }

    /// The selectors that match an address, which `holder` has.
    pub fn matching(
        &self,
        holder: Option<PodId>,
        ip: IpAddr,
        with_expired: bool,
    ) -> impl Iterator<Item = SelectorId> {
        let of_pod = holder.into_iter().flat_map(|pod| &self.inventory.pods[pod].matched);
        of_pod.copied().chain(self.listed.selectors(ip, with_expired))
    }
}
