//! The connections that a change to a cluster opens and closes.
//!
//! ```
//! use tenantflow_analyze::diff;
//! use tenantflow_model::{Cluster, NetworkPolicy, Pod, Selector, Side};
//!
//! let old = Cluster::from_iter([Pod::new("shop", "db").running("node-1", ["10.0.0.2".parse()?])]);
//! let mut new = old.clone();
//! new.insert(NetworkPolicy::new("shop", "shut", Selector::all()).isolating(Side::Ingress, []));
//! assert_eq!(diff::changes(&old, &new)[0].to_string(), "closes (outside) -> shop/db: all");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use indexmap::IndexSet;
use tenantflow_evaluate::Evaluator;
use tenantflow_model::{Cluster, RuleOrigin, Side};

use crate::reach::{self, Fan, Lanes, Plane};
use crate::services::{Catalog, Id, NONE};
use crate::{End, Services};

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
#[non_exhaustive]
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

/// Those that open first, then by client and server.
pub fn changes(old: &Cluster, new: &Cluster) -> Vec<Change> {
    let evaluators = [old, new].map(Evaluator::new);
    let planes = reach::planes(&[(old, &evaluators[0]), (new, &evaluators[1])]);
    let mut ends = IndexSet::from_iter(planes.iter().flat_map(|it| &it.classes).map(|it| &it.end));
    ends.sort();
    let mut found = Found {
        ends,
        catalog: Catalog::default(),
        deciders: Default::default(),
        causes: BTreeMap::new(),
    };
    planes.iter().for_each(|plane| found.compare(plane, &evaluators));

    let mut changes = Vec::<Change>::new();
    for (&(closes, [client, server], side, [old, new]), &services) in &found.causes {
        let (client, server, services) =
            (found.ends[client], found.ends[server], found.catalog.get(services).clone());
        let (old, new) = (found.deciders[0][old].clone(), found.deciders[1][new].clone());
        match changes
            .last_mut()
            .filter(|it| (it.opens, &it.client, &it.server) == (!closes, client, server))
        {
            Some(change) => {
                change.services = &change.services | &services;
                change.causes.push(Cause { side, services, old, new });
            }
            None => {
                let causes = vec![Cause { side, services: services.clone(), old, new }];
                changes.push(Change {
                    opens: !closes,
                    client: client.clone(),
                    server: server.clone(),
                    services,
                    causes,
                });
            }
        }
    }
    changes
}

struct Found<'p> {
    ends: IndexSet<&'p End>,
    catalog: Catalog,
    /// Of each cluster, as a rule has another place in each.
    deciders: [IndexSet<Decider>; 2],
    causes: BTreeMap<(bool, [usize; 2], Side, [usize; 2]), Id>,
}

impl Found<'_> {
    fn compare<'a>(&mut self, plane: &Plane<'a>, evaluators: &[Evaluator<'a>; 2]) {
        let Plane { network, classes, .. } = plane;
        let mut lanes = [0, 1].map(|at| {
            Lanes::new(&evaluators[at], network, classes.iter().map(|it| it.addresses[at]))
        });
        let sides = lanes.each_mut().map(|lanes| {
            Side::ALL.map(|side| lanes.allowed(side, classes.len(), &mut self.catalog, |_, _| ()))
        });
        let ends = Vec::from_iter(classes.iter().filter_map(|it| self.ends.get_index_of(&it.end)));
        let has = |at: usize, lane: usize| classes[lane].addresses[at].is_some();
        for (side, subject) in
            Side::ALL.into_iter().flat_map(|side| (0..classes.len()).map(move |it| (side, it)))
        {
            let pair = |peer| if side == Side::Egress { [subject, peer] } else { [peer, subject] };
            let mut flipped = Vec::new();
            for peer in (0..classes.len()).filter(|&it| classes[subject].meets(&classes[it])) {
                let [client, server] = pair(peer);
                let whole = [0, 1].map(|at| match has(at, client) && has(at, server) {
                    true => {
                        self.catalog.and(sides[at][0][client][server], sides[at][1][server][client])
                    }
                    false => NONE,
                });
                for (closes, denying) in [(false, 0), (true, 1)] {
                    // What is allowed in the other cluster, and this side denies in this one. If the
                    // peer is missing, its own side is the cause.
                    let own = if has(denying, subject) {
                        sides[denying][side as usize][subject][peer]
                    } else {
                        NONE
                    };
                    let changed = self.catalog.minus(whole[1 - denying], own);
                    flipped.extend((changed != NONE).then_some((peer, closes, changed)));
                }
            }
            if flipped.is_empty() {
                continue;
            }
            let fans = lanes.each_mut().map(|lanes| {
                let ladder = lanes.ladder(subject, side, &mut self.catalog);
                (Fan::new(&ladder, &lanes.all(), &mut self.catalog), ladder)
            });
            let mut numbers = foldhash::HashMap::default();
            for (peer, closes, changed) in flipped {
                let mut decisions = |at: usize, services| {
                    let (fan, ladder) = &fans[at];
                    let decisions =
                        fan.decisions(ladder, peer, services, &mut self.catalog).into_iter();
                    let decider = |rung: Option<usize>| match rung {
                        Some(rung) => Decider::Rule(ladder.rungs[rung].origin.clone().into()),
                        None if has(at, subject) => Decider::Default,
                        None => Decider::Absent,
                    };
                    Vec::from_iter(decisions.map(|(rung, services)| {
                        (
                            *numbers
                                .entry((at, rung))
                                .or_insert_with(|| self.deciders[at].insert_full(decider(rung)).0),
                            services,
                        )
                    }))
                };
                let mut parts = Vec::new();
                for (old, services) in decisions(0, changed) {
                    parts.extend(
                        decisions(1, services)
                            .into_iter()
                            .map(|(new, services)| ([old, new], services)),
                    );
                }
                for (deciders, services) in parts {
                    let known = self
                        .causes
                        .entry((closes, pair(peer).map(|it| ends[it]), side, deciders))
                        .or_default();
                    *known = self.catalog.or(*known, services);
                }
            }
        }
    }
}
