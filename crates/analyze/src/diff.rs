//! A diff lists the connections that a change to a cluster opens and closes, with the rules that cause it.
//!
//! It samples nothing: it compares every pair of classes of addresses, on every service.
//!
//! ```
//! use tenantflow_analyze::diff;
//! use tenantflow_cluster::{Cluster, NetworkPolicy, Pod, Selector, Side};
//!
//! let old = Cluster::from_iter([Pod::new("shop", "db").running("node-1", ["10.0.0.2".parse()?])]);
//! let mut new = old.clone();
//! new.insert(NetworkPolicy::new("shop", "shut", Selector::all()).isolating(Side::Ingress, []));
//! assert_eq!(diff::changes(&old, &new)[0].to_string(), "closes (outside) -> shop/db: all");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use indexmap::IndexSet;
use tenantflow_cluster::{Cluster, RuleOrigin, Side};
use tenantflow_evaluate::Evaluator;

use crate::reach::{self, AddressSpace, Decisions, Endpoints};
use crate::services::{Id, NONE, ServiceSets};
use crate::{DomainNames, End, Services};

/// What opens, or what closes, from one end to another.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Change {
    /// Whether these connections were denied and are allowed, and not the reverse.
    pub opens: bool,
    /// The client.
    pub client: End,
    /// The server.
    pub server: End,
    /// What changes for at least one pair of their addresses.
    pub services: Services,
    /// Why. Where both sides change, each has its own.
    pub causes: Vec<Cause>,
}

/// A side whose verdict changes.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cause {
    /// The side.
    pub side: Side,
    /// The part of the change that it accounts for.
    pub services: Services,
    /// What decided it.
    pub old: Decider,
    /// What decides it now.
    pub new: Decider,
}

/// What decides a side. It displays on one line.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Decider {
    /// This rule.
    Rule(Arc<RuleOrigin>),
    /// No rule, so the side accepts.
    Default,
    /// The cluster does not have the workload.
    Absent,
}

impl fmt::Display for Decider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Rule(rule) => write!(f, "{rule} ({})", rule.owner()),
            Self::Default => f.write_str("no rule"),
            Self::Absent => f.write_str("no such workload"),
        }
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { opens, client, server, services, .. } = self;
        write!(f, "{} {client} -> {server}: {services}", if *opens { "opens" } else { "closes" })
    }
}

/// The changes from `old` to `new`: those that open first, then by client and server.
pub fn changes(old: &Cluster, new: &Cluster) -> Vec<Change> {
    let names = DomainNames::in_rules(&[old, new]);
    let [old, new] = [old, new].map(|cluster| names.resolved(cluster));
    let [old, new] = [&*old, &*new];
    let evaluators = [old, new].map(Evaluator::new);
    let spaces = reach::address_spaces(&[(old, &evaluators[OLD]), (new, &evaluators[NEW])], &names);
    let ends = spaces.iter().flat_map(|space| &space.classes).map(|class| &class.end);
    let mut found =
        Comparison { ends: Vec::from_iter(BTreeSet::from_iter(ends)), ..Comparison::default() };
    for space in &spaces {
        found.compare(space, &evaluators);
    }

    let mut changes = BTreeMap::new();
    for (&(closes, ends, side, [old, new]), &services) in &found.causes {
        let change = changes.entry((closes, ends)).or_insert_with(|| {
            let [client, server] = ends.map(|index| found.ends[index].clone());
            let (services, causes) = Default::default();
            Change { opens: !closes, client, server, services, causes }
        });
        let services = found.sets.get(services).clone();
        let old = found.deciders[OLD][old].clone();
        let new = found.deciders[NEW][new].clone();
        change.services = &change.services | &services;
        change.causes.push(Cause { side, services, old, new });
    }
    changes.into_values().collect()
}

/// The indices of the two versions of the cluster.
const OLD: usize = 0;
const NEW: usize = 1;

#[derive(Default)]
struct Comparison<'a> {
    /// In order.
    ends: Vec<&'a End>,
    sets: ServiceSets,
    /// For each version, since a rule may be at another line in each.
    deciders: [IndexSet<Decider>; 2],
    /// The services that change, by whether they close, their ends, the side, and its decider in each version.
    causes: BTreeMap<(bool, [usize; 2], Side, [usize; 2]), Id>,
}

impl Comparison<'_> {
    fn compare(&mut self, space: &AddressSpace, evaluators: &[Evaluator; 2]) {
        let Self { ends, sets, deciders, causes } = self;
        let AddressSpace { network, classes, .. } = space;
        let mut endpoints = [OLD, NEW].map(|version| {
            let addresses = classes.iter().map(|class| class.addresses[version]);
            Endpoints::new(&evaluators[version], network, addresses)
        });
        // By version, side, subject and peer.
        let allowed = endpoints.each_mut().map(|endpoints| {
            Side::ALL.map(|side| endpoints.allowed(side, classes.len(), sets, |_, _| ()))
        });
        let end_of = Vec::from_iter(
            classes.iter().map(|class| ends.partition_point(|&end| *end < class.end)),
        );
        let exists = |version: usize, class: usize| classes[class].addresses[version].is_some();
        let subjects = |side| (0..classes.len()).map(move |subject| (side, subject));
        for (side, subject) in Side::ALL.into_iter().flat_map(subjects) {
            let client_and_server = |peer| match side {
                Side::Egress => [subject, peer],
                Side::Ingress => [peer, subject],
            };
            let mut flipped = Vec::new();
            for peer in 0..classes.len() {
                let [client, server] = client_and_server(peer);
                if !classes[client].is_client_of(&classes[server]) {
                    continue;
                }
                for (closes, allowing, denying) in [(false, NEW, OLD), (true, OLD, NEW)] {
                    if !exists(allowing, client) || !exists(allowing, server) {
                        continue;
                    }
                    // What one version allows, and this side denies in the other. If the peer is
                    // missing there, the peer's own side is the cause.
                    let [egress, ingress] = &allowed[allowing];
                    let mut changed = sets.and(egress[client][server], ingress[server][client]);
                    if exists(denying, subject) {
                        changed =
                            sets.minus(changed, allowed[denying][side as usize][subject][peer]);
                    }
                    flipped.extend((changed != NONE).then_some((peer, closes, changed)));
                }
            }
            if flipped.is_empty() {
                continue;
            }
            let versions = endpoints.each_mut().map(|endpoints| {
                let rules = endpoints.rules(subject, side, sets);
                (Decisions::new(&rules, &endpoints.all(), sets), rules)
            });
            let mut numbers = foldhash::HashMap::default();
            let mut number = |version: usize, rule: Option<usize>| {
                *numbers.entry((version, rule)).or_insert_with(|| {
                    let decider = match rule {
                        Some(rule) => {
                            Decider::Rule(versions[version].1.rules[rule].origin.clone().into())
                        }
                        None if exists(version, subject) => Decider::Default,
                        None => Decider::Absent,
                    };
                    deciders[version].insert_full(decider).0
                })
            };
            let [(old, old_rules), (new, new_rules)] = &versions;
            for (peer, closes, changed) in flipped {
                let ends = client_and_server(peer).map(|class| end_of[class]);
                for (old_rule, services) in old.by_rule(old_rules, peer, changed, sets) {
                    for (new_rule, services) in new.by_rule(new_rules, peer, services, sets) {
                        let key =
                            (closes, ends, side, [number(OLD, old_rule), number(NEW, new_rule)]);
                        let known = causes.entry(key).or_insert(NONE);
                        *known = sets.or(*known, services);
                    }
                }
            }
        }
    }
}
