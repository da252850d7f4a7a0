//! A probe is one packet of a connection, together with the state that conntrack would report for
//! it. A [`Mismatch`] describes a probe that the flows treated wrongly.

use std::fmt;
use std::net::IpAddr;

use tenantflow_analyze::{Interpreter, Packet, Trace, Tracking};
use tenantflow_cluster::{Family, Protocol, Side};
use tenantflow_compile::flow::Field;
use tenantflow_evaluate::{Connection, Service};

/// Inside some generated ranges and outside others, so that judging the wrong port shows.
pub(super) const CLIENT_PORT: u16 = 8000;

/// One packet of a connection, with the tracker's answer for it.
#[derive(Debug, Clone)]
pub(super) struct Probe<'a> {
    pub(super) connection: &'a Connection,
    /// The side of the end that the packet goes to.
    pub(super) receiver: Side,
    pub(super) source: IpAddr,
    pub(super) packet: Packet,
    pub(super) tracking: Tracking,
}

impl<'a> Probe<'a> {
    pub(super) fn first(connection: &'a Connection) -> Self {
        Self::data(connection, Side::Ingress, Tracking::New)
    }

    /// The packets other than the first that the connection's own ends send.
    pub(super) fn others(connection: &'a Connection) -> Vec<Self> {
        let mut probes = vec![
            Self::data(connection, Side::Ingress, Tracking::Established),
            Self::data(connection, Side::Egress, Tracking::Reply),
            Self::data(connection, Side::Ingress, Tracking::Invalid),
            Self::error(connection, connection.server, Side::Egress),
            Self::error(connection, connection.client, Side::Ingress),
        ];
        if matches!(connection.service, Service::Port(Protocol::Udp, _)) {
            let whole = [Self::first(connection), probes[1].clone()];
            probes.extend(
                whole.map(|probe| {
                    probe.changed(|packet| packet.with(Field::IpFrag, Field::FRAGMENT))
                }),
            );
        }
        probes
    }

    /// An ICMP error about the connection, from `source`.
    pub(super) fn error(connection: &'a Connection, source: IpAddr, receiver: Side) -> Self {
        let family = Family::of(source);
        let (port_unreachable, code) = if family == Family::V4 { (3, 3) } else { (1, 4) };
        let packet = ip(source, end(connection, receiver), Service::icmp(family));
        let tracking = match receiver {
            Side::Egress => Tracking::RelatedToClient(connection.clone()),
            Side::Ingress => Tracking::RelatedToServer(connection.clone()),
        };
        let packet = packet.with_ports(port_unreachable, code);
        Self { connection, receiver, source, packet, tracking }
    }

    fn data(connection: &'a Connection, receiver: Side, tracking: Tracking) -> Self {
        let source = end(connection, opposite(receiver));
        let (from, to) = match (connection.service, receiver) {
            (Service::Port(_, port), Side::Ingress) => (CLIENT_PORT, port),
            (Service::Port(_, port), Side::Egress) => (port, CLIENT_PORT),
            (Service::Icmp(request), Side::Ingress) => (request.r#type.into(), request.code.into()),
            (Service::Icmp(request), Side::Egress) => {
                (request.reply().r#type.into(), request.code.into())
            }
            (Service::Other(_), Side::Egress | Side::Ingress) => (0, 0),
        };
        let packet = ip(source, end(connection, receiver), connection.service).with_ports(from, to);
        Self { connection, receiver, source, packet, tracking }
    }

    pub(super) fn changed(self, change: impl FnOnce(Packet) -> Packet) -> Self {
        Self { packet: change(self.packet), ..self }
    }

    pub(super) fn sender(&self) -> Side {
        opposite(self.receiver)
    }

    pub(super) fn destination(&self) -> IpAddr {
        end(self.connection, self.receiver)
    }

    pub(super) fn run<'f>(
        &self,
        flows: &Interpreter<'f>,
        table: u8,
    ) -> Result<Trace<'f>, Mismatch> {
        let result = flows.run(table, self.packet.clone(), &self.tracking);
        result.map_err(|error| Mismatch::new(self, &Trace::default(), error))
    }
}

/// The address whose side `side` is.
pub(super) fn end(connection: &Connection, side: Side) -> IpAddr {
    match side {
        Side::Egress => connection.client,
        Side::Ingress => connection.server,
    }
}

fn opposite(side: Side) -> Side {
    match side {
        Side::Egress => Side::Ingress,
        Side::Ingress => Side::Egress,
    }
}

fn ip(source: IpAddr, destination: IpAddr, service: Service) -> Packet {
    Packet::ip(source, destination, service.protocol_number()).expect("a connection has one family")
}

/// A packet that the flows treat otherwise than policy says, and the flows that it hit.
pub struct Mismatch(String);

impl Mismatch {
    pub(super) fn new(probe: &Probe, trace: &Trace, cause: impl fmt::Display) -> Self {
        let Probe { connection, tracking, packet, .. } = probe;
        Self(format!("{cause}\nconnection: {connection}\npacket: {tracking:?} {packet}\n{trace}"))
    }
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// As it displays, so that `unwrap` prints a readable trace.
impl fmt::Debug for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Mismatch {}
