//! Follows one bridge in the database.
//!
//! A [`Watch`] wakes its reader only when what a [`Bridge`] shows has changed, or after a lost
//! connection.

use super::{Bridge, Tables};
use crate::ovsdb::{Error, Monitor};

/// A bridge as it is, and then as it is after each change.
#[derive(Debug)]
pub struct Watch {
    monitor: Monitor,
    name: String,
    tables: Tables,
    /// What was last reported, where `Some(None)` is a missing bridge.
    reported: Option<Option<Bridge>>,
}

impl Watch {
    pub(super) fn new(monitor: Monitor, name: &str) -> Self {
        Self { monitor, name: name.to_owned(), tables: Tables::default(), reported: None }
    }

    /// Waits until the bridge differs from what this last returned. Dropping the future loses nothing.
    ///
    /// No error is final. [`Error::NoSuchBridge`] comes once when the bridge is missing. The others
    /// are those of [`Monitor::next`], and the bridge follows them even if it has not changed.
    pub async fn next(&mut self) -> Result<Bridge, Error> {
        loop {
            let update = self.monitor.next().await.inspect_err(|_| self.reported = None)?;
            self.tables.apply(update);
            let bridge = self.tables.bridge(&self.name);
            let state = Some(bridge.as_ref().ok().cloned());
            if self.reported != state {
                self.reported = state;
                return bridge;
            }
        }
    }
}
