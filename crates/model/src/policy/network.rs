//! NetworkPolicy.

use crate::{IpBlock, Mode, OneOf, PortMatch, Selector, Side, Source};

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

/// A rule of a NetworkPolicy or a DenyPolicy. In the first, one that could not be understood has no
/// peers.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct NetworkRule {
    /// The name, if it has one. Only a DenyPolicy's counts.
    pub name: Option<String>,
    /// `from` or `to`.
    pub peers: OneOf<NetworkPeer>,
    /// `ports`.
    pub ports: OneOf<PortMatch>,
    /// Where it was read.
    pub source: Source,
}

impl NetworkRule {
    /// Matches these peers on these ports.
    pub fn new(peers: OneOf<NetworkPeer>, ports: OneOf<PortMatch>) -> Self {
        Self { name: None, peers, ports, source: Source::default() }
    }
}

/// A peer of a NetworkPolicy's rule.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum NetworkPeer {
    /// Pods.
    Pods {
        /// Their namespaces, or `None` for the policy's own.
        namespaces: Option<Selector>,
        /// Their labels.
        pods: Selector,
    },
    /// Addresses, pods' too.
    IpBlock(IpBlock),
}
