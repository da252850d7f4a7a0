//! The errors that the plugin gives the container runtime.
//!
//! The runtime acts on an error's code, so each cause is sorted into one of the specification's.

use std::fmt::Display;

use rscni_plugin::error::Error;

/// The plugin's own error code, for a failure of the host or the switch.
const FAILED: u32 = 100;

pub fn failed(cause: impl Into<anyhow::Error>) -> Error {
    Error::Custom(FAILED, "Cannot set up the network".to_owned(), format!("{:#}", cause.into()))
}

/// Asks the runtime to try again later.
pub fn later(cause: anyhow::Error) -> Error {
    Error::TryAgainLater(format!("{cause:#}"))
}

/// Logs something that does not make the command fail.
pub fn warn(message: impl Display) {
    crate::log::say(format_args!("tenantflow-cni: {message:#}"));
}
