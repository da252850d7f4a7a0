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

mod accounts;
mod address;
mod change;
mod compiler;
mod config;
mod count;
mod decide;
mod digest;
mod dump;
mod encode;
mod engine;
pub mod envoy;
mod error;
pub mod flow;
mod layout;
mod log;
mod lower;
pub mod ovn;
mod pipeline;
mod prefix;
mod provider;
mod rule;
mod select;
mod slots;
mod store;
mod symbol;
mod tenant;
mod zones;

pub use change::Change;
pub use compiler::{Compiler, Update};
pub use config::{Config, Pipeline};
pub use error::{CompileError, Limit};
pub use layout::{Conntrack, Layout, Networks, Passage, Passages, PodZones, ProviderLayout};
pub use provider::Presence;
pub use zones::{PodZone, ZoneOwner};
