//! Says what a write would break before it is made, so that a mistake costs an error message and not
//! an outage. It judges a copy that has only what the write can affect.

use std::collections::BTreeMap;

use crate::{BudgetStatus, Budgets, Cluster, Diagnostic, Kind, Mode, Object, Role};

impl Cluster {
    /// Why `object` should not take the place of the one with its key: a policy would lose its
    /// TenantDefinition, or a namespace would go over its budget. The `earlier` writes count as made.
    ///
    /// A namespace that is over its budget already may still write what costs no more.
    pub fn objections(&self, object: &Object, earlier: &[Object]) -> Vec<Diagnostic> {
        let mut cluster = self.around(object.namespace());
        cluster.extend(earlier.iter().cloned());
        let known = cluster.validate_tenancy();
        let over =
            cluster.accounts().into_iter().filter(|account| account.status() == BudgetStatus::Over);
        let over = BTreeMap::from_iter(
            over.map(|account| (account.namespace.clone(), account.total(Mode::Enforce))),
        );

        cluster.insert(object.clone());
        let mut found = cluster.validate_tenancy();
        found.retain(|error| error.object == Some(object.key()) || !known.contains(error));
        let worse = cluster.accounts().into_iter().filter(|account| {
            account.status() == BudgetStatus::Over
                && over
                    .get(&account.namespace)
                    .is_none_or(|&before| account.total(Mode::Enforce) > before)
        });
        found.extend(worse.filter_map(|account| account.diagnostic(&cluster)));
        found
    }

    /// A copy of all that bears on the budget of `namespace`, or on every budget.
    fn around(&self, namespace: Option<&str>) -> Self {
        let Some(namespace) = namespace else { return self.clone() };
        let budgets = Budgets::new(self);
        let everywhere = [Kind::Namespace, Kind::TenantDefinition]
            .into_iter()
            .chain(Kind::with_role(Role::Delegation));
        let mut copy = Self::from_iter(everywhere.flat_map(|kind| self.of_kind(kind)).cloned());
        let own = Kind::with_role(Role::NamespacePolicy).chain(Kind::with_role(Role::Route));
        for kind in own.chain([Kind::Pod]) {
            copy.extend(
                budgets.sharing(namespace).flat_map(|name| self.objects_in(kind, name)).cloned(),
            );
        }
        copy.set_now(self.now());
        copy
    }
}
