//! Tenant ids in the word, and the flows that compare the two ends' ids.
//!
//! One end of every judged connection is local, so only tenants with a pod on this node need an id
//! of their own. Any other differs from it, and a flag that says "has a tenant" is enough.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use tenantflow_model::Side;

use super::word::{Place, Space, Word};
use crate::error::Limit;
use crate::flow::{Action, Flow, Match};
use crate::ovs::pipeline::{Plan, Table, control};
use crate::ovs::store::Store;
use crate::rules::select::{Inventory, NamespaceLabels, PodId};
use crate::rules::tenant::{Comparison, Lacking, Tenant};
use crate::util::slots::{Slots, home};

const ID_BITS: u8 = 16;

/// Where a comparison's inputs and result are.
#[derive(Clone, PartialEq)]
struct Seat {
    /// Its step in the compare table, and its bit in the control register.
    index: u8,
    id: Place,
    has_tenant: Place,
}

/// How one comparison is encoded now.
#[derive(PartialEq)]
struct Encoded {
    comparison: Arc<Comparison>,
    seat: Seat,
    /// Whether any rule asks for NotSame.
    flagged: bool,
    /// Of the local tenants.
    ids: HashMap<Tenant, u32>,
    taken: HashSet<u32>,
}

#[derive(Default)]
struct Demand {
    /// By any policy, so that the limit on comparisons does not depend on where pods run.
    declared: usize,
    /// By active rules, for NotSame and for Same.
    used: [usize; 2],
}

#[derive(Default)]
pub(crate) struct Tenants {
    demands: BTreeMap<Arc<Comparison>, Demand>,
    stale: bool,
    encoded: Vec<Encoded>,
}

/// What [`Tenants::settle`] changed.
#[derive(Default)]
pub(crate) struct Changed {
    /// Every pod's word and every rule that compares tenants.
    pub everything: bool,
    pub pods: Vec<PodId>,
}

impl Tenants {
    pub fn declare(&mut self, comparison: &Arc<Comparison>, on: bool) {
        self.count(comparison, on, |demand| &mut demand.declared);
    }

    pub fn employ(&mut self, comparison: &Arc<Comparison>, same: bool, on: bool) {
        self.count(comparison, on, |demand| &mut demand.used[usize::from(same)]);
    }

    /// Takes note that the local namespaces, or their labels, may have changed.
    pub fn touch(&mut self) {
        self.stale = true;
    }

    /// The steps of the compare table that rules need.
    pub fn steps(&self) -> Vec<u8> {
        self.encoded.iter().map(|encoded| encoded.seat.index).collect()
    }

    /// What the comparisons need in the word of a pod in `namespace`, and what more they put there
    /// if the pod has a flow anyway.
    pub fn word(&self, namespace: &NamespaceLabels) -> (Word, Word) {
        let (mut needed, mut spare) = (Word::default(), Word::default());
        for encoded in &self.encoded {
            let Some(tenant) = encoded.comparison.tenant(namespace) else { continue };
            needed |= encoded.seat.has_tenant.holding(encoded.flagged.into()).value;
            let (id, local) = encoded.id(&tenant);
            *(if local { &mut needed } else { &mut spare }) |= encoded.seat.id.holding(id).value;
        }
        (needed, spare)
    }

    pub fn unknown_pod(&self) -> Word {
        let mut word = Word::default();
        for encoded in self.encoded.iter().filter(|encoded| encoded.comparison.is_total()) {
            word |= encoded.seat.has_tenant.holding(encoded.flagged.into()).value;
        }
        word
    }

    /// The match for a peer of the same tenant, or of another, on `side`.
    pub fn matching(
        &self,
        comparison: &Comparison,
        same: bool,
        side: Side,
        plan: &Plan,
    ) -> Option<Match> {
        let seat = &self.encoded.iter().find(|encoded| *encoded.comparison == *comparison)?.seat;
        let result = Match::any().exact(plan.control(control::same(seat.index)), same.into());
        if same {
            return Some(result);
        }
        let has_tenant = seat.has_tenant.holding(1);
        let other = result.and(&has_tenant.matching(plan.peer(side)));
        Some(match comparison.lacking {
            Lacking::NoTenant => other.and(&has_tenant.matching(plan.subject(side))),
            _ => other,
        })
    }

