//! Resolves named ports. A name can mean a different number on each pod, so it becomes a list of
//! numbers, each with a selector of the servers on which the name has that number. A name is
//! resolved once for each set of possible servers, however many rules use it.

use foldhash::{HashMap, HashSet};
use slab::Slab;
use tenantflow_cluster::Protocol;

use super::active::RuleId;
use crate::ovs::registry::Registry;
use crate::rules::select::{Condition, Key, Selector, SelectorId};
use crate::rules::symbol::Symbol;
use crate::util::count::unlink;
use crate::util::digest::Digest;

pub(super) type NamedPortId = usize;

/// A named port on one set of possible servers.
struct NamedPort {
    servers: Selector,
    key: Key,
    protocol: Option<Protocol>,
    /// Counts the values that the name has among them.
    counter: SelectorId,
    digest: u64,
    /// Each of those values in order, and the servers that have it.
    values: Vec<(Symbol, SelectorId)>,
    rules: HashSet<RuleId>,
}

#[derive(Default)]
pub(super) struct NamedPorts {
    ports: Slab<NamedPort>,
    by_counter: HashMap<SelectorId, HashSet<NamedPortId>>,
    by_servers: HashMap<SelectorId, HashSet<NamedPortId>>,
    /// Those whose matches may have changed.
    stale: HashSet<NamedPortId>,
}

impl NamedPorts {
    pub fn is_empty(&self) -> bool {
        self.ports.is_empty()
    }

    pub fn digest(&self, id: NamedPortId) -> u64 {
        self.ports[id].digest
    }

    /// Each port that the name resolves to, with the servers on which it does.
    pub fn resolved(&self, id: NamedPortId) -> impl Iterator<Item = (SelectorId, Protocol, u16)> {
        let named = &self.ports[id];
        let ports = named.values.iter().flat_map(|(value, servers)| {
            Key::ports(value).map(|(protocol, port)| (*servers, protocol, port))
        });
        ports.filter(|&(_, protocol, _)| named.protocol.is_none_or(|wanted| wanted == protocol))
    }

    /// A rule that acquires one twice still releases it once.
    pub fn acquire(
        &mut self,
        rule: RuleId,
        servers: &Selector,
        (name, protocol): (&str, Option<Protocol>),
        registry: &mut Registry,
    ) -> NamedPortId {
        let key = Key::Port(registry.symbols.intern(name));
        let conditions = servers.conditions.and(Condition::Exists(key.clone()));
        let counter = registry.selectors.acquire(Selector { conditions, ..servers.clone() });
        let namesakes = self.by_counter.entry(counter).or_default();
        if let Some(&id) = namesakes.iter().find(|&&id| self.ports[id].protocol == protocol) {
            registry.selectors.selection.release(counter);
            self.ports[id].rules.insert(rule);
            return id;
        }
        let digest = Digest::default().number(registry.selectors.selection.digest(counter));
        let digest = digest.each(protocol.map(Protocol::name), Digest::text).finish();
        let servers = servers.clone();
        let rules = HashSet::from_iter([rule]);
        let named =
            NamedPort { servers, key, protocol, counter, digest, values: Vec::new(), rules };
        let id = self.ports.insert(named);
        namesakes.insert(id);
        self.resolve(id, registry);
        id
    }

    pub fn release(&mut self, rule: RuleId, id: NamedPortId, registry: &mut Registry) {
        self.ports[id].rules.remove(&rule);
        if !self.ports[id].rules.is_empty() {
            return;
        }
        self.release_values(id, registry);
        let counter = self.ports.remove(id).counter;
        registry.selectors.selection.release(counter);
        unlink(&mut self.by_counter, &counter, &id);
        self.stale.remove(&id);
    }

    /// Follows a selector whose members' port values may have changed.
    pub fn follow(&mut self, counter: SelectorId, registry: &mut Registry) {
        for id in self.by_counter.get(&counter).cloned().into_iter().flatten() {
            self.resolve(id, registry);
        }
    }

    /// Takes note that the selector's code or classes changed.
    pub fn touch(&mut self, servers: SelectorId) {
        self.stale.extend(self.by_servers.get(&servers).into_iter().flatten());
    }

    /// The rules whose named ports' matches may have changed since the last call.
    pub fn take_stale_rules(&mut self) -> impl Iterator<Item = RuleId> {
        std::mem::take(&mut self.stale).into_iter().flat_map(|id| &self.ports[id].rules).copied()
    }

    fn resolve(&mut self, id: NamedPortId, registry: &mut Registry) {
        let counter = self.ports[id].counter;
        let mut values = Vec::from_iter(registry.selectors.selection.port_values(counter).cloned());
        values.sort();
        if self.ports[id].values.iter().map(|(value, _)| value).eq(&values) {
            return;
        }
        self.release_values(id, registry);
        let named = &mut self.ports[id];
        for value in values {
            let having = Condition::Equals(named.key.clone(), value.clone());
            let conditions = named.servers.conditions.and(having);
            let servers =
                registry.selectors.acquire(Selector { conditions, ..named.servers.clone() });
            registry.codes.acquire(servers);
            self.by_servers.entry(servers).or_default().insert(id);
            named.values.push((value, servers));
        }
        self.stale.insert(id);
    }

    fn release_values(&mut self, id: NamedPortId, registry: &mut Registry) {
        for (_, servers) in self.ports[id].values.drain(..) {
            registry.selectors.selection.release(servers);
            registry.codes.release(servers);
            unlink(&mut self.by_servers, &servers, &id);
        }
    }
}
