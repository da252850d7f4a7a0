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
mod diagnostic;
mod inventory;
#[cfg(feature = "k8s-openapi")]
pub mod k8s;
mod kind;
mod labels;
mod object;
mod origin;
mod policy;
mod ports;
pub mod provider;
pub mod read;
mod tenant;
mod validate;
mod write;

pub use cluster::Cluster;
pub use delegation::{
    Account, BudgetStatus, Budgets, Charge, FlowBudget, MAX_SERVER_SELECTORS, REPEATED_LISTS,
    Suspension,
};
pub use diagnostic::{Diagnostic, Position, Severity, Source};
pub use inventory::{
    Attachment, ClusterService, ContainerPort, DEFAULT_NETWORK, DnsAddresses, DnsAnswer, Gateway,
    Namespace, Node, PROXY_ANNOTATION, Pod, SwitchPort,
};
pub use kind::{Kind, Role};
pub use labels::{Labels, NAME_LABEL, Operator, Requirement, Selector};
pub use object::{Object, ObjectKey, Policy};
pub use origin::{Owner, RuleName, RuleOrigin};
pub use policy::*;
pub use ports::{Ports, Rewiring, Wiring};
pub use tenant::Tenant;
pub use tenantflow_net::*;
