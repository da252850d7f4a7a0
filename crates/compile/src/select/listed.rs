//! The addresses that `nodes` and `domainNames` peers match.

use std::net::IpAddr;

use foldhash::HashMap;
use tenantflow_model::{Cluster, DnsAnswer, Node, Object, Operator};

use super::condition::canonical_domain;
use super::{Condition, SelectorId};
use crate::count::{decrement, increment};

#[derive(Default)]
pub(crate) struct Listed {
    conditions: HashMap<SelectorId, Condition>,
    /// For each address, how many objects put it in each selector.
    matched: HashMap<IpAddr, HashMap<SelectorId, usize>>,
    changed: Vec<IpAddr>,
}

impl Listed {
    pub fn selectors(&self, address: IpAddr) -> impl Iterator<Item = SelectorId> {
        self.matched.get(&address).into_iter().flat_map(|counts| counts.keys().copied())
    }

    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.matched.keys().copied()
    }

    /// Starts or stops following a selector. Either way its addresses count as changed.
    pub fn follow(&mut self, id: SelectorId, condition: &Condition, on: bool, cluster: &Cluster) {
        let nodes = cluster.nodes().flat_map(|node| of_node(condition, node));
        let names = cluster.dns_answers().flat_map(|answer| of_answer(condition, answer));
        for &address in nodes.chain(names) {
            match (self.conditions.contains_key(&id), on) {
                (false, true) => self.add(id, address),
                (true, false) => self.subtract(id, address),
                _ => self.changed.push(address),
            }
        }
        if on {
            self.conditions.insert(id, condition.clone());
        } else {
            self.conditions.remove(&id);
        }
    }

    /// Takes note of a node or an answer that came or went.
    pub fn set(&mut self, object: &Object, on: bool) {
        for (id, address) in self.memberships(object) {
            if on { self.add(id, address) } else { self.subtract(id, address) }
        }
    }

    pub fn take_changed(&mut self) -> Vec<IpAddr> {
        std::mem::take(&mut self.changed)
    }

    fn memberships(&self, object: &Object) -> Vec<(SelectorId, IpAddr)> {
        let of_condition = |(&id, condition)| {
            let addresses = match object {
                Object::Node(node) => of_node(condition, node),
                Object::DnsAnswer(answer) => of_answer(condition, answer),
                _ => &[],
            };
            addresses.iter().map(move |&address| (id, address))
        };
        self.conditions.iter().flat_map(of_condition).collect()
    }

    fn add(&mut self, id: SelectorId, address: IpAddr) {
        increment(self.matched.entry(address).or_default(), id);
        self.changed.push(address);
    }

    fn subtract(&mut self, id: SelectorId, address: IpAddr) {
        let counts = self.matched.get_mut(&address);
        if counts.is_some_and(|counts| decrement(counts, &id) && counts.is_empty()) {
            self.matched.remove(&address);
        }
        self.changed.push(address);
    }
}

fn of_node<'a>(condition: &Condition, node: &'a Node) -> &'a [IpAddr] {
    let Condition::Nodes(selector) = condition else { return &[] };
    let selected = selector.requirements().iter().all(|requirement| {
        let value = node.labels.get(&requirement.key);
        let among = |values: &[String]| values.iter().any(|listed| Some(listed.as_str()) == value);
        match &requirement.operator {
            Operator::In(values) => among(values),
            Operator::NotIn(values) => !among(values),
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
        }
    });
    if selected { &node.addresses } else { &[] }
}

fn of_answer<'a>(condition: &Condition, answer: &'a DnsAnswer) -> &'a [IpAddr] {
    let Condition::Domains(patterns) = condition else { return &[] };
    let name = canonical_domain(&answer.name);
    let parents = name.match_indices('.').filter(|&(at, _)| at > 0);
    let wildcards = parents.map(|(at, _)| format!("*{}", &name[at..]));
    let listed = |pattern: &String| patterns.binary_search(pattern).is_ok();
    let matches = listed(&name) || wildcards.into_iter().any(|pattern| listed(&pattern));
    if matches { &answer.addresses } else { &[] }
}
