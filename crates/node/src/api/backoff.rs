//! Pauses between requests. Each is random, or all nodes would come back at the same moment.

use std::time::Duration;

const SHORTEST: Duration = Duration::from_millis(100);
/// A server that does not answer is spared nothing by a longer pause, and pods wait for its return.
const LONGEST: Duration = Duration::from_secs(4);
const LONGEST_IF_OVERLOADED: Duration = Duration::from_secs(30);

/// Up to half as long again.
pub fn jitter(pause: Duration) -> Duration {
    pause.mul_f64(1.0 + fastrand::f64() / 2.0)
}

/// Pauses that double.
#[derive(Default)]
pub struct Backoff(Duration);

impl Backoff {
    /// `refusal` is what the server said, if it did answer.
    pub async fn pause(&mut self, refusal: Option<&kube::core::Status>) {
        let is_overloaded = refusal.is_some_and(|status| status.code == 429);
        let longest = if is_overloaded { LONGEST_IF_OVERLOADED } else { LONGEST };
        self.0 = (self.0 * 2).clamp(SHORTEST, longest);
        // An error within a watch has no header for this.
        let details = refusal.and_then(|status| status.details.as_ref());
        let seconds = details.map_or(0, |details| details.retry_after_seconds);
        let asked = Duration::from_secs(seconds.into()).min(LONGEST_IF_OVERLOADED);
        tokio::time::sleep(jitter(self.0.max(asked))).await;
    }
}
