//! A small network plugin for Kubernetes, built on tenantflow's public API alone.
//!
//! This library holds its three programs, and is no API itself. To see how tenantflow
//! is used, start at `agent/node` and `agent/pipeline`.

// They panic if they cannot write. `log::say` does not.
#![warn(clippy::print_stderr, clippy::print_stdout)]

#[doc(hidden)]
pub mod agent;
mod api;
#[doc(hidden)]
pub mod cni;
#[doc(hidden)]
pub mod controller;
mod http;
mod log;
mod net;
mod protocol;
mod sandbox;

/// How long to wait before trying something again.
const RETRY: std::time::Duration = std::time::Duration::from_secs(1);

/// Calls `open` until it succeeds.
async fn retry<T, E: std::fmt::Display, F: Future<Output = Result<T, E>>>(
    what: &str,
    pause: std::time::Duration,
    open: impl Fn() -> F,
) -> T {
    loop {
        match open().await {
            Ok(opened) => return opened,
            Err(error) => tracing::debug!(%error, "cannot {what}"),
        }
        tokio::time::sleep(pause).await;
    }
}
