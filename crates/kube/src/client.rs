//! The connection to the API server.
//!
//! kube's own client speaks only HTTP/1.1, which takes a connection for each watch and cannot tell a quiet
//! one from a dead one. This client uses HTTP/2, so all watches share one connection, and pings show that
//! it is alive. It also honours `Retry-After`.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use hyper::header::RETRY_AFTER;
use hyper::{HeaderMap, Request};
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use hyper_timeout::TimeoutConnector;
use hyper_util::client::legacy::{self, connect::HttpConnector};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::Config;
use kube::client::{Body, ConfigExt};
use tokio::time::Instant;
use tower::{BoxError, ServiceBuilder};

use crate::backoff::jitter;

/// How long a connection may be quiet before it is probed, and how long the answer may take.
const PING_INTERVAL: Duration = Duration::from_secs(3);
const PING_TIMEOUT: Duration = Duration::from_secs(6);
/// How long a connection without pings may be quiet, as through a proxy that lacks HTTP/2.
pub const READ_TIMEOUT: Duration = Duration::from_secs(60);
/// One wrong header must not silence a node for good.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(300);

/// Finds the server as kubectl does. Also returns the configuration that it found.
pub async fn connect() -> Result<(kube::Client, Config)> {
    let found = async {
        let config = Config::infer().await?;
        anyhow::Ok((client(&config)?, config))
    };
    found.await.context("cannot find the API server")
}

/// The client repeats no request, because its caller must hear of each failure.
fn client(config: &Config) -> Result<kube::Client> {
    ensure!(config.proxy_url.is_none(), "a proxy is not supported: unset HTTPS_PROXY or proxy-url");
    let http = legacy::Client::builder(TokioExecutor::new())
        .timer(TokioTimer::new())
        .pool_idle_timeout(None)
        .http2_keep_alive_interval(PING_INTERVAL)
        .http2_keep_alive_timeout(PING_TIMEOUT)
        .http2_keep_alive_while_idle(true)
        .build(connector(config)?);
    let retry_after = Arc::new(RetryAfter::default());
    let send = move |request: Request<Body>| {
        let http = http.clone();
        let retry_after = retry_after.clone();
        async move {
            let path = request.uri().path().to_owned();
            retry_after.wait(&path).await;
            let response = http.request(request).await?;
            retry_after.note(path, response.headers());
            Ok::<_, BoxError>(response)
        }
    };
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .service_fn(send);
    Ok(kube::Client::new(service, &config.default_namespace))
}

/// The addresses at which this configuration reaches the API server.
pub async fn server_addresses(config: &Config) -> Vec<std::net::IpAddr> {
    let host = config.cluster_url.host().unwrap_or_default().trim_matches(['[', ']']);
    let found = tokio::net::lookup_host((host, 0)).await;
    found.into_iter().flatten().map(|address| address.ip()).collect()
}

fn connector(config: &Config) -> Result<TimeoutConnector<HttpsConnector<HttpConnector>>> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    // TCP keepalive is for HTTP/1.1. With HTTP/2 the pings come sooner, so it never fires.
    tcp.set_keepalive(Some(PING_INTERVAL * 2));
    tcp.set_keepalive_interval(Some(PING_INTERVAL));
    tcp.set_tcp_user_timeout(Some(PING_INTERVAL + PING_TIMEOUT));

    let tls = HttpsConnectorBuilder::new().with_tls_config(config.rustls_client_config()?);
    let mut tls = tls.https_or_http();
    if let Some(name) = config.tls_server_name.clone() {
        tls = tls.with_server_name_resolver(FixedServerNameResolver::new(name.try_into()?));
    }
    let mut timed = TimeoutConnector::new(tls.enable_all_versions().wrap_connector(tcp));
    timed.set_connect_timeout(Some(PING_TIMEOUT));
    timed.set_read_timeout(Some(READ_TIMEOUT));
    timed.set_reset_reader_on_write(true);
    Ok(timed)
}

/// Until when the server wants no request for each path. One resource that is in trouble, as a CRD
/// with a dead conversion webhook is, holds no other back.
#[derive(Default)]
struct RetryAfter(Mutex<HashMap<String, Instant>>);

impl RetryAfter {
    fn deadlines(&self) -> MutexGuard<'_, HashMap<String, Instant>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn wait(&self, path: &str) {
        let deadline = self.deadlines().get(path).copied();
        if let Some(deadline) = deadline {
            tokio::time::sleep_until(deadline).await;
        }
    }

    fn note(&self, path: String, headers: &HeaderMap) {
        let Some(pause) = retry_after(headers) else { return };
        let mut deadlines = self.deadlines();
        let now = Instant::now();
        deadlines.retain(|_, deadline| *deadline > now);
        deadlines.insert(path, now + jitter(pause.min(LONGEST_RETRY_AFTER)));
    }
}

/// An API server gives seconds. A proxy may give a date.
fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?;
    text.parse().ok().map(Duration::from_secs).or_else(|| {
        let date = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text).ok()?;
        date.duration_since(jiff::Timestamp::now()).try_into().ok()
    })
}
