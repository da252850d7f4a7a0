//! TenantDefinition, which divides namespaces into tenants. A definition with an error keeps every
//! namespace apart from every other.

use serde_json::{Value, json};
use tenantflow_manifest::decode::{Field, Fields, Metadata, Spec};
use tenantflow_manifest::write::{sparse, variant};
use tenantflow_manifest::{Code, Diagnostic, Kind, Source};

use crate::resource::Resource;
use crate::rule::{read_action, read_priority, read_relation, read_tier};
use crate::selector::read_label_keys;
use crate::{Action, DenyAction, Mode, PlatformTier, Priority, Relation};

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
    /// Whether what it denies is dropped or answered.
    pub deny: DenyAction,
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
            deny: DenyAction::default(),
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
            let mut some =
                all().filter(|definition| mode.is_none_or(|mode| definition.mode == mode));
            some.next().filter(|_| some.next().is_none())
        };
        let named = all().find(|definition| definition.name == "default");
        named.or_else(|| only(None)).or_else(|| only(Some(Mode::Enforce)))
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

const UNLABELED: &[(&str, Unlabeled)] = &[
    ("SharedTenant", Unlabeled::SharedTenant),
    ("OwnTenant", Unlabeled::OwnTenant),
    ("NoTenant", Unlabeled::NoTenant),
];
const TYPES: &[(&str, TenancyType)] = &[("Hard", TenancyType::Hard), ("Soft", TenancyType::Soft)];

impl Resource for TenantDefinition {
    fn identity(&self) -> (Kind, Option<&str>, &str) {
        (Kind::TenantDefinition, None, &self.name)
    }

    fn read(manifest: Fields<'_>, metadata: Metadata<'_>) -> Option<Self> {
        let spec = Spec::read(manifest, &["labels", "unlabeled", "tenancyType", "mode", "rules"]);
        let unlabeled = spec.get("unlabeled").and_then(|field| field.choice(UNLABELED));
        Some(Self {
            deny: DenyAction::of_annotation(&metadata),
            name: metadata.name,
            labels: spec.get("labels").map(read_label_keys).unwrap_or_default(),
            unlabeled: unlabeled.unwrap_or_default(),
            tenancy_type: spec.get("tenancyType").and_then(|field| field.choice(TYPES)),
            mode: Mode::of_spec(manifest, spec),
            rules: spec.each("rules", |field| Some(read_rule(field))),
            unreadable: manifest.field.is_faulty(),
            source: metadata.source,
        })
    }

    fn write(&self) -> Value {
        let rules = self.rules.iter().map(|rule| {
            sparse(json!({
                "tier": variant(rule.tier),
                "priority": rule.priority.get(),
                "tenant": variant(rule.tenant),
                "action": variant(rule.action),
                "unreadable": rule.unreadable,
            }))
        });
        json!({"spec": sparse(json!({
            "labels": self.labels,
            "unlabeled": variant(self.unlabeled),
            "tenancyType": self.tenancy_type.map(variant),
            "mode": variant(self.mode),
            "rules": Value::from_iter(rules),
            "unreadable": self.unreadable,
        }))})
    }

    fn merge_conflicting(&mut self, copy: Self) {
        if copy.mode.enforces() {
            self.mode = Mode::Enforce;
        }
        self.unreadable = true;
    }

    fn fails_closed_whole(&self) -> bool {
        !self.is_readable()
    }

    fn check(&self, report: &mut dyn FnMut(Diagnostic)) {
        if !self.unreadable && self.labels.is_empty() {
            let error = Diagnostic::error(Code::MissingField, "tenants need at least one label");
            report(error.in_field("spec.labels"));
        }
    }
}

/// A rule whose place cannot be read takes the earliest that it may have meant.
fn read_rule(field: Field<'_>) -> TenantRule {
    let (rule, unreadable) = field.contain(|field| {
        let rule = field.record(&["tier", "priority", "tenant", "action"]);
        let tenant = rule.and_then(|rule| read_relation(rule.require("tenant")?));
        TenantRule::new(
            rule.and_then(read_tier).unwrap_or(PlatformTier::Admin),
            rule.and_then(read_priority).unwrap_or(Priority::FIRST),
            tenant.unwrap_or(Relation::NotSame),
            rule.map_or(Action::Deny, |rule| read_action(rule, Kind::TenantDefinition)),
        )
    });
    TenantRule { unreadable, source: field.source(), ..rule }
}

#[cfg(feature = "crd")]
pub(super) mod schema {
    use crate::crd::schema::*;

    pub fn crd() -> Crd {
        Crd::new::<TenantDefinitionSpec>(
            "Divides namespaces into tenants, and may keep those apart.",
        )
        .columns(&[
            ("Labels", "string", ".spec.labels"),
            ("Type", "string", ".spec.tenancyType"),
            ACCEPTED,
            IN_FORCE,
        ])
        .status::<Status>()
    }

    schemas! {
        /// Divides namespaces into tenants, and may keep those apart.
        #[serde(rename_all = "camelCase")]
        pub struct TenantDefinitionSpec {
            /// Namespaces with equal values for all of these labels form a tenant.
            #[schemars(length(min = 1))]
            labels: Vec<String>,
            /// What the namespaces that lack one of the labels are. The default is SharedTenant.
            unlabeled: Option<Unlabeled>,
            /// Soft keeps tenants apart unless a NetworkPolicy joins them, and Hard even then.
            tenancy_type: Option<TenancyType>,
            /// In Audit, `tenancyType` and `rules` only count and log.
            mode: Option<Mode>,
            /// Rules for both directions, at explicit priorities.
            rules: Option<Vec<TenantRule>>,
        }

        #[expect(clippy::enum_variant_names, reason = "manifests spell them so")]
        pub enum Unlabeled { SharedTenant, OwnTenant, NoTenant }
        pub enum TenancyType { Hard, Soft }

        pub struct TenantRule {
            tier: Tier,
            /// The lowest goes first.
            #[schemars(range(min = 0, max = 1000))]
            priority: i32,
            /// How the peer's tenant compares with the subject's.
            tenant: Relation,
            action: Action,
        }

        pub enum Tier { Admin, Baseline }
        pub enum Relation { Same, NotSame }
        pub enum Action { Accept, Deny, Pass }
    }
}
