//! An [`Account`] holds the policies of one namespace against its budget. It follows changes to
//! policies and pods one at a time, and then has the same totals as an account that is made afresh.
//! Policies that audit get only what the enforcing ones leave, so they never change a verdict.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::cost::Cost;
use super::limits::Budgets;
use super::policy::PricedPolicy;
use super::surcharge::{self, Surcharge};
use crate::{Cluster, Code, Diagnostic, Kind, Mode, Object, ObjectKey, Pod, Role, Source};

/// What one policy costs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Charge {
    /// The flows that its rules, peers, prefixes and port masks take on a node.
    pub flows: u64,
    /// Its mode.
    pub mode: Mode,
}

/// How a namespace stands with its budget.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BudgetStatus {
    /// All its policies fit.
    Within,
    /// Those that enforce fit. Those that audit do not, and are left out.
    NoRoomToAudit,
    /// Its policies admit nothing, and the pods that they select are isolated.
    Over,
}

/// The policies of one namespace that count: all but those suspended, or left out for a fault.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Account {
    /// The namespace.
    pub namespace: String,
    /// The most flows that they may cost. Past its tenant's budget, that is what the others leave.
    pub budget: u64,
    /// Its budget while its tenant's total fits.
    limit: u64,
    costs: BTreeMap<ObjectKey, (Cost, Mode)>,
    /// By mode.
    totals: [Cost; 2],
    /// The sum of its pods' [weights](surcharge::weight).
    pods: u64,
    /// That of the policies that enforce, and that of all if any audits. `None` if it is negligible
    /// or cannot matter, and until [`Self::reprice`] if a policy has changed.
    surcharges: [Option<Box<Surcharge>>; 2],
}

impl Account {
    /// The account of `namespace`, before its tenant's budget is [shared](Budgets::share).
    #[doc(hidden)]
    pub fn new(cluster: &Cluster, budgets: &Budgets, namespace: &str) -> Self {
        let limit = budgets.of(namespace);
        let live_pods = cluster.pods_in(namespace).filter(|pod| pod.is_live());
        let pods = live_pods.map(surcharge::weight).sum();
        let (costs, totals, surcharges) = Default::default();
        let mut account = Self {
            namespace: namespace.into(),
            budget: limit,
            limit,
            costs,
            totals,
            pods,
            surcharges,
        };
        for policy in cluster.policies_in(namespace) {
            account.follow(cluster, policy.key());
        }
        account.reprice(cluster);
        account
    }

    /// Takes note that one of its policies has changed, or a route or a suspension of that.
    #[doc(hidden)]
    pub fn follow(&mut self, cluster: &Cluster, key: ObjectKey) {
        if let Some((old, mode)) = self.costs.remove(&key) {
            self.totals[mode as usize].combine(old, u64::wrapping_sub);
        }
        let counts = |policy: &&Object| !cluster.is_left_out(policy) && !cluster.is_suspended(&key);
        if let Some(policy) = cluster.get(&key).filter(counts)
            && let Some(priced) = PricedPolicy::of(policy)
        {
            let (cost, mode) = (Cost::of(priced, cluster), policy.mode());
            self.totals[mode as usize].combine(cost, u64::wrapping_add);
            self.costs.insert(key, (cost, mode));
        }
        self.surcharges = Default::default();
    }

    /// Takes note that one of its pods came or went.
    #[doc(hidden)]
    pub fn follow_pod(&mut self, pod: &Pod, present: bool) {
        if !pod.is_live() {
            return;
        }
        let weight = surcharge::weight(pod);
        self.pods = if present { self.pods + weight } else { self.pods - weight };
        for surcharge in self.surcharges.iter_mut().flatten() {
            surcharge.own_pods.follow(pod, present);
        }
    }

    /// Brings the totals up to date with what it has taken note of.
    #[doc(hidden)]
    pub fn reprice(&mut self, cluster: &Cluster) {
        let mut sum = Cost::default();
        for last in [Mode::Enforce, Mode::Audit] {
            let added = self.totals[last as usize];
            let surcharge = &mut self.surcharges[last as usize];
            sum.combine(added, u64::wrapping_add);
            // Policies that are over the limit by their text alone get no surcharge, because working
            // one out is the very work that the limit bounds.
            if added == Cost::default()
                || sum.flows > self.limit
                || surcharge::is_negligible(sum.tests, self.pods)
            {
                *surcharge = None;
            } else if surcharge.as_ref().is_none_or(|surcharge| surcharge.own_pods.is_stale()) {
                let counted = self.costs.iter().filter(|(_, (_, mode))| *mode as u8 <= last as u8);
                let policies = counted.filter_map(|(key, _)| PricedPolicy::of(cluster.get(key)?));
                let fresh = Surcharge::new(policies, cluster, &self.namespace, self.limit);
                *surcharge = Some(Box::new(fresh));
            }
        }
    }

    /// Each policy and what it costs by itself.
    pub fn charges(&self) -> impl Iterator<Item = (&ObjectKey, Charge)> {
        self.costs.iter().map(|(key, &(Cost { flows, .. }, mode))| (key, Charge { flows, mode }))
    }

