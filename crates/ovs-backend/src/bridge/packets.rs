//! Receives the packets that flows send to a controller, and sends packets back.
//!
//! Each [`Packets`] has its own connection, so a flood of packets delays no change to the flows. It
//! passes on only the packets from flows with our cookie.

use std::collections::VecDeque;

use tenantflow_openflow::Action;
use tenantflow_openflow::wire::{PacketIn, Reply, Request};

use super::connection::{Connection, PROBE_INTERVAL};
use super::{Error, Options};
use crate::retry::Backoff;

/// The packets that our flows send to one controller id, over a connection of their own. The switch
/// drops those that are not read in time.
pub struct Packets {
    options: Options,
    id: u16,
    connection: Option<Connection>,
    waiting: VecDeque<PacketIn>,
    backoff: Backoff,
    /// Whether the switch has yet to answer a probe.
    probed: bool,
}

impl Packets {
    pub(super) async fn open(options: &Options, id: u16) -> Result<Self, Error> {
        let (connection, waiting, backoff) = Default::default();
        let options = options.clone();
        let mut packets = Self { options, id, connection, waiting, backoff, probed: false };
        packets.connect().await?;
        Ok(packets)
    }

    /// The next packet. After an error, the next call backs off and connects again; what is sent
    /// in between is lost. It can be cancelled at no loss.
    pub async fn next(&mut self) -> Result<PacketIn, Error> {
        loop {
            if let Some(packet) = self.waiting.pop_front() {
                return Ok(packet);
            }
            let Some(connection) = &mut self.connection else {
                self.reconnect().await?;
                continue;
            };
            let patience = if self.probed { self.options.timeout } else { PROBE_INTERVAL };
            match connection.receive(patience).await {
                Ok(message) => self.take([message.reply]),
                Err(Error::Timeout(..)) if !self.probed => {
                    connection.send(Request::Echo);
                    self.probed = true;
                }
                Err(error) => {
                    self.connection = None;
                    return Err(error);
                }
            }
        }
    }

    /// Sends a frame out of a port, past all flows, while [`next`](Self::next) is awaited. It is
    /// lost if the connection is, or if it is too long for an OpenFlow message.
    pub fn send(&mut self, port: u16, frame: &[u8]) {
        self.execute(Action::CONTROLLER_PORT, &[Action::Output(port)], frame);
    }

    /// Runs actions on a frame, as if it had come in by this port. It can be lost as in
    /// [`send`](Self::send).
    pub fn execute(&mut self, in_port: u16, actions: &[Action], frame: &[u8]) {
        if let Some(connection) = &mut self.connection {
            let _ = connection.try_send(Request::PacketOut(in_port, actions, frame));
        }
    }

    /// Waits until the switch has dealt with what was sent. By then, all the packets that it sent
    /// before this call are ready for [`next`](Self::next).
    pub async fn flush(&mut self) -> Result<(), Error> {
        if let Some(connection) = &mut self.connection {
            let answers = connection.barrier(std::time::Duration::ZERO).await?;
            self.take(answers.replies);
        }
        Ok(())
    }

    /// Backs off and connects, if the connection was lost.
    pub(super) async fn reconnect(&mut self) -> Result<(), Error> {
        if self.connection.is_none() {
            tokio::time::sleep(self.backoff.next()).await;
            self.connect().await?;
        }
        Ok(())
    }

    fn take(&mut self, replies: impl IntoIterator<Item = Reply>) {
        self.probed = false;
        for reply in replies {
            if let Reply::PacketIn(packet) = reply
                && self.options.owns_cookie(packet.cookie)
            {
                self.waiting.push_back(packet);
            }
        }
    }

    async fn connect(&mut self) -> Result<(), Error> {
        let mut connection = Connection::open(&self.options).await?;
        // The flags are the whole bridge's handling of fragments, which must stay as it is.
        let flags = connection.flags().await?;
        let requests = [
            Request::PacketInFormat,
            Request::ControllerId(self.id),
            Request::SetConfiguration(flags),
        ];
        self.take(connection.ask("to send packets", &requests).await?);
        self.connection = Some(connection);
        self.backoff = Backoff::default();
        Ok(())
    }
}

impl std::fmt::Debug for Packets {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Packets").field("remote", &self.options.remote).finish_non_exhaustive()
    }
}
