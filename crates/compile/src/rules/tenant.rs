//! The ways in which namespaces divide into tenants. A [`Comparison`] puts each namespace in at
//! most one [`Tenant`], and a rule's Same and NotSame peers compare the tenants of a connection's
//! two ends.

use smallvec::SmallVec;
use tenantflow_cluster::{self as model, Cluster};

use crate::rules::select::{Key, NamespaceLabels};
use crate::rules::symbol::Symbol;
use crate::util::digest::Digest;

/// Which tenant a namespace is in when its labels do not say.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum MissingLabels {
    Shared,
    Own,
    /// None, so that it is neither Same nor NotSame to anything.
    NoTenant,
    /// None, but as a subject it differs from every tenant, as `notSameLabels` has it. Here alone
    /// a namespace that is not defined goes by its labels, like any other.
    Differs,
}

/// One division of namespaces into tenants.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Comparison {
    pub labels: Box<[Key]>,
    pub missing_labels: MissingLabels,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Tenant {
    Labelled(SmallVec<[Symbol; 2]>),
    Namespace(Symbol),
    Shared,
}

impl Comparison {
    /// Each namespace by itself.
    pub fn by_namespace(missing_labels: MissingLabels) -> Self {
        Self { labels: [Key::Namespace].into(), missing_labels }
    }

    pub fn tenant(&self, namespace: &NamespaceLabels) -> Option<Tenant> {
        let own = || Some(Tenant::Namespace(namespace.name.clone()));
        if !namespace.defined && self.missing_labels != MissingLabels::Differs {
            return own();
        }
        let values = self.labels.iter().map(|key| namespace.labels.get(key).cloned()).collect();
        match (values, self.missing_labels) {
            (Some(values), _) => Some(Tenant::Labelled(values)),
            (None, MissingLabels::Shared) => Some(Tenant::Shared),
            (None, MissingLabels::Own) => own(),
            (None, MissingLabels::NoTenant | MissingLabels::Differs) => None,
        }
    }

    /// Whether every pod has a tenant, so that one of which nothing is known has too.
    pub fn is_total(&self) -> bool {
        match self.missing_labels {
            MissingLabels::Shared | MissingLabels::Own => true,
            MissingLabels::NoTenant | MissingLabels::Differs => false,
        }
    }

    /// Whether a subject without a tenant is NotSame to no one, so that rules must test for one.
    pub fn subject_needs_tenant(&self) -> bool {
        match self.missing_labels {
            MissingLabels::NoTenant => true,
            MissingLabels::Shared | MissingLabels::Own | MissingLabels::Differs => false,
        }
    }

    pub fn digest(&self) -> u64 {
        let digest = Digest::default().number(self.missing_labels as u64);
        digest.each(&self.labels, |digest, key| key.digest(digest)).finish()
    }
}

impl Tenant {
    pub fn digest(&self) -> u64 {
        match self {
            Self::Labelled(values) => {
                Digest::default().each(values.iter().map(Symbol::digest), Digest::number).finish()
            }
            Self::Namespace(name) => name.digest(),
            Self::Shared => 0,
        }
    }
}

/// Who answers for what a namespace uses: its tenant, or else itself.
pub(crate) fn payer(cluster: &Cluster, namespace: &str) -> String {
    match model::Tenant::of(cluster, namespace) {
        Some(tenant) => format!("tenant {tenant}"),
        None => format!("namespace {namespace:?}"),
    }
}
