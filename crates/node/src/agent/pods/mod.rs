//! This node's pods.
//!
//! `watch` follows the Pods and the bridge's ports, and `state` decides which ports may send. `flows` lets
//! each of those send as itself, and delivers to it. Two tasks mend what the switch loses: `sandboxes`
//! restores and frees ports, and `shaping` restores bandwidth limits.

pub mod chained;
pub mod flows;
mod sandboxes;
mod shaping;
mod state;
mod unpoliced;
mod watch;

pub use sandboxes::Sandboxes;
pub use shaping::restore_shaping;
pub use state::{LocalPod, Pods};
pub use unpoliced::Unpoliced;
pub use watch::watch_ports;
