//! The second target: rows for OVN's northbound database, from the same rules as the flows.
//!
//! ```
//! use tenantflow_compile::ovn::{Planner, Settings, Table};
//! use tenantflow_model::{Cluster, NetworkPolicy, Pod, Selector, Side};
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
mod ladder;
mod midstream;
mod plan;
mod planner;
mod ports;
mod provider;
mod region;
mod rows;
mod settings;
mod tenancy;
mod unplanned;
mod world;

pub use plan::{Datum, Delta, Key, Plan, Role, Row, Table};
pub use planner::{Planner, Update};
pub use settings::Settings;
pub use unplanned::PodPorts;
