//! ClusterDefaultPolicy, which decides the connections that no other policy does. After an error,
//! only its entries that deny count.

use std::collections::BTreeMap;
use std::fmt;

use serde_json::{Value, json};
use tenantflow_manifest::decode::{Field, Fields, Metadata, Spec};
use tenantflow_manifest::write::{sparse, variant};
use tenantflow_manifest::{Code, Diagnostic, Kind, Source};

use crate::resource::Resource;
use crate::selector::{read_label_keys, read_selector, write_selector};
use crate::{DenyAction, Mode, Selector, Side};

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
    /// The labels that define tenants for `withinTenant`, as under [`NoTenant`](crate::Unlabeled::NoTenant).
    pub tenancy_labels: Vec<String>,
    /// The namespaces that it governs, or `None` for all.
    pub user_namespaces: Option<Selector>,
    /// The ingress entries.
    pub ingress: BTreeMap<DefaultScope, DefaultAction>,
    /// The egress entries.
    pub egress: BTreeMap<DefaultScope, DefaultAction>,
    /// Whether the entries decide, or only count.
    pub mode: Mode,
    /// Whether what it denies is dropped or answered.
    pub deny: DenyAction,
    /// Something other than an entry's value could not be understood. Only the `Deny` and
    /// `DefaultDeny` entries then count, for every pod and first in the Admin tier. Without
    /// `tenancy_labels`, such a `withinTenant` denies everything. In Audit mode it is left out.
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
            mode: Mode::default(),
            deny: DenyAction::default(),
            unreadable: false,
            source: Source::default(),
        }
    }
}

impl DefaultPolicy {
    /// The entries of `side`.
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

const KEYS: &[&str] = &["withinUserNamespace", "withinTenant", "withinPodNetwork", "default"];
const SCOPES: [DefaultScope; 4] = [
    DefaultScope::WithinUserNamespace,
    DefaultScope::WithinTenant,
    DefaultScope::WithinPodNetwork,
    DefaultScope::Default,
];
const ACTIONS: &[(&str, DefaultAction)] = &[
    ("Allow", DefaultAction::Allow),
    ("Deny", DefaultAction::Deny),
    ("DefaultAllow", DefaultAction::DefaultAllow),
    ("DefaultDeny", DefaultAction::DefaultDeny),
];

impl Resource for DefaultPolicy {
    fn identity(&self) -> (Kind, Option<&str>, &str) {
        (Kind::ClusterDefaultPolicy, None, &self.name)
    }

    fn read(manifest: Fields<'_>, metadata: Metadata<'_>) -> Option<Self> {
        let spec =
            Spec::read(manifest, &["tenancyLabels", "userNamespaces", "ingress", "egress", "mode"]);
        let mode = Mode::of_spec(manifest, spec);
        let side = |key| read_entries(spec.0?.meant_as(key).next()?, mode);
        let labels = |list: Field<'_>| list.whole(|list| Some(read_label_keys(list)));
        Some(Self {
            mode,
            deny: DenyAction::of_annotation(&metadata),
            name: metadata.name,
            tenancy_labels: spec.get("tenancyLabels").and_then(labels).unwrap_or_default(),
            user_namespaces: spec.get("userNamespaces").and_then(read_selector),
            ingress: side("ingress").unwrap_or_default(),
            egress: side("egress").unwrap_or_default(),
            unreadable: manifest.field.is_faulty(),
            source: metadata.source,
        })
    }

    fn write(&self) -> Value {
        let entries = |side| {
            let entries = self
                .entries(side)
                .iter()
                .map(|(scope, action)| (scope.to_string(), variant(action)));
            (entries.len() > 0).then(|| Value::from_iter(entries))
        };
        json!({"spec": sparse(json!({
            "tenancyLabels": self.tenancy_labels,
            "userNamespaces": self.user_namespaces.as_ref().map(write_selector),
            "mode": (!self.mode.enforces()).then(|| variant(self.mode)),
            "ingress": entries(Side::Ingress),
            "egress": entries(Side::Egress),
            "unreadable": self.unreadable,
        }))})
    }

