//! The ways in which namespaces divide into tenants.

use smallvec::SmallVec;
use tenantflow_model::{self as model, Cluster};

use crate::rules::select::{Key, NamespaceLabels};
use crate::rules::symbol::Symbol;
use crate::util::digest::Digest;

/// Which tenant a namespace is in when its labels do not say.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Lacking {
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
    pub lacking: Lacking,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Tenant {
    Labelled(SmallVec<[Symbol; 2]>),
    Namespace(Symbol),
    Shared,
}

impl Comparison {
    /// Each namespace by itself.
    pub fn by_namespace(lacking: Lacking) -> Self {
        Self { labels: [Key::Namespace].into(), lacking }
    }

    pub fn tenant(&self, namespace: &NamespaceLabels) -> Option<Tenant> {
        let own = || Some(Tenant::Namespace(namespace.name.clone()));
        if !namespace.defined && self.lacking != Lacking::Differs {
            return own();
        }
        let values = self.labels.iter().map(|key| namespace.labels.get(key).cloned()).collect();
        match (values, self.lacking) {
            (Some(values), _) => Some(Tenant::Labelled(values)),
            (None, Lacking::Shared) => Some(Tenant::Shared),
            (None, Lacking::Own) => own(),
            (None, Lacking::NoTenant | Lacking::Differs) => None,
        }
    }

    /// Whether every pod has a tenant, so that one of which nothing is known has too.
    pub fn is_total(&self) -> bool {
        matches!(self.lacking, Lacking::Shared | Lacking::Own)
    }

    pub fn digest(&self) -> u64 {
        let digest = Digest::default().number(self.lacking as u64);
        digest.each(&self.labels, |digest, key| key.digest(digest)).finish()
    }
}

impl Tenant {
    pub fn digest(&self) -> u64 {
        match self {
            Self::Labelled(values) => {
                Digest::default().each(values, |d, value| d.number(value.digest())).finish()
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
