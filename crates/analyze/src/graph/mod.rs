//! Who can reach whom.
//!
//! ```
//! use tenantflow_analyze::graph::{Graph, Level};
//! use tenantflow_model::{Cluster, Pod};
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

use tenantflow_evaluate::Evaluator;
use tenantflow_model::{Cluster, Side, Tenant};

use self::html::Evidence;
use crate::reach::{self, Lanes};
use crate::services::{Catalog, Id, NONE};
use crate::{End, Services};

/// What pods are grouped by.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Level {
    /// The tenants of the default definition. A namespace that has none stands for itself.
    Tenant,
    /// Namespaces.
    Namespace,
    /// [Workloads](tenantflow_model::Pod::workload).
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
    catalog: Catalog,
    evidence: Evidence,
}

impl Graph {
    /// That of `cluster`. Its time and memory grow with the square of the number of workloads.
    pub fn new(cluster: &Cluster, level: Level) -> Self {
        let evaluator = Evaluator::new(cluster);
        let planes = reach::planes(&[(cluster, &evaluator)]);
        let group = |end: &End| match (end, level) {
            (End::Workload(namespace, _), Level::Namespace) => End::Namespace(namespace.clone()),
            (End::Workload(namespace, _), Level::Tenant) => Tenant::of(cluster, namespace)
                .map_or_else(|| End::Namespace(namespace.clone()), End::Tenant),
            _ => end.clone(),
        };
        let ends = Vec::from_iter(BTreeSet::from_iter(
            planes.iter().flat_map(|it| &it.classes).map(|it| group(&it.end)),
        ));
        let (mut cells, mut catalog, mut evidence) =
            (vec![None; ends.len().pow(2)], Catalog::default(), Evidence::default());
        for plane in &planes {
            let classes = &plane.classes;
            let places = Vec::from_iter(
                classes.iter().filter_map(|it| ends.binary_search(&group(&it.end)).ok()),
            );
            let mut lanes =
                Lanes::new(&evaluator, plane.network, classes.iter().map(|it| it.addresses[0]));
            evidence.add_plane(plane, &places, cluster);
            let [egress, ingress] = Side::ALL.map(|side| {
                lanes.allowed(side, classes.len(), &mut catalog, |lane, ladder| {
                    evidence.add_ladder(lane, side, ladder)
                })
            });
            for (client, server) in
                (0..classes.len()).flat_map(|client| (0..classes.len()).map(move |it| (client, it)))
            {
                if classes[client].meets(&classes[server]) {
                    let allowed = catalog.and(egress[client][server], ingress[server][client]);
                    let cell = &mut cells[places[client] * ends.len() + places[server]];
                    let (any, every) = cell.unwrap_or((allowed, allowed));
                    *cell = Some((catalog.or(any, allowed), catalog.and(every, allowed)));
                }
            }
        }
        Self { ends, cells, catalog, evidence }
    }

    /// The groups of pods, the nodes, and the ranges that policy names, in order.
    pub fn ends(&self) -> &[End] {
        &self.ends
    }

    /// Those on which anything is allowed, by client and then server.
    pub fn edges(&self) -> impl Iterator<Item = Edge<'_>> {
        self.cells.iter().enumerate().filter_map(|(at, cell)| {
            let (any, every) = cell.filter(|it| it.0 != NONE)?;
            let (client, server) =
                (&self.ends[at / self.ends.len()], &self.ends[at % self.ends.len()]);
            Some(Edge {
                client,
                server,
                any: self.catalog.get(any),
                every: self.catalog.get(every),
            })
        })
    }
}
