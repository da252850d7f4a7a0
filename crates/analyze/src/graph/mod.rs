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

use tenantflow_cluster::{Cluster, Side, Tenant};
use tenantflow_evaluate::Evaluator;

use self::html::PageData;
use crate::reach::{self, Endpoints};
use crate::services::{Id, NONE, ServiceSets};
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
    /// Row by row, what any pair and what every pair may use. `None` where there is no pair.
    cells: Vec<Option<(Id, Id)>>,
    sets: ServiceSets,
    page: PageData,
}

impl Graph {
    /// The graph of `cluster`. Its time and memory grow with the square of the number of workloads.
    pub fn new(cluster: &Cluster, level: Level) -> Self {
        let names = DomainNames::in_rules(&[cluster]);
        let cluster = &*names.resolved(cluster);
        let evaluator = Evaluator::new(cluster);
        let spaces = reach::address_spaces(&[(cluster, &evaluator)], &names);
        let group = |end: &End| {
            let End::Workload(namespace, _) = end else { return end.clone() };
            let own = End::Namespace(namespace.clone());
            match level {
                Level::Tenant => Tenant::of(cluster, namespace).map_or(own, End::Tenant),
                Level::Namespace => own,
                Level::Workload => end.clone(),
            }
        };
        let classes = spaces.iter().flat_map(|space| &space.classes);
        let ends = Vec::from_iter(BTreeSet::from_iter(classes.map(|class| group(&class.end))));
        let mut cells = vec![None; ends.len().pow(2)];
        let mut sets = ServiceSets::default();
        let mut page = PageData::default();
        for space in &spaces {
            let classes = &space.classes;
            let groups = classes.iter().map(|class| group(&class.end));
            let end_of = Vec::from_iter(groups.map(|own| ends.partition_point(|end| *end < own)));
            let addresses = classes.iter().map(|class| class.addresses[0]);
            let mut endpoints = Endpoints::new(&evaluator, space.network, addresses);
            let number = page.add_space(space, &end_of, cluster);
            let [egress, ingress] = Side::ALL.map(|side| {
                let keep = |class, rules: &_| page.add_rules(number, class, side, rules);
                endpoints.allowed(side, classes.len(), &mut sets, keep)
            });
            for (client, class) in classes.iter().enumerate() {
                for server in
                    (0..classes.len()).filter(|&server| class.is_client_of(&classes[server]))
                {
                    let allowed = sets.and(egress[client][server], ingress[server][client]);
                    let cell = &mut cells[end_of[client] * ends.len() + end_of[server]];
                    let (any, every) = cell.unwrap_or((allowed, allowed));
                    *cell = Some((sets.or(any, allowed), sets.and(every, allowed)));
                }
            }
        }
        Self { ends, cells, sets, page }
    }

    /// The groups of pods, the nodes, and the ranges and domain names that policy names, in order.
    pub fn ends(&self) -> &[End] {
        &self.ends
    }

    /// The edges on which anything is allowed, by client and then server.
    pub fn edges(&self) -> impl Iterator<Item = Edge<'_>> {
        self.cells.iter().enumerate().filter_map(|(index, cell)| {
            let (any, every) = cell.filter(|&(any, _)| any != NONE)?;
            let client = &self.ends[index / self.ends.len()];
            let server = &self.ends[index % self.ends.len()];
            Some(Edge { client, server, any: self.sets.get(any), every: self.sets.get(every) })
        })
    }
}
