//! The log of denied connections.
//!
//! A rule that logs sends a copy of the packet to the controller, and this module turns it into a
//! [`Denial`]. The client is always the end that opened the connection, even if the packet was a
//! reply.

use std::net::IpAddr;

use etherparse::{LaxNetSlice, LaxSlicedPacket};
use tenantflow_cluster::{Family, Icmp, Mode, ObjectKey, Protocol, Service};
use tenantflow_compile::{Compiler, Layout};
use tenantflow_openflow::wire::PacketIn;
use tenantflow_openflow::{CtState, Field, Match};

use super::{Error, Packets};

/// A packet that a rule denied or would deny, in the terms of its connection.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Denial {
    /// The rule's cookie, for [`Compiler::rule`].
    pub cookie: u64,
    /// With [`Mode::Audit`] the rule only would deny it.
    pub mode: Mode,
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

    /// Reads a packet that a flow of this layout logged. It gives `None` for what is not IP, and
    /// for an ICMP error, which is no connection of its own.
    pub fn decode(packet_in: &PacketIn, layout: &Layout) -> Option<Self> {
        let PacketIn { fields, frame, .. } = packet_in;
        let state = fields.reported(Field::CtState);
        if state & CtState::RELATED != 0 {
            return None;
        }
        let packet = LaxSlicedPacket::from_ethernet(frame).ok()?;
        let mut addresses: [IpAddr; 2] = match packet.net.as_ref()? {
            LaxNetSlice::Ipv4(ip) => {
                [ip.header().source().into(), ip.header().destination().into()]
            }
            LaxNetSlice::Ipv6(ip) => {
                [ip.header().source().into(), ip.header().destination().into()]
            }
            LaxNetSlice::Arp(_) => return None,
        };
        let payload = packet.ip_payload()?;
        let number = payload.ip_number.0;
        let protocol = Protocol::from_number(number);
        let &[a, b, c, d] = payload.payload.first_chunk().unwrap_or(&[0; 4]);
        let mut ports = [[a, b], [c, d]].map(u16::from_be_bytes);
        if state & CtState::REPLY != 0 {
            addresses.reverse();
            ports.reverse();
        }
        let service = match Service::opened_by(Family::of(addresses[0]), number, [a, b, c, d]) {
            Service::Port(protocol, _) => Service::Port(protocol, ports[1]),
            Service::Icmp(reply) if state & CtState::REPLY != 0 => {
                Service::Icmp(Icmp::answered_by(reply))
            }
            service @ (Service::Icmp(_) | Service::Other(_)) => service,
        };
        let (cookie, mode) = layout.logged_by(fields)?;
        Some(Self {
            cookie,
            mode,
            client: addresses[0],
            client_port: protocol.map(|_| ports[0]),
            server: addresses[1],
            service,
            established: state & (CtState::ESTABLISHED | CtState::REPLY) != 0,
            fields: fields.clone(),
        })
    }
}

/// Denials as they happen. They come over a connection of their own, so that a flood of them
/// delays no update. The switch drops those that are over the meter's rate or are not read in time.
#[derive(Debug)]
pub struct Denials {
    pub(super) packets: Packets,
    pub(super) layout: Layout,
}

impl Denials {
    /// The next denial. After an error, the next call backs off and connects again; what is denied
    /// in between is not logged. It can be cancelled at no loss.
    pub async fn next(&mut self) -> Result<Denial, Error> {
        loop {
            if let Some(denial) = Denial::decode(&self.packets.next().await?, &self.layout) {
                return Ok(denial);
            }
        }
    }
}
