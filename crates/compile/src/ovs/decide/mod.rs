//! The rules' flows. Only a rule whose subject has a pod on this node is *active* and has any.

mod active;
mod counter;
mod delegated;
mod effect;
mod matches;
mod merge;
mod named;
mod order;
mod product;
mod repeated;

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use slab::Slab;
use tenantflow_model::{Action, ObjectKey, RuleOrigin, Tier};

pub(crate) use active::Registry;
pub(crate) use matches::Encoding;

use crate::error::Limit;
use crate::ovs::pipeline::Plan;
use crate::ovs::store::Store;
use crate::rules::rule::{Policy, PolicyChange};
use crate::rules::select::{Reach, SelectorId};
use crate::util::count::unlink;
use crate::util::slots::Slots;
use active::{Active, RuleId, Users};
use matches::Lists;
use merge::Merger;
use order::{Order, Seat};
use repeated::Repeated;

type PolicyId = usize;

struct PolicyState {
    policy: Arc<Policy>,
    subject: SelectorId,
    /// For each rule. Those of the Namespace tier need none.
    seats: Vec<Seat>,
    /// One for each rule, or none while the policy is not active.
    active: Vec<RuleId>,
}

pub(crate) struct Rules {
    policies: Slab<PolicyState>,
    ids: HashMap<ObjectKey, PolicyId>,
    by_subject: HashMap<SelectorId, HashSet<PolicyId>>,
    /// The platform's policies, in the order that breaks ties.
    platform: BTreeMap<(bool, String, &'static str), PolicyId>,
    order: Order,
    reorder: bool,
    /// Each namespace's policies of the Deny tier, in their order of evaluation.
    denying: HashMap<String, BTreeMap<String, PolicyId>>,
    /// The namespaces in which those have changed.
    unseated: HashSet<String>,
    /// The policies that may have to become active, or cease to be.
    undecided: HashSet<PolicyId>,
    active: Slab<Active>,
    users: Users,
    /// The low half of each active rule's cookie, which is also its conjunction id.
    numbers: Slots<RuleId>,
    stale: HashSet<RuleId>,
    repeated: Repeated,
    merger: Merger,
}

impl Default for Rules {
    fn default() -> Self {
        Self {
            policies: Slab::new(),
            ids: HashMap::default(),
            by_subject: HashMap::default(),
            platform: BTreeMap::new(),
            order: Order::default(),
            reorder: false,
            denying: HashMap::default(),
            unseated: HashSet::default(),
            undecided: HashSet::default(),
            active: Slab::new(),
            users: Users::default(),
            numbers: Slots::new(32),
            stale: HashSet::default(),
            repeated: Repeated::default(),
            merger: Merger::default(),
        }
    }
}

impl Rules {
    pub fn apply(&mut self, changes: Vec<PolicyChange>, registry: &mut Registry) {
        for change in changes {
            match change {
                PolicyChange::Put(policy) => self.put(policy, registry),
                PolicyChange::Remove(key) => self.remove(&key, registry),
            }
        }
    }

    /// Adds a policy, in place of any with its key.
    pub fn put(&mut self, policy: Policy, registry: &mut Registry) {
        self.remove(&policy.key, registry);
        let id = self.policies.vacant_key();
        let subject =
            registry.selectors.acquire(active::selector(&policy, &policy.subject, Reach::Local));
        policy.comparisons().for_each(|comparison| registry.tenants.declare(comparison, true));
        self.ids.insert(policy.key.clone(), id);
        self.by_subject.entry(subject).or_default().insert(id);
        if let Some(order) = policy.tie_order() {
            self.platform.insert(order, id);
            self.reorder = true;
        }
        if let Some(namespace) = policy.denies_for() {
            self.denying.entry(namespace.clone()).or_default().insert(policy.key.name.clone(), id);
            self.unseated.insert(namespace.clone());
        }
        let policy = Arc::new(policy);
        self.policies.insert(PolicyState {
            policy,
            subject,
            seats: Vec::new(),
            active: Vec::new(),
        });
        self.undecided.insert(id);
    }

    pub fn remove(&mut self, key: &ObjectKey, registry: &mut Registry) {
        let Some(id) = self.ids.remove(key) else { return };
        self.deactivate(id, registry);
        let PolicyState { policy, subject, .. } = self.policies.remove(id);
        registry.selectors.selection.release(subject);
        policy.comparisons().for_each(|comparison| registry.tenants.declare(comparison, false));
        unlink(&mut self.by_subject, &subject, &id);
        if let Some(order) = policy.tie_order() {
            self.platform.remove(&order);
            self.reorder = true;
        }
        if let Some(namespace) = policy.denies_for() {
            self.denying.entry(namespace.clone()).or_default().remove(&policy.key.name);
            self.unseated.insert(namespace.clone());
        }
        self.undecided.remove(&id);
    }

