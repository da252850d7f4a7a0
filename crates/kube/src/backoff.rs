//! The pauses between requests to the API server. They double and are partly random, so that the nodes of a cluster do
//! not all come back at the same moment.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

const SHORTEST: Duration = Duration::from_millis(100);
/// A longer pause would not help a server that is down, and new pods wait for its return.
const LONGEST: Duration = Duration::from_secs(4);
const LONGEST_IF_OVERLOADED: Duration = Duration::from_secs(30);

/// Lengthens a pause by up to a half, at random. `backon`'s own jitter may double it.
pub fn jitter(pause: Duration) -> Duration {
    pause.mul_f64(1.0 + fastrand::f64() / 2.0)
}

/// The pauses between requests to the API server.
pub struct Backoff {
    usual: ExponentialBackoff,
    /// Advances on each "429 Too Many Requests" in a row. A server that has just restarted answers so for a
    /// moment, and the outage before that must not count towards the longer limit.
    overloaded: ExponentialBackoff,
}

impl Default for Backoff {
    fn default() -> Self {
        let doubling = ExponentialBuilder::new().with_min_delay(SHORTEST).without_max_times();
        let up_to = |longest| doubling.with_max_delay(longest).build();
        Self { usual: up_to(LONGEST), overloaded: up_to(LONGEST_IF_OVERLOADED) }
    }
}

impl Backoff {
    /// Sleeps for the next pause. `refusal` is the server's answer, if it gave one.
    pub async fn pause(&mut self, refusal: Option<&kube::core::Status>) {
        let overloaded = refusal.filter(|status| status.code == 429);
        if overloaded.is_none() {
            self.overloaded = Self::default().overloaded;
        }
        let doubled = self.usual.next().max(overloaded.and_then(|_| self.overloaded.next()));
        // An error within a watch has no Retry-After header, and gives the time here instead.
        let details = refusal.and_then(|status| status.details.as_ref());
        let seconds = details.map_or(0, |details| details.retry_after_seconds);
        let asked = Duration::from_secs(seconds.into()).min(LONGEST_IF_OVERLOADED);
        tokio::time::sleep(jitter(doubled.unwrap_or(LONGEST).max(asked))).await;
    }
}
