//! An active rule, and the selectors that it holds while it is active. A rule acquires its
//! selectors, named ports and tenant comparisons when it becomes active, and releases exactly those
//! when it retires.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use tenantflow_cluster::{self as model, MAX_SERVER_SELECTORS, OneOf, PortMatch, Side};

use super::named::{NamedPortId, NamedPorts};
use crate::ovs::registry::Registry;
use crate::rules::rule::{Peer, Policy, Rule};
use crate::rules::select::{Conditions, Rank, Reach, Selector, SelectorId};

use crate::util::count::unlink;

pub(super) type RuleId = usize;

pub(super) type PolicyId = usize;

/// A part of a rule that is a list of matches, of which a connection must meet one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum List {
    Subject(SelectorId),
    Peer(SelectorId),
    Port(NamedPortId),
}

/// The active rules that depend on each selector and named port.
#[derive(Default)]
pub(super) struct Users {
    code: HashMap<SelectorId, HashSet<RuleId>>,

    pub ports: NamedPorts,
}

impl Users {
    pub fn of_code(&self, selector: SelectorId) -> impl Iterator<Item = RuleId> {
        self.code.get(&selector).into_iter().flatten().copied()
    }

    fn acquire(&mut self, rule: RuleId, selector: Selector, registry: &mut Registry) -> SelectorId {
        let id = registry.selectors.acquire(selector);
        registry.codes.acquire(id);
        self.code.entry(id).or_default().insert(rule);

        id
    }

    fn release(&mut self, rule: RuleId, id: SelectorId, registry: &mut Registry) {
        registry.selectors.selection.release(id);
        registry.codes.release(id);
        unlink(&mut self.code, &id, &rule);
    }
}

pub(super) fn selector(policy: &Policy, conditions: &Conditions, reach: Reach) -> Selector {
    let rank = match policy.key.namespace {
        // A pod's lookup brings such a selector into use, and that must move nobody's bits.
        _ if conditions.iter().any(|condition| condition.answered_namespace().is_some()) => {
            Rank::Classes
        }
        None => Rank::Platform,
        Some(_) if !policy.takes_flags && conditions.needs_flags() => Rank::Classes,
        Some(_) if conditions.is_confined() => Rank::Confined,
        Some(_) => Rank::Wide,
    };
    Selector { conditions: conditions.clone(), reach, rank }
}

pub(super) struct Active {
    pub policy_id: PolicyId,
    pub policy: Arc<Policy>,
    pub index: usize,
    pub digest: u64,
    /// The rule whose counter it calls: itself, or the first of those that it is merged with.
    pub counted_by: RuleId,
    pub subject: SelectorId,
    /// For a namespace's rule, the selector of all the namespace's local pods.
    pub namespace: Option<SelectorId>,
    /// For each of the rule's peers, its selector if it has one.
    pub peers: Vec<Option<SelectorId>>,
    pub named: Vec<NamedPortId>,
}

impl Active {
    pub fn new(
        id: RuleId,
        (policy_id, policy, index): (PolicyId, Arc<Policy>, usize),
        digest: u64,
        users: &mut Users,
        registry: &mut Registry,
    ) -> Self {
        let rule = &policy.rules[index];
        for (comparison, same) in rule.comparisons() {
            registry.tenants.set_used(comparison, same, true);
        }
        let namespace = policy.key.namespace.as_ref();
        let namespace = namespace.map(|name| {
            Conditions::in_namespace(name, &model::Selector::all(), &mut registry.symbols)
        });
        let mut acquire = |conditions: &Conditions, reach| {
            users.acquire(id, selector(&policy, conditions, reach), registry)
        };
        let subject = acquire(&policy.subject_of(rule), Reach::Local);
        let namespace = namespace.map(|conditions| acquire(&conditions, Reach::Local));
        let peers = rule.peers.listed().iter().map(|peer| match peer {
            Peer::Pods(pods) => Some(acquire(pods, Reach::Cluster)),
            Peer::Tenant { pods, .. } => (!pods.is_empty()).then(|| acquire(pods, Reach::Cluster)),
            Peer::Listed(list) => {
                Some(acquire(&Conditions::every_pod().and(list.clone()), Reach::Listed))
            }
            Peer::Block(_) => None,
        });
        let peers = peers.collect();
        let named = named_ports(id, &policy, rule, &mut users.ports, registry);
        Self { policy_id, policy, index, digest, counted_by: id, subject, namespace, peers, named }
    }

    pub fn rule(&self) -> &Rule {
        &self.policy.rules[self.index]
    }

    /// Its subject, its peers that have a selector, and its named ports.
    pub fn lists(&self) -> impl Iterator<Item = List> {
        let peers = self.peers.iter().flatten().map(|&id| List::Peer(id));
        let ports = self.named.iter().map(|&id| List::Port(id));
        [List::Subject(self.subject)].into_iter().chain(peers).chain(ports)
    }

    pub fn retire(self, id: RuleId, users: &mut Users, registry: &mut Registry) {
        for (comparison, same) in self.rule().comparisons() {
            registry.tenants.set_used(comparison, same, false);
        }
        for port in self.named {
            users.ports.release(id, port, registry);
        }
        for selector in self.peers.into_iter().chain([Some(self.subject), self.namespace]).flatten()
        {
            users.release(id, selector, registry);
        }
    }
}

fn named_ports(
    id: RuleId,
    policy: &Policy,
    rule: &Rule,
    ports: &mut NamedPorts,
    registry: &mut Registry,
) -> Vec<NamedPortId> {
    let mut named = Vec::new();
    let mut all_servers = None;
    for service in rule.services.listed() {
        let (protocol, name) = match service {
            PortMatch::Named(protocol, name) => (protocol, name),
            PortMatch::Range(..) | PortMatch::Icmp(_) => continue,
        };
        for servers in all_servers.get_or_insert_with(|| servers(policy, rule)) {
            named.push(ports.acquire(id, servers, (name, *protocol), registry));
        }
    }
    named.sort_unstable();
    named.dedup();
    named
}

/// Selectors that cover every pod that can be the rule's server.
fn servers(policy: &Policy, rule: &Rule) -> Vec<Selector> {
    let of_peer = |peer: &Peer| match peer {
        Peer::Pods(pods) | Peer::Tenant { pods, .. } => {
            (!pods.is_empty()).then(|| selector(policy, pods, Reach::Cluster))
        }
        Peer::Listed(_) | Peer::Block(_) => None,
    };
    let narrow = match (rule.side, &rule.peers) {
        (Side::Ingress, _) => Some(vec![selector(policy, &policy.subject, Reach::Local)]),
        (Side::Egress, OneOf::Only(peers)) if peers.len() <= MAX_SERVER_SELECTORS => {
            peers.iter().map(of_peer).collect()
        }
        // The peers are matched anyway, so a wider selector changes no verdict.
        (Side::Egress, OneOf::Only(peers)) => {
            let namespaces =
                peers.iter().map(|peer| Some(of_peer(peer)?.conditions.namespace_alone()));
            let common = namespaces
                .reduce(|common, next| common.filter(|common| Some(common) == next.as_ref()));
            common.flatten().map(|namespace| vec![selector(policy, &namespace, Reach::Cluster)])
        }
        (Side::Egress, OneOf::Any) => None,
    };
    narrow.unwrap_or_else(|| vec![selector(policy, &Conditions::every_pod(), Reach::Cluster)])
}
