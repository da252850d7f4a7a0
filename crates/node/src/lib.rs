//! A small network plugin for Kubernetes, built on tenantflow's public API alone.
//!
//! This library only holds what its three programs share, and is no API itself. To see how tenantflow
//! is used, start at `agent/node.rs` and `agent/pipeline`.

#[doc(hidden)]
pub mod agent;
mod api;
#[doc(hidden)]
pub mod cni;
#[doc(hidden)]
pub mod controller;
mod http;
mod net;
mod protocol;
mod sandbox;

/// How long to wait before trying something again.
const RETRY: std::time::Duration = std::time::Duration::from_secs(1);
