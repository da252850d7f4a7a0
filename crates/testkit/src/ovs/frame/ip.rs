//! This module builds IP packets in both families. It has TCP, UDP, SCTP, ICMP and fragments.

use std::net::IpAddr;

use etherparse::{
    IpFragOffset, IpHeaders, IpNumber, Ipv4Header, Ipv6FragmentHeader, Ipv6Header, PacketBuilder,
    PacketBuilderStep,
};

use super::{ETHERNET_HEADER, Endpoint, Frame};

const FITS: &str = "the payload fits an IP packet";

/// A TCP segment without data. In this order they make a connection that conntrack accepts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Segment {
    /// The client's first.
    Syn,
    /// The server's first.
    SynAck,
    /// Any later one of the client's.
    ClientAck,
    /// Any later one of the server's.
    ServerAck,
}

/// An ICMP error that both families have.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum IcmpError {
    /// Nothing listens on the port.
    PortUnreachable,
    /// The packet is over the path's MTU, which is 1,280 bytes.
    TooBig,
    /// The hop limit ran out.
    TimeExceeded,
}

impl Frame {
    /// A TCP segment.
    pub fn tcp(from: Endpoint, to: Endpoint, segment: Segment) -> Self {
        let (client, server) = (1000, 5000);
        let tcp = |sequence| header(from, to).tcp(from.port, to.port, sequence, u16::MAX);
        let builder = match segment {
            Segment::Syn => tcp(client).syn(),
            Segment::SynAck => tcp(server).syn().ack(client + 1),
            Segment::ClientAck => tcp(client + 1).ack(server + 1),
            Segment::ServerAck => tcp(server + 1).ack(client + 1),
        };
        Self::written(|bytes| builder.write(bytes, &[]))
    }

    /// A UDP datagram.
    pub fn udp(from: Endpoint, to: Endpoint, payload: &[u8]) -> Self {
        Self::written(|bytes| header(from, to).udp(from.port, to.port).write(bytes, payload))
    }

    /// An SCTP packet with one heartbeat chunk.
    pub fn sctp(from: Endpoint, to: Endpoint) -> Self {
        let mut packet = [from.port.to_be_bytes(), to.port.to_be_bytes()].concat();
        // The verification tag, room for the checksum, and the chunk with its one parameter.
        packet.extend([[0, 0, 0, 1], [0; 4], [4, 0, 0, 8], [0, 1, 0, 4]].as_flattened());
        let checksum = crc32c::crc32c(&packet);
        packet[8..12].copy_from_slice(&checksum.to_le_bytes());
        Self::ip(from, to, IpNumber::SCTP.0, &packet)
    }

    /// A packet of any IP protocol.
    pub fn ip(from: Endpoint, to: Endpoint, protocol: u8, payload: &[u8]) -> Self {
        Self::written(|bytes| header(from, to).write(bytes, IpNumber(protocol), payload))
    }

    /// An echo request whose identifier is the sender's port.
    pub fn echo_request(from: Endpoint, to: Endpoint) -> Self {
        let (kind, [high, low]) = (by_family(from, 8, 128), from.port.to_be_bytes());
        Self::icmp(from, to, [kind, 0], [high, low, 0, 1], b"echo")
    }

    /// The answer to [`Frame::echo_request`].
    pub fn echo_reply(from: Endpoint, to: Endpoint) -> Self {
        let (kind, [high, low]) = (by_family(from, 0, 129), to.port.to_be_bytes());
        Self::icmp(from, to, [kind, 0], [high, low, 0, 1], b"echo")
    }

    /// An ICMP error that quotes as much of the untagged frame `about` as its family allows.
    pub fn icmp_error(from: Endpoint, to: Endpoint, error: IcmpError, about: &Self) -> Self {
        let (kind, rest) = match error {
            IcmpError::PortUnreachable => (by_family(from, [3, 3], [1, 4]), 0),
            IcmpError::TooBig => (by_family(from, [3, 4], [2, 0]), 1280_u32),
            IcmpError::TimeExceeded => (by_family(from, [11, 0], [3, 0]), 0),
        };
        let packet = &about.0[ETHERNET_HEADER..];
        let quote = &packet[..packet.len().min(by_family(from, 548, 1232))];
        Self::icmp(from, to, kind, rest.to_be_bytes(), quote)
    }