    fn merge_conflicting(&mut self, copy: Self) {
        let denies = |(_, action): &(_, DefaultAction)| match action {
            DefaultAction::Deny | DefaultAction::DefaultDeny => true,
            DefaultAction::Allow | DefaultAction::DefaultAllow => false,
        };
        if self.tenancy_labels != copy.tenancy_labels {
            self.tenancy_labels.clear();
        }
        self.ingress.extend(copy.ingress.into_iter().filter(denies));
        self.egress.extend(copy.egress.into_iter().filter(denies));
        self.unreadable = true;
    }

    fn fails_closed_whole(&self) -> bool {
        !self.is_readable()
    }

    fn check(&self, report: &mut dyn FnMut(Diagnostic)) {
        if self.unreadable {
            return;
        }
        if self.name != "default" {
            let message = "the one ClusterDefaultPolicy is named `default`";
            report(Diagnostic::error(Code::InvalidValue, message).in_field("metadata.name"));
        }
        let needs = [
            (DefaultScope::WithinUserNamespace, "userNamespaces", self.user_namespaces.is_some()),
            (DefaultScope::WithinTenant, "tenancyLabels", !self.tenancy_labels.is_empty()),
        ];
        for side in Side::ALL {
            for (scope, needed, present) in needs {
                if !present && self.entries(side).contains_key(&scope) {
                    let error = Diagnostic::error(
                        Code::MissingField,
                        format!("this entry needs `spec.{needed}`"),
                    );
                    report(error.in_field(format!("spec.{side}.{scope}")));
                }
            }
        }
    }
}

/// An entry whose value cannot be read denies all that the entries before it leave.
fn read_entries(field: Field<'_>, mode: Mode) -> Option<BTreeMap<DefaultScope, DefaultAction>> {
    let side = field.record(KEYS)?;
    let mut entries = BTreeMap::new();
    let mut denied = false;
    for (key, scope) in KEYS.iter().zip(SCOPES) {
        let Some(entry) = side.meant_as(key).next() else { continue };
        let (action, _) = entry.contain(|entry| entry.choice(ACTIONS));
        let action = action.filter(|_| !side.repeats(key));
        denied |= action.is_none();
        match action.filter(|_| !denied) {
            Some(action) => entries.insert(scope, action),
            None => entries.insert(DefaultScope::Default, DefaultAction::Deny),
        };
    }
    // An audit is left out as a whole.
    if denied && !mode.enforces() {
        field.fail();
    }
    Some(entries)
}

#[cfg(feature = "crd")]
pub(super) mod schema {
    use crate::crd::schema::*;

    pub fn crd() -> Crd {
        let about = "What becomes of the connections that no other policy decides. The one is named `default`.";
        Crd::new::<ClusterDefaultPolicySpec>(about)
            .columns(&[("Mode", "string", ".spec.mode"), ACCEPTED, IN_FORCE])
            .status::<Status>()
    }

    schemas! {
        /// What becomes of the connections that no other policy decides.
        #[serde(rename_all = "camelCase")]
        pub struct ClusterDefaultPolicySpec {
            /// The labels that divide namespaces into tenants, for `withinTenant`.
            tenancy_labels: Option<Vec<String>>,
            /// The namespaces that it governs. The default is all.
            user_namespaces: Option<Selector>,
            ingress: Option<Defaults>,
            egress: Option<Defaults>,
            /// In Audit, the entries only count and log.
            mode: Option<Mode>,
        }

        /// The first entry that is set and applies decides.
        #[serde(rename_all = "camelCase")]
        pub struct Defaults {
            /// For a peer in the subject's namespace. It needs `userNamespaces`.
            within_user_namespace: Option<DefaultAction>,
            /// For a peer of the subject's tenant. It needs `tenancyLabels`.
            within_tenant: Option<DefaultAction>,
            /// For any pod.
            within_pod_network: Option<DefaultAction>,
            /// For any peer.
            default: Option<DefaultAction>,
        }

        pub enum DefaultAction { Allow, Deny, DefaultAllow, DefaultDeny }
    }
}
