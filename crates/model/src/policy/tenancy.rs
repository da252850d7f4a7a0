//! TenantDefinition and ClusterDefaultPolicy.

use std::collections::BTreeMap;
use std::fmt;

use crate::{Action, Mode, PlatformTier, Priority, Selector, Side, Source};

/// How a peer pod's tenant compares with the subject pod's.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Relation {
    /// They are one.
    Same,
    /// They differ.
    NotSame,
}

/// What becomes of namespaces that lack one of a definition's labels.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Unlabeled {
    /// They form one more tenant together, and are not tenant namespaces.
    #[default]
    SharedTenant,
    /// Each is a tenant.
    OwnTenant,
    /// They are neither Same nor NotSame to anything.
    NoTenant,
}

/// How firmly tenants are kept apart.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TenancyType {
    /// A NetworkPolicy can open the boundary.
    Soft,
    /// Only an Admin rule can.
    Hard,
}

/// A TenantDefinition: namespaces with equal values for all of `labels` form a tenant.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct TenantDefinition {
    /// The name.
    pub name: String,
    /// The label keys. With none, the definition counts as unreadable.
    pub labels: Vec<String>,
    /// What becomes of namespaces that lack one.
    pub unlabeled: Unlabeled,
    /// The isolation that the definition itself imposes.
    pub tenancy_type: Option<TenancyType>,
    /// Whether `tenancy_type` and `rules` decide.
    pub mode: Mode,
    /// Rules for both sides of the tenant namespaces.
    pub rules: Vec<TenantRule>,
    /// Something outside the rules could not be understood. The definition is then Hard, with each
    /// namespace its own tenant and no `rules`; in Audit mode it counts as absent.
    pub unreadable: bool,
    /// Where it was read.
    pub source: Source,
}

impl TenantDefinition {
    /// A definition that imposes nothing by itself.
    pub fn new(
        name: impl Into<String>,
        labels: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        Self {
            name: name.into(),
            labels: labels.into_iter().map(Into::into).collect(),
            unlabeled: Unlabeled::default(),
            tenancy_type: None,
            mode: Mode::default(),
            rules: Vec::new(),
            unreadable: false,
            source: Source::default(),
        }
    }

    /// Sets the isolation.
    #[must_use]
    pub fn with_type(self, tenancy_type: TenancyType) -> Self {
        Self { tenancy_type: Some(tenancy_type), ..self }
    }

    /// The one named `default`, else the only one, else the only one that enforces: a trial beside it
    /// must not make policies invalid.
    pub fn default_among<'a, I: Iterator<Item = &'a Self>>(
        all: impl Fn() -> I,
    ) -> Option<&'a Self> {
        let only = |mode: Option<Mode>| {
            let mut some = all().filter(|it| mode.is_none_or(|mode| it.mode == mode));
            some.next().filter(|_| some.next().is_none())
        };
        all()
            .find(|it| it.name == "default")
            .or_else(|| only(None))
            .or_else(|| only(Some(Mode::Enforce)))
    }

    /// Whether all but the rules can be understood.
    pub fn is_readable(&self) -> bool {
        !self.unreadable && !self.labels.is_empty()
    }
}

/// A rule of a TenantDefinition.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct TenantRule {
    /// The tier.
    pub tier: PlatformTier,
    /// The priority in that tier.
    pub priority: Priority,
    /// The peers.
    pub tenant: Relation,
    /// The action: Deny, if it could not be understood.
    pub action: Action,
    /// Something in the rule could not be understood. An Accept then matches nothing, and any
    /// other rule denies everything.
    pub unreadable: bool,
    /// Where it was read.
    pub source: Source,
}

impl TenantRule {
    /// A rule.
    pub fn new(tier: PlatformTier, priority: Priority, tenant: Relation, action: Action) -> Self {
        Self { tier, priority, tenant, action, unreadable: false, source: Source::default() }
    }
}

/// The peers that an entry of a ClusterDefaultPolicy is for. The first that applies counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum DefaultScope {
    /// Pods of the subject's namespace.
    WithinUserNamespace,
    /// Pods of the subject's tenant.
    WithinTenant,
    /// Any pod.
    WithinPodNetwork,
    /// Anything.
    Default,
}

impl fmt::Display for DefaultScope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::WithinUserNamespace => "withinUserNamespace",
            Self::WithinTenant => "withinTenant",
            Self::WithinPodNetwork => "withinPodNetwork",
            Self::Default => "default",
        })
    }
}

/// What an entry of a ClusterDefaultPolicy does.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DefaultAction {
    /// Accepts at the end of the Admin and Baseline tiers.
    Allow,
    /// Denies at the end of the Admin and Baseline tiers.
    Deny,
    /// Passes in the Admin tier, and accepts at the end of Baseline.
    DefaultAllow,
    /// Passes in the Admin tier, and denies at the end of Baseline.
    DefaultDeny,
}

/// The ClusterDefaultPolicy.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct DefaultPolicy {
    /// The name, which must be `default`.
    pub name: String,
    /// The labels that define tenants for `withinTenant`, as under [`Unlabeled::NoTenant`].
    pub tenancy_labels: Vec<String>,
    /// The namespaces that it governs, or `None` for all.
    pub user_namespaces: Option<Selector>,
    /// The ingress entries.
    pub ingress: BTreeMap<DefaultScope, DefaultAction>,
    /// The egress entries.
    pub egress: BTreeMap<DefaultScope, DefaultAction>,
    /// Something other than an entry's value could not be understood. Only the `Deny` and
    /// `DefaultDeny` entries then count, for every pod and first in the Admin tier. Without
    /// `tenancy_labels`, such a `withinTenant` denies everything.
    pub unreadable: bool,
    /// Where it was read.
    pub source: Source,
}

impl Default for DefaultPolicy {
    fn default() -> Self {
        Self {
            name: "default".to_owned(),
            tenancy_labels: Vec::new(),
            user_namespaces: None,
            ingress: BTreeMap::new(),
            egress: BTreeMap::new(),
            unreadable: false,
            source: Source::default(),
        }
    }
}

impl DefaultPolicy {
    /// The entries of `side`.
    #[doc(hidden)]
    pub fn entries(&self, side: Side) -> &BTreeMap<DefaultScope, DefaultAction> {
        match side {
            Side::Egress => &self.egress,
            Side::Ingress => &self.ingress,
        }
    }

    /// Whether it can be understood: it is named `default`, and has what its entries need.
    pub fn is_readable(&self) -> bool {
        let uses = |scope| self.ingress.contains_key(&scope) || self.egress.contains_key(&scope);
        !self.unreadable
            && self.name == "default"
            && (self.user_namespaces.is_some() || !uses(DefaultScope::WithinUserNamespace))
            && (!self.tenancy_labels.is_empty() || !uses(DefaultScope::WithinTenant))
    }
}
