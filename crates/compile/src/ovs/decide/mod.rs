//! Emits the rules' flows.
//!
//! Only a rule whose subject has a pod on this node is *active*, and only active rules have flows.
//! For each, [`matches`] lists what stands for its subject, peers and services, [`product`] chooses
//! between a cross product and a conjunction, [`order`] and [`delegated`] give it a priority, and
//! [`merge`] joins flows that rules share. Rules that differ only in their subject have a [`common`]
//! conjunction, and [`port_classes`] follows the ports that any flow tells apart. A rule is emitted again only when something that it
//! reads has changed.

mod active;
mod combine;
mod common;
mod counter;
mod delegated;
mod effect;
mod large_tenants;
mod matches;
mod merge;
mod named;
mod order;
mod port_classes;
mod product;
mod repeated;

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use slab::Slab;
use tenantflow_cluster::{ObjectKey, RuleName, RuleOrigin};

pub(crate) use matches::Encoding;

use crate::error::Limit;
use crate::ovs::pipeline::{Plan, Table};
use crate::ovs::registry::Registry;
use crate::ovs::store::Store;
use crate::rules::rule::{Policy, PolicyChange, RuleClass, Tie};
use crate::rules::select::{Reach, SelectorId};
use crate::util::count::unlink;
use crate::util::slots::Slots;
use active::{Active, PolicyId, RuleId, Users};
use combine::Isolated;
use common::Common;
use effect::Effect;
use large_tenants::LargeTenants;
use matches::Lists;
use merge::{Decision, Merger, Owner};
use order::{Order, Position};
use port_classes::PortClasses;
use product::Shape;
use repeated::Repeated;

struct PolicyState {
    policy: Arc<Policy>,
    subject: SelectorId,
    /// For each rule. Those of the Namespace tier need none.
    positions: Vec<Position>,
    /// One for each rule, or none while the policy is not active.
    active: Vec<RuleId>,
}

#[derive(Default)]
pub(crate) struct Rules {
    policies: Slab<PolicyState>,
    ids: HashMap<ObjectKey, PolicyId>,
    by_subject: HashMap<SelectorId, HashSet<PolicyId>>,
    /// The platform's policies, in the order that breaks ties.
    platform: BTreeMap<(Tie, String, &'static str), PolicyId>,
    order: Order,
    reorder: bool,
    /// Each namespace's policies of the Deny tier, in their order of evaluation.
    denying: HashMap<String, BTreeMap<String, PolicyId>>,
    /// The namespaces in which those have changed.
    reordered_namespaces: HashSet<String>,
    /// The policies that may have to become active, or cease to be.
    undecided: HashSet<PolicyId>,
    active: Slab<Active>,
    users: Users,
    /// The low half of each active rule's cookie, which is also its conjunction id.
    numbers: Slots<RuleId>,
    stale: HashSet<RuleId>,
    repeated: Repeated,
    large_tenants: LargeTenants,
    isolated: Isolated,
    common: Common,
    merger: Merger,
    port_classes: PortClasses,
}

impl Rules {
    /// Adds a policy, in place of any with its key.
    fn put(&mut self, mut policy: Policy, registry: &mut Registry) {
        combine::merge_rules(&mut policy);
        self.remove(&policy.key, registry);
        let id = self.policies.vacant_key();
        let subject =
            registry.selectors.acquire(active::selector(&policy, &policy.subject, Reach::Local));
        for comparison in policy.comparisons() {
            registry.tenants.declare(comparison, true);
        }
        self.ids.insert(policy.key.clone(), id);
        self.by_subject.entry(subject).or_default().insert(id);
        if let Some(order) = policy.tie_order() {
            self.platform.insert(order, id);
            self.reorder = true;
        }
        if let Some(namespace) = policy.denies_for() {
            self.denying.entry(namespace.clone()).or_default().insert(policy.key.name.clone(), id);
            self.reordered_namespaces.insert(namespace.clone());
        }
        let policy = Arc::new(policy);
        let state = PolicyState { policy, subject, positions: Vec::new(), active: Vec::new() };
        self.policies.insert(state);
        self.undecided.insert(id);
    }

