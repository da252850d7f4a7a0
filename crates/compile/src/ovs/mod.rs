//! The first target: the OpenFlow table of one node's Open vSwitch bridge.
//!
//! Start at [`engine`], which lists the passes. [`encode`] decides how an address's identity is
//! packed into registers, [`address`] emits the flows that look identities up, and [`decide`] emits
//! the rules' flows, which match on those registers. [`pipeline`] has the tables and the fixed
//! flows around them, in the places that the user's [`layout`] gives, and [`provider`] adds
//! provider networks. All passes write to one [`store`], which yields the delta.

mod address;
pub(crate) mod compiler;
pub(crate) mod config;
mod decide;
mod dump;
mod encode;
mod endpoints;
mod engine;
pub(crate) mod layout;
mod log;
mod pipeline;
pub mod port_security;
pub(crate) mod provider;
mod registry;
mod store;
pub(crate) mod zones;
