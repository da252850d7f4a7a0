//! AllowPolicy. An error in a rule makes that rule admit nothing, and an error anywhere else makes the
//! policy admit nothing. No reading of it would close a connection, so a faulty one isolates nothing.

use serde_json::{Value, json};
use tenantflow_manifest::decode::{Fields, Metadata, Spec};
use tenantflow_manifest::write::sparse;
use tenantflow_manifest::{Kind, Source};

use crate::network_rule::{read_own_rules, read_pod_selector};
use crate::resource::Resource;
use crate::selector::write_selector;
use crate::{Mode, NetworkRule, Selector, Side};

/// A namespace's own exceptions. It isolates nothing, so it can only add connections.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct AllowPolicy {
    /// The namespace.
    pub namespace: String,
    /// The name.
    pub name: String,
    /// The pods of the namespace that it governs.
    pub pod_selector: Selector,
    /// The ingress rules. One that could not be understood has no peers.
    pub ingress: Vec<NetworkRule>,
    /// The egress rules, likewise.
    pub egress: Vec<NetworkRule>,
    /// Something outside the rules could not be understood. The policy then admits nothing.
    pub unreadable: bool,
    /// Where it was read.
    pub source: Source,
}

impl AllowPolicy {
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

    /// The rules of `side`. An unreadable policy has none.
    pub fn rules(&self, side: Side) -> &[NetworkRule] {
        match side {
            _ if self.unreadable => &[],
            Side::Egress => &self.egress,
            Side::Ingress => &self.ingress,
        }
    }
}

impl Resource for AllowPolicy {
    fn identity(&self) -> (Kind, Option<&str>, &str) {
        (Kind::AllowPolicy, Some(&self.namespace), &self.name)
    }

    fn read(manifest: Fields<'_>, metadata: Metadata<'_>) -> Option<Self> {
        let spec = Spec::read(manifest, &["podSelector", "ingress", "egress"]);
        let pods = read_pod_selector(manifest, spec);
        let if_empty = "an AllowPolicy with no rules admits nothing";
        let rules = read_own_rules(manifest, spec, (Kind::AllowPolicy, Mode::Enforce), if_empty);
        let policy = Self::new(metadata.namespace(), metadata.name, pods);
        let (unreadable, [ingress, egress]) = (rules.is_none(), rules.unwrap_or_default());
        Some(Self { ingress, egress, unreadable, source: metadata.source, ..policy })
    }

    fn write(&self) -> Value {
        let rules = |side| NetworkRule::write_named(self.rules(side), side);
        json!({"spec": sparse(json!({
            "podSelector": write_selector(&self.pod_selector),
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
        let about = "Admits some connections of a namespace's own pods, and isolates none of them.";
        Crd::new::<Rules<EgressPeer>>(about).columns(&[IN_FORCE]).status::<Status>()
    }

    schemas! {
        #[serde(rename_all = "camelCase")]
        pub struct EgressPeer {
            #[serde(flatten)]
            peer: Peer,
            /// Names such as example.com, and patterns such as *.example.com.
            #[schemars(length(min = 1))]
            domain_names: Option<Vec<String>>,
        }
    }
}
