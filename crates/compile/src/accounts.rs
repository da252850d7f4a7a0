//! Keeps the namespaces' own policies lowered, as far as they count and fit their budgets.
//!
//! A namespace's policies govern its own pods alone, so only those with a local pod are *governed*.
//! No change in one tenant has another's policies looked at.

use foldhash::{HashMap, HashSet};
use tenantflow_model::{
    Account, Budgets, Cluster, Diagnostic, Kind, Mode, Object, ObjectKey, Standing,
};

use crate::decide::{Registry, Rules};
use crate::lower::{lower, lower_account};
use crate::tenant::payer;

/// The cost of its governed namespaces above which a tenant is crowded.
const CROWD: u64 = 1000;

struct Governed {
    account: Account,
    /// Its tenant, or itself.
    payer: String,
    /// The standing in which `lowered` was made, and whether in a crowd. `None` before the first time.
    standing: Option<(Standing, bool)>,
    lowered: HashSet<ObjectKey>,
}

#[derive(Default)]
pub(crate) struct Accounts {
    /// `None` if they must be worked out again.
    budgets: Option<Budgets>,
    budgets_changed: bool,
    governed: HashMap<String, Governed>,
    /// The governed namespaces to look at, each with its policies that may have changed.
    stale: HashMap<String, HashSet<ObjectKey>>,
    /// The payers that have lost a governed namespace.
    shrunk: HashSet<String>,
}

impl Accounts {
    /// Takes note of any object that came or went.
    pub fn notice(&mut self, object: &Object, _on: bool, cluster: &Cluster) {
        match object {
            Object::Namespace(namespace) => {
                self.budgets.iter_mut().for_each(|it| it.follow(cluster, &namespace.name));
                self.budgets_changed = true;
            }
            Object::TenantDefinition(_) | Object::FlowBudget(_) => {
                (self.budgets, self.budgets_changed) = (None, true);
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

    /// Sets which namespaces have a local pod.
    pub fn govern(&mut self, cluster: &Cluster, rules: &mut Rules, registry: &mut Registry) {
        let local = registry.selectors.inventory.local_namespaces().map(|it| it.name.clone());
        let local = Vec::from_iter(local);
        let mut local = HashSet::from_iter(local.iter().map(|name| name.as_str()));
        for (namespace, gone) in self.governed.extract_if(|name, _| !local.remove(name.as_str())) {
            gone.lowered.iter().for_each(|key| rules.remove(key, registry));
            self.stale.remove(&namespace);
            self.shrunk.insert(gone.payer);
        }
        for namespace in local {
            let budgets = self.budgets.get_or_insert_with(|| Budgets::new(cluster));
            let account = Account::new(cluster, budgets, namespace);
            let governed = Governed {
                account,
                payer: payer(cluster, namespace),
                standing: None,
                lowered: HashSet::default(),
            };
            self.governed.insert(namespace.to_owned(), governed);
            self.stale.insert(namespace.to_owned(), HashSet::default());
        }
    }

    pub fn settle(&mut self, cluster: &Cluster, rules: &mut Rules, registry: &mut Registry) {
        if std::mem::take(&mut self.budgets_changed) {
            for (namespace, Governed { account, payer: own, .. }) in &mut self.governed {
                *own = payer(cluster, namespace);
                account.budget =
                    self.budgets.get_or_insert_with(|| Budgets::new(cluster)).of(namespace);
                self.stale.entry(namespace.clone()).or_default();
            }
        }
        let (mut stale, mut payers) =
            (std::mem::take(&mut self.stale), std::mem::take(&mut self.shrunk));
        for (namespace, changed) in &stale {
            let Some(governed) = self.governed.get_mut(namespace) else { continue };
            changed.iter().for_each(|key| governed.account.follow(cluster, key.clone()));
            payers.insert(governed.payer.clone());
        }
        if payers.is_empty() {
            return;
        }
        let mut costs = HashMap::from_iter(payers.into_iter().map(|it| (it, 0)));
        for Governed { account, payer, .. } in self.governed.values() {
            costs
                .get_mut(payer)
                .into_iter()
                .for_each(|it| *it += account.total(Mode::Enforce) + account.total(Mode::Audit));
        }
        for (namespace, governed) in &mut self.governed {
            if let Some(&cost) = costs.get(&governed.payer) {
                governed.settle(
                    stale.remove(namespace).unwrap_or_default(),
                    cost > CROWD,
                    cluster,
                    rules,
                    registry,
                );
            }
        }
    }

    /// One for each governed namespace whose policies do not all fit.
    pub fn diagnostics(&self, cluster: &Cluster) -> Vec<Diagnostic> {
        let found = self.governed.values().filter_map(|it| it.account.diagnostic(cluster));
        let mut found = Vec::from_iter(found);
        found.sort_by(|a, b| a.object.cmp(&b.object));
        found
    }

    fn touch(&mut self, policy: ObjectKey) {
        let namespace = policy.namespace.as_ref().filter(|it| self.governed.contains_key(*it));
        if let Some(namespace) = namespace.filter(|_| policy.kind.is_delegated()) {
            self.stale.entry(namespace.clone()).or_default().insert(policy);
        }
    }

    fn touch_users(&mut self, route: &ObjectKey, cluster: &Cluster) {
        let namespace = route.namespace.as_ref().filter(|it| self.governed.contains_key(*it));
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
    fn settle(
        &mut self,
        changed: HashSet<ObjectKey>,
        is_crowded: bool,
        cluster: &Cluster,
        rules: &mut Rules,
        registry: &mut Registry,
    ) {
        let (standing, symbols) = (self.account.standing(), &mut registry.symbols);
        let is_whole = self.standing.replace((standing, is_crowded))
            != Some((standing, is_crowded))
            || standing == Standing::Over && !changed.is_empty();
        let (old, new) = if is_whole {
            (self.lowered.clone(), lower_account(&self.account, cluster, symbols))
        } else {
            let counting = changed.iter().filter(|key| self.account.counts(key));
            let new =
                counting.filter_map(|key| lower(cluster.get(key)?, cluster, symbols)).collect();
            (changed, new)
        };
        for key in old.iter().filter(|key| self.lowered.remove(key)) {
            rules.remove(key, registry);
        }
        for mut policy in new {
            policy.is_crowded = is_crowded;
            self.lowered.insert(policy.key.clone());
            rules.put(policy, registry);
        }
    }
}
