//! This module says what the FlowBudget allows each namespace. The namespaces of one tenant share
//! a budget too, unless a namespace has a limit of its own. The sharing depends only on their prices
//! and names, and never on the order of changes.

use std::collections::{BTreeSet, HashMap};

use super::account::{Account, BudgetStatus};
use crate::{Cluster, FlowBudget, Mode, Tenant, TenantDefinition};

/// The budgets of namespaces, and which namespaces share that of a tenant.
#[derive(Debug, Clone, Default)]
pub struct Budgets {
    limits: FlowBudget,
    definition: Option<TenantDefinition>,
    /// The tenant of each namespace that counts towards one.
    tenants: HashMap<String, Tenant>,
    members: HashMap<Tenant, BTreeSet<String>>,
}

impl Budgets {
    /// The budgets that `cluster` sets. Only an enforcing, readable TenantDefinition groups namespaces.
    pub fn new(cluster: &Cluster) -> Self {
        let limits = cluster.flow_budgets().next().cloned().unwrap_or_default();
        let enforced = || cluster.tenant_definitions().filter(|tenancy| tenancy.mode.enforces());
        let definition = TenantDefinition::default_among(enforced);
        let definition = definition.filter(|definition| definition.is_readable()).cloned();
        let mut budgets = Self { limits, definition, ..Self::default() };
        for namespace in cluster.namespaces() {
            budgets.follow(cluster, &namespace.name);
        }
        budgets
    }

    /// Takes note that this Namespace has come, gone or changed.
    pub fn follow(&mut self, cluster: &Cluster, namespace: &str) {
        if let Some(old) = self.tenants.remove(namespace) {
            let mut others = self.members.remove(&old).unwrap_or_default();
            others.remove(namespace);
            self.members.extend((!others.is_empty()).then_some((old, others)));
        }
        let counts = cluster.namespace(namespace).is_some()
            && !self.limits.namespaces.contains_key(namespace);
        let definition = self.definition.as_ref().filter(|_| counts);
        let tenant = definition.and_then(|tenancy| Tenant::under(tenancy, cluster, namespace));
        if let Some(tenant) = tenant.filter(|tenant| !tenant.is_unlabeled()) {
            self.members.entry(tenant.clone()).or_default().insert(namespace.to_owned());
            self.tenants.insert(namespace.to_owned(), tenant);
        }
    }

    /// The most flows that this namespace's policies may cost, while its tenant's total fits.
    pub fn of(&self, namespace: &str) -> u64 {
        let own = self.limits.namespaces.get(namespace).copied();
        own.unwrap_or_else(|| self.of_tenant(namespace).min(self.limits.per_namespace))
    }

    /// The namespaces that share a tenant's budget with this one, itself among them, in order.
    pub fn sharing<'a>(&'a self, namespace: &'a str) -> impl Iterator<Item = &'a str> {
        let members = self.tenants.get(namespace).map(|tenant| &self.members[tenant]);
        let alone = members.is_none().then_some(namespace);
        members.into_iter().flatten().map(String::as_str).chain(alone)
    }

    /// Sets the budget of each account of the namespaces that are [sharing](Self::sharing) one.
    ///
    /// The cheapest are served first. So while the total fits none is affected, and past that the
    /// costliest are over until the rest fit. Audits then get what is left, in the same way.
    pub fn share(&self, accounts: &mut [Account]) {
        let Some(first) = accounts.first() else { return };
        let mut left = self.of_tenant(&first.namespace);
        for account in accounts.iter_mut() {
            account.budget = self.of(&account.namespace);
        }
        for mode in [Mode::Enforce, Mode::Audit] {
            accounts.sort_by_cached_key(|account| (account.total(mode), account.namespace.clone()));
            for account in accounts.iter_mut() {
                let enforced = match (mode, account.status()) {
                    (Mode::Enforce, BudgetStatus::Over) => continue,
                    (Mode::Enforce, BudgetStatus::Within | BudgetStatus::NoRoomToAudit) => 0,
                    (Mode::Audit, BudgetStatus::Over | BudgetStatus::NoRoomToAudit) => continue,
                    (Mode::Audit, BudgetStatus::Within) => account.total(Mode::Enforce),
                };
                match left.checked_sub(account.total(mode)) {
                    Some(rest) => left = rest,
                    None => account.budget = enforced + left,
                }
            }
        }
    }

    /// The budget that this namespace shares with the others of its tenant, or the largest number.
    pub fn of_tenant(&self, namespace: &str) -> u64 {
        let FlowBudget { per_tenant, tenants, .. } = &self.limits;
        let tenant = self.tenants.get(namespace);
        tenant.map_or(u64::MAX, |tenant| *tenants.get(tenant).unwrap_or(per_tenant))
    }
}
