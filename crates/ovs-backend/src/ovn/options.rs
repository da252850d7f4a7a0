//! The settings of the backend for OVN.
//!
//! They name the database and the owner of our rows. Several owners can share one database, because
//! each changes only its own rows.

use std::time::Duration;

use tenantflow_compile::ovn::Settings;

use crate::Remote;

/// Which database, whose rows, and how long to wait.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Options {
    /// The server, or the members of a cluster. Of several, only the leader or the active one is used.
    pub remotes: Vec<Remote>,
    /// The owner in the plan's [`Settings`]. Rows with another owner, or none, are left alone.
    pub owner: String,
    /// How long a server may stay silent, and then how long a call goes on trying.
    pub timeout: Duration,
    /// How long a call waits for every chassis to have the change, if at all.
    pub wait: Option<Duration>,
    /// Whether a call succeeds although the database lets traffic by the plan, as
    /// [`Error::Bypassed`](super::Error::Bypassed) would say. This is for an OVN that has been patched, for example.
    pub accepts_bypasses: bool,
}

impl Options {
    /// A timeout of 15 seconds, and no waiting for chassis.
    pub fn new(remotes: impl IntoIterator<Item = Remote>, settings: &Settings) -> Self {
        Self {
            remotes: remotes.into_iter().collect(),
            owner: settings.owner.clone(),
            timeout: Duration::from_secs(15),
            wait: None,
            accepts_bypasses: false,
        }
    }
}
