//! Services and host ports, which the bridge balances in place of kube-proxy.
//!
//! `watch` follows Services, EndpointSlices, ServiceCIDRs and Pods. `claims` says what one such object listens
//! on, and `state` settles whose claim counts, within each namespace's `budget`. `flows` translates to the
//! endpoint before policy runs, so policy always judges the real server.

mod budget;
mod claims;
pub mod flows;
mod manifest;
mod pick;
mod state;
#[cfg(test)]
mod tests;
mod watch;

pub use claims::Listener;
pub use pick::GROUPS;
pub use state::Services;
