//! A small network plugin for Kubernetes, built on tenantflow's public API alone.
//!
//! This library only holds what its two programs share, and is no API itself. To see how tenantflow
//! is used, start at `agent/node.rs` and `agent/pipeline`.

#[doc(hidden)]
pub mod agent;
#[doc(hidden)]
pub mod cni;
mod net;
mod protocol;
mod sandbox;
