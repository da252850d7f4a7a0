//! Puts tenant ids in the identity, and emits the flows that compare the two ends' ids.
//!
//! OpenFlow cannot compare two registers, so the compare table has a flow for each id, which sets a
//! bit if both ends have it. One end of every judged connection is local, so only tenants with a
//! pod on this node need an id of their own. Any other tenant differs from the local end's, and a
//! flag that says "has a tenant" is enough for it.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use tenantflow_cluster::Side;

use super::identity::{FieldBits, FreeBits, Identity};
use crate::error::Limit;
use crate::flow::{Action, Flow, Match};
use crate::ovs::pipeline::{Plan, Table, control};
use crate::ovs::store::Store;
use crate::rules::select::{Inventory, NamespaceLabels, PodId};
use crate::rules::tenant::{Comparison, Tenant};
use crate::util::slots::{Slots, home};

const ID_BITS: u8 = 16;

/// Where a comparison's inputs and result are.
#[derive(Clone, PartialEq)]
struct ComparisonBits {
    /// Its step in the compare table, and its bit in the control register.
    index: u8,
    id: FieldBits,
    has_tenant: FieldBits,
}

/// How one comparison is encoded now.
#[derive(PartialEq)]
struct Encoded {
    comparison: Arc<Comparison>,
    bits: ComparisonBits,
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
    /// Whether `encoded` still follows from `demands`.
    is_current: bool,
    /// What the comparisons leave of an identity.
    pub free_bits: FreeBits,
    encoded: Vec<Encoded>,
}

/// What [`Tenants::encode`] changed.
#[derive(Default)]
pub(crate) struct ChangedTenants {
    /// Every pod's identity and every rule that compares tenants.
    pub everything: bool,
    pub pods: Vec<PodId>,
}

impl Tenants {
    pub fn declare(&mut self, comparison: &Arc<Comparison>, on: bool) {
        self.count(comparison, on, |demand| &mut demand.declared);
    }

    pub fn set_used(&mut self, comparison: &Arc<Comparison>, same: bool, on: bool) {
        self.count(comparison, on, |demand| &mut demand.used[usize::from(same)]);
    }

    /// The steps of the compare table that rules need.
    pub fn steps(&self) -> Vec<u8> {
        self.encoded.iter().map(|encoded| encoded.bits.index).collect()
    }

    /// What the comparisons need in the identity of a pod in `namespace`, and what more they put there
    /// if the pod has a flow anyway.
    pub fn identity(&self, namespace: &NamespaceLabels) -> (Identity, Identity) {
        let mut needed = Identity::default();
        let mut spare = Identity::default();
        for encoded in &self.encoded {
            let Some(tenant) = encoded.comparison.tenant(namespace) else { continue };
            needed |= encoded.bits.has_tenant.holding(encoded.flagged.into()).value;
            let (id, local) = encoded.id(&tenant);
            *(if local { &mut needed } else { &mut spare }) |= encoded.bits.id.holding(id).value;
        }
        (needed, spare)
    }

    pub fn unknown_pod(&self) -> Identity {
        let mut identity = Identity::default();
        for encoded in self.encoded.iter().filter(|encoded| encoded.comparison.is_total()) {
            identity |= encoded.bits.has_tenant.holding(encoded.flagged.into()).value;
        }
        identity
    }

    /// The match for a peer of the same tenant, or of another, on `side`. A comparison has none
    /// only if it did not fit, and then [`Self::check`] fails.
    pub fn matching(
        &self,
        comparison: &Comparison,
        same: bool,
        side: Side,
        plan: &Plan,
    ) -> Option<Match> {
        let bits = &self.encoded.iter().find(|encoded| *encoded.comparison == *comparison)?.bits;
        let result = Match::any().exact(plan.control(control::same(bits.index)), same.into());
        if same {
            return Some(result);
        }
        let has_tenant = bits.has_tenant.holding(1);
        let other = result.and(&has_tenant.matching(plan.peer(side)));
        let subject = has_tenant.matching(plan.subject(side));
        Some(if comparison.subject_needs_tenant() { other.and(&subject) } else { other })
    }

