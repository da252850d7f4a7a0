//! Tenancy says which tenant a namespace belongs to, and whether two pods have the same one.
//!
//! Only pods have tenants, so any other address is neither Same nor NotSame. Whatever is not known, such as
//! an undefined namespace or an unknown pod, is never taken for the subject's own tenant.

use tenantflow_cluster::{Pod, Relation, TenantDefinition, Unlabeled};

use crate::inventory::{Holder, Inventory, NamespaceView};

/// A way to divide namespaces into tenants.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Tenancy<'a> {
    ByLabels(&'a [String], Unlabeled),
    /// What a definition that cannot be understood falls back to.
    EachNamespace,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum Tenant<'a> {
    Labelled(Vec<&'a str>),
    Namespace(&'a str),
    Shared,
}

impl<'a> Tenancy<'a> {
    pub(crate) fn of(definition: &'a TenantDefinition) -> Self {
        if definition.is_readable() {
            Self::ByLabels(&definition.labels, definition.unlabeled)
        } else {
            Self::EachNamespace
        }
    }

    pub(crate) fn is_tenant_namespace(self, namespace: NamespaceView<'a>) -> bool {
        match self.tenant(namespace) {
            Some(Tenant::Labelled(_) | Tenant::Namespace(_)) => true,
            Some(Tenant::Shared) | None => false,
        }
    }

    /// How `peer` stands to `subject`, or `None` if it is neither Same nor NotSame.
    pub(crate) fn relation(
        self,
        inventory: &Inventory<'a>,
        subject: &'a Pod,
        peer: Holder<'a>,
    ) -> Option<Relation> {
        let own = self.tenant(inventory.namespace(subject))?;
        match peer {
            Holder::Pod(pod) if self.tenant(inventory.namespace(pod))? == own => {
                Some(Relation::Same)
            }
            Holder::Pod(_) => Some(Relation::NotSame),
            Holder::UnknownPod => match self {
                // It may be in a namespace that has no tenant.
                Self::ByLabels(_, Unlabeled::NoTenant) => None,
                Self::ByLabels(_, Unlabeled::SharedTenant | Unlabeled::OwnTenant)
                | Self::EachNamespace => Some(Relation::NotSame),
            },
            Holder::Other => None,
        }
    }

    pub(crate) fn tenant(self, namespace: NamespaceView<'a>) -> Option<Tenant<'a>> {
        let own = Some(Tenant::Namespace(namespace.name));
        let (keys, unlabeled) = match self {
            Self::ByLabels(keys, unlabeled) if namespace.is_defined() => (keys, unlabeled),
            Self::ByLabels(..) | Self::EachNamespace => return own,
        };
        match (keys.iter().map(|key| namespace.label(key)).collect(), unlabeled) {
            (Some(values), _) => Some(Tenant::Labelled(values)),
            (None, Unlabeled::SharedTenant) => Some(Tenant::Shared),
            (None, Unlabeled::OwnTenant) => own,
            (None, Unlabeled::NoTenant) => None,
        }
    }
}
