//! The tunnels to other nodes.
//!
//! `watch` follows Nodes, and the Leases by which their agents register. `state` decides which pod ranges
//! count. `flows` routes each range into the tunnel, and takes its addresses only from its own node.

pub mod flows;
mod lease;
mod state;
mod watch;

pub use lease::{Registration, register};
pub use state::{NodeInfo, Nodes};
