//! The rules and peers that NetworkPolicy, AllowPolicy and DenyPolicy share. Only tenantflow's own
//! two kinds have names for rules, the peer `tenant`, and ICMP. Only AllowPolicy has `domainNames`.

use serde_json::{Value, json};
use tenantflow_manifest::decode::{Field, Fields, Spec, excludes};
use tenantflow_manifest::write::{sparse, strings, variant};
use tenantflow_manifest::{Code, Kind, Source};

use crate::cluster_peer::{domain_name, read_nonempty};
use crate::port_match::{read_network_port, read_own_port, write_network_ports};
use crate::rule::read_relation;
use crate::selector::{read_selector, select_nothing, write_selector};
use crate::{IpBlock, Mode, OneOf, PortMatch, Relation, Selector, Side};

/// A rule of a NetworkPolicy, an AllowPolicy or a DenyPolicy. One that could not be understood has no
/// peers if it accepts, and matches everything if it denies.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct NetworkRule {
    /// The name, if it has one. A NetworkPolicy's does not count.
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

    /// Whether it has a `tenant` peer, which means nothing without a TenantDefinition.
    pub fn compares_tenants(&self) -> bool {
        self.peers.listed().iter().any(|peer| match peer {
            NetworkPeer::Tenant(_) => true,
            NetworkPeer::Pods { .. } | NetworkPeer::IpBlock(_) | NetworkPeer::DomainNames(_) => {
                false
            }
        })
    }

    /// Decodes the rules that a policy of `kind` has for one side.
    pub(crate) fn read_all(spec: Spec<'_>, kind: Kind, side: Side, mode: Mode) -> Vec<Self> {
        spec.each(side.name(), |field| Some(Self::read(field, kind, side, mode)))
    }

    fn read(field: Field<'_>, kind: Kind, side: Side, mode: Mode) -> Self {
        let is_ours = kind != Kind::NetworkPolicy;
        let known: &[&str] = match side {
            Side::Ingress => &["from", "ports", "name"],
            Side::Egress => &["to", "ports", "name"],
        };
        let known = &known[..2 + usize::from(is_ours)];
        let has_domain_names = kind == Kind::AllowPolicy && side == Side::Egress;
        let peer_keys = &PEER_KEYS[..3 + usize::from(is_ours) + usize::from(has_domain_names)];
        let read_port = if is_ours { read_own_port } else { read_network_port };
        let mut name = None;
        let (read, faulty) = field.contain(|field| {
            let rule = field.record(known)?;
            let given = rule.get("name").filter(|_| is_ours);
            name = given.and_then(Field::text).filter(|name| !name.is_empty()).map(str::to_owned);
            let peers = OneOf::read(rule.get(side.peers_key()), |peer| read_peer(peer, peer_keys));
            Some((peers, OneOf::read(rule.get("ports"), read_port)))
        });
        // An audit is left out as a whole.
        if faulty && !mode.enforces() {
            field.fail();
        }
        let instead = if kind == Kind::DenyPolicy { OneOf::Any } else { OneOf::Only(Vec::new()) };
        let (peers, ports) = read.filter(|_| !faulty).unwrap_or((instead, OneOf::Any));
        Self { name, peers, ports, source: field.source() }
    }

    /// Writes the rules of one of tenantflow's own kinds.
    pub(crate) fn write_named(rules: &[Self], side: Side) -> Value {
        Value::from_iter(rules.iter().map(|rule| {
            let mut written = rule.write(side);
            written["name"] = json!(rule.name);
            sparse(written)
        }))
    }

    pub(crate) fn write(&self, side: Side) -> Value {
        // Even with no ports, a tenant peer that has no definition makes its rule deny everything.
        if self.ports.is_nothing() && self.compares_tenants() {
            return json!({"unreadable": true});
        }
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
            NetworkPeer::Tenant(relation) => json!({"tenant": variant(relation)}),
            NetworkPeer::DomainNames(names) => json!({"domainNames": names}),
        });
        let ports: Value = self.ports.listed().iter().flat_map(write_network_ports).collect();
        sparse(json!({side.peers_key(): peers.collect::<Value>(), "ports": ports}))
    }
}

/// A peer of a [`NetworkRule`].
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
    /// Pods by tenant, under the definition named `default`, or else the only one. With no such
    /// definition the rule counts as unreadable.
    Tenant(Relation),
    /// The supplied addresses of these names. A leading `*.` stands for one or more labels.
    DomainNames(Vec<String>),
}

impl NetworkPeer {
    /// Its block, if it is an `ipBlock` peer.
    pub fn ip_block(&self) -> Option<&IpBlock> {
        match self {
            Self::IpBlock(block) => Some(block),
            Self::Pods { .. } | Self::Tenant(_) | Self::DomainNames(_) => None,
        }
    }

    /// The names and patterns that it lists, if it is a `domainNames` peer.
    pub fn domain_names(&self) -> &[String] {
        match self {
            Self::DomainNames(names) => names,
            Self::Pods { .. } | Self::IpBlock(_) | Self::Tenant(_) => &[],
        }
    }
}

/// Each kind takes the first few.
const PEER_KEYS: &[&str] =
    &["podSelector", "namespaceSelector", "ipBlock", "tenant", "domainNames"];

/// The `podSelector` of a policy. One that is unclear selects all pods, so that none escapes.
pub(crate) fn read_pod_selector(manifest: Fields<'_>, spec: Spec<'_>) -> Selector {
    let is_ambiguous = manifest.repeats("spec") || spec.repeats("podSelector");
    let selector = spec.get("podSelector").and_then(read_selector);
    selector.filter(|_| !is_ambiguous).unwrap_or(Selector::all())
}

fn read_peer(field: Field<'_>, known: &'static [&'static str]) -> Option<NetworkPeer> {
    let peer = field.record(known)?;
    let (namespaces, pods) = (peer.get("namespaceSelector"), peer.get("podSelector"));
    let Some(some_selector) = namespaces.or(pods) else {
        let only = peer.only()?;
        return match only.key() {
            "ipBlock" => read_ip_block(only).map(NetworkPeer::IpBlock),
            "tenant" => read_relation(only).map(NetworkPeer::Tenant),
            "domainNames" => Some(NetworkPeer::DomainNames(read_nonempty(only, domain_name))),
            _ => only.unsupported(),
        };
    };
    for other in known[2..].iter().filter_map(|key| peer.get(key)) {
        other.report_key(excludes(other.key(), some_selector.key()));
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

/// The ingress and egress rules of an AllowPolicy or a DenyPolicy, or `None` if the manifest has an
/// error outside them. `if_empty` is the warning for a policy that has no rule.
pub(crate) fn read_own_rules(
    manifest: Fields<'_>,
    spec: Spec<'_>,
    (kind, mode): (Kind, Mode),
    if_empty: &str,
) -> Option<[Vec<NetworkRule>; 2]> {
    let rules =
        [Side::Ingress, Side::Egress].map(|side| NetworkRule::read_all(spec, kind, side, mode));
    if manifest.field.is_faulty() {
        return None;
    }
    if rules.iter().all(Vec::is_empty) {
        manifest.field.warn(Code::NoEffect, if_empty);
    }
    Some(rules)
}
