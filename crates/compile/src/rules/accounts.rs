//! Keeps the namespaces' own policies lowered, as far as they count and fit their budgets.
//!
//! A namespace's policies govern only its own pods, so a node lowers them only while the namespace
//! has a local pod. Such a namespace is *governed*. The other namespaces of its tenant are priced
//! too, because they share a budget. A change in one tenant never has another tenant's policies
//! priced or lowered again.

use foldhash::{HashMap, HashSet};
use tenantflow_cluster::{
    Account, BudgetStatus, Budgets, Cluster, Diagnostic, Kind, Mode, Object, ObjectKey, Policy,
    Role,
};

use crate::rules::lower::{lower, lower_account};
use crate::rules::rule::PolicyChange;
use crate::rules::symbol::Symbols;
use crate::rules::tenant::payer;
use crate::util::digest::Digest;

/// The price above which a namespace's rules are merged. Below it, each keeps its own counter.
const MERGING_COST: u64 = 1000;
/// The most `matchExpressions` that a namespace may have and still get a flag for each. More would
/// fill the identity, and then every other tenant's new selector would move them and their pods' flows.
const MAX_FLAGS: u64 = 8;

/// All that a namespace's rules depend on, besides its policies.
#[derive(Debug, Clone, Copy, PartialEq)]
struct Treatment {
    status: BudgetStatus,
    payer: u64,
    merges_rules: bool,
    takes_flags: bool,
}

struct Governed {
    /// Its tenant, or itself.
    payer: String,
    /// That under which `lowered` was made, or `None` before the first time.
    treatment: Option<Treatment>,
    lowered: HashSet<ObjectKey>,
}

#[derive(Default)]
pub(crate) struct Accounts {
    /// `None` if they must be worked out again.
    budgets: Option<Budgets>,
    /// Those of the governed namespaces, and of the others that share a budget with one.
    accounts: HashMap<String, Account>,
    /// Whether those may now be other namespaces, or share their budgets otherwise.
    regroup: bool,
    /// Whether `tenant` peers may now mean something else.
    redefined: bool,
    governed: HashMap<String, Governed>,
    /// The namespaces whose policies may have changed, each with those policies.
    stale: HashMap<String, HashSet<ObjectKey>>,
    /// The namespaces whose pods have changed, each with its totals from before.
    repriced: HashMap<String, [u64; 2]>,
}

fn totals(account: &Account) -> [u64; 2] {
    [Mode::Enforce, Mode::Audit].map(|mode| account.total(mode))
}

/// Whether a namespace's policies give way to one denial for each side.
pub(crate) fn is_over(status: BudgetStatus) -> bool {
    match status {
        BudgetStatus::Over => true,
        BudgetStatus::Within | BudgetStatus::NoRoomToAudit => false,
    }
}

impl Accounts {
    /// Takes note of any object that came or went.
    pub fn notice(&mut self, object: &Object, present: bool, cluster: &Cluster) {
        match (object.kind().role(), object) {
            (Role::Inventory, Object::Pod(pod)) => {
                if let Some(account) = self.accounts.get_mut(&pod.namespace) {
                    self.repriced.entry(pod.namespace.clone()).or_insert(totals(account));
                    account.follow_pod(pod, present);
                }
            }
            (Role::Inventory, Object::Namespace(namespace)) => {
                if let Some(budgets) = &mut self.budgets {
                    budgets.follow(cluster, &namespace.name);
                }
                self.accounts.remove(&namespace.name);
                self.regroup = true;
            }
            (Role::NamespacePolicy, _) => self.touch(object.key()),
            (Role::Route, _) => self.touch_users(&object.key(), cluster),
            (Role::Delegation, Object::Suspension(suspension)) => {
                self.touch(suspension.target.clone())
            }
            (Role::Delegation, _) | (Role::ClusterPolicy, Object::TenantDefinition(_)) => {
                self.budgets = None;
                self.accounts.clear();
                self.regroup = true;
                self.redefined |= object.kind() == Kind::TenantDefinition;
            }
            (Role::Inventory | Role::Supplied | Role::ClusterPolicy | Role::Provider, _) => {}
        }
    }

