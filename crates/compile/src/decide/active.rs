//! An active rule, and the selectors that it holds while it is one.

use std::cell::LazyCell;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use tenantflow_model::{MAX_SERVER_SELECTORS, OneOf, PortMatch, Protocol, Side};

use super::PolicyId;
use crate::count::unlink;
use crate::encode::{Codes, Tenants};
use crate::rule::{Peer, Policy, Rule};
use crate::select::{Condition, Conditions, Key, Rank, Reach, Selector, SelectorId, Selectors};
use crate::symbol::{Symbol, Symbols};

pub(super) type RuleId = usize;

/// All with which a rule registers what it needs.
#[derive(Default)]
pub(crate) struct Registry {
    pub symbols: Symbols,
    pub selectors: Selectors,
    pub codes: Codes,
    pub tenants: Tenants,
}

/// The active rules that depend on each selector.
#[derive(Default)]
pub(super) struct Users {
    code: HashMap<SelectorId, HashSet<RuleId>>,
    census: HashMap<SelectorId, HashSet<RuleId>>,
}

impl Users {
    pub fn of_code(&self, selector: SelectorId) -> impl Iterator<Item = RuleId> {
        self.code.get(&selector).into_iter().flatten().copied()
    }

    pub fn of_census(&self, selector: SelectorId) -> impl Iterator<Item = RuleId> {
        self.census.get(&selector).into_iter().flatten().copied()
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
        None => Rank::Platform,
        Some(_) if !policy.takes_flags && conditions.needs_flags() => Rank::Classes,
        Some(_) if conditions.is_confined() => Rank::Confined,
        Some(_) => Rank::Wide,
    };
    Selector { conditions: conditions.clone(), reach, rank }
}

/// A named port on one set of possible servers.
struct NamedPort {
    servers: Selector,
    key: Key,
    protocol: Option<Protocol>,
    /// Counts the values that the name has among them.
    census: SelectorId,
    /// Each of those values, and the servers that have it.
    values: Vec<(Symbol, SelectorId)>,
}

pub(super) struct Active {
    pub policy_id: PolicyId,
    pub policy: Arc<Policy>,
    pub index: usize,
    pub identity: u64,
    pub subject: SelectorId,
    /// For each of the rule's peers, its selector if it has one.
    pub peers: Vec<Option<SelectorId>>,
    named: Vec<NamedPort>,
}

impl Active {
    pub fn new(
        id: RuleId,
        (policy_id, policy, index): (PolicyId, Arc<Policy>, usize),
        identity: u64,
        users: &mut Users,
        registry: &mut Registry,
    ) -> Self {
        let rule = &policy.rules[index];
        rule.comparisons().for_each(|(c, same)| registry.tenants.employ(c, same, true));
        let mut acquire = |conditions: &Conditions, reach| {
            users.acquire(id, selector(&policy, conditions, reach), registry)
        };
        let subject = acquire(&policy.subject_of(rule), Reach::Local);
        let peers = rule.peers.listed().iter().map(|peer| match peer {
            Peer::Pods(pods) => Some(acquire(pods, Reach::Cluster)),
            Peer::Tenant { pods, .. } => (!pods.is_empty()).then(|| acquire(pods, Reach::Cluster)),
            Peer::Listed(list) => {
                Some(acquire(&Conditions::every_pod().and(list.clone()), Reach::Listed))
            }
            Peer::Block(_) => None,
        });
        let peers = peers.collect();
        let named = named_ports(&policy, rule, registry);
        for port in &named {
            users.census.entry(port.census).or_default().insert(id);
        }
        let mut active = Self { policy_id, policy, index, identity, subject, peers, named };
        active.resolve_ports(id, users, registry);
        active
    }

    pub fn rule(&self) -> &Rule {
        &self.policy.rules[self.index]
    }

    /// Each port that a name resolves to, with the servers on which it does.
    pub fn resolved_ports(&self) -> impl Iterator<Item = (SelectorId, Protocol, u16)> {
        self.named.iter().flat_map(|named| {
            let ports = named.values.iter().flat_map(|(value, servers)| {
                Key::ports(value).map(|(protocol, port)| (*servers, protocol, port))
            });
            ports.filter(|&(_, protocol, _)| named.protocol.is_none_or(|wanted| wanted == protocol))
        })
    }

