//! A graph shows who can reach whom, and on which services.
//!
//! It samples nothing: an edge sums up policy's verdicts on every pair of addresses of its two ends.
//!
//! ```
//! use tenantflow_analyze::graph::{Graph, Level};
//! use tenantflow_cluster::{Cluster, Pod};
//!
//! let cluster = Cluster::from_iter([Pod::new("shop", "db").running("node-1", ["10.0.0.2".parse()?])]);
//! let graph = Graph::new(&cluster, Level::Namespace);
//! assert_eq!(graph.edges().count(), 2);
//! assert!(graph.dot().starts_with("digraph"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod dot;
mod html;

use std::collections::BTreeSet;

use tenantflow_cluster::{Cluster, Tenant};
use tenantflow_evaluate::Evaluator;

use crate::reach::{self, AddressSpace, CoarseClasses, Matrix};
use crate::services::{ALL, Id, NONE, ServiceSets};
use crate::{DomainNames, End, Services};

/// What pods are grouped by.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Level {
    /// The tenants of the default definition. A namespace that has none stands for itself.
    Tenant,
    /// Namespaces.
    Namespace,
    /// [Workloads](tenantflow_cluster::Pod::workload).
    Workload,
}

/// What one end may open to another.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Edge<'a> {
    /// The client.
    pub client: &'a End,
    /// The server.
    pub server: &'a End,
    /// What at least one pair of their addresses may use.
    pub any: &'a Services,
    /// What every pair may.
    pub every: &'a Services,
}

/// Policy's verdicts on all connections that have a pod at one end. It leaves out that a pod reaches
/// itself, and that a node reaches its own pods.
#[derive(Debug)]
pub struct Graph {
    ends: Vec<End>,
    /// Those on which anything is allowed, by client and then server.
    cells: Vec<Cell>,
    pairs: Pairs,
    sets: ServiceSets,
    /// The page has each pod's rules, which are worked out only for it.
    cluster: Cluster,
    names: DomainNames,
    level: Level,
}

#[derive(Debug)]
struct Cell {
    /// The client and the server.
    ends: [u32; 2],
    /// What any pair may use, and what every pair may.
    any: Id,
    every: Id,
}

/// Counts the pairs of classes between two ends.
#[derive(Debug)]
struct Pairs {
    /// For each address space, how many classes each end has.
    classes: Vec<Vec<usize>>,
    /// The pairs from each end to itself.
    within: Vec<usize>,
}

impl Pairs {
    fn between(&self, [client, server]: [usize; 2], ends: &[End]) -> usize {
        if client == server {
            return self.within[client];
        }
        let is_judged = ends[client].is_pods()
            || ends[server].is_pods() && !matches!(ends[client], End::DomainName(_));
        let pairs = self.classes.iter().map(|classes| classes[client] * classes[server]);
        if is_judged { pairs.sum() } else { 0 }
    }
}

impl Level {
    /// The end that a class is part of.
    fn group(self, end: &End, cluster: &Cluster) -> End {
        let End::Workload(namespace, _) = end else { return end.clone() };
        let own = End::Namespace(namespace.clone());
        match self {
            Self::Tenant => Tenant::of(cluster, namespace).map_or(own, End::Tenant),
            Self::Namespace => own,
            Self::Workload => end.clone(),
        }
    }

    /// The index in `ends` of each class's end.
    fn end_of(self, space: &AddressSpace, ends: &[End], cluster: &Cluster) -> Vec<usize> {
        let groups = space.classes.iter().map(|class| self.group(&class.end, cluster));
        groups.map(|own| ends.partition_point(|end| *end < own)).collect()
    }
}

impl Graph {
    /// The graph of `cluster`. Its time grows with the workloads, and with the pairs of them that may connect.
    pub fn new(cluster: &Cluster, level: Level) -> Self {
        let names = DomainNames::in_rules(&[cluster]);
        let cluster = names.resolved(cluster).into_owned();
        let evaluator = Evaluator::new(&cluster);
        let versions = [(&cluster, &evaluator)];
        let spaces = reach::address_spaces(&versions, &names);
        let classes = spaces.iter().flat_map(|space| &space.classes);
        let ends = BTreeSet::from_iter(classes.map(|class| level.group(&class.end, &cluster)));
        let ends = Vec::from_iter(ends);

        let mut sets = ServiceSets::default();
        let mut pairs = Pairs { classes: Vec::new(), within: vec![0; ends.len()] };
        let coarse =
            Vec::from_iter(spaces.iter().map(|space| CoarseClasses::new(space, &versions)));
        let mut matrices = Vec::from_iter(coarse.iter().map(|coarse| {
            let classes = &coarse.space.classes;
            let end_of = level.end_of(coarse.space, &ends, &cluster);
            let mut members = vec![Vec::new(); ends.len()];
            for (class, &end) in end_of.iter().enumerate() {
                members[end].push(class);
            }
            for (own, within) in members.iter().zip(&mut pairs.within) {
                let all =
                    own.iter().flat_map(|&client| own.iter().map(move |&server| [client, server]));
                *within += all
                    .filter(|&[client, server]| classes[client].is_client_of(&classes[server]))
                    .count();
            }
            pairs.classes.push(members.iter().map(Vec::len).collect());
            (Matrix::<1>::new(coarse, &mut sets), end_of, members)
        }));

        let mut cells = Vec::new();
        // For each server: what any open pair allows, what every one does, and how many there are.
        let mut row = vec![(NONE, ALL, 0); ends.len()];
        for client in 0..ends.len() {
            let mut servers = Vec::new();
            for (matrix, end_of, members) in &mut matrices {
                for &class in &members[client] {
                    let is_open =
                        |_, [[egress], [ingress]]: [[Id; 1]; 2]| sets.and(egress, ingress) != NONE;
                    for (server, [[egress], [ingress]]) in matrix.servers_of(class, is_open) {
                        let allowed = sets.and(egress, ingress);
                        let (any, every, open) = row[end_of[server]];
                        servers.extend((open == 0).then_some(end_of[server]));
                        row[end_of[server]] =
                            (sets.or(any, allowed), sets.and(every, allowed), open + 1);
                    }
                }
            }
            servers.sort_unstable();
            cells.extend(servers.into_iter().map(|server| {
                let (any, every, open) = std::mem::replace(&mut row[server], (NONE, ALL, 0));
                let every =
                    if open == pairs.between([client, server], &ends) { every } else { NONE };
                Cell { ends: [client, server].map(|end| end as u32), any, every }
            }));
        }
        Self { ends, cells, pairs, sets, cluster, names, level }
    }

    /// The groups of pods, the nodes, and the ranges and domain names that policy names, in order.
    pub fn ends(&self) -> &[End] {
        &self.ends
    }

    /// The edges on which anything is allowed, by client and then server.
    pub fn edges(&self) -> impl Iterator<Item = Edge<'_>> {
        self.cells.iter().map(|&Cell { ends, any, every }| {
            let [client, server] = ends.map(|end| &self.ends[end as usize]);
            Edge { client, server, any: self.sets.get(any), every: self.sets.get(every) }
        })
    }
}