    /// Sets which namespaces have a local pod. Returns the removal of the policies of those that
    /// have lost their last.
    fn govern(&mut self, mut local: HashSet<&str>, cluster: &Cluster) -> Vec<PolicyChange> {
        let mut changes = Vec::new();
        for (_, gone) in self.governed.extract_if(|name, _| !local.remove(name.as_str())) {
            changes.extend(gone.lowered.into_iter().map(PolicyChange::Remove));
            self.regroup = true;
        }
        for namespace in local {
            let payer = payer(cluster, namespace);
            let governed = Governed { payer, treatment: None, lowered: HashSet::default() };
            self.governed.insert(namespace.to_owned(), governed);
            self.regroup = true;
        }
        changes
    }

    /// Prices what has changed, and lowers the governed namespaces' policies as their budgets allow.
    /// `governed` has those namespaces, if they may have changed.
    pub fn lower(
        &mut self,
        governed: Option<HashSet<&str>>,
        cluster: &Cluster,
        symbols: &mut Symbols,
    ) -> Vec<PolicyChange> {
        let _span = tracing::debug_span!("lower_namespaces").entered();
        let mut changes = governed.map_or(Vec::new(), |names| self.govern(names, cluster));
        if std::mem::take(&mut self.redefined) {
            let policies =
                self.governed.keys().flat_map(|namespace| cluster.policies_in(namespace));
            let comparing = policies
                .filter(|policy| policy.as_policy().is_some_and(Policy::has_own_tenant_peer));
            Vec::from_iter(comparing.map(Object::key)).into_iter().for_each(|key| self.touch(key));
        }
        let mut stale = std::mem::take(&mut self.stale);
        let mut changed = self.reprice(&stale, cluster);
        if std::mem::take(&mut self.regroup) {
            self.open_accounts(cluster);
            changed.extend(self.governed.keys().cloned());
        }
        if changed.is_empty() {
            return changes;
        }
        self.share_budgets(changed, cluster);
        for (namespace, governed) in &mut self.governed {
            let account = &self.accounts[namespace];
            let treatment = Treatment {
                status: account.status(),
                payer: Digest::of(&governed.payer),
                merges_rules: totals(account).iter().sum::<u64>() > MERGING_COST,
                takes_flags: account.expressions() <= MAX_FLAGS,
            };
            let changed = stale.remove(namespace).unwrap_or_default();
            if !changed.is_empty() || governed.treatment != Some(treatment) {
                changes.extend(governed.lower(account, treatment, changed, cluster, symbols));
            }
        }
        changes
    }

    /// Brings the open accounts up to date, and returns the namespaces of those that changed.
    fn reprice(
        &mut self,
        stale: &HashMap<String, HashSet<ObjectKey>>,
        cluster: &Cluster,
    ) -> Vec<String> {
        let mut changed = Vec::new();
        for (namespace, policies) in stale {
            let Some(account) = self.accounts.get_mut(namespace) else { continue };
            for key in policies {
                account.follow(cluster, key.clone());
            }
            account.reprice(cluster);
            changed.push(namespace.clone());
        }
        for (namespace, before) in std::mem::take(&mut self.repriced) {
            let Some(account) = self.accounts.get_mut(&namespace) else { continue };
            account.reprice(cluster);
            changed.extend((totals(account) != before).then_some(namespace));
        }
        changed
    }

