//! What a bridge's reconciler is doing, for progress bars and health checks.
//!
//! Only the latest status is kept, so a slow reader misses steps but never delays the reconciler.

use tokio::sync::watch;

use super::Error;

/// Whether a [`Bridge`](super::Bridge) has its flows in force.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Status {
    /// It has been given no table.
    Idle,
    /// It is reading the installed flows, or is about to since someone else has changed them.
    Reading,
    /// It is sending a large bundle. Once all is sent, the switch is committing it.
    #[non_exhaustive]
    Sending {
        /// The changes sent so far.
        sent: usize,
        /// All of them.
        total: usize,
    },
    /// The last table given is in force.
    InForce,
    /// It is not, or is not known to be. The bridge keeps trying.
    Failed(Error),
}

/// The [`Status`] of a [`Bridge`](super::Bridge), for another task to follow.
#[derive(Debug, Clone)]
pub struct StatusWatch(pub(super) watch::Receiver<Status>);

impl StatusWatch {
    /// The status now.
    pub fn get(&self) -> Status {
        self.0.borrow().clone()
    }

    /// Waits for a status that this has not returned yet. `None` once the bridge is dropped.
    pub async fn changed(&mut self) -> Option<Status> {
        self.0.changed().await.ok()?;
        Some(self.0.borrow_and_update().clone())
    }
}
