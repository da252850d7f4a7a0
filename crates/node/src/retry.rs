//! The pauses between attempts to reach a local daemon, built on `backon`.

use std::fmt::Display;
use std::time::Duration;

use backon::{ConstantBuilder, Retryable};

/// The usual pause before something local is tried again.
pub const RETRY: Duration = Duration::from_secs(1);

/// A schedule that repeats one pause without end.
pub fn every(pause: Duration) -> ConstantBuilder {
    ConstantBuilder::new().with_delay(pause).without_max_times()
}

/// Calls `attempt` until it succeeds, and logs each failure as "cannot `what`".
pub async fn until_ok<T, E: Display, F: Future<Output = Result<T, E>>>(
    what: &str,
    pause: Duration,
    attempt: impl FnMut() -> F,
) -> T {
    let log = |error: &E, _| tracing::debug!(%error, "cannot {what}");
    let outcome = attempt.retry(every(pause)).notify(log).await;
    outcome.unwrap_or_else(|_| unreachable!("the schedule has no end"))
}