    /// Keeps an account for each namespace that bears on a governed one, and for no other.
    fn open_accounts(&mut self, cluster: &Cluster) {
        let budgets = self.budgets.get_or_insert_with(|| Budgets::new(cluster));
        let mut wanted = HashSet::default();
        for namespace in self.governed.keys() {
            if !wanted.contains(namespace.as_str()) {
                wanted.extend(budgets.sharing(namespace));
            }
        }
        self.accounts.retain(|namespace, _| wanted.remove(namespace.as_str()));
        let opened = wanted.into_iter().map(|namespace| Account::new(cluster, budgets, namespace));
        for account in Vec::from_iter(opened) {
            if let Some(governed) = self.governed.get_mut(&account.namespace) {
                governed.payer = payer(cluster, &account.namespace);
            }
            self.accounts.insert(account.namespace.clone(), account);
        }
    }

    /// Shares out anew each budget that one of these namespaces has a part in.
    fn share_budgets(&mut self, mut namespaces: Vec<String>, cluster: &Cluster) {
        let budgets = self.budgets.get_or_insert_with(|| Budgets::new(cluster));
        let mut done = HashSet::default();
        namespaces.retain(|namespace| self.accounts.contains_key(namespace));
        for namespace in &namespaces {
            if done.insert(budgets.sharing(namespace).next()) {
                let members = budgets.sharing(namespace);
                let mut shared =
                    Vec::from_iter(members.filter_map(|name| self.accounts.remove(name)));
                budgets.share(&mut shared);
                for account in shared {
                    self.accounts.insert(account.namespace.clone(), account);
                }
            }
        }
    }

    /// One for each governed namespace whose policies do not all fit.
    pub fn diagnostics(&self, cluster: &Cluster) -> Vec<Diagnostic> {
        let accounts = self.governed.keys().map(|namespace| &self.accounts[namespace]);
        let mut found = Vec::from_iter(accounts.filter_map(|account| account.diagnostic(cluster)));
        found.sort_by(|one, other| one.object.cmp(&other.object));
        found
    }

    fn is_followed(&self, namespace: &str) -> bool {
        self.accounts.contains_key(namespace) || self.governed.contains_key(namespace)
    }

    fn touch(&mut self, policy: ObjectKey) {
        let namespace = policy.namespace.as_ref().filter(|namespace| self.is_followed(namespace));
        if let Some(namespace) = namespace.filter(|_| policy.kind.is_delegated()) {
            self.stale.entry(namespace.clone()).or_default().insert(policy);
        }
    }

    fn touch_users(&mut self, route: &ObjectKey, cluster: &Cluster) {
        let namespace = route.namespace.as_ref().filter(|namespace| self.is_followed(namespace));
        let Some(namespace) = namespace else { return };
        for object in cluster.objects_in(Kind::TrafficTarget, namespace) {
            let Object::TrafficTarget(target) = object else { continue };
            if target.rules.iter().any(|rule| rule.kind == route.kind && rule.name == route.name) {
                self.touch(object.key());
            }
        }
    }
}

impl Governed {
    fn lower(
        &mut self,
        account: &Account,
        treatment: Treatment,
        changed: HashSet<ObjectKey>,
        cluster: &Cluster,
        symbols: &mut Symbols,
    ) -> Vec<PolicyChange> {
        let is_whole =
            self.treatment.replace(treatment) != Some(treatment) || is_over(treatment.status);
        tracing::trace!(account.namespace, ?treatment, is_whole, "lowering a namespace");
        let (old, new) = if is_whole {
            (self.lowered.clone(), lower_account(account, cluster, symbols))
        } else {
            let counting = changed.iter().filter(|key| account.counts(key));
            let new =
                counting.filter_map(|key| lower(cluster.get(key)?, cluster, symbols)).collect();
            (changed, new)
        };
        let removed = old.into_iter().filter(|key| self.lowered.remove(key));
        let mut changes = Vec::from_iter(removed.map(PolicyChange::Remove));
        for mut policy in new {
            policy.payer = treatment.payer;
            policy.merges_rules = treatment.merges_rules;
            policy.takes_flags = treatment.takes_flags;
            self.lowered.insert(policy.key.clone());
            changes.push(PolicyChange::Put(policy));
        }
        changes
    }
}
