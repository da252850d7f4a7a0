//! Adds the *guards*: the ACLs that come before and after every rule.
//!
//! They close the ports that have no pod to answer for them, keep a pod from passing for a node or
//! for another pod, exempt a node's own traffic, and keep OVN's tiers from weakening a verdict.
//!
//! # Why they are right
//!
//! Rules get no priority among the [`GUARDS`](super::order::GUARDS) at either end of the range. So
//! [`Rows::first`], at the top of our first tier, is before every rule, and [`Rows::last`], at the
//! bottom of our last tier, is after every rule. Among the first, a drop is above an allow, so no
//! exemption opens a closed port.
//!
//! OVN's tiers have two traps. When an ACL cuts an open connection, OVN marks it as blocked, and
//! lets it go on as soon as one tier has no ACL that matches. So every tier before our last gets an
//! ACL of its lowest priority that passes blocked connections on. A pass decides nothing, so it
//! changes no other verdict. OVN also tracks no connection that passes out of the highest tier in
//! use. So our last tier always has an ACL, which matches nothing.

use foldhash::HashMap;
use tenantflow_cluster::{Cidr, DEFAULT_NETWORK, Family, Side};

use super::expression::{End, Match, Name};
use super::index::ClusterIndex;
use super::ports::Port;
use super::rows::{Acl, Position, Rows, Verdict};
use crate::util::prefix::subtract;

impl Rows<'_> {
    /// An ACL that no rule overrides. One that drops goes before one that allows.
    pub fn first<'a>(&self, side: Side, verdict: Verdict, origin: &'a str) -> Acl<'a> {
        let priority = self.settings.priorities.end() - u16::from(!verdict.denies());
        Acl::new(side, Position { tier: *self.settings.tiers.start(), priority }, verdict, origin)
    }

    /// An ACL for what no rule matches. One that allows goes before one that drops.
    pub fn last<'a>(&self, side: Side, verdict: Verdict, origin: &'a str) -> Acl<'a> {
        let priority = self.settings.priorities.start() + u16::from(!verdict.denies());
        Acl::new(side, Position { tier: *self.settings.tiers.end(), priority }, verdict, origin)
    }

    /// Drops what a group's ports send or get and that passes `test`, whatever the rules say.
    pub fn forbid(&mut self, group: &Name, side: Side, origin: &str, test: Match) {
        self.acl(group, &self.first(side, Verdict::Drop, origin), [test]);
    }
}

/// Returns the group of all pods' ports.
pub(super) fn add(index: &ClusterIndex, rows: &mut Rows) -> Name {
    let _span = tracing::debug_span!("add_guards").entered();
    let closed = cut_off(index, rows);
    protect_nodes(index, rows);

    let settings = rows.settings;
    let all = rows.group("all pods", rows.ports.by_name.keys());
    rows.uses.guards.all.push(all.clone());
    rows.uses.guards.closed.push(closed.clone());
    // A pod that is deleted by force runs on, and no rule would govern its port.
    rows.catch_leaving_ports(&all, &closed);
    // This also has OVN track connections while there is no policy, so that none breaks when it comes.
    let origin = "a pod's connection to itself by way of a load balancer, unless a rule denies it";
    rows.acl(&all, &rows.first(Side::Ingress, Verdict::Allow, origin), [Match::Hairpin]);
    // The userspace datapath shows later fragments with no ports, and holds them until the first is allowed.
    for (family, meaning) in [(Family::V4, "pods with IPv4"), (Family::V6, "pods with IPv6")] {
        let has_family = |pod, network: &str| {
            index.claims(pod, network, true).any(|ip| Family::of(ip) == family)
        };
        let is_meant = |port: &Port| port.member.is_some_and(|pod| has_family(pod, &port.network));
        let having = rows.ports.by_name.iter().filter(|(_, port)| is_meant(port));
        let group = rows.group(meaning, having.map(|(name, _)| name));
        rows.uses.guards.by_family.push((family, group.clone()));
        for side in Side::ALL {
            let acl = rows.first(side, Verdict::Allow, "a datagram's later fragments");
            rows.acl(&group, &acl, [Match::LaterFragment(family)]);
        }
    }

    // OVN lets a connection that it has cut go on, as soon as one tier has no ACL for it.
    for tier in 0..*settings.tiers.end() {
        let priority =
            if settings.tiers.contains(&tier) { *settings.priorities.start() } else { 0 };
        let origin = "a connection that is cut stays so until the last tier";
        let acl = Acl::new(Side::Ingress, Position { tier, priority }, Verdict::Pass, origin);
        rows.acl(&all, &acl, [Match::Blocked]);
    }
    // It tracks nothing that passes out of the highest tier in use, so ours always is in use.
    if *settings.tiers.end() > 0 {
        let acl = rows.last(Side::Ingress, Verdict::Allow, "the last tier is in use");
        rows.acl(&all, &acl, [Match::Any(Vec::new())]);
    }
    all
}

