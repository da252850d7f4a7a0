//! Lowers a cluster's policy into the flows of one node. It knows no file, socket or clock.
//!
//! [`Compiler`] is the way in, and [`ovn::Planner`] the one for a cluster that OVN distributes.
//!
//! ```
//! use tenantflow_compile::{Compiler, Config, Layout, Passage, Passages};
//! use tenantflow_model::Cluster;
//!
//! // The policy stage, between tables 30 and 70 of your own pipeline.
//! let mut layout = Layout::default();
//! layout.passages = Passages::Both(Passage { entry: 30, accept: 70 });
//! layout.tables = (31..60).collect();
//! let compiler = Compiler::new(Cluster::default(), Config::stage("node-1", layout))?;
//! assert!(compiler.flows().iter().all(|flow| (30..60).contains(&flow.key().table())));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod change;
pub mod envoy;
mod error;
pub mod flow;
pub mod ovn;
mod ovs;
mod rules;
mod util;

pub use change::Change;
pub use error::{CompileError, Limit};
pub use ovs::compiler::{Compiler, Update};
pub use ovs::config::{Config, Pipeline};
pub use ovs::layout::{Conntrack, Layout, Networks, Passage, Passages, PodZones, ProviderLayout};
pub use ovs::port_security;
pub use ovs::provider::Presence;
pub use ovs::zones::{PodZone, ZoneOwner};
