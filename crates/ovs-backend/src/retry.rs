//! The delays between attempts to reach a daemon.
//!
//! They double from 20 ms up to 2 s, and never run out. A restarted switch forwards nothing until
//! we are back, so even the longest delay is short.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

const FIRST: Duration = Duration::from_millis(20);
const LONGEST: Duration = Duration::from_secs(2);

/// The delays of one run of failures. Make a new one after a success.
pub(crate) struct Backoff(ExponentialBackoff);

impl Default for Backoff {
    fn default() -> Self {
        let delays = ExponentialBuilder::new().with_min_delay(FIRST).with_max_delay(LONGEST);
        Self(delays.without_max_times().build())
    }
}

impl Backoff {
    /// The delay after one more failure.
    pub(crate) fn next(&mut self) -> Duration {
        self.0.next().unwrap_or(LONGEST)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_double_up_to_the_limit() {
        let mut backoff = Backoff::default();
        let milliseconds =
            [(); 10].map(|()| (backoff.next().as_secs_f64() * 1000.0).round() as u32);
        assert_eq!(milliseconds, [20, 40, 80, 160, 320, 640, 1280, 2000, 2000, 2000]);
    }
}