    fn remove(&mut self, key: &ObjectKey, registry: &mut Registry) {
        let Some(id) = self.ids.remove(key) else { return };
        self.deactivate(id, registry);
        let PolicyState { policy, subject, .. } = self.policies.remove(id);
        registry.selectors.selection.release(subject);
        for comparison in policy.comparisons() {
            registry.tenants.declare(comparison, false);
        }
        unlink(&mut self.by_subject, &subject, &id);
        if let Some(order) = policy.tie_order() {
            self.platform.remove(&order);
            self.reorder = true;
        }
        if let Some(namespace) = policy.denies_for() {
            self.denying.entry(namespace.clone()).or_default().remove(&policy.key.name);
            self.reordered_namespaces.insert(namespace.clone());
        }
        self.undecided.remove(&id);
    }

    /// Takes in the changed policies, makes those active that govern a local pod, and resolves named
    /// ports anew. Afterwards `registry` knows which selectors and comparisons need bits.
    pub fn activate(&mut self, changes: Vec<PolicyChange>, registry: &mut Registry) {
        let _span = tracing::debug_span!("activate_rules").entered();
        for change in changes {
            match change {
                PolicyChange::Put(policy) => self.put(policy, registry),
                PolicyChange::Remove(key) => self.remove(&key, registry),
            }
        }
        for selector in registry.selectors.selection.take_changed() {
            self.undecided.extend(self.by_subject.get(&selector).into_iter().flatten());
            self.users.ports.follow(selector, registry);
        }
        for id in std::mem::take(&mut self.undecided) {
            let state = &mut self.policies[id];
            if !registry.selectors.selection.has_members(state.subject) {
                self.deactivate(id, registry);
            } else if state.active.is_empty() {
                let mut first_merged = [None; 2];
                for (index, digest) in state.policy.rule_digests().into_iter().enumerate() {
                    let rule = self.active.vacant_key();
                    let place = (id, state.policy.clone(), index);
                    let mut active = Active::new(rule, place, digest, &mut self.users, registry);
                    if active.rule().name == RuleName::Merged {
                        let first = &mut first_merged[active.rule().side as usize];
                        active.counted_by = *first.get_or_insert(rule);
                    }
                    self.large_tenants.count(rule, &active, true);
                    self.isolated.count(&active, true);
                    self.active.insert(active);
                    self.numbers.insert(digest, rule);
                    state.active.push(rule);
                }
            }
        }
    }

    /// The subjects of the active rules that have this selector.
    pub fn subjects_with(&self, selector: SelectorId) -> impl Iterator<Item = SelectorId> {
        self.users.of_code(selector).map(|rule| self.active[rule].subject)
    }

