//! Keeps each tenant to its share of the connection tracker.
//!
//! All tenants share one table of connections and one pool of fragments, so one of them could
//! otherwise deny service to the rest. This module sets the limits before flows are installed, and
//! then adjusts them as usage changes. [`limits`] divides the table, and [`fragments`] guards the
//! pool.

use std::collections::BTreeSet;
use std::io;
use std::time::Duration;

use tokio::sync::watch::Receiver;

use super::command::Calls;
use super::fragments::{self, Guard};
use super::tracker::{Tracker, Zones};
use super::{Options, limits};
use crate::ovsdb::Bridge;

/// A flood of fragments can crowd out others for about this long.
const INTERVAL: Duration = Duration::from_millis(250);
/// After how many of those the tenants' limits are divided anew.
const ROUNDS: u8 = 4;

/// Gives the bridge's tracker its settings for fragments, and these zones their limits.
pub(super) async fn prepare(
    bridge: &Bridge,
    zones: Zones,
    options: &Options,
) -> io::Result<Tracker> {
    let tracker = Tracker::find(bridge, zones, options).await?;
    if tracker.is_userspace {
        fragments::prepare(&tracker, options).await?;
    }
    limits::enforce(&tracker, options).await.map(|()| tracker)
}

/// Empties these pods' zones, and those that go with them.
pub(super) async fn flush(
    tracker: &Tracker,
    zones: &BTreeSet<u16>,
    options: &Options,
) -> io::Result<()> {
    let offset = options.nat_zones.map(|nat| nat.pod_offset);
    let nat = zones.iter().filter_map(|zone| zone.checked_add(offset?));
    for zone in zones.iter().copied().chain(nat) {
        tracker.call_loosely("flush-conntrack", &[&format!("zone={zone}")]).await?;
    }
    if zones.is_empty() { Ok(()) } else { limits::enforce(tracker, options).await }
}

/// Follows what tenants hold in the tracker, apart from the reconciler so that it delays no update.
pub(super) async fn watch(options: Options, mut current: Receiver<Option<Tracker>>, calls: Calls) {
    if !options.watch_conntrack {
        return;
    }
    let mut guard = Guard::default();
    for round in (0..ROUNDS).cycle() {
        if current.wait_for(Option::is_some).await.is_err() {
            return;
        }
        tokio::time::sleep(INTERVAL).await;
        let Some(tracker) = current.borrow().clone() else { continue };
        let mut outcome = Ok(());
        if tracker.is_userspace {
            outcome = guard.update(&tracker, &options, &calls).await;
        }
        if round == ROUNDS - 1 {
            outcome = outcome.and(limits::enforce(&tracker, &options).await);
        }
        // The reconciler reports a switch that is away.
        if let Err(error) = outcome {
            tracing::debug!(%error, "cannot follow conntrack");
        }
    }
}