    /// Gives the comparisons their bits and ids, if they or the local namespaces have changed.
    pub fn encode(
        &mut self,
        local_changed: bool,
        inventory: &Inventory,
        plan: &Plan,
        store: &mut Store,
    ) -> ChangedTenants {
        let _span = tracing::debug_span!("encode_tenants").entered();
        if std::mem::replace(&mut self.is_current, true) && !local_changed {
            return ChangedTenants::default();
        }
        self.demands.retain(|_, demand| demand.declared > 0);
        self.free_bits = plan.free_bits();
        let encoded = self.assign(inventory);
        let old = std::mem::replace(&mut self.encoded, encoded);
        let shape =
            |encoded: &Encoded| (encoded.comparison.clone(), encoded.bits.clone(), encoded.flagged);
        if !old.iter().map(shape).eq(self.encoded.iter().map(shape)) {
            tracing::trace!("the comparisons have moved, so every identity changes");
            let gone = old.iter().flat_map(|old| old.flows(|_| true, plan));
            store.swap(gone, self.encoded.iter().flat_map(|new| new.flows(|_| true, plan)));
            return ChangedTenants { everything: true, pods: Vec::new() };
        }
        let mut pods = Vec::new();
        for (old, new) in old.iter().zip(&self.encoded).filter(|(old, new)| old.ids != new.ids) {
            let moved = |tenant: &Tenant| old.ids.get(tenant) != new.ids.get(tenant);
            store.swap(old.flows(moved, plan), new.flows(moved, plan));
            for namespace in inventory.namespaces() {
                let tenant = new.comparison.tenant(&namespace.labels);
                if tenant.is_some_and(|tenant| old.id(&tenant) != new.id(&tenant)) {
                    pods.extend(&namespace.pods);
                }
            }
        }
        ChangedTenants { everything: false, pods }
    }

    pub fn check(&self, plan: &Plan) -> Result<(), Limit> {
        let room =
            (plan.free_bits().free_bytes() / usize::from(ID_BITS / 8)).min(control::COMPARISONS);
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
        self.is_current &= *count != usize::from(on);
    }

    fn assign(&mut self, inventory: &Inventory) -> Vec<Encoded> {
        let mut encoded = Vec::new();
        for (index, (comparison, demand)) in (0..control::COMPARISONS as u8).zip(&self.demands) {
            let digest = comparison.digest();
            let id = self.free_bits.take_bytes((ID_BITS / 8).into(), digest);
            let Some((id, has_tenant)) = id.zip(self.free_bits.take_bit(digest)) else { break };
            if demand.used == [0, 0] {
                continue;
            }
            let local =
                inventory.local_namespaces().filter_map(|namespace| comparison.tenant(namespace));
            let local = local.map(|tenant| (tenant.digest(), tenant));
            let ids: HashMap<_, _> = Slots::assign(ID_BITS, local).collect();
            encoded.push(Encoded {
                comparison: comparison.clone(),
                bits: ComparisonBits { index, id, has_tenant },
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

    /// The flows of the compare table for some of the local tenants.
    fn flows(&self, wanted: impl Fn(&Tenant) -> bool, plan: &Plan) -> Vec<Flow> {
        let tenants = self.ids.iter().filter(|(tenant, _)| wanted(tenant));
        tenants.map(|(_, &id)| self.flow(id, plan)).collect()
    }

    fn flow(&self, id: u32, plan: &Plan) -> Flow {
        let tenant = self.bits.id.holding(id);
        let both = tenant.matching(&plan.client).and(&tenant.matching(&plan.server));
        let matches = both.exact(plan.control(control::STEP), self.bits.index.into());
        let same = Action::set(plan.control(control::same(self.bits.index)), 1);
        plan.flow(Table::Compare, 100, matches, [same])
    }
}
