//! Keeps the namespaces' own policies lowered, as far as they count and fit their budgets.
//!
//! A namespace's policies govern its own pods alone, so only those with a local pod are *governed*.
//! Their tenants' other namespaces are priced too, as they share a budget. No change in one tenant
//! has another's policies looked at.

use foldhash::{HashMap, HashSet};
use tenantflow_model::{
    Account, BudgetStatus, Budgets, Cluster, Diagnostic, Kind, Mode, Object, ObjectKey,
};

use crate::rules::lower::{lower, lower_account};
use crate::rules::rule::PolicyChange;
use crate::rules::select::Inventory;
use crate::rules::symbol::Symbols;
use crate::rules::tenant::payer;

/// The cost of its governed namespaces above which a tenant is crowded.
const CROWD: u64 = 1000;
/// The most `matchExpressions` that a namespace may have and still get a flag for each. More would
/// fill the word, and then every other tenant's new selector would move them and their pods' flows.
const MAX_FLAGS: u64 = 8;

/// All that a namespace's rules depend on, besides its policies.
#[derive(Clone, Copy, PartialEq)]
struct Treatment {
    standing: BudgetStatus,
    is_crowded: bool,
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
    governed: HashMap<String, Governed>,
    /// The namespaces whose policies may have changed, each with those policies.
    stale: HashMap<String, HashSet<ObjectKey>>,
    /// The namespaces whose pods have changed, each with its totals from before.
    repriced: HashMap<String, [u64; 2]>,
}

fn totals(account: &Account) -> [u64; 2] {
    [Mode::Enforce, Mode::Audit].map(|mode| account.total(mode))
}

impl Accounts {
    /// Takes note of any object that came or went.
    pub fn notice(&mut self, object: &Object, present: bool, cluster: &Cluster) {
        match object {
            Object::Pod(pod) => {
                if let Some(account) = self.accounts.get_mut(&pod.namespace) {
                    self.repriced.entry(pod.namespace.clone()).or_insert(totals(account));
                    account.follow_pod(pod, present);
                }
            }
            Object::Namespace(namespace) => {
                self.budgets.iter_mut().for_each(|it| it.follow(cluster, &namespace.name));
                self.accounts.remove(&namespace.name);
                self.regroup = true;
            }
            Object::TenantDefinition(_) | Object::FlowBudget(_) => {
                self.budgets = None;
                self.accounts.clear();
                self.regroup = true;
            }
            Object::Suspension(suspension) => self.touch(suspension.target.clone()),
            Object::DenyPolicy(_) | Object::NetworkPolicy(_) | Object::TrafficTarget(_) => {
                self.touch(object.key());
            }
            Object::PortRoute(_) | Object::HttpRouteGroup(_) => {
                self.touch_users(&object.key(), cluster)
            }
            _ => {}
        }
    }

    /// Sets which namespaces have a local pod. Returns the removal of the policies of those that
    /// have lost their last.
    pub fn govern(&mut self, inventory: &Inventory, cluster: &Cluster) -> Vec<PolicyChange> {
        let mut local = HashSet::from_iter(inventory.local_namespaces().map(|it| it.name.as_str()));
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
    pub fn lower(&mut self, cluster: &Cluster, symbols: &mut Symbols) -> Vec<PolicyChange> {
        let mut changes = Vec::new();
        let mut stale = std::mem::take(&mut self.stale);
        let mut changed = self.reprice(&stale, cluster);
        if std::mem::take(&mut self.regroup) {
            self.open_accounts(cluster);
            changed.extend(self.governed.keys().cloned());
        }
        if changed.is_empty() {
            return changes;
        }
        self.share_budgets(changed);
        let mut costs = HashMap::<String, u64>::default();
        for (namespace, Governed { payer, .. }) in &self.governed {
            *costs.entry(payer.clone()).or_default() +=
                totals(&self.accounts[namespace]).iter().sum::<u64>();
        }
        for (namespace, governed) in &mut self.governed {
            let account = &self.accounts[namespace];
            let treatment = Treatment {
                standing: account.status(),
                is_crowded: costs[&governed.payer] > CROWD,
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
            policies.iter().for_each(|key| account.follow(cluster, key.clone()));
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
        let opened = Vec::from_iter(
            wanted.into_iter().map(|namespace| Account::new(cluster, budgets, namespace)),
        );
        for account in opened {
            if let Some(governed) = self.governed.get_mut(&account.namespace) {
                governed.payer = payer(cluster, &account.namespace);
            }
            self.accounts.insert(account.namespace.clone(), account);
        }
    }

    /// Shares out anew each budget that one of these namespaces has a part in.
    fn share_budgets(&mut self, namespaces: Vec<String>) {
        let Some(budgets) = &self.budgets else { return };
        let mut done = HashSet::default();
        for namespace in namespaces
            .iter()
            .filter(|namespace| self.accounts.contains_key(*namespace))
            .collect::<Vec<_>>()
        {
            if done.insert(budgets.sharing(namespace).next()) {
                let members = budgets
                    .sharing(namespace)
                    .filter_map(|member| self.accounts.remove_entry(member));
                let mut accounts = Vec::from_iter(members.map(|(_, account)| account));
                budgets.share(&mut accounts);
                self.accounts.extend(
                    accounts.into_iter().map(|account| (account.namespace.clone(), account)),
                );
            }
        }
    }

    /// One for each governed namespace whose policies do not all fit.
    pub fn diagnostics(&self, cluster: &Cluster) -> Vec<Diagnostic> {
        let found = self
            .governed
            .keys()
            .filter_map(|namespace| self.accounts[namespace].diagnostic(cluster));
        let mut found = Vec::from_iter(found);
        found.sort_by(|a, b| a.object.cmp(&b.object));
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
            if target.rules.iter().any(|it| it.kind == route.kind && it.name == route.name) {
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
        let is_whole = self.treatment.replace(treatment) != Some(treatment)
            || treatment.standing == BudgetStatus::Over;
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
            policy.is_crowded = treatment.is_crowded;
            policy.takes_flags = treatment.takes_flags;
            self.lowered.insert(policy.key.clone());
            changes.push(PolicyChange::Put(policy));
        }
        changes
    }
}
