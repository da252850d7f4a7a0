//! The HTTP server of the agent and the controller, which each give it an axum router.
//!
//! This takes the place of `axum::serve`, which has no TLS and lets a client hold a connection for
//! ever by sending half a request. When the server is dropped its connections close too, so that no
//! one goes on reading an agent that has handed its node over.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io::ErrorKind;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result};
use axum::body::Body;
use axum::{Extension, Router};
use backon::Retryable;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::CertificateDer;
use tower::{Layer, ServiceExt};

use crate::retry::{RETRY, every, until_ok};

/// How long a client may take over a TLS handshake or a request's body.
pub const PATIENCE: Duration = Duration::from_secs(10);
/// How long a stream of lines may be silent.
pub const HEARTBEAT: Duration = Duration::from_secs(10);
/// The most unfinished handshakes, and the most connections of clients without a certificate. Any pod can
/// open them, and they must use up neither our files nor our memory.
const STRANGERS: usize = 64;

/// The certificate that a request's client has shown, if the server asks for one.
#[derive(Clone)]
pub struct ClientCertificate(pub Option<CertificateDer<'static>>);

/// A port at every address of the host. The second is for a kernel without IPv6.
pub fn any_address(port: u16) -> [SocketAddr; 2] {
    [(Ipv6Addr::UNSPECIFIED, port).into(), (Ipv4Addr::UNSPECIFIED, port).into()]
}

/// Listens on the first of `addresses` that works. Waits up to two seconds for one that is in use, as
/// an exiting process may still hold it.
pub async fn bind(addresses: &[SocketAddr]) -> Result<TcpListener> {
    let binding = (|| TcpListener::bind(addresses)).retry(every(RETRY / 20).with_max_times(40));
    let bound = binding.when(|error| error.kind() == ErrorKind::AddrInUse).await;
    bound.with_context(|| format!("cannot listen on {}", addresses[0]))
}

/// Waits for as long as the port is taken, since a program's other work does not need it.
pub async fn bind_patiently(port: u16) -> TcpListener {
    loop {
        match bind(&any_address(port)).await {
            Ok(listener) => return listener,
            Err(error) => tracing::warn!("{error:#}"),
        }
        tokio::time::sleep(PATIENCE).await;
    }
}

pub async fn serve(listener: TcpListener, routes: Router) {
    let mut connections = JoinSet::new();
    loop {
        let (stream, _) = until_ok("accept a connection", RETRY, || listener.accept()).await;
        while connections.try_join_next().is_some() {}
        connections.spawn(serve_connection(stream, routes.clone(), ClientCertificate(None)));
    }
}

/// `acceptor` is asked for each connection, so that certificates can change. If it gives `None`, the
/// connection is closed. Of too many clients that have shown no certificate, the oldest is dropped.
pub async fn serve_tls<F>(listener: TcpListener, acceptor: impl Fn() -> F, routes: Router)
where
    F: Future<Output = Option<TlsAcceptor>> + Send + 'static,
{
    let mut handshakes = JoinSet::new();
    let [mut shaking, mut anonymous] = <[Strangers; 2]>::default();
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            (stream, _) = until_ok("accept a connection", RETRY, || listener.accept()) => {
                let _ = stream.set_nodelay(true);
                let acceptor = acceptor();
                let handshake = async { acceptor.await?.accept(stream).await.ok() };
                shaking.admit(handshakes.spawn(timeout(PATIENCE, handshake)));
            }
            Some(handshake) = handshakes.join_next() => if let Ok(Ok(Some(stream))) = handshake {
                let shown = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
                let client = ClientCertificate(shown.cloned());
                let is_anonymous = client.0.is_none();
                let connection = connections.spawn(serve_connection(stream, routes.clone(), client));
                if is_anonymous {
                    anonymous.admit(connection);
                }
            },
            Some(_) = connections.join_next() => {}
        }
    }
}

/// Tasks for clients that nobody knows, oldest first.
#[derive(Default)]
struct Strangers(VecDeque<AbortHandle>);

impl Strangers {
    fn admit(&mut self, task: AbortHandle) {
        self.0.retain(|task| !task.is_finished());
        self.0.push_back(task);
        if self.0.len() > STRANGERS
            && let Some(oldest) = self.0.pop_front()
        {
            oldest.abort();
        }
    }
}

async fn serve_connection(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    routes: Router,
    client: ClientCertificate,
) {
    let routes = Extension(client).layer(routes);
    let service = hyper::service::service_fn(|request| routes.clone().oneshot(request));
    let mut server = http1::Builder::new();
    let _ = server.timer(TokioTimer::new()).serve_connection(TokioIo::new(stream), service).await;
}

/// A body with the lines that `produce` sends, which runs until the client leaves. An empty line comes
/// first and after each silence, so that both ends notice a dead connection.
pub fn lines<F>(produce: impl FnOnce(mpsc::Sender<String>) -> F) -> Body
where
    F: Future<Output = ()> + Send + 'static,
{
    let (sender, receiver) = mpsc::channel(256);
    let _ = sender.try_send(String::new());
    let mut producer = JoinSet::new();
    producer.spawn(produce(sender));
    Body::from_stream(futures_util::stream::unfold((receiver, producer), async |mut state| {
        let line = timeout(HEARTBEAT, state.0.recv()).await.unwrap_or(Some(String::new()))?;
        Some((Ok::<_, Infallible>(line + "\n"), state))
    }))
}
