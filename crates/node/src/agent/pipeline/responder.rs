//! Does for a few packets what no flow can.
//!
//! It refuses connections to a Service without endpoints, answers a pod's neighbour solicitations, and gives a
//! datagram's fragments their port. A reply leaves only by the port that its packet came in by.

use std::collections::HashMap;
use std::net::IpAddr;

use etherparse::{Ethernet2Header, Icmpv6Slice, IpHeaders, IpNumber, TcpSlice};
use etherparse::{PacketBuilder, PacketBuilderStep};
use tenantflow::backend::{Bridge, PacketIn};
use tenantflow::compile::flow::Field;

use super::punt::{self, Punt, RESPONDER};
use crate::net::ROUTER;
use crate::retry::{RETRY, until_ok};
use tenantflow::kube::packet::Packet;

/// How much of a packet an ICMP error quotes. The error then fits any link.
const QUOTED: usize = 512;
/// How many datagrams' ports are kept. Their fragments come one right after the other.
const DATAGRAMS: usize = 1024;

pub async fn respond(bridge: Bridge) {
    let mut packets =
        until_ok("listen for packets", RETRY / 10, || bridge.packets(RESPONDER)).await;
    let mut ports = HashMap::new();
    loop {
        let next = packets.next().await;
        let next = next.map_err(|error| tracing::debug!(%error, "cannot listen for packets"));
        let Ok(PacketIn { fields, frame, .. }) = next else { continue };
        let Some(packet) = Packet::read(&frame) else { continue };
        let in_port = fields.reported(Field::InPort) as u16;
        let reply = match Punt::of(&fields) {
            Some(Punt::Reject) => rejection(&frame, &packet),
            Some(Punt::Solicitation) => advertisement(&packet),
            Some(Punt::Fragment) => {
                if let Some((protocol, port)) = port_of_fragment(&packet, &mut ports) {
                    packets.execute(in_port, &punt::resume(&fields, protocol, port), &frame);
                }
                None
            }
            None => None,
        };
        if let Some(reply) = reply {
            packets.send(in_port, &reply);
        }
    }
}

/// The headers of a reply to the sender of `packet`.
fn reply_to(packet: &Packet<'_>, from: IpAddr) -> Option<PacketBuilderStep<IpHeaders>> {
    let ethernet = PacketBuilder::ethernet2(ROUTER.0, packet.ethernet.source);
    // Neighbour discovery takes no other hop limit.
    match (from, packet.source) {
        (IpAddr::V4(from), IpAddr::V4(to)) => Some(ethernet.ipv4(from.octets(), to.octets(), 255)),
        (IpAddr::V6(from), IpAddr::V6(to)) => Some(ethernet.ipv6(from.octets(), to.octets(), 255)),
        _ => None,
    }
}

/// What a host says of a closed port: a TCP reset (RFC 9293), or else "port unreachable".
fn rejection(frame: &[u8], packet: &Packet<'_>) -> Option<Vec<u8>> {
    let ip = reply_to(packet, packet.destination)?;
    let quoted = frame.get(Ethernet2Header::LEN..frame.len().min(Ethernet2Header::LEN + QUOTED))?;
    let mut reply = Vec::new();
    let written = match packet.fragment {
        Some(fragment) if fragment.offset > 0 => return None,
        None if packet.protocol == IpNumber::TCP => {
            let tcp = TcpSlice::from_slice(packet.payload).ok().filter(|tcp| !tcp.rst())?;
            let sequence = if tcp.ack() { tcp.acknowledgment_number() } else { 0 };
            let length = tcp.payload().len() as u32 + u32::from(tcp.syn()) + u32::from(tcp.fin());
            let reset = ip.tcp(tcp.destination_port(), tcp.source_port(), sequence, 0).rst();
            reset.ack(tcp.sequence_number().wrapping_add(length)).write(&mut reply, &[])
        }
        _ if packet.source.is_ipv4() => ip.icmpv4_raw(3, 3, [0; 4]).write(&mut reply, quoted),
        _ => ip.icmpv6_raw(1, 4, [0; 4]).write(&mut reply, quoted),
    };
    written.ok().map(|()| reply)
}

/// The answer to a solicitation for a gateway (RFC 4861).
fn advertisement(packet: &Packet<'_>) -> Option<Vec<u8>> {
    const ROUTER_SOLICITED_OVERRIDE: [u8; 4] = [0xe0, 0, 0, 0];
    const TARGET_ADDRESS: [u8; 2] = [2, 1];
    if packet.fragment.is_some() || packet.source.is_unspecified() {
        return None;
    }
    let target: [u8; 16] =
        *Icmpv6Slice::from_slice(packet.payload).ok()?.payload().first_chunk()?;
    let icmp = reply_to(packet, target.into())?.icmpv6_raw(136, 0, ROUTER_SOLICITED_OVERRIDE);
    let mut reply = Vec::new();
    icmp.write(&mut reply, &[&target[..], &TARGET_ADDRESS, &ROUTER.0].concat()).ok()?;
    Some(reply)
}

/// The protocol and the destination port of each datagram, by its source, destination and id.
type Ports = HashMap<(IpAddr, IpAddr, u32), (u8, u16)>;

/// Only a first fragment has the port, so `ports` keeps it for the fragments that follow.
fn port_of_fragment(packet: &Packet<'_>, ports: &mut Ports) -> Option<(u8, u16)> {
    let fragment = packet.fragment?;
    let datagram = (packet.source, packet.destination, fragment.id);
    if fragment.offset == 0 {
        if ports.len() >= DATAGRAMS {
            ports.clear();
        }
        let port = u16::from_be_bytes(*packet.payload.get(2..)?.first_chunk()?);
        ports.insert(datagram, (packet.protocol.0, port));
    }
    ports.get(&datagram).copied()
}
