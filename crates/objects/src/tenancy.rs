//! Which tenant a namespace belongs to, for grants, routers and budgets. The evaluator and the
//! compiler each work that out again for verdicts, so that one can check the other.

use std::collections::{BTreeMap, BTreeSet};

use crate::{ClusterPolicy, NAME_LABEL, Objects, Subject, Tenant, TenantDefinition, Unlabeled};

impl Objects {
    /// The definitions that count. One that only audits and has an error does not.
    pub fn present_definitions(&self) -> impl Iterator<Item = &TenantDefinition> {
        self.tenant_definitions()
            .filter(|definition| definition.mode.enforces() || definition.is_readable())
    }

    /// The definition named `default`, or else the only one.
    pub fn default_tenant_definition(&self) -> Option<&TenantDefinition> {
        TenantDefinition::default_among(|| self.present_definitions())
    }

    /// The definition whose tenants [`Tenant`] names. One with an error has no tenants, so that no
    /// grant holds under it.
    pub fn readable_tenant_definition(&self) -> Option<&TenantDefinition> {
        self.default_tenant_definition().filter(|definition| definition.is_readable())
    }

    /// The definition that the `tenant` peers of `policy` use: that of its subject, or else the default.
    pub fn tenant_definition_for(&self, policy: &ClusterPolicy) -> Option<&TenantDefinition> {
        match &policy.subject {
            Subject::TenantNamespaces(name) => {
                self.present_definitions().find(|definition| definition.name == *name)
            }
            Subject::Pods { .. } => self.default_tenant_definition(),
        }
    }
}

impl Tenant {
    /// The tenant that a namespace belongs to, if any.
    pub fn of(objects: &Objects, namespace: &str) -> Option<Self> {
        Self::under(objects.readable_tenant_definition()?, objects, namespace)
    }

    /// The tenant that a namespace belongs to under `definition`, if any.
    pub fn under(
        definition: &TenantDefinition,
        objects: &Objects,
        namespace: &str,
    ) -> Option<Self> {
        let own = || Some(Self([(NAME_LABEL.to_owned(), namespace.to_owned())].into()));
        let Some(defined) = objects.namespace(namespace) else { return own() };
        let label = |key: &String| {
            let value = if key == NAME_LABEL { namespace } else { defined.labels.get(key)? };
            Some((key.clone(), value.to_owned()))
        };
        match (definition.labels.iter().map(label).collect(), definition.unlabeled) {
            (Some(labels), _) => Some(Self(labels)),
            (None, Unlabeled::SharedTenant) => Some(Self(BTreeMap::new())),
            (None, Unlabeled::OwnTenant) => own(),
            (None, Unlabeled::NoTenant) => None,
        }
    }

    /// The tenants of all namespaces that are defined and have the tenancy labels.
    pub fn all(objects: &Objects) -> BTreeSet<Self> {
        let tenants =
            objects.namespaces().filter_map(|namespace| Self::of(objects, &namespace.name));
        tenants.filter(|tenant| !tenant.is_unlabeled()).collect()
    }

    /// Whether some namespace could belong to it under `definition`.
    pub fn fits(&self, definition: &TenantDefinition) -> bool {
        self.0.keys().eq(BTreeSet::from_iter(&definition.labels))
            || self.0.keys().eq([NAME_LABEL])
            || self.0.is_empty() && definition.unlabeled == Unlabeled::SharedTenant
    }
}
