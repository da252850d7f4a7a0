//! A Kubernetes cluster and its network policy, as typed values. This crate builds no flows.
//!
//! Build a [`Cluster`] in code, or [`read`] one from manifests.
//!
//! ```
//! use tenantflow_model::{Cluster, NetworkPolicy, Selector, Side};
//!
//! let mut cluster = Cluster::default();
//! cluster.insert(NetworkPolicy::new("shop", "shut", Selector::all()).isolating(Side::Ingress, []));
//! assert_eq!(cluster.validate()[0].code, "undefined-namespace");
//! ```

mod cluster;
mod delegation;
#[cfg(feature = "k8s-openapi")]
pub mod k8s;
mod ports;
pub mod read;
mod validate;

pub use cluster::Cluster;
pub use delegation::{
    Account, BudgetStatus, Budgets, Charge, MAX_SERVER_SELECTORS, REPEATED_LISTS,
};
pub use ports::{Ports, Rewiring, Wiring};
pub use read::ClusterService;
pub use tenantflow_objects::*;
pub use tenantflow_provider as provider;