    /// Follows the pods: makes policies active or not, and resolves named ports anew.
    pub fn activate(&mut self, registry: &mut Registry) {
        for selector in registry.selectors.selection.take_crossed() {
            self.undecided.extend(self.by_subject.get(&selector).into_iter().flatten());
            self.users.ports.follow(selector, registry);
        }
        for id in std::mem::take(&mut self.undecided) {
            let state = &mut self.policies[id];
            if !registry.selectors.selection.has_members(state.subject) {
                self.deactivate(id, registry);
            } else if state.active.is_empty() {
                for (index, identity) in state.policy.identities().into_iter().enumerate() {
                    let rule = self.active.vacant_key();
                    let place = (id, state.policy.clone(), index);
                    self.active.insert(Active::new(
                        rule,
                        place,
                        identity,
                        &mut self.users,
                        registry,
                    ));
                    self.numbers.insert(identity, rule);
                    state.active.push(rule);
                }
            }
        }
    }

    /// Takes note that the selector's code or classes changed.
    pub fn touch_users(&mut self, selector: SelectorId) {
        self.stale.extend(self.users.of_code(selector));
        self.users.ports.touch(selector);
    }

    /// The subjects of the active rules that have this selector.
    pub fn subjects_with(&self, selector: SelectorId) -> impl Iterator<Item = SelectorId> {
        self.users.of_code(selector).map(|rule| self.active[rule].subject)
    }

    pub fn touch_tenant_rules(&mut self) {
        let comparing = self.active.iter().filter(|(_, a)| a.rule().comparisons().next().is_some());
        self.stale.extend(comparing.map(|(id, _)| id));
    }

    /// Brings the stale rules' flows up to date.
    pub fn emit(&mut self, encoding: &Encoding, store: &mut Store) {
        self.reseat(encoding.plan);
        self.stale.extend(self.numbers.take_moved());
        self.stale.extend(self.users.ports.take_stale_rules());
        let mut stale = std::mem::take(&mut self.stale);
        stale.retain(|&id| self.active.contains(id));
        if self.repeated.set_bits(encoding.codes.list_bits()) {
            stale.extend(self.active.iter().map(|(id, _)| id));
        }
        self.repeated.stale.extend(stale.iter().filter_map(|&id| self.active[id].namespace));
        let lists = Lists { encoding, users: &self.users };
        let rules_of = |namespace| self.users.of_code(namespace).map(|id| &self.active[id]);
        for namespace in self.repeated.settle(rules_of, &lists, store) {
            stale.extend(self.users.of_code(namespace));
        }
        // Rules may have traded numbers, so all old shares go before any new one comes.
        stale.iter().for_each(|&id| self.merger.withdraw(id));
        for id in stale {
            let active = &self.active[id];
            let number = self.numbers.get(active.identity, id).unwrap_or_default();
            let seat = self.policies[active.policy_id].seats.get(active.index).copied();
            let shares_clauses =
                (active.rule().tier, active.rule().action) == (Tier::Namespace, Action::Accept);
            let shape = product::shape(lists.dimensions(active, &self.repeated), shares_clauses);
            self.merger.contribute(id, number, (active, seat), shape, encoding.plan);
        }
        self.merger.flush(encoding.plan, store);
    }

    /// The numbers of the tables that have rules.
    pub fn occupied(&self) -> impl Iterator<Item = u8> {
        self.merger.occupied()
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
            self.numbers.remove(active.identity, rule);
            self.merger.withdraw(rule);
            self.repeated.stale.extend(active.namespace);
            active.retire(rule, &mut self.users, registry);
        }
    }

    fn reseat(&mut self, plan: &Plan) {
        let policies =
            |ids: &[PolicyId]| Vec::from_iter(ids.iter().map(|&id| &*self.policies[id].policy));
        let mut seated = Vec::new();
        if std::mem::take(&mut self.reorder) {
            let ids = Vec::from_iter(self.platform.values().copied());
            seated.extend(self.order.seat(&policies(&ids), plan).into_iter().zip(ids));
        }
        for namespace in std::mem::take(&mut self.unseated) {
            let ids = Vec::from_iter(self.denying[&namespace].values().copied());
            if ids.is_empty() {
                self.denying.remove(&namespace);
            }
            seated.extend(delegated::seat(&policies(&ids)).into_iter().zip(ids));
        }
        for (seats, id) in seated {
            let state = &mut self.policies[id];
            let moved = |&(index, _): &(usize, _)| state.seats.get(index) != seats.get(index);
            self.stale.extend(state.active.iter().enumerate().filter(moved).map(|(_, &rule)| rule));
            state.seats = seats;
        }
    }
}
