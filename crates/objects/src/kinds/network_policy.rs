//! NetworkPolicy. An error in a rule makes that rule admit nothing. An error anywhere else makes the
//! policy admit nothing and isolate both sides.

use serde_json::{Value, json};
use tenantflow_manifest::decode::{Fields, Metadata, Spec};
use tenantflow_manifest::write::{sparse, variant};
use tenantflow_manifest::{Code, Kind, Source};

use crate::network_rule::read_pod_selector;
use crate::resource::Resource;
use crate::selector::{select_nothing, write_selector};
use crate::{DenyAction, Mode, NetworkRule, Selector, Side};

/// A NetworkPolicy.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct NetworkPolicy {
    /// The namespace.
    pub namespace: String,
    /// The name.
    pub name: String,
    /// The pods of the namespace that it governs: all, if the selector could not be understood.
    pub pod_selector: Selector,
    /// The ingress rules, or `None` if the policy does not isolate that side.
    pub ingress: Option<Vec<NetworkRule>>,
    /// The egress rules, or `None` if the policy does not isolate that side.
    pub egress: Option<Vec<NetworkRule>>,
    /// Whether it decides, or only counts.
    pub mode: Mode,
    /// Whether what it denies is dropped or answered.
    pub deny: DenyAction,
    /// Something outside the rules could not be understood. The policy then admits nothing and
    /// isolates both sides; in Audit mode it is left out.
    pub unreadable: bool,
    /// Where it was read.
    pub source: Source,
}

impl NetworkPolicy {
    /// A policy that isolates neither side yet.
    pub fn new(
        namespace: impl Into<String>,
        name: impl Into<String>,
        pod_selector: Selector,
    ) -> Self {
        Self {
            namespace: namespace.into(),
            name: name.into(),
            pod_selector,
            ingress: None,
            egress: None,
            mode: Mode::default(),
            deny: DenyAction::default(),
            unreadable: false,
            source: Source::default(),
        }
    }

    /// Isolates `side`, and admits what `rules` match.
    #[must_use]
    pub fn isolating(self, side: Side, rules: impl Into<Vec<NetworkRule>>) -> Self {
        match side {
            Side::Egress => Self { egress: Some(rules.into()), ..self },
            Side::Ingress => Self { ingress: Some(rules.into()), ..self },
        }
    }

    /// The rules of `side`, if the policy isolates it.
    pub fn rules(&self, side: Side) -> Option<&[NetworkRule]> {
        match side {
            Side::Egress => self.egress.as_deref(),
            Side::Ingress => self.ingress.as_deref(),
        }
    }
}

impl Resource for NetworkPolicy {
    fn identity(&self) -> (Kind, Option<&str>, &str) {
        (Kind::NetworkPolicy, Some(&self.namespace), &self.name)
    }

    fn read(manifest: Fields<'_>, metadata: Metadata<'_>) -> Option<Self> {
        let mode = Mode::of_annotation(&metadata);
        let deny = DenyAction::of_annotation(&metadata);
        let mut policy = Self::new(metadata.namespace(), metadata.name, Selector::all());
        (policy.mode, policy.deny, policy.source) = (mode, deny, metadata.source);
        if manifest.meant_as("spec").next().is_none() && !has_contents(manifest) {
            manifest.field.warn(Code::Nonstandard, "without a `spec`, this denies all ingress");
            policy.ingress = Some(Vec::new());
        } else {
            let spec = Spec::read(manifest, &["podSelector", "policyTypes", "ingress", "egress"]);
            policy.pod_selector = read_pod_selector(manifest, spec);
            let types = spec.each("policyTypes", |field| field.choice(TYPES));
            policy.ingress = read_rules(spec, Side::Ingress, &types, mode);
            policy.egress = read_rules(spec, Side::Egress, &types, mode);
        }
        if manifest.field.is_faulty() {
            fail_closed(&mut policy);
        }
        Some(policy)
    }

    fn write(&self) -> Value {
        let sides = [Side::Ingress, Side::Egress].into_iter();
        let types = sides.filter(|&side| self.unreadable || self.rules(side).is_some());
        let types: Vec<String> = types.map(variant).collect();
        let rules = |side| {
            let rules = self.rules(side).filter(|_| !self.unreadable).unwrap_or_default();
            Value::from_iter(rules.iter().map(|rule| rule.write(side)))
        };
        // Every manifest isolates some side, so a policy that isolates none must select no pod.
        let pods =
            if types.is_empty() { select_nothing() } else { write_selector(&self.pod_selector) };
        json!({"spec": sparse(json!({
            "podSelector": pods,
            "policyTypes": types,
            "ingress": rules(Side::Ingress),
            "egress": rules(Side::Egress),
            "unreadable": self.unreadable,
        }))})
    }

    fn merge_conflicting(&mut self, copy: Self) {
        if self.pod_selector != copy.pod_selector {
            self.pod_selector = Selector::all();
        }
        fail_closed(self);
    }
}

const TYPES: &[(&str, Side)] = &[("Ingress", Side::Ingress), ("Egress", Side::Egress)];

/// Whether a manifest with no `spec` has something that was meant to be one, or to be in it.
fn has_contents(manifest: Fields<'_>) -> bool {
    let usual = ["apiVersion", "kind", "metadata", "spec", "status"];
    manifest.field.children().any(|entry| !usual.contains(&entry.key()))
}

fn fail_closed(policy: &mut NetworkPolicy) {
    (policy.ingress, policy.egress, policy.unreadable) = (Some(Vec::new()), Some(Vec::new()), true);
}

/// The rules of `side`, if the policy isolates it.
fn read_rules(spec: Spec<'_>, side: Side, types: &[Side], mode: Mode) -> Option<Vec<NetworkRule>> {
    let rules = NetworkRule::read_all(spec, Kind::NetworkPolicy, side, mode);
    // The API server's default is ingress always, and egress if there are rules for it.
    let by_default = side == Side::Ingress || !rules.is_empty();
    let isolates = if types.is_empty() { by_default } else { types.contains(&side) };
    if let Some(list) =
        spec.get(side.name()).filter(|list| !isolates && !rules.is_empty() && !list.is_faulty())
    {
        list.warn(
            Code::NoEffect,
            "these rules have no effect, as `policyTypes` leaves this side out",
        );
    }
    isolates.then_some(rules)
}
