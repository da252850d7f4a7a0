//! Keeps a value from the API server that is needed only when a client connects.
//!
//! Anyone can connect, so the value is fetched at most once in some seconds. While the API server is
//! away, the last value stays.

use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::sync::Mutex;

const LIFETIME: Duration = Duration::from_secs(10);
/// The lifetime of a failure to get the first value.
const RETRY: Duration = Duration::from_secs(1);

pub struct Cached<T>(Mutex<(Option<T>, Instant)>);

impl<T> Default for Cached<T> {
    fn default() -> Self {
        Self(Mutex::new((None, Instant::now())))
    }
}

impl<T: Clone> Cached<T> {
    /// A failure is logged as "cannot read `what`".
    pub async fn get(&self, what: &str, fetch: impl Future<Output = Result<T>>) -> Option<T> {
        let (value, expiry) = &mut *self.0.lock().await;
        if Instant::now() >= *expiry {
            // This comes first, because the caller may give up while it waits.
            *expiry = Instant::now() + if value.is_some() { LIFETIME } else { RETRY };
            match tokio::time::timeout(LIFETIME / 2, fetch).await {
                Ok(Ok(fresh)) => *value = Some(fresh),
                Ok(Err(error)) => tracing::warn!("cannot read {what}: {error:#}"),
                Err(_) => tracing::warn!("cannot read {what}: the API server is silent"),
            }
        }
        value.clone()
    }
}
