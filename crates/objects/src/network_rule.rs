//! The rules and peers that NetworkPolicy and DenyPolicy share.

use serde_json::{Value, json};
use tenantflow_manifest::Source;
use tenantflow_manifest::decode::{Field, Fields, Spec, excludes};
use tenantflow_manifest::write::{sparse, strings};

use crate::port_match::{read_network_port, write_network_ports};
use crate::selector::{read_selector, select_nothing, write_selector};
use crate::{IpBlock, Mode, OneOf, PortMatch, Selector, Side};

/// A rule of a NetworkPolicy or a DenyPolicy. In a NetworkPolicy, a rule that could not be understood
/// has no peers.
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

    /// Decodes a rule whose fields are `known`, with the key of its peers first. A rule that has an error
    /// gets the peers `instead`, on all ports.
    pub(crate) fn read(
        field: Field<'_>,
        known: &'static [&'static str],
        mode: Mode,
        instead: OneOf<NetworkPeer>,
    ) -> Self {
        let mut name = None;
        let (read, faulty) = field.contain(|field| {
            let rule = field.record(known)?;
            let given = rule.get("name").filter(|_| known.contains(&"name"));
            name = given.and_then(Field::text).filter(|name| !name.is_empty()).map(str::to_owned);
            let peers = OneOf::read(rule.get(known[0]), read_peer);
            Some((peers, OneOf::read(rule.get("ports"), read_network_port)))
        });
        // An audit is left out as a whole.
        if faulty && !mode.enforces() {
            field.fail();
        }
        let (peers, ports) = read.filter(|_| !faulty).unwrap_or((instead, OneOf::Any));
        Self { name, peers, ports, source: field.source() }
    }

    pub(crate) fn write(&self, side: Side) -> Value {
        if self.peers.is_nothing() || self.ports.is_nothing() {
            return json!({side.peers_key(): [{"podSelector": select_nothing()}]});
        }
        let peers = self.peers.listed().iter().map(|peer| match peer {
            NetworkPeer::Pods { namespaces, pods } => sparse(json!({
                "namespaceSelector": namespaces.as_ref().map(write_selector),
                "podSelector": write_selector(pods),
            })),
            NetworkPeer::IpBlock(block) => {
                let block =
                    json!({"cidr": block.cidr.to_string(), "except": strings(&block.except)});
                json!({"ipBlock": sparse(block)})
            }
        });
        let ports: Value = self.ports.listed().iter().flat_map(write_network_ports).collect();
        sparse(json!({side.peers_key(): peers.collect::<Value>(), "ports": ports}))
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

/// The `podSelector` of a policy. One that is unclear selects all pods, so that none escapes.
pub(crate) fn read_pod_selector(manifest: Fields<'_>, spec: Spec<'_>) -> Selector {
    let is_ambiguous = manifest.repeats("spec") || spec.repeats("podSelector");
    let selector = spec.get("podSelector").and_then(read_selector);
    selector.filter(|_| !is_ambiguous).unwrap_or(Selector::all())
}

fn read_peer(field: Field<'_>) -> Option<NetworkPeer> {
    let peer = field.record(&["podSelector", "namespaceSelector", "ipBlock"])?;
    let (namespaces, pods) = (peer.get("namespaceSelector"), peer.get("podSelector"));
    let Some(some_selector) = namespaces.or(pods) else {
        return read_ip_block(peer.only()?).map(NetworkPeer::IpBlock);
    };
    if let Some(block) = peer.get("ipBlock") {
        block.report_key(excludes("ipBlock", some_selector.key()));
    }
    let namespaces = namespaces.map_or(Some(None), |field| read_selector(field).map(Some));
    let pods = pods.map_or(Some(Selector::all()), read_selector);
    Some(NetworkPeer::Pods { namespaces: namespaces?, pods: pods? })
}

fn read_ip_block(field: Field<'_>) -> Option<IpBlock> {
    let block = field.record(&["cidr", "except"])?;
    let cidr = block.require("cidr").and_then(Field::cidr);
    let part = |field: Field<'_>| match (field.cidr()?, cidr?) {
        (part, whole) if whole.contains(part) && part != whole => Some(part),
        (part, whole) => field.invalid(format!("{part} is not a smaller part of {whole}")),
    };
    let except = block.each("except", part);
    Some(IpBlock { cidr: cidr?, except })
}
