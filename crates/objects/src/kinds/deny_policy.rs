//! DenyPolicy. An error in a rule makes that rule deny everything on its side. An error anywhere else
//! makes the policy deny both sides.

use serde_json::{Value, json};
use tenantflow_manifest::decode::{Fields, Metadata, Spec};
use tenantflow_manifest::write::{sparse, variant};
use tenantflow_manifest::{Kind, Source};

use crate::network_rule::{read_own_rules, read_pod_selector};
use crate::resource::Resource;
use crate::selector::write_selector;
use crate::{DenyAction, Mode, NetworkRule, Selector, Side};

/// A namespace's own denials. It isolates nothing, so it can only take connections away.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct DenyPolicy {
    /// The namespace.
    pub namespace: String,
    /// The name.
    pub name: String,
    /// The pods of the namespace that it governs: all, if the selector could not be understood.
    pub pod_selector: Selector,
    /// The ingress rules, in order. One that could not be understood matches everything.
    pub ingress: Vec<NetworkRule>,
    /// The egress rules, likewise.
    pub egress: Vec<NetworkRule>,
    /// Whether the rules deny, or only count.
    pub mode: Mode,
    /// Whether what it denies is dropped or answered.
    pub deny: DenyAction,
    /// Something outside the rules could not be understood. The policy then denies both sides; in
    /// Audit mode it is left out.
    pub unreadable: bool,
    /// Where it was read.
    pub source: Source,
}

impl DenyPolicy {
    /// A policy with no rules.
    pub fn new(
        namespace: impl Into<String>,
        name: impl Into<String>,
        pod_selector: Selector,
    ) -> Self {
        Self {
            namespace: namespace.into(),
            name: name.into(),
            pod_selector,
            ingress: Vec::new(),
            egress: Vec::new(),
            mode: Mode::default(),
            deny: DenyAction::default(),
            unreadable: false,
            source: Source::default(),
        }
    }

    /// Adds `rule` after the others of `side`.
    #[must_use]
    pub fn with_rule(mut self, side: Side, rule: NetworkRule) -> Self {
        match side {
            Side::Egress => self.egress.push(rule),
            Side::Ingress => self.ingress.push(rule),
        }
        self
    }

    /// The rules of `side`.
    pub fn rules(&self, side: Side) -> &[NetworkRule] {
        match side {
            Side::Egress => &self.egress,
            Side::Ingress => &self.ingress,
        }
    }
}

impl Resource for DenyPolicy {
    fn identity(&self) -> (Kind, Option<&str>, &str) {
        (Kind::DenyPolicy, Some(&self.namespace), &self.name)
    }

    fn read(manifest: Fields<'_>, metadata: Metadata<'_>) -> Option<Self> {
        let spec = Spec::read(manifest, &["podSelector", "ingress", "egress", "mode"]);
        let pods = read_pod_selector(manifest, spec);
        let mode = Mode::of_spec(manifest, spec);
        let deny = DenyAction::of_annotation(&metadata);
        let if_empty = "a DenyPolicy with no rules denies nothing";
        let rules = read_own_rules(manifest, spec, (Kind::DenyPolicy, mode), if_empty);
        let policy = Self::new(metadata.namespace(), metadata.name, pods);
        let (unreadable, [ingress, egress]) = (rules.is_none(), rules.unwrap_or_default());
        Some(Self { ingress, egress, mode, deny, unreadable, source: metadata.source, ..policy })
    }

    fn write(&self) -> Value {
        let rules = |side| NetworkRule::write_named(self.rules(side), side);
        json!({"spec": sparse(json!({
            "podSelector": write_selector(&self.pod_selector),
            "mode": variant(self.mode),
            "ingress": rules(Side::Ingress),
            "egress": rules(Side::Egress),
            "unreadable": self.unreadable,
        }))})
    }

    fn merge_conflicting(&mut self, copy: Self) {
        if self.pod_selector != copy.pod_selector {
            self.pod_selector = Selector::all();
        }
        (self.ingress, self.egress, self.unreadable) = (Vec::new(), Vec::new(), true);
    }
}

#[cfg(feature = "crd")]
pub(super) mod schema {
    use crate::crd::rule::{Peer, Rules};
    use crate::crd::schema::*;

    pub fn crd() -> Crd {
        let about = "Denies some connections of a namespace's own pods, whatever its NetworkPolicies admit.";
        Crd::new::<DenyPolicySpec>(about)
            .columns(&[("Mode", "string", ".spec.mode"), IN_FORCE])
            .status::<Status>()
    }

    schemas! {
        pub struct DenyPolicySpec {
            #[serde(flatten)]
            rules: Rules<Peer>,
            /// In Audit, the rules only count and log.
            mode: Option<Mode>,
        }
    }
}