    /// Seats the comparisons in a fresh `space`, if anything that they depend on has changed.
    pub fn settle(
        &mut self,
        space: &mut Space,
        inventory: &Inventory,
        plan: &Plan,
        store: &mut Store,
    ) -> Changed {
        if !std::mem::take(&mut self.stale) {
            return Changed::default();
        }
        self.demands.retain(|_, demand| demand.declared > 0);
        *space = plan.space();
        let encoded = self.encode(space, inventory);
        let old = std::mem::replace(&mut self.encoded, encoded);
        let shape = |e: &Encoded| (e.comparison.clone(), e.seat.clone(), e.flagged);
        if !old.iter().map(shape).eq(self.encoded.iter().map(shape)) {
            let flows = |all: &[Encoded]| -> Vec<Flow> {
                all.iter().flat_map(|e| e.ids.values().map(|&id| e.flow(id, plan))).collect()
            };
            store.swap(flows(&old), flows(&self.encoded));
            return Changed { everything: true, pods: Vec::new() };
        }
        let mut pods = Vec::new();
        for (old, new) in old.iter().zip(&self.encoded).filter(|(old, new)| old.ids != new.ids) {
            let tenants = old.ids.keys().chain(new.ids.keys());
            let moved: HashSet<_> = tenants.filter(|&t| old.ids.get(t) != new.ids.get(t)).collect();
            let flows = |e: &Encoded| -> Vec<Flow> {
                moved.iter().filter_map(|&tenant| Some(e.flow(*e.ids.get(tenant)?, plan))).collect()
            };
            store.swap(flows(old), flows(new));
            for namespace in inventory.namespaces() {
                let tenant = new.comparison.tenant(&namespace.labels);
                if tenant.is_some_and(|tenant| old.id(&tenant) != new.id(&tenant)) {
                    pods.extend(&namespace.pods);
                }
            }
        }
        Changed { everything: false, pods }
    }

    pub fn check(&self, plan: &Plan) -> Result<(), Limit> {
        let room = (plan.space().free_bytes() / usize::from(ID_BITS / 8)).min(control::COMPARISONS);
        let help = "each tenant definition, sameLabels key set, withinTenant and \
                    withinUserNamespace is one, on any node; 11 registers hold the most, 8";
        Limit::check("tenant comparisons", self.demands.len(), room, help)?;
        let local = self.encoded.iter().map(|encoded| encoded.ids.len()).max().unwrap_or(0);
        let most = Slots::<Tenant>::capacity(ID_BITS);
        Limit::check("tenants on one node", local, most, "spread the pods over more nodes")
    }

    fn count(
        &mut self,
        comparison: &Arc<Comparison>,
        on: bool,
        of: impl Fn(&mut Demand) -> &mut usize,
    ) {
        let count = of(self.demands.entry(comparison.clone()).or_default());
        *count = if on { *count + 1 } else { *count - 1 };
        self.stale |= *count == usize::from(on);
    }

    fn encode(&self, space: &mut Space, inventory: &Inventory) -> Vec<Encoded> {
        let mut encoded = Vec::new();
        for (index, (comparison, demand)) in (0..control::COMPARISONS as u8).zip(&self.demands) {
            let digest = comparison.digest();
            let id = space.take_bytes((ID_BITS / 8).into(), digest);
            let Some((id, has_tenant)) = id.zip(space.take_bit(digest)) else { break };
            if demand.used == [0, 0] {
                continue;
            }
            let local = inventory.local_namespaces().filter_map(|n| comparison.tenant(n));
            let local = local.map(|tenant| (tenant.digest(), tenant));
            let ids: HashMap<_, _> = Slots::assign(ID_BITS, local).collect();
            encoded.push(Encoded {
                comparison: comparison.clone(),
                seat: Seat { index, id, has_tenant },
                flagged: demand.used[0] > 0,
                taken: ids.values().copied().collect(),
                ids,
            });
        }
        encoded
    }
}

impl Encoded {
    /// The tenant's id, and whether it is local.
    ///
    /// Another tenant carries the id that it would most likely get, unless a local one has that. So
    /// its first pod on this node seldom changes the flows of its pods elsewhere.
    fn id(&self, tenant: &Tenant) -> (u32, bool) {
        if let Some(&id) = self.ids.get(tenant) {
            return (id, true);
        }
        let likely = home(ID_BITS, tenant.digest());
        (if self.taken.contains(&likely) { 0 } else { likely }, false)
    }

    fn flow(&self, id: u32, plan: &Plan) -> Flow {
        let tenant = self.seat.id.holding(id);
        let both = tenant.matching(&plan.client).and(&tenant.matching(&plan.server));
        let matches = both.exact(plan.control(control::STEP), self.seat.index.into());
        let same = Action::set(plan.control(control::same(self.seat.index)), 1);
        plan.flow(Table::Compare, 100, matches, [same])
    }
}
