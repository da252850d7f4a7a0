//! Keeps track of the addresses that `nodes` and `domainNames` peers match. These come from Node
//! objects and DNS answers, not from pods' labels. An address stays in a selector for as long as
//! any object lists it there.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use foldhash::HashMap;
use tenantflow_cluster::{Cluster, DnsAnswer, Node, Object, Operator};

use super::condition::canonical_domain;
use super::{Condition, SelectorId};
use crate::util::count::count;

/// An address, and whether it is listed as expired.
type Listing = (IpAddr, bool);

#[derive(Default)]
pub(crate) struct Listed {
    conditions: HashMap<SelectorId, Condition>,
    /// For each listing, how many objects put it in each selector.
    matched: HashMap<Listing, HashMap<SelectorId, usize>>,
    changed: Vec<IpAddr>,
}

impl Listed {
    pub fn selectors(
        &self,
        address: IpAddr,
        with_expired: bool,
    ) -> impl Iterator<Item = SelectorId> {
        let current = self.matched.get(&(address, false));
        let expired = with_expired.then(|| self.matched.get(&(address, true))).flatten();
        let is_new =
            move |id: &&SelectorId| current.is_none_or(|current| !current.contains_key(id));
        let only_expired = expired.into_iter().flat_map(HashMap::keys).filter(is_new);
        current.into_iter().flat_map(HashMap::keys).chain(only_expired).copied()
    }

    pub fn has_expired(&self, address: IpAddr) -> bool {
        self.matched.contains_key(&(address, true))
    }

    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.matched.keys().map(|&(address, _)| address)
    }

    pub fn matches_name(&self, name: &str) -> bool {
        self.domains().any(|(_, patterns)| matches_name(patterns, name))
    }

    /// The selectors of `domainNames` peers. Those for one namespace are left out, as they repeat these.
    pub fn domains(&self) -> impl Iterator<Item = (SelectorId, &Arc<[String]>)> {
        self.conditions.iter().filter_map(|(&id, condition)| {
            let Condition::Domains(patterns, None) = condition else { return None };
            Some((id, patterns))
        })
    }

    /// Starts or stops following a selector. Either way its addresses count as changed.
    pub fn follow(&mut self, id: SelectorId, condition: &Condition, on: bool, cluster: &Cluster) {
        for address in listings(condition, cluster) {
            if self.conditions.contains_key(&id) == on {
                self.changed.push(address.0);
            } else {
                self.count(id, address, on);
            }
        }
        if on {
            self.conditions.insert(id, condition.clone());
        } else {
            self.conditions.remove(&id);
        }
    }

    /// Takes note of a node, a gateway or an answer that came or went.
    pub fn set(&mut self, object: &Object, on: bool, cluster: &Cluster) {
        for (id, address) in self.memberships(object, cluster) {
            self.count(id, address, on);
        }
    }

    pub fn take_changed(&mut self) -> Vec<IpAddr> {
        std::mem::take(&mut self.changed)
    }

    fn memberships(&self, object: &Object, cluster: &Cluster) -> Vec<(SelectorId, Listing)> {
        let of_condition = |(&id, condition)| {
            #[expect(clippy::wildcard_enum_match_arm, reason = "no other kind lists addresses")]
            let addresses = match object {
                Object::Node(node) => of_node(condition, node, cluster),
                Object::Gateway(gateway) => {
                    let node = cluster.node(&gateway.node).filter(|node| selects(condition, node));
                    node.iter().flat_map(|_| current(&gateway.addresses)).collect()
                }
                Object::DnsAnswer(answer) => of_answer(condition, answer),
                _ => Vec::new(),
            };
            addresses.into_iter().map(move |address| (id, address))
        };
        self.conditions.iter().flat_map(of_condition).collect()
    }

    fn count(&mut self, id: SelectorId, address: Listing, on: bool) {
        let counts = self.matched.entry(address).or_default();
        count(counts, id, on);
        if counts.is_empty() {
            self.matched.remove(&address);
        }
        self.changed.push(address.0);
    }
}

/// The names that the `domainNames` rules of a node's pods have, for each namespace.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct DomainRules(pub(crate) BTreeMap<String, BTreeSet<Arc<[String]>>>);

impl DomainRules {
    /// Whether a rule for some pod of `namespace` matches this domain name.
    pub fn covers(&self, namespace: &str, name: &str) -> bool {
        self.0.get(namespace).into_iter().flatten().any(|patterns| matches_name(patterns, name))
    }
}

/// All that a cluster lists for a `nodes` or `domainNames` peer.
pub(crate) fn listings(condition: &Condition, cluster: &Cluster) -> impl Iterator<Item = Listing> {
    let nodes = cluster.nodes().flat_map(|node| of_node(condition, node, cluster));
    nodes.chain(cluster.dns_answers().flat_map(|answer| of_answer(condition, answer)))
}

fn current(addresses: &[IpAddr]) -> impl Iterator<Item = Listing> {
    addresses.iter().map(|&address| (address, false))
}

fn of_node(condition: &Condition, node: &Node, cluster: &Cluster) -> Vec<Listing> {
    if !selects(condition, node) {
        return Vec::new();
    }
    current(&node.addresses).chain(current(cluster.gateway_addresses(&node.name))).collect()
}

fn selects(condition: &Condition, node: &Node) -> bool {
    let Condition::Nodes(selector) = condition else { return false };
    selector.requirements().iter().all(|requirement| {
        let value = node.labels.get(&requirement.key);
        let among = |values: &[String]| values.iter().any(|listed| Some(listed.as_str()) == value);
        match &requirement.operator {
            Operator::In(values) => among(values),
            Operator::NotIn(values) => !among(values),
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
        }
    })
}

fn of_answer(condition: &Condition, answer: &DnsAnswer) -> Vec<Listing> {
    let Condition::Domains(patterns, namespace) = condition else { return Vec::new() };
    let (addresses, expired) =
        match namespace.as_ref().map(|name| answer.namespaces.get(name.as_str())) {
            None => (&answer.addresses, &answer.expired),
            Some(Some(own)) => (&own.addresses, &own.expired),
            Some(None) => return Vec::new(),
        };
    if !matches_name(patterns, &answer.name) {
        return Vec::new();
    }
    current(addresses).chain(expired.iter().map(|&address| (address, true))).collect()
}

fn matches_name(patterns: &[String], name: &str) -> bool {
    let name = canonical_domain(name);
    let parents = name.match_indices('.').filter(|&(at, _)| at > 0);
    let mut wildcards = parents.map(|(at, _)| format!("*{}", &name[at..]));
    let listed = |pattern: &String| patterns.binary_search(pattern).is_ok();
    listed(&name) || wildcards.any(|pattern| listed(&pattern))
}
