//! The little of HTTP that both programs serve.

use std::convert::Infallible;
use std::io::ErrorKind;
use std::net::SocketAddr;

use anyhow::{Context, Result};
use http_body_util::Full;
use hyper::body::{Bytes, Incoming};
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::service::Service;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};

pub const TEXT: &str = "text/plain; charset=utf-8";

/// Waits a moment for an address that is in use, as a process that is ending may still have it.
pub async fn bind(address: SocketAddr) -> Result<TcpListener> {
    for _ in 0..40 {
        match TcpListener::bind(address).await {
            Ok(listener) => return Ok(listener),
            Err(error) if error.kind() == ErrorKind::AddrInUse => {
                tokio::time::sleep(crate::RETRY / 20).await;
            }
            Err(_) => break,
        }
    }
    TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))
}

pub async fn accept(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => return stream,
            Err(_) => tokio::time::sleep(crate::RETRY).await,
        }
    }
}

/// Answers requests until the client leaves.
pub async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    service: impl Service<Request<Incoming>, Response = Response<Full<Bytes>>, Error = Infallible>,
) {
    let mut server = hyper::server::conn::http1::Builder::new();
    let _ = server.timer(TokioTimer::new()).serve_connection(TokioIo::new(stream), service).await;
}

pub fn page(status: StatusCode, kind: &'static str, text: String) -> Response<Full<Bytes>> {
    let mut response = Response::new(Full::from(text));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    response
}
