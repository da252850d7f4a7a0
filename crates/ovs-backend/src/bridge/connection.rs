//! One OpenFlow connection to a bridge: the socket around the codec.
//!
//! Requests are queued, and are written while we wait for replies, so neither end can block the
//! other. Every wait has a time limit, and the switch's echo requests are answered during it.

use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, BytesMut};
use tenantflow_openflow::wire::{
    self, DecodeError, Entry, FlowChange, FlowMod, Message, Reply, Request, TooLong,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt, ReadHalf, WriteHalf};

use super::{Error, Options};
use crate::Remote;
use crate::remote::Stream;

/// How long a connection may be idle before we check that the switch is still there.
pub(super) const PROBE_INTERVAL: Duration = Duration::from_secs(5);

/// The transaction id of every request but a change to a flow. A switch answers in order, and each
/// exchange ends with a barrier, so no more are needed.
const REQUEST: u32 = u32::MAX;

pub(super) struct Connection {
    remote: Remote,
    timeout: Duration,
    reader: ReadHalf<Stream>,
    writer: WriteHalf<Stream>,
    input: BytesMut,
    output: Vec<u8>,
    /// How much of `output` is written. It is emptied once that is all, and flushed.
    written: usize,
    /// What the flow monitor has reported since the caller last took it.
    pub changes: Vec<FlowChange>,
}

/// What a switch says of itself.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Identity {
    /// The version of Open vSwitch, such as `3.1.0`.
    pub version: String,
    /// The number that tells the bridge from others.
    pub datapath_id: u64,
}

/// What came back for some requests.
#[derive(Default)]
pub(super) struct Answers {
    /// The first error, with the index of its change. For other requests that is past any end.
    pub error: Option<(usize, wire::ErrorCode)>,
    pub replies: Vec<Reply>,
}

impl Connection {
    #[tracing::instrument(name = "connect", level = "debug", skip_all, fields(remote = %options.remote))]
    pub async fn open(options: &Options) -> Result<Self, Error> {
        let (remote, timeout) = (options.remote.clone(), options.timeout);
        let stream = tokio::time::timeout(timeout, remote.connect()).await;
        let stream = stream.map_err(|_| Error::Timeout(remote.clone(), timeout))?;
        let (reader, writer) = tokio::io::split(stream.map_err(Arc::new).map_err(Error::Connect)?);
        let (input, output, changes) = Default::default();
        let mut connection =
            Self { remote, timeout, reader, writer, input, output, written: 0, changes };
        connection.send(Request::Hello);
        #[expect(clippy::wildcard_enum_match_arm, reason = "any other first message is an error")]
        match connection.receive(timeout).await?.reply {
            Reply::Hello(versions) if versions >> wire::VERSION & 1 == 1 => Ok(connection),
            Reply::Hello(_) | Reply::Error(_) => Err(Error::Version(connection.remote)),
            _ => Err(Error::Protocol(connection.remote, "it did not begin with a hello".into())),
        }
    }

    /// Queues a request that holds no flow, and so always fits. It is written while we wait for
    /// messages.
    pub fn send(&mut self, request: Request<'_>) {
        let sent = self.try_send(request);
        debug_assert!(sent.is_ok(), "{request:?}");
    }

    /// Queues a request that may be too long, which is then left out.
    pub fn try_send(&mut self, request: Request<'_>) -> Result<(), TooLong> {
        request.encode(REQUEST, &mut self.output)
    }

    /// Queues a change to the open bundle. An error about it will bear `index`.
    pub fn send_change(&mut self, index: usize, change: FlowMod<'_>) -> Result<(), TooLong> {
        Request::Bundled(change).encode(index as u32, &mut self.output)
    }

    /// Waits until the switch has dealt with all that is queued. It may be silent for `longer` more
    /// than usual.
    pub async fn barrier(&mut self, longer: Duration) -> Result<Answers, Error> {
        self.send(Request::Barrier);
        let mut answers = Answers::default();
        loop {
            let Message { xid, reply } = self.receive(self.timeout.saturating_add(longer)).await?;
            #[expect(clippy::wildcard_enum_match_arm, reason = "the caller sorts the replies")]
            match reply {
                Reply::Barrier => return Ok(answers),
                Reply::Error(code) => drop(answers.error.get_or_insert((xid as usize, code))),
                Reply::Other => {}
                reply => answers.replies.push(reply),
            }
        }
    }

