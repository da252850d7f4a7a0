//! Says which versions of the policies this node enforces, for their status and for `tenantflow wait`.
//!
//! Whoever hears that a version is in force may rely on it for the very next packet. So it is said only
//! after the bundle is committed and the datapath's cache obeys it, and after the version's faults are known.

use std::collections::BTreeMap;
use std::time::Duration;

use tenantflow::model::Kind;
use tokio::time::Instant;

use super::EventLoop;
use crate::agent_api::InForce;

/// The least time between two announcements, as each has the faults worked out again.
const PAUSE: Duration = Duration::from_millis(50);
/// How long the datapath's cache may take by itself. The revalidators start a round twice a second.
const REVALIDATION: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Announcement {
    /// The revisions that are waiting to be announced, and until when.
    pending: Option<(BTreeMap<Kind, u64>, Instant)>,
    announced: BTreeMap<Kind, u64>,
    not_before: Option<Instant>,
}

impl Announcement {
    /// Notes a change of the flows for which nobody has waited on the datapath's cache.
    pub fn await_cache(&mut self) {
        self.not_before = Some(Instant::now() + REVALIDATION);
    }

    /// Returns when an announcement is due.
    pub async fn due(&self) {
        match &self.pending {
            Some((_, due)) => tokio::time::sleep_until(*due).await,
            None => std::future::pending().await,
        }
    }
}

impl EventLoop {
    /// Call it after each batch is in force.
    pub(super) fn announce(&mut self) {
        let now = Instant::now();
        if !self.installed.is_synced || self.readiness().is_err() {
            // The backend does not wait for the cache when it mends a failure by itself.
            if self.installed.is_synced && self.backend_readiness().is_err() {
                self.announcement.await_cache();
            }
            self.announcement.pending = None;
            self.announcement.announced.clear();
            return self.send(InForce::default());
        }
        if self.announcement.pending.is_none() {
            self.queue(now);
        }
        if let Some((revisions, _)) = self.announcement.pending.take_if(|(_, due)| *due <= now) {
            self.report_faults();
            self.announcement.announced = revisions;
            self.announce_faults();
            self.announcement.not_before = self.announcement.not_before.max(Some(now + PAUSE));
            self.queue(now);
        }
    }

    /// Announces faults that have come or gone without a new version, as with a suspension.
    pub(super) fn announce_faults(&mut self) {
        if !self.announcement.announced.is_empty() {
            self.send(InForce::new(
                &self.announcement.announced,
                &self.faults.out_of_force(self.compiler.cluster()),
            ));
        }
    }

    fn queue(&mut self, now: Instant) {
        let kinds = Kind::ALL.into_iter().filter(|kind| kind.is_policy());
        let revisions = BTreeMap::from_iter(kinds.map(|kind| (kind, self.watch.revision(kind))));
        if revisions != self.announcement.announced {
            self.announcement.pending =
                Some((revisions, self.announcement.not_before.unwrap_or(now)));
        }
    }

    fn send(&self, in_force: InForce) {
        self.outputs.in_force.send_if_modified(|old| std::mem::replace(old, in_force) != *old);
    }
}
