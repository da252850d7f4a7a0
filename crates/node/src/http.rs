//! The HTTP server of the agent and the controller, which each give it an axum router.
//!
//! This takes the place of `axum::serve`, which has no TLS and lets a client hold a connection for
//! ever by sending half a request. When the server is dropped its connections close too, so that no
//! one goes on reading an agent that has handed its node over.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::Router;
use axum::http::StatusCode;
use backon::Retryable;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tower::ServiceExt;

use crate::retry::{RETRY, every, until_ok};

/// How long a client may take over a TLS handshake or a request's body.
pub const PATIENCE: Duration = Duration::from_secs(10);

/// Waits up to two seconds for an address that is in use, as an exiting process may still hold it.
pub async fn bind(address: SocketAddr) -> Result<TcpListener> {
    let binding = (|| TcpListener::bind(address)).retry(every(RETRY / 20).with_max_times(40));
    let bound = binding.when(|error| error.kind() == ErrorKind::AddrInUse).await;
    bound.with_context(|| format!("cannot listen on {address}"))
}

pub async fn serve(listener: TcpListener, tls: Option<TlsAcceptor>, routes: Router) {
    let mut connections = JoinSet::new();
    loop {
        let (stream, _) = until_ok("accept a connection", RETRY, || listener.accept()).await;
        while connections.try_join_next().is_some() {}
        let tls = tls.clone();
        let routes = routes.clone();
        connections.spawn(async move {
            let Some(tls) = tls else { return serve_connection(stream, routes).await };
            if let Ok(Ok(stream)) = tokio::time::timeout(PATIENCE, tls.accept(stream)).await {
                serve_connection(stream, routes).await;
            }
        });
    }
}

async fn serve_connection(stream: impl AsyncRead + AsyncWrite + Unpin, routes: Router) {
    let service = hyper::service::service_fn(|request| routes.clone().oneshot(request));
    let mut server = http1::Builder::new();
    let _ = server.timer(TokioTimer::new()).serve_connection(TokioIo::new(stream), service).await;
}

/// The page of a health check: "ok", or status 503 with the reason.
pub fn verdict(outcome: Result<(), String>) -> Result<&'static str, (StatusCode, String)> {
    outcome.map(|()| "ok\n").map_err(|reason| (StatusCode::SERVICE_UNAVAILABLE, reason + "\n"))
}
