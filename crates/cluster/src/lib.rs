//! This crate holds a Kubernetes cluster and its network policy as typed values. It reads and
//! validates them, and prices each namespace's policies against its budget. It builds no flows.
//!
//! Build a [`Cluster`] in code, or [`read`] one from manifests.
//!
//! ```
//! use tenantflow_cluster::{Cluster, NetworkPolicy, Selector, Side};
//!
//! let mut cluster = Cluster::default();
//! cluster.insert(NetworkPolicy::new("shop", "shut", Selector::all()).isolating(Side::Ingress, []));
//! assert_eq!(cluster.validate()[0].code, "undefined-namespace");
//! ```

mod admission;
mod budget;
mod change;
mod cluster;
#[cfg(feature = "k8s-openapi")]
pub mod k8s;
mod ports;
pub mod read;
mod suspension;
mod validate;

pub use budget::{Account, BudgetStatus, Budgets, Charge, MAX_SERVER_SELECTORS, REPEATED_LISTS};
pub use change::Change;
pub use cluster::Cluster;
pub use ports::{Ports, Rewiring, Wiring};
pub use read::ClusterService;
pub use tenantflow_objects::*;
pub use tenantflow_provider as provider;
