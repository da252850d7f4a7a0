//! Follows the packets that the bridge logs as denied or audited.
//!
//! Each becomes a line of JSON on standard output, a count in the metrics, and a line for whoever runs
//! `tenantflow log`. The switch meters them for each tenant. They are taken in batches of a bounded size
//! and rate, so that many tenants' floods together cannot hold up the event loop.

mod counts;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use futures_util::{Stream, StreamExt, stream};
use serde_json::json;
use tenantflow::backend::{self, Bridge};
use tenantflow_report::Denial;
use tokio::sync::broadcast;
use tokio::time::{Instant, timeout_at};

use super::input::{Inbox, inspect};
use crate::log::Writer;
use crate::retry::{RETRY, until_ok};
pub use counts::{Counts, Metrics};

/// How long packets are gathered for a batch, and how many of them are kept.
const WINDOW: Duration = Duration::from_millis(100);
const BATCH: usize = 500;
/// How often the counts are held against the rules' counters.
const REVIEW: Duration = Duration::from_secs(2);

pub struct DenialLog {
    node: String,
    counts: Mutex<Counts>,
    pub lines: broadcast::Sender<Arc<Denial>>,
}

impl DenialLog {
    pub fn new(node: &str, metrics: Metrics) -> Self {
        let lines = broadcast::Sender::new(4 * BATCH);
        Self { node: node.to_owned(), counts: Counts::new(metrics).into(), lines }
    }

    pub fn counts(&self) -> MutexGuard<'_, Counts> {
        self.counts.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub async fn run(self: Arc<Self>, bridge: Bridge, inbox: Inbox) {
        let output = Writer::start(std::io::stdout());
        let denials = until_ok("listen for denials", RETRY / 10, || bridge.denials()).await;
        // As a stream, an attempt to connect again goes on across the windows.
        let denials =
            stream::unfold(denials, |mut denials| async { Some((denials.next().await, denials)) });
        let mut denials = std::pin::pin!(denials);
        let counters = until_ok("read the counters", RETRY, || bridge.counters()).await;
        self.counts().start_from(&counters);
        let mut reviewed = Instant::now();
        loop {
            let batch = gather(&mut denials).await;
            for (cookie, denial) in self.name(batch, &inbox).await {
                output.write(format!("{}\n", json!(denial)).into());
                self.counts().add(cookie, &denial);
                // Mostly nobody listens.
                let _ = self.lines.send(denial.into());
            }
            if reviewed.elapsed() >= REVIEW {
                self.review(&bridge, &inbox).await;
                reviewed = Instant::now();
            }
        }
    }

    async fn name(
        &self,
        batch: Vec<(backend::Denial, SystemTime)>,
        inbox: &Inbox,
    ) -> Vec<(u64, Denial)> {
        if batch.is_empty() {
            return Vec::new();
        }
        let node = self.node.clone();
        let named = inspect(inbox, move |state| {
            let name = |(packet, time): (backend::Denial, _)| {
                (packet.cookie, Denial::new(&packet, time, &node, state.compiler()))
            };
            batch.into_iter().map(name).collect()
        });
        named.await.unwrap_or_default()
    }

    async fn review(self: &Arc<Self>, bridge: &Bridge, inbox: &Inbox) {
        if self.counts().is_unsettled()
            && let Ok(counters) = bridge.counters().await
        {
            self.counts().add_unlogged(&counters);
        }
        if !self.counts().is_empty() {
            let log = self.clone();
            let _ = inspect(inbox, move |state| {
                let namespaces = state.local_namespaces();
                log.counts().retain(
                    |namespace| namespaces.contains(namespace),
                    |cookie| state.compiler().rule(cookie).is_some(),
                );
            })
            .await;
        }
    }
}

/// The packets of one window, which starts with the first of them. Gives none after a quiet while.
async fn gather(
    denials: &mut (impl Stream<Item = Result<backend::Denial, backend::Error>> + Unpin),
) -> Vec<(backend::Denial, SystemTime)> {
    let mut batch = Vec::new();
    let mut end = Instant::now() + REVIEW;
    // A timeout alone would never strike while packets keep coming.
    while Instant::now() < end
        && let Ok(Some(next)) = timeout_at(end, denials.next()).await
    {
        match next {
            Ok(packet) if batch.len() < BATCH => {
                end = end.min(Instant::now() + WINDOW);
                batch.push((packet, SystemTime::now()));
            }
            Ok(_) => {}
            Err(error) => tracing::debug!(%error, "cannot listen for denials"),
        }
    }
    batch
}
