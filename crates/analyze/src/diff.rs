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

use crate::reach::{self, Class, CoarseClasses, Decisions, Matrix, Sides};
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
    let evaluators: [_; 2] = rayon::join(|| Evaluator::new(old), || Evaluator::new(new)).into();
    let versions = [(old, &evaluators[OLD]), (new, &evaluators[NEW])];
    let spaces = reach::address_spaces(&versions, &names);
    let ends = spaces.iter().flat_map(|space| &space.classes).map(|class| &class.end);
    let mut found =
        Comparison { ends: Vec::from_iter(BTreeSet::from_iter(ends)), ..Comparison::default() };
    for space in &spaces {
        found.compare(&CoarseClasses::new(space, &versions));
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
    fn compare(&mut self, coarse: &CoarseClasses) {
        let Self { ends, sets, deciders, causes } = self;
        let classes = &coarse.space.classes;
        let end_of = Vec::from_iter(
            classes.iter().map(|class| ends.partition_point(|&end| *end < class.end)),
        );
        let mut current: Option<(usize, _, _)> = None;
        for ((side, subject), mut flipped) in flipped(coarse, sets) {
            flipped.sort_unstable();
            // A subject that is no pod is the same in both versions, and flips nothing.
            let namespace = coarse.namespaces.partition_point(|own| own.end <= subject);
            current.take_if(|(known, ..)| *known != namespace);
            let (_, representatives, endpoints) = current.get_or_insert_with(|| {
                let representatives = coarse.representatives(namespace);
                let endpoints =
                    [OLD, NEW].map(|version| coarse.endpoints(&representatives, version));
                (namespace, representatives, endpoints)
            });
            let endpoint = |class| coarse.endpoint(representatives, class);
            let versions = endpoints.each_mut().map(|endpoints| {
                let rules = endpoints.rules(endpoint(subject), side, sets);
                (Decisions::new(&rules, &endpoints.all(), sets), rules)
            });
            let mut numbers = foldhash::HashMap::default();
            let mut number = |version: usize, rule: Option<usize>| {
                *numbers.entry((version, rule)).or_insert_with(|| {
                    let decider = match rule {
                        Some(rule) => {
                            Decider::Rule(versions[version].1.rules[rule].origin.clone().into())
                        }
                        None if classes[subject].addresses[version].is_some() => Decider::Default,
                        None => Decider::Absent,
                    };
                    deciders[version].insert_full(decider).0
                })
            };
            let [(old, old_rules), (new, new_rules)] = &versions;
            for (peer, closes, changed) in flipped {
                let ends = match side {
                    Side::Egress => [end_of[subject], end_of[peer]],
                    Side::Ingress => [end_of[peer], end_of[subject]],
                };
                let peer = endpoint(peer);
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

/// A peer, whether the connections close, and their services.
type Flip = (usize, bool, Id);

/// What each side of each class flips.
fn flipped(coarse: &CoarseClasses, sets: &mut ServiceSets) -> BTreeMap<(Side, usize), Vec<Flip>> {
    let classes = &coarse.space.classes;
    let mut matrix = Matrix::<2>::new(coarse, sets);
    let mut flipped = BTreeMap::<_, Vec<_>>::new();
    for client in 0..classes.len() {
        let mut flips =
            |pair: [usize; 2], sides| flips(pair.map(|class| &classes[class]), sides, sets);
        for (server, sides) in
            matrix.servers_of(client, |pair, sides| !flips(pair, sides).is_empty())
        {
            let pair = [client, server];
            for (side, closes, services) in flips(pair, sides) {
                let [subject, peer] = if side == Side::Egress { pair } else { [server, client] };
                flipped.entry((side, subject)).or_default().push((peer, closes, services));
            }
        }
    }
    flipped
}

/// What one version allows from a client to a server, and a side denies in the other version. If the
/// peer is missing there, the peer's own side is the cause.
fn flips(pair: [&Class; 2], sides: Sides<2>, sets: &mut ServiceSets) -> Vec<(Side, bool, Id)> {
    let exists = |version: usize| pair.map(|class| class.addresses[version].is_some());
    let mut flips = Vec::new();
    if exists(OLD) == exists(NEW) && sides.iter().all(|allowed| allowed[OLD] == allowed[NEW]) {
        return flips;
    }
    for (closes, allowing, denying) in [(false, NEW, OLD), (true, OLD, NEW)] {
        if exists(allowing) != [true; 2] {
            continue;
        }
        let allowed = sets.and(sides[0][allowing], sides[1][allowing]);
        for (index, side) in [Side::Egress, Side::Ingress].into_iter().enumerate() {
            let kept = if exists(denying)[index] { sides[index][denying] } else { NONE };
            let changed = sets.minus(allowed, kept);
            flips.extend((changed != NONE).then_some((side, closes, changed)));
        }
    }
    flips
}