/// A pod must not pass for the one that has taken its address. Returns the group of closed ports.
fn cut_off(index: &ClusterIndex, rows: &mut Rows) -> Name {
    let meaning = "pods that are gone, hold no address or share a port";
    let unheld = rows.ports.by_name.iter().filter(|(_, port)| !port.is_open).map(|(name, _)| name);
    let group = rows.group(meaning, unheld);
    for side in Side::ALL {
        rows.forbid(&group, side, meaning, Match::Ip);
    }
    // Pods on a provider network may share addresses.
    for (name, port) in rows.ports.by_name.iter().filter(|(_, port)| !port.is_ours) {
        let lost = port.member.into_iter().flat_map(|pod| index.claims(pod, &port.network, false));
        let lost = Vec::from_iter(lost.map(Cidr::from));
        if !lost.is_empty() {
            let meaning = format!("the port {name:?}, and the addresses that it has lost");
            let group = rows.group(&meaning, [name]);
            let lost = [rows.addresses(&meaning, &lost)];
            for side in Side::ALL {
                rows.forbid(&group, side, &meaning, Match::address(End::subject(side), &lost));
            }
        }
    }
    group
}

/// A node is exempt by its address, so no pod may send from one, even without port security.
fn protect_nodes(index: &ClusterIndex, rows: &mut Rows) {
    let pods = 0..index.members.len();
    let own = pods.clone().flat_map(|pod| rows.ports.of(pod, DEFAULT_NETWORK));
    let group = rows.group("pods that hold an address on the pod network", own);
    rows.uses.guards.open.push(group.clone());
    let nodes = index.nodes().into_values().flatten();
    let nodes = subtract(nodes, index.held(pods, DEFAULT_NETWORK));
    let nodes = Match::address(End::Source, &[rows.addresses("all nodes", &nodes)]);
    rows.forbid(&group, Side::Egress, "a pod that passes for a node", nodes);
}

/// The rows of a node in the zone.
pub(super) struct NodeRows {
    /// Its pods' ports.
    pub group: Name,
    pub addresses: Vec<Cidr>,
    /// The set of those.
    pub set: Name,
}

pub(super) fn exempt_nodes(index: &ClusterIndex, rows: &mut Rows) -> Vec<NodeRows> {
    let _span = tracing::debug_span!("exempt_nodes").entered();
    let mut nodes = Vec::new();
    let settings = rows.settings;
    let mut local = HashMap::<_, Vec<_>>::default();
    for (id, member) in index.members.iter().enumerate() {
        local
            .entry(member.pod.node.as_deref())
            .or_default()
            .extend(rows.ports.of(id, DEFAULT_NETWORK));
    }
    for (node, addresses) in
        index.nodes().into_iter().filter(|(node, _)| settings.has_node(Some(node)))
    {
        let meaning = format!("the node {node:?}, which reaches its own pods");
        let group = rows.group(&meaning, local.remove(&Some(node)).unwrap_or_default());
        let set = rows.addresses(&meaning, &addresses);
        let own = Match::address(End::Source, std::slice::from_ref(&set));
        rows.acl(&group, &rows.first(Side::Ingress, Verdict::Allow, &meaning), [own]);
        rows.uses.guards.by_node.insert(node.to_owned(), group.clone());
        nodes.push(NodeRows { group, addresses, set });
    }
    nodes
}
