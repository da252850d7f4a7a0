//! The second target: rows for OVN's northbound database, made from the same rules as the flows.
//!
//! A [`Planner`] turns each rule into products of sets of pods and addresses, orders them into
//! OVN's tiers, and writes them as ACLs over port groups and address sets. No ACL names a pod, so a
//! pod's coming or going changes only the members of those.
//!
//! ```
//! use tenantflow_compile::ovn::{Planner, Settings, Table};
//! use tenantflow_cluster::{Cluster, NetworkPolicy, Pod, Selector, Side};
//!
//! let mut cluster = Cluster::default();
//! cluster.insert(NetworkPolicy::new("shop", "shut", Selector::all()).isolating(Side::Ingress, []));
//! let mut planner = Planner::new(cluster, Settings::default())?;
//!
//! let first = planner.apply([Pod::new("shop", "db-0").running("node-1", ["10.0.0.2".parse()?])]);
//! assert!(first.delta.put.iter().any(|(key, _)| key.table == Table::PortGroup));
//! let second = planner.apply([Pod::new("shop", "db-1").running("node-1", ["10.0.0.3".parse()?])]);
//! assert!(second.delta.put.is_empty() && !second.delta.mutate.is_empty());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod acls;
mod describe;
mod expression;
mod guards;
mod hairpin;
mod index;
mod lookups;
mod members;
mod midstream;
mod order;
mod plan;
mod planner;
mod pod_ports;
mod ports;
mod provider;
mod region;
mod rows;
mod services;
mod settings;
mod tenancy;
mod unplanned;

pub use plan::{Datum, Delta, Key, Member, Mutation, Plan, Role, Row, Table};
pub use planner::{Planner, Update};
pub use pod_ports::PodPorts;
pub use settings::Settings;
