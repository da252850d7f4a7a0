//! A Kubernetes cluster and its network policy as typed values, and the verdicts that they give.
//!
//! Build a [`Cluster`] in code, or [`read`] one from manifests, and ask [`evaluate`] about a connection.
//! The two are separate crates, so that the compiler can use the cluster and cannot use the evaluator.

pub use tenantflow_cluster::*;
pub use tenantflow_evaluate as evaluate;
