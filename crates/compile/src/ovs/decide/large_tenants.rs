//! Finds the tenants that have too many rules to share clauses with others.
//!
//! A shared clause lists the conjunctions of all its rules. A first packet that matches it makes the
//! switch go through that list, and an edit sends the whole list again. So each tenant may add only
//! so much to those lists. A namespace without a tenant stands for itself.

use foldhash::{HashMap, HashSet};
use tenantflow_cluster::Side;

use super::active::{Active, RuleId};
use crate::rules::rule::RuleClass;

/// The most conjunctions that one tenant may have in the shared clauses that one packet matches.
const MAX_WEIGHT: usize = 512;

/// One side of one tenant.
type Key = (u64, Side);

#[derive(Default)]
struct Load {
    weight: usize,
    rules: HashSet<RuleId>,
}

#[derive(Default)]
pub(super) struct LargeTenants {
    loads: HashMap<Key, Load>,
    /// Whether each that has been touched was large before.
    before: HashMap<Key, bool>,
}

impl LargeTenants {
    /// Takes note that a rule has become active, or has ceased to be.
    pub fn count(&mut self, id: RuleId, active: &Active, present: bool) {
        if active.rule().class() != RuleClass::Accept {
            return;
        }
        // A packet matches at most one of its ranges of ports, but may match each peer and name.
        let weight = 1 + active.peers.len() + active.named.len();
        let load = self.loads.entry(key(active)).or_default();
        self.before.entry(key(active)).or_insert(load.weight > MAX_WEIGHT);
        if present {
            load.weight += weight;
            load.rules.insert(id);
        } else {
            load.weight -= weight;
            load.rules.remove(&id);
        }
        if load.rules.is_empty() {
            self.loads.remove(&key(active));
        }
    }

    /// Whether a rule's tenant is large on its side.
    pub fn has(&self, active: &Active) -> bool {
        self.loads.get(&key(active)).is_some_and(|load| load.weight > MAX_WEIGHT)
    }

    /// The rules of the tenants that have become large, or have ceased to be.
    pub fn take_changed(&mut self) -> impl Iterator<Item = RuleId> {
        let changed =
            std::mem::take(&mut self.before).into_iter().filter_map(|(key, was_large)| {
                self.loads.get(&key).filter(|load| (load.weight > MAX_WEIGHT) != was_large)
            });
        changed.flat_map(|load| &load.rules).copied()
    }
}

fn key(active: &Active) -> Key {
    (active.policy.payer, active.rule().side)
}