    /// Returns whether anything changed.
    pub fn resolve_ports(
        &mut self,
        id: RuleId,
        users: &mut Users,
        registry: &mut Registry,
    ) -> bool {
        let values = |named: &NamedPort| {
            let selection = &registry.selectors.selection;
            let mut values: Vec<_> = selection.port_values(named.census).cloned().collect();
            values.sort();
            values
        };
        let current: Vec<_> = self.named.iter().map(values).collect();
        let known =
            |named: &NamedPort| named.values.iter().map(|v| v.0.clone()).collect::<Vec<_>>();
        if self.named.iter().map(known).eq(current.iter().cloned()) {
            return false;
        }
        // Two names may share a selector, so all are released before any is acquired.
        self.release_ports(id, users, registry);
        for (named, values) in self.named.iter_mut().zip(current) {
            for value in values {
                let conditions = named
                    .servers
                    .conditions
                    .and(Condition::Equals(named.key.clone(), value.clone()));
                let servers = Selector { conditions, ..named.servers.clone() };
                named.values.push((value, users.acquire(id, servers, registry)));
            }
        }
        true
    }

    pub fn retire(mut self, id: RuleId, users: &mut Users, registry: &mut Registry) {
        self.rule().comparisons().for_each(|(c, same)| registry.tenants.employ(c, same, false));
        self.release_ports(id, users, registry);
        for named in self.named {
            registry.selectors.selection.release(named.census);
            unlink(&mut users.census, &named.census, &id);
        }
        for selector in self.peers.into_iter().flatten().chain([self.subject]) {
            users.release(id, selector, registry);
        }
    }

    fn release_ports(&mut self, id: RuleId, users: &mut Users, registry: &mut Registry) {
        for (_, servers) in self.named.iter_mut().flat_map(|named| named.values.drain(..)) {
            users.release(id, servers, registry);
        }
    }
}

fn named_ports(policy: &Policy, rule: &Rule, registry: &mut Registry) -> Vec<NamedPort> {
    let (mut named, all_servers) = (Vec::new(), LazyCell::new(|| servers(policy, rule)));
    for service in rule.services.listed() {
        let PortMatch::Named(protocol, name) = service else { continue };
        let key = Key::Port(registry.symbols.intern(name));
        for servers in all_servers.iter().cloned() {
            let conditions = servers.conditions.and(Condition::Exists(key.clone()));
            let census = registry.selectors.acquire(Selector { conditions, ..servers.clone() });
            let (key, protocol) = (key.clone(), *protocol);
            named.push(NamedPort { servers, key, protocol, census, values: Vec::new() });
        }
    }
    named
}

/// Selectors that cover every pod that can be the rule's server.
fn servers(policy: &Policy, rule: &Rule) -> Vec<Selector> {
    let of_peer = |peer: &Peer| match peer {
        Peer::Pods(pods) | Peer::Tenant { pods, .. } if !pods.is_empty() => {
            Some(selector(policy, pods, Reach::Cluster))
        }
        _ => None,
    };
    let narrow = match (rule.side, &rule.peers) {
        (Side::Ingress, _) => Some(vec![selector(policy, &policy.subject, Reach::Local)]),
        (Side::Egress, OneOf::Only(peers)) if peers.len() <= MAX_SERVER_SELECTORS => {
            peers.iter().map(of_peer).collect()
        }
        // The peers are matched anyway, so a wider selector changes no verdict.
        (Side::Egress, OneOf::Only(peers)) => {
            let each = peers.iter().map(|peer| Some(of_peer(peer)?.conditions));
            let common = each.reduce(|common, next| Some(common?.common_with(&next?))).flatten();
            common.map(|common| vec![selector(policy, &common, Reach::Cluster)])
        }
        (Side::Egress, OneOf::Any) => None,
    };
    narrow.unwrap_or_else(|| vec![selector(policy, &Conditions::every_pod(), Reach::Cluster)])
}
