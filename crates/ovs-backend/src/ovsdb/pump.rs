//! The task that owns an OVSDB connection's socket.
//!
//! It reads and writes at the same time, answers the server's echoes, and probes a server that has
//! gone silent. When it ends, it records why, before any caller can see that it has ended.

use std::convert::Infallible;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use serde_json::Value;
use tokio::io::{self, AsyncReadExt, AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::sync::mpsc::{Receiver, Sender};
use tokio::time::timeout;

use super::frame::Framer;
use super::wire::{self, Inbound};
use crate::remote::Stream;

/// Room for the whole of a large northbound database.
const LONGEST_MESSAGE: usize = 512 << 20;

/// The silence after which we probe, as Open vSwitch does.
const PROBE_AFTER: Duration = Duration::from_secs(5);

/// Why a connection ended.
#[derive(Debug)]
pub(super) enum Loss {
    Closed,
    Failed(io::Error),
    Stalled,
    Malformed(String),
}

/// What the pump tells its connection.
#[derive(Debug, Default)]
pub(super) struct Status {
    /// Set once nothing more will be written, and before any channel closes.
    pub loss: OnceLock<Loss>,
    /// How many messages may have reached the server.
    pub sent: AtomicU64,
}

pub(super) struct Pump {
    pub status: Arc<Status>,
    /// How long the server has to answer a probe.
    pub patience: Duration,
    /// Leads to the queue that [`run`](Self::run) writes out.
    pub outbound: Sender<String>,
    pub replies: Sender<String>,
    pub updates: Option<Sender<Value>>,
}

impl Pump {
    pub async fn run(self, stream: Stream, mut queue: Receiver<String>) {
        // Neither direction may wait for the other: a server with a backlog stops reading.
        let (reader, writer) = io::split(stream);
        let Err(loss) = tokio::select! {
            biased;
            end = self.read(reader) => end,
            end = self.write(writer, &mut queue) => end,
        };
        tracing::debug!(?loss, "an OVSDB connection ended");
        self.status.loss.get_or_init(|| loss);
    }

    async fn write(
        &self,
        mut writer: WriteHalf<Stream>,
        queue: &mut Receiver<String>,
    ) -> Result<Infallible, Loss> {
        loop {
            let message = queue.recv().await.ok_or(Loss::Closed)?;
            self.status.sent.fetch_add(1, Ordering::SeqCst);
            if let Err(error) = writer.write_all(message.as_bytes()).await {
                // The server cannot act on part of a message.
                self.status.sent.fetch_sub(1, Ordering::SeqCst);
                return Err(Loss::Failed(error));
            }
            writer.flush().await.map_err(Loss::Failed)?;
        }
    }

    async fn read(&self, mut reader: ReadHalf<Stream>) -> Result<Infallible, Loss> {
        let mut framer = Framer::new(LONGEST_MESSAGE);
        let mut chunk = vec![0; 1 << 16];
        loop {
            let length = self.read_or_probe(&mut reader, &mut chunk).await?;
            framer.push(&chunk[..length]);
            while let Some(message) = framer.pop().map_err(malformed)? {
                self.deliver(wire::inbound(message).map_err(malformed)?).await?;
            }
        }
    }

    async fn read_or_probe(
        &self,
        reader: &mut ReadHalf<Stream>,
        chunk: &mut [u8],
    ) -> Result<usize, Loss> {
        let read = match timeout(PROBE_AFTER.min(self.patience), reader.read(chunk)).await {
            Ok(read) => read,
            Err(_) => {
                self.send_if_room(wire::PROBE.to_owned());
                timeout(self.patience, reader.read(chunk)).await.map_err(|_| Loss::Stalled)?
            }
        };
        match read {
            Ok(0) => Err(Loss::Closed),
            Ok(length) => Ok(length),
            // This is how TLS reports a peer that died.
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Err(Loss::Closed),
            Err(error) => Err(Loss::Failed(error)),
        }
    }

    async fn deliver(&self, message: Inbound) -> Result<(), Loss> {
        match (message, &self.updates) {
            (Inbound::Reply(reply), _) => {
                self.replies.send(reply).await.map_err(|_| Loss::Closed)?
            }
            // While a slow reader holds us up here, the server merges its updates.
            (Inbound::Update(update), Some(updates)) => {
                updates.send(update).await.map_err(|_| Loss::Closed)?;
            }
            (Inbound::Answer(answer), _) => self.send_if_room(answer),
            (Inbound::Update(_), None) | (Inbound::Other, _) => {}
        }
        Ok(())
    }

    /// A full queue does as well as any echo: it shows that we are alive, and calls for replies.
    fn send_if_room(&self, echo: String) {
        let _ = self.outbound.try_send(echo);
    }
}

fn malformed(error: impl ToString) -> Loss {
    Loss::Malformed(error.to_string())
}
