//! The rules of cluster policies. A rule with an error matches nothing if it accepts, and otherwise
//! denies everything.

use serde_json::{Value, json};
use tenantflow_manifest::decode::{Field, Fields, excludes};
use tenantflow_manifest::write::{sparse, variant};
use tenantflow_manifest::{Code, Kind, Source};

use crate::cluster_peer::read_nonempty;
use crate::port_match::{
    read_admin_port, read_cluster_protocol, write_admin_port, write_cluster_protocol,
};
use crate::rule::read_action;
use crate::selector::select_nothing;
use crate::{Action, ClusterPeer, OneOf, PortMatch, Side};

/// A rule of a cluster policy.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ClusterRule {
    /// The name, if it has one.
    pub name: Option<String>,
    /// The action: Deny, if it could not be understood.
    pub action: Action,
    /// `from` or `to`. An empty list matches nothing.
    pub peers: Vec<ClusterPeer>,
    /// `ports` or `protocols`.
    pub ports: OneOf<PortMatch>,
    /// Something in the rule could not be understood. An Accept then matches nothing, and any
    /// other rule denies everything.
    pub unreadable: bool,
    /// Where it was read.
    pub source: Source,
}

impl ClusterRule {
    /// A rule with no name.
    pub fn new(
        action: Action,
        peers: impl Into<Vec<ClusterPeer>>,
        ports: OneOf<PortMatch>,
    ) -> Self {
        let peers = peers.into();
        Self { name: None, action, peers, ports, unreadable: false, source: Source::default() }
    }

    /// Whether a peer compares tenants, so that the rule needs a TenantDefinition.
    pub fn compares_tenants(&self) -> bool {
        self.peers.iter().any(ClusterPeer::compares_tenants)
    }

    pub(crate) fn read(field: Field<'_>, kind: Kind, side: Side) -> Self {
        let known: &[&str] = match (side, kind == Kind::ClusterNetworkPolicy) {
            (Side::Ingress, true) => &["from", "name", "action", "protocols", "ports"],
            (Side::Egress, true) => &["to", "name", "action", "protocols", "ports"],
            (Side::Ingress, false) => &["from", "name", "action", "ports"],
            (Side::Egress, false) => &["to", "name", "action", "ports"],
        };
        let mut rule = Self::new(Action::Deny, [], OneOf::Any);
        let (_, faulty) = field.contain(|field| {
            let fields = field.record(known)?;
            let name = fields.get("name").and_then(Field::text).filter(|name| !name.is_empty());
            rule.name = name.map(str::to_owned);
            rule.action = read_action(fields, kind);
            let peer = |field| ClusterPeer::read(field, side, rule.action);
            let peers = fields.require(known[0]).map(|list| read_nonempty(list, peer));
            rule.peers = peers.unwrap_or_default();
            rule.ports = read_ports(fields, kind);
            Some(())
        });
        if faulty {
            (rule.peers, rule.ports, rule.unreadable) = (Vec::new(), OneOf::Any, true);
        }
        let is_named = |port: &PortMatch| match port {
            PortMatch::Named(..) => true,
            PortMatch::Range(..) | PortMatch::Icmp(_) => false,
        };
        if rule.ports.listed().iter().any(is_named)
            && !rule.peers.iter().all(ClusterPeer::selects_pods)
        {
            let message =
                "a named port matches pods only, so an API server refuses it beside addresses";
            field.warn(Code::Nonstandard, message);
        }
        Self { source: field.source(), ..rule }
    }

    pub(crate) fn write(&self, side: Side, is_v1alpha2: bool) -> Value {
        let mut peers = Vec::from_iter(self.peers.iter().filter_map(ClusterPeer::write));
        if peers.is_empty() || self.ports.is_nothing() {
            peers = vec![json!({"namespaces": select_nothing()})];
        }
        let (ports_key, write_port): (_, fn(&PortMatch) -> Value) = if is_v1alpha2 {
            ("protocols", write_cluster_protocol)
        } else {
            ("ports", write_admin_port)
        };
        // Even with no ports, a tenant peer that has no definition makes its rule deny everything.
        let loses_tenant = self.ports.is_nothing() && self.compares_tenants();
        let action = match self.action {
            Action::Accept if !is_v1alpha2 => "Allow".to_owned(),
            Action::Accept | Action::Deny | Action::Pass => variant(self.action),
        };
        sparse(json!({
            "name": self.name,
            "action": action,
            side.peers_key(): peers,
            ports_key: Value::from_iter(self.ports.listed().iter().map(write_port)),
            "unreadable": self.unreadable || loses_tenant,
        }))
    }
}

fn read_ports(rule: Fields<'_>, kind: Kind) -> OneOf<PortMatch> {
    let protocols = rule.get("protocols").filter(|_| kind == Kind::ClusterNetworkPolicy);
    let ports = match (protocols, rule.get("ports")) {
        (None, ports) => OneOf::read(ports, read_admin_port),
        (Some(_), ports) => {
            ports.inspect(|ports| ports.report_key(excludes("ports", "protocols")));
            OneOf::read(protocols, read_cluster_protocol)
        }
    };
    if let Some(empty) = protocols.or(rule.get("ports")).filter(|_| ports == OneOf::Any) {
        empty.warn(
            Code::Nonstandard,
            "an empty list matches every port, but an API server refuses it",
        );
    }
    ports
}
