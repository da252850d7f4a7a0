//! The log of denied connections.

use std::collections::VecDeque;
use std::net::IpAddr;

use etherparse::{LaxNetSlice, LaxSlicedPacket};
use tenantflow_compile::Compiler;
use tenantflow_compile::flow::{Action, CtState, Field, Match};
use tenantflow_model::evaluate::Service;
use tenantflow_model::{ObjectKey, Protocol};

use super::connection::{Connection, PROBE_INTERVAL};
use super::{Error, Options};
use crate::backoff::Backoff;
use crate::openflow::{PacketIn, Reply, Request};

/// A packet that a rule denied, in the terms of its connection.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Denial {
    /// The rule's cookie, for [`Compiler::rule`].
    pub cookie: u64,
    /// The address that opens the connection.
    pub client: IpAddr,
    /// Its port, if the protocol has any.
    pub client_port: Option<u16>,
    /// The address that it is opened to.
    pub server: IpAddr,
    /// The protocol and server port.
    pub service: Service,
    /// Whether the connection was open before policy came to deny it.
    pub established: bool,
    fields: Match,
}

impl Denial {
    /// The network that the connection is on.
    pub fn network<'a>(&self, compiler: &'a Compiler) -> Option<&'a str> {
        compiler.network(&self.fields)
    }

    /// The client's pod and the server's, where they are pods.
    pub fn pods(&self, compiler: &Compiler) -> [Option<ObjectKey>; 2] {
        let network = self.network(compiler);
        [self.client, self.server].map(|address| compiler.pod_at(network?, address))
    }

    /// `None` for an ICMP error, which is no connection of its own.
    pub(crate) fn decode(PacketIn { cookie, fields, frame }: PacketIn) -> Option<Self> {
        let state = fields.term(Field::CtState).map_or(0, |term| term.value);
        if state & CtState::RELATED != 0 {
            return None;
        }
        let packet = LaxSlicedPacket::from_ethernet(&frame).ok()?;
        let mut addresses: [IpAddr; 2] = match packet.net.as_ref()? {
            LaxNetSlice::Ipv4(ip) => {
                [ip.header().source(), ip.header().destination()].map(From::from)
            }
            LaxNetSlice::Ipv6(ip) => {
                [ip.header().source(), ip.header().destination()].map(From::from)
            }
            LaxNetSlice::Arp(_) => return None,
        };
        let payload = packet.ip_payload()?;
        let protocol = Protocol::ALL.into_iter().find(|it| it.number() == payload.ip_number.0);
        let &[a, b, c, d] = payload.payload.first_chunk().unwrap_or(&[0; 4]);
        let mut ports = [[a, b], [c, d]].map(u16::from_be_bytes);
        if state & CtState::REPLY != 0 {
            addresses.reverse();
            ports.reverse();
        }
        Some(Self {
            cookie,
            client: addresses[0],
            client_port: protocol.map(|_| ports[0]),
            server: addresses[1],
            service: protocol
                .map_or(Service::Other(payload.ip_number.0), |it| Service::Port(it, ports[1])),
            established: state & (CtState::ESTABLISHED | CtState::REPLY) != 0,
            fields,
        })
    }
}

/// Denials as they happen. They come over a connection of their own, so that a flood of them
/// delays no update. The switch drops those that are over the meter's rate or are not read in time.
pub struct Denials {
    options: Options,
    connection: Option<Connection>,
    waiting: VecDeque<Denial>,
    backoff: Backoff,
    /// Whether the switch has yet to answer a probe.
    probed: bool,
}

impl Denials {
    pub(super) async fn open(options: &Options) -> Result<Self, Error> {
        let (connection, waiting, backoff) = Default::default();
        let options = options.clone();
        let mut denials = Self { options, connection, waiting, backoff, probed: false };
        denials.connect().await?;
        Ok(denials)
    }

    /// The next denial. After an error, the next call backs off and connects again; what is denied
    /// in between is not logged. It can be cancelled at no loss.
    pub async fn next(&mut self) -> Result<Denial, Error> {
        loop {
            if let Some(denial) = self.waiting.pop_front() {
                return Ok(denial);
            }
            let Some(connection) = &mut self.connection else {
                tokio::time::sleep(self.backoff.next()).await;
                self.connect().await?;
                continue;
            };
            let patience = if self.probed { self.options.timeout } else { PROBE_INTERVAL };
            match connection.receive(patience).await {
                Ok(message) => self.take([message.reply]),
                Err(Error::Timeout(..)) if !self.probed => {
                    connection.send(Request::EchoRequest);
                    self.probed = true;
                }
                Err(error) => {
                    self.connection = None;
                    return Err(error);
                }
            }
        }
    }

    fn take(&mut self, replies: impl IntoIterator<Item = Reply>) {
        self.probed = false;
        for reply in replies {
            if let Reply::PacketIn(packet) = reply
                && self.options.owns_cookie(packet.cookie)
            {
                self.waiting.extend(Denial::decode(packet));
            }
        }
    }

    async fn connect(&mut self) -> Result<(), Error> {
        let mut connection = Connection::open(&self.options).await?;
        // The flags are the whole bridge's handling of fragments, which must stay as it is.
        let replies =
            connection.ask("to tell its configuration", &[Request::Configuration]).await?;
        let flags = replies.into_iter().find_map(|reply| match reply {
            Reply::Configuration { flags } => Some(flags),
            _ => None,
        });
        let requests = [
            Request::PacketInFormat,
            Request::ControllerId(Action::LOG_CONTROLLER),
            Request::Listen { flags: flags.unwrap_or_default() },
        ];
        self.take(connection.ask("to send packets", &requests).await?);
        self.connection = Some(connection);
        self.backoff.reset();
        Ok(())
    }
}

impl std::fmt::Debug for Denials {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Denials").field("remote", &self.options.remote).finish_non_exhaustive()
    }
}
