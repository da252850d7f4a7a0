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
//! let update = planner.apply([Pod::new("shop", "db").running("node-1", ["10.0.0.2".parse()?])]);
//! assert!(update.delta.put.iter().all(|(key, _)| key.table == Table::PortGroup));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod acls;
mod describe;
mod expression;
mod guards;
mod hairpin;
mod index;
mod midstream;
mod order;
mod plan;
mod planner;
mod pod_ports;
mod ports;
mod provider;
mod region;
mod rows;
mod settings;
mod tenancy;
mod unplanned;

pub use plan::{Datum, Delta, Key, Plan, Role, Row, Table};
pub use planner::{Planner, Update};
pub use pod_ports::PodPorts;
pub use settings::Settings;