    /// Brings the rules' flows up to date, given whether the tenant comparisons have moved, and the
    /// selectors whose code or classes have changed.
    pub fn emit(
        &mut self,
        comparisons_moved: bool,
        changed_selectors: &[SelectorId],
        encoding: &Encoding,
        store: &mut Store,
    ) {
        let _span = tracing::debug_span!("emit_rules").entered();
        for &selector in changed_selectors {
            self.stale.extend(self.users.of_code(selector));
            self.users.ports.touch(selector);
        }
        if comparisons_moved {
            let compares = |active: &Active| active.rule().comparisons().next().is_some();
            let comparing = self.active.iter().filter(|(_, active)| compares(active));
            self.stale.extend(comparing.map(|(id, _)| id));
        }
        self.assign_positions(encoding.plan);
        for id in self.numbers.take_moved() {
            self.stale.insert(id);
            // Merged rules have the number of their first in their flows.
            let is_first = |active: &&Active| {
                active.rule().name == RuleName::Merged && active.counted_by == id
            };
            if let Some(first) = self.active.get(id).filter(is_first) {
                self.stale.extend(&self.policies[first.policy_id].active);
            }
        }
        self.stale.extend(self.large_tenants.take_changed());
        for namespace in self.isolated.take_changed() {
            let may_be_idle = |&id: &RuleId| !combine::keeps_counter(&self.active[id]);
            self.stale.extend(self.users.of_code(namespace).filter(may_be_idle));
        }
        self.stale.extend(self.users.ports.take_stale_rules());
        let mut stale = std::mem::take(&mut self.stale);
        stale.retain(|&id| self.active.contains(id));
        if self.repeated.set_bits(encoding.codes.list_bits()) {
            stale.extend(self.active.iter().map(|(id, _)| id));
        }
        self.repeated.stale.extend(stale.iter().filter_map(|&id| self.active[id].namespace));
        let lists = Lists { encoding, users: &self.users };
        let rules_of = |namespace| self.users.of_code(namespace).map(|id| &self.active[id]);
        for namespace in self.repeated.settle(rules_of, &lists, &mut self.port_classes, store) {
            stale.extend(self.users.of_code(namespace));
        }
        for id in stale {
            let active = &self.active[id];
            let (policy, rule) = (&active.policy, active.rule());
            if self.isolated.covers(active) {
                self.merger.withdraw(Owner::Rule(id));
                continue;
            }
            let position = self.policies[active.policy_id].positions.get(active.index).copied();
            let number = |id: RuleId| self.numbers.id(self.active[id].digest, id);
            let accepts = rule.class() == RuleClass::Accept;
            let shares_clauses = accepts && !self.large_tenants.has(active);
            let dimensions = lists.dimensions(active, &self.repeated);
            let may_be_common =
                shares_clauses && common::may_share(active, &dimensions, &self.repeated, &lists);
            let kept = may_be_common.then(|| dimensions.clone());
            let mut shape = product::shape(dimensions, accepts);
            tracing::trace!(rule = %policy.origin(rule), ?position, ?shape);

            let is_plain = matches!(shape, Shape::Plain(_));
            let effect = Effect::of(policy, rule);
            let decision = Decision {
                table: Table::Rules(effect.chain, position.map_or(0, |position| position.table)),
                priority: delegated::priority(policy, rule, position, is_plain, shares_clauses),
                counter: number(active.counted_by),
                effect,
                keeps_counter: combine::keeps_counter(active),
            };
            self.common.leave(id);
            if let Some(dimensions) = kept.filter(|_| !is_plain) {
                self.common.join(id, rule, decision, dimensions);
                continue;
            }
            let own = active.namespace.filter(|_| !shares_clauses && !is_plain);
            if let Some(own) = own.and_then(|namespace| lists.own_pods(namespace, rule.side)) {
                shape = shape.confine(&own);
            }
            self.merger.put_rule(id, decision, number(id), shape, encoding.plan);
        }
        self.common.flush(&mut self.merger, encoding.plan);
        self.merger.flush(&mut self.port_classes, encoding.plan, store);
        self.port_classes.flush(encoding.plan, store);
    }

    /// The numbers of the tables that have rules.
    pub fn occupied_tables(&self) -> impl Iterator<Item = u8> {
        self.merger.occupied()
    }

    /// Whether any flow tells ICMP from the other protocols that have no ports.
    pub fn match_icmp(&self) -> bool {
        self.port_classes.has_icmp()
    }

    pub fn origin(&self, number: u32) -> Option<RuleOrigin> {
        let active = &self.active[self.numbers.owner(number)?];
        Some(active.policy.origin(active.rule()))
    }

    pub fn check(&self, plan: &Plan) -> Result<(), Limit> {
        self.order.check(plan).and_then(|()| self.merger.check())
    }

    fn deactivate(&mut self, id: PolicyId, registry: &mut Registry) {
        for rule in std::mem::take(&mut self.policies[id].active) {
            let active = self.active.remove(rule);
            self.numbers.remove(active.digest, rule);
            self.large_tenants.count(rule, &active, false);
            self.isolated.count(&active, false);
            self.common.leave(rule);
            self.merger.withdraw(Owner::Rule(rule));
            self.repeated.stale.extend(active.namespace);
            active.retire(rule, &mut self.users, registry);
        }
    }

    fn assign_positions(&mut self, plan: &Plan) {
        let policies =
            |ids: &[PolicyId]| Vec::from_iter(ids.iter().map(|&id| &*self.policies[id].policy));
        let mut placed = Vec::new();
        if std::mem::take(&mut self.reorder) {
            let ids = Vec::from_iter(self.platform.values().copied());
            placed.extend(self.order.assign(&policies(&ids), plan).into_iter().zip(ids));
        }
        for namespace in std::mem::take(&mut self.reordered_namespaces) {
            let ids = Vec::from_iter(self.denying[&namespace].values().copied());
            if ids.is_empty() {
                self.denying.remove(&namespace);
            }
            placed.extend(delegated::assign(&policies(&ids)).into_iter().zip(ids));
        }
        for (positions, id) in placed {
            let state = &mut self.policies[id];
            let moved =
                |&(index, _): &(usize, _)| state.positions.get(index) != positions.get(index);
            self.stale.extend(state.active.iter().enumerate().filter(moved).map(|(_, &rule)| rule));
            state.positions = positions;
        }
    }
}