    /// Any ICMP or ICMPv6 message, from its type and code, the rest of its header, and its body.
    pub fn icmp(from: Endpoint, to: Endpoint, kind: [u8; 2], rest: [u8; 4], body: &[u8]) -> Self {
        let ([kind, code], header) = (kind, header(from, to));
        Self::written(|bytes| match from.address {
            IpAddr::V4(_) => header.icmpv4_raw(kind, code, rest).write(bytes, body),
            IpAddr::V6(_) => header.icmpv6_raw(kind, code, rest).write(bytes, body),
        })
    }

    /// Splits an untagged IP packet for an MTU of 1,500. Each datagram needs an `id` of its own.
    pub fn fragments(&self, id: u16) -> Vec<Self> {
        self.fragments_for(1500, id)
    }

    /// The same for another MTU.
    pub fn fragments_for(&self, mtu: usize, id: u16) -> Vec<Self> {
        let (ethernet, packet) = self.0.split_at(ETHERNET_HEADER);
        let (headers, body) = IpHeaders::from_slice(packet).expect("only IP has fragments");
        let room = (mtu - if headers.ipv4().is_some() { 20 } else { 48 }) / 8 * 8;
        let fragment = |(index, part): (usize, &[u8])| {
            let offset = IpFragOffset::try_new((index * room / 8) as u16).expect(FITS);
            let more = (index + 1) * room < body.payload.len();
            let header = match &headers {
                IpHeaders::Ipv4(whole, _) => {
                    let mut header = Ipv4Header { identification: id, ..whole.clone() };
                    header.dont_fragment = false;
                    (header.fragment_offset, header.more_fragments) = (offset, more);
                    header.set_payload_len(part.len()).expect(FITS);
                    header.header_checksum = header.calc_header_checksum();
                    header.to_bytes().to_vec()
                }
                IpHeaders::Ipv6(whole, _) => {
                    let next_header = IpNumber::IPV6_FRAGMENTATION_HEADER;
                    let mut header = Ipv6Header { next_header, ..whole.clone() };
                    header.set_payload_length(Ipv6FragmentHeader::LEN + part.len()).expect(FITS);
                    let place = Ipv6FragmentHeader::new(body.ip_number, offset, more, id.into());
                    [&header.to_bytes()[..], &place.to_bytes()].concat()
                }
            };
            Self([ethernet, &header, part].concat())
        };
        body.payload.chunks(room).enumerate().map(fragment).collect()
    }

    pub(super) fn written<E: std::fmt::Debug>(
        write: impl FnOnce(&mut Vec<u8>) -> Result<(), E>,
    ) -> Self {
        let mut bytes = Vec::new();
        write(&mut bytes).expect(FITS);
        Self(bytes)
    }
}

fn by_family<T>(end: Endpoint, ipv4: T, ipv6: T) -> T {
    if end.address.is_ipv4() { ipv4 } else { ipv6 }
}

fn header(from: Endpoint, to: Endpoint) -> PacketBuilderStep<IpHeaders> {
    // Neighbour discovery demands this hop limit, and it suits all else.
    let (ethernet, hops) = (PacketBuilder::ethernet2(from.mac.0, to.mac.0), 255);
    match (from.address, to.address) {
        (IpAddr::V4(from), IpAddr::V4(to)) => ethernet.ipv4(from.octets(), to.octets(), hops),
        (IpAddr::V6(from), IpAddr::V6(to)) => ethernet.ipv6(from.octets(), to.octets(), hops),
        (from, to) => panic!("{from} and {to} are of different families"),
    }
}
