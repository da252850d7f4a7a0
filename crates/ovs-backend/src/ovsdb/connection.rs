//! One connection to an OVSDB server. jsonrpsee matches replies to requests, and a [`Pump`] moves
//! the bytes.
//!
//! A failed call says whether its request may have reached the server, which decides whether it is
//! safe to repeat.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use jsonrpsee_core::client::{
    self as rpc, ClientT, ReceivedMessage, TransportReceiverT, TransportSenderT,
};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::mpsc::{self, Receiver, Sender};
use tokio::task::AbortHandle;

use super::pump::{Loss, Pump, Status};
use super::{Error, ServerError, wire};
use crate::Remote;

/// Longer than any call, and short enough to add to a clock.
pub(super) const FOREVER: Duration = Duration::from_secs(365 * 24 * 3600);

const QUEUE: usize = 64;

/// Dropping it closes the socket. It sets no time limit on calls.
#[derive(Debug)]
pub(super) struct Connection {
    remote: Remote,
    patience: Duration,
    rpc: rpc::Client,
    status: Arc<Status>,
    pump: AbortHandle,
}

/// A call without a result.
#[derive(Debug)]
pub(super) struct Failure {
    pub error: Error,
    /// False only if the server certainly did not get the request.
    pub sent: bool,
}

impl Connection {
    /// Connects. The server has `patience` to answer a probe, and `updates` gets a monitor's.
    #[tracing::instrument(name = "connect", level = "debug", skip_all, fields(%remote))]
    pub async fn open(
        remote: &Remote,
        patience: Duration,
        updates: Option<Sender<Value>>,
    ) -> Result<Self, Error> {
        let stream = remote.connect().await?;
        let (outbound, queue) = mpsc::channel(QUEUE);
        let (replies, inbound) = mpsc::channel(QUEUE);
        let rpc = rpc::ClientBuilder::default()
            .request_timeout(FOREVER)
            .build_with_tokio(Requests(outbound.clone()), Replies(inbound));
        let status = Arc::new(Status::default());
        let pump = Pump { status: Arc::clone(&status), patience, outbound, replies, updates };
        let pump = tokio::spawn(pump.run(stream, queue)).abort_handle();
        let connection = Self { remote: remote.clone(), patience, rpc, status, pump };
        // The kernel accepts for a stalled server, and TLS 1.3 refuses a client only after the
        // handshake. Finding that out now leaves no transaction in doubt.
        connection.call::<Value>("echo", &[]).await.map_err(|failure| failure.error)?;
        Ok(connection)
    }

    pub fn is_open(&self) -> bool {
        self.status.loss.get().is_none() && self.rpc.is_connected()
    }

    pub async fn call<T: DeserializeOwned>(
        &self,
        method: &str,
        params: &[Value],
    ) -> Result<T, Failure> {
        let before = self.status.sent.load(Ordering::SeqCst);
        self.rpc.request(method, params).await.map_err(|error| {
            let ended = self.status.loss.get().is_some();
            let sent = !ended || self.status.sent.load(Ordering::SeqCst) > before;
            Failure { error: self.explain(error), sent }
        })
    }

    /// Why the connection ended.
    pub fn loss(&self) -> Error {
        let remote = self.remote.clone();
        match self.status.loss.get() {
            Some(Loss::Stalled) => Error::Timeout { remote, limit: self.patience },
            Some(Loss::Malformed(reason)) => Error::Protocol { remote, reason: reason.clone() },
            Some(Loss::Failed(error)) => Error::Disconnected { remote, reason: error.to_string() },
            Some(Loss::Closed) | None => {
                Error::Disconnected { remote, reason: "the server closed it".to_owned() }
            }
        }
    }

    fn explain(&self, error: rpc::Error) -> Error {
        if let rpc::Error::Call(error) = error {
            let error = error.data().and_then(|data| serde_json::from_str(data.get()).ok());
            Error::Refused(ServerError::read(&error.unwrap_or_default()))
        } else if self.status.loss.get().is_some() {
            self.loss()
        } else {
            Error::Protocol { remote: self.remote.clone(), reason: error.to_string() }
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.pump.abort();
    }
}

struct Requests(Sender<String>);

impl TransportSenderT for Requests {
    type Error = io::Error;

    async fn send(&mut self, request: String) -> io::Result<()> {
        self.0.send(wire::outbound(&request)?).await.map_err(|_| ErrorKind::BrokenPipe.into())
    }
}

struct Replies(Receiver<String>);

impl TransportReceiverT for Replies {
    type Error = io::Error;

    async fn receive(&mut self) -> io::Result<ReceivedMessage> {
        self.0.recv().await.map(ReceivedMessage::Text).ok_or(ErrorKind::BrokenPipe.into())
    }
}