    /// What the selectors of the policies in one mode cost beyond their [charges](Self::charges), as
    /// they overlap and match pods.
    pub fn surcharge(&self, mode: Mode) -> u64 {
        let flows = |mode| self.surcharges[mode as usize].as_deref().map_or(0, Surcharge::flows);
        let domain_peers = self.totals[mode as usize].domain_peers;
        match mode {
            Mode::Enforce => flows(Mode::Enforce) + surcharge::of_domain_peers(domain_peers),
            Mode::Audit => flows(Mode::Audit).saturating_sub(flows(Mode::Enforce)),
        }
    }

    /// What the policies in one mode cost together.
    pub fn total(&self, mode: Mode) -> u64 {
        self.totals[mode as usize].flows + self.surcharge(mode)
    }

    /// How many requirements of its selectors ask for something other than one value.
    #[doc(hidden)]
    pub fn expressions(&self) -> u64 {
        self.totals.iter().map(|total| total.expressions).sum()
    }

    /// Whether the policies fit. Audits get only what is left, so that they change no verdict.
    pub fn status(&self) -> BudgetStatus {
        match self.budget.checked_sub(self.total(Mode::Enforce)) {
            None => BudgetStatus::Over,
            Some(left) if left < self.total(Mode::Audit) => BudgetStatus::NoRoomToAudit,
            Some(_) => BudgetStatus::Within,
        }
    }

    /// Whether this policy counts, if only to isolate.
    pub fn counts(&self, key: &ObjectKey) -> bool {
        let has_room = self.status() == BudgetStatus::Within;
        self.costs.get(key).is_some_and(|&(_, mode)| mode.enforces() || has_room)
    }

    /// The policy to cut, if any must be: the costliest, and of those the first.
    #[doc(hidden)]
    pub fn costliest(&self) -> Option<(&ObjectKey, Charge)> {
        let mode = match self.status() {
            BudgetStatus::Within => return None,
            BudgetStatus::NoRoomToAudit => Mode::Audit,
            BudgetStatus::Over => Mode::Enforce,
        };
        let in_mode = self.charges().filter(|(_, charge)| charge.mode == mode);
        in_mode.min_by_key(|(_, charge)| Reverse(charge.flows))
    }

    /// Says which policy to cut, if any must be.
    pub fn diagnostic(&self, cluster: &Cluster) -> Option<Diagnostic> {
        let (key, Charge { flows, mode }) = self.costliest()?;
        let Self { namespace, budget, .. } = self;
        let enforced = self.total(Mode::Enforce);
        let found = if mode.enforces() {
            let room = if self.budget < self.limit {
                format!("its tenant's other namespaces leave {budget} of the tenant's budget")
            } else {
                format!("its budget is {budget}")
            };
            let message = format!(
                "the policies of namespace {namespace:?} cost {enforced} flows and {room}, \
                 so they admit nothing and isolate their pods"
            );
            Diagnostic::error(Code::OverBudget, message)
        } else {
            let (audited, left) = (self.total(Mode::Audit), budget - enforced);
            let message = format!(
                "the Audit policies of namespace {namespace:?} cost {audited} flows and {left} \
                 are left of its budget, so they are left out"
            );
            Diagnostic::warning(Code::AuditOverBudget, message)
        };
        let remedy = match self.surcharge(mode) {
            _ if surcharge::of_domain_peers(self.totals[mode as usize].domain_peers) > flows => {
                "use fewer `domainNames` peers, each of which may list many names".to_owned()
            }
            surcharge if surcharge > flows => format!(
                "use fewer or narrower selectors, which cost {surcharge} as they overlap and match many kinds of pod"
            ),
            _ => format!("cut this one, the costliest at {flows}"),
        };
        let help = format!("{remedy}, or have the platform raise the {}", Kind::FlowBudget);
        let source = cluster.get(key).map_or(&Source(None), Object::source);
        Some(found.about(key.clone(), source).with_help(help))
    }
}

impl Cluster {
    /// The account of each namespace that has policies, by name.
    pub fn accounts(&self) -> Vec<Account> {
        let policies = Kind::with_role(Role::NamespacePolicy).flat_map(|kind| self.of_kind(kind));
        let namespaces = BTreeSet::from_iter(policies.filter_map(Object::namespace));
        let budgets = if namespaces.is_empty() { Budgets::default() } else { Budgets::new(self) };
        let mut accounts = BTreeMap::new();
        for &namespace in &namespaces {
            if !accounts.contains_key(namespace) {
                let shared = self.accounts_sharing(&budgets, namespace).into_iter();
                accounts.extend(shared.map(|account| (account.namespace.clone(), account)));
            }
        }
        accounts.retain(|namespace, _| namespaces.contains(namespace.as_str()));
        accounts.into_values().collect()
    }

    /// The account of one namespace.
    pub fn account(&self, namespace: &str) -> Account {
        let budgets = Budgets::new(self);
        let mut shared = self.accounts_sharing(&budgets, namespace).into_iter();
        let own = shared.find(|account| account.namespace == namespace);
        own.expect("a namespace shares its budget with itself")
    }

    fn accounts_sharing(&self, budgets: &Budgets, namespace: &str) -> Vec<Account> {
        let fresh = budgets.sharing(namespace).map(|member| Account::new(self, budgets, member));
        let mut accounts = Vec::from_iter(fresh);
        budgets.share(&mut accounts);
        accounts
    }
}