    /// Sends requests that must all succeed, and returns their replies. `what` names them in errors.
    pub async fn ask(
        &mut self,
        what: &'static str,
        requests: &[Request<'_>],
    ) -> Result<Vec<Reply>, Error> {
        for &request in requests {
            self.send(request);
        }
        let Answers { error, replies } = self.barrier(Duration::ZERO).await?;
        error.map_or(Ok(replies), |(_, code)| Err(Error::Request(what, code)))
    }

    /// The flows of one table, or of all.
    pub async fn flows(&mut self, table: Option<u8>) -> Result<Vec<Entry>, Error> {
        let mut flows = Vec::new();
        for reply in self.ask("to list its flows", &[Request::Flows(table)]).await? {
            if let Reply::Flows(entries) = reply {
                flows.extend(entries);
            }
        }
        Ok(flows)
    }

    pub async fn identity(&mut self) -> Result<Identity, Error> {
        let requests = [Request::Description, Request::Features];
        let mut identity = Identity { version: String::new(), datapath_id: 0 };
        for reply in self.ask("to describe itself", &requests).await? {
            if let Reply::Description(version) = reply {
                identity.version = version;
            } else if let Reply::Features(datapath_id) = reply {
                identity.datapath_id = datapath_id;
            }
        }
        Ok(identity)
    }

    /// The flags that say how the whole bridge handles fragments.
    pub async fn flags(&mut self) -> Result<u16, Error> {
        let replies = self.ask("to tell its configuration", &[Request::Configuration]).await?;
        let flags = replies.into_iter().find_map(|reply| {
            if let Reply::Configuration(flags) = reply { Some(flags) } else { None }
        });
        flags.ok_or_else(|| Error::Protocol(self.remote.clone(), "it told no configuration".into()))
    }

    /// The next message. Echoes and flow changes are dealt with here, and come as [`Reply::Other`].
    ///
    /// It fails once no byte has moved for `patience`, and can be cancelled at no loss.
    pub async fn receive(&mut self, patience: Duration) -> Result<Message, Error> {
        loop {
            let garbled =
                |cause: DecodeError| Error::Protocol(self.remote.clone(), cause.to_string());
            if let Some((bytes, _)) = wire::split(&self.input).map_err(garbled)? {
                let message = Message::decode(bytes).map_err(garbled)?;
                self.input.advance(bytes.len());
                return Ok(self.absorb(message));
            }
            match tokio::time::timeout(patience, self.exchange()).await {
                Ok(Ok(())) => {}
                Ok(Err(cause)) => return Err(Error::Lost(self.remote.clone(), cause.to_string())),
                Err(_) => return Err(Error::Timeout(self.remote.clone(), patience)),
            }
        }
    }

    /// Takes in the messages that have arrived, and waits for no more.
    pub async fn catch_up(&mut self) -> Result<(), Error> {
        // This has the runtime look at its sockets.
        tokio::task::yield_now().await;
        loop {
            tokio::select! {
                biased;
                message = self.receive(self.timeout) => drop(message?),
                () = std::future::ready(()) => return Ok(()),
            }
        }
    }

    fn absorb(&mut self, Message { xid, reply }: Message) -> Message {
        if let Reply::EchoRequest(data) = reply {
            // It is as long as the request, so it fits.
            let _ = Request::EchoReply(&data).encode(xid, &mut self.output);
        } else if let Reply::Changes(changes) = reply {
            self.changes.extend(changes);
        } else {
            return Message { xid, reply };
        }
        Message { xid, reply: Reply::Other }
    }

    /// Moves some bytes, either way. A switch stops reading while its own messages are not read.
    async fn exchange(&mut self) -> std::io::Result<()> {
        let Self { reader, writer, input, output, written, .. } = self;
        input.reserve(1 << 16);
        let pending = !output.is_empty();
        let write = async {
            if *written < output.len() {
                match writer.write(&output[*written..]).await? {
                    0 => return Err(std::io::ErrorKind::WriteZero.into()),
                    count => *written += count,
                }
            } else {
                writer.flush().await?;
                output.clear();
                *written = 0;
            }
            Ok(())
        };
        tokio::select! {
            // What the switch said before it hung up explains more than a broken pipe does.
            biased;
            read = reader.read_buf(input) => match read? {
                0 => Err(std::io::Error::other("the switch closed it")),
                _ => Ok(()),
            },
            wrote = write, if pending => wrote,
        }
    }
}
