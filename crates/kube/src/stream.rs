//! One watch request, and the lines that it brings.
//!
//! Each request asks the server to end it at a known time. So a server that has fallen silent, or that
//! ends the watch early because it is going down, is told apart from a resource that is merely quiet.

use std::io;
use std::pin::Pin;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use futures_util::{AsyncBufReadExt, Stream, TryStreamExt};
use http_body_util::BodyExt;
use hyper::Version;
use kube::Client;
use kube::api::WatchParams;
use kube::client::Body;
use kube::core::{Request, Status};
use tokio::time::{Instant, timeout, timeout_at};

use super::client::READ_TIMEOUT;
use super::error::describe;
use crate::backoff::jitter;

/// The least that a watch lasts on a connection with pings. kube allows less than 295 s.
const LONG: Duration = Duration::from_secs(190);
/// Without pings, only the end of a quiet watch shows that the server is still there.
const SHORT: Duration = Duration::from_secs(READ_TIMEOUT.as_secs() / 2);
/// How late the server may end a watch.
const GRACE: Duration = Duration::from_secs(10);

pub struct WatchStream {
    lines: Pin<Box<dyn Stream<Item = io::Result<String>> + Send>>,
    opened: Instant,
    /// When the server is to end it.
    end: Instant,
    pub has_pings: bool,
}

impl WatchStream {
    /// `has_pings` is what the last stream had.
    pub async fn open(
        client: &Client,
        requests: &Request,
        parameters: WatchParams,
        version: &str,
        has_pings: bool,
    ) -> Result<Self> {
        let seconds = jitter(if has_pings { LONG } else { SHORT }).as_secs();
        let request = requests.watch(&parameters.timeout(seconds as u32), version)?;
        let (head, body) = client.send(request.map(Body::from)).await?.into_parts();
        if !head.status.is_success() {
            let text = timeout(GRACE, body.collect()).await??.to_bytes();
            let status = serde_json::from_slice(&text)
                .unwrap_or_else(|_| Status::failure(String::from_utf8_lossy(&text).trim(), ""));
            bail!(kube::Error::Api(status.with_code(head.status.as_u16()).boxed()));
        }
        let opened = Instant::now();
        let bytes = body.into_data_stream().map_err(io::Error::other).into_async_read();
        Ok(Self {
            lines: Box::pin(bytes.lines()),
            opened,
            end: opened + Duration::from_secs(seconds),
            has_pings: head.version == Version::HTTP_2,
        })
    }

    /// `None` once the server has ended the watch.
    pub async fn next(&mut self) -> Result<Option<String>> {
        let deadline = self.end.max(Instant::now()) + GRACE;
        let line = timeout_at(deadline, self.lines.try_next()).await.ok();
        let line = line.context("the server has fallen silent")?;
        line.map_err(|error| anyhow!("the connection is lost: {}", describe(&error.into())))
    }

    pub fn age(&self) -> Duration {
        self.opened.elapsed()
    }

    /// Whether this is when it was to end. At any other time, the server is going down.
    pub fn is_due(&self) -> bool {
        (self.end - GRACE / 5..self.end + GRACE).contains(&Instant::now())
    }
}
