//! Does for a few packets what no flow can: it refuses connections to a Service without endpoints,
//! answers a pod's neighbour solicitations, and gives a datagram's fragments their port.

use std::collections::HashMap;
use std::net::IpAddr;

use etherparse::{IpHeaders, Ipv6ExtensionSlice, NetSlice, PacketBuilder, PacketBuilderStep};
use etherparse::{SlicedPacket, TransportSlice};
use tenantflow::backend::{Bridge, PacketIn};
use tenantflow::compile::flow::Field;

use super::pipeline::{self, Punt, RESPONDER};
use crate::net::ROUTER;
use crate::{RETRY, retry};

const ETHERNET_HEADER: usize = 14;
/// How much of a packet an ICMP error quotes. The error then fits any link.
const QUOTED: usize = 512;
/// How many datagrams' ports are kept. Their fragments come one right after the other.
const DATAGRAMS: usize = 1024;

pub async fn respond(bridge: Bridge) {
    let mut packets = retry("listen for packets", RETRY / 10, || bridge.packets(RESPONDER)).await;
    let mut ports = HashMap::new();
    loop {
        let PacketIn { fields, frame, .. } = match packets.next().await {
            Ok(packet) => packet,
            Err(error) => {
                tracing::debug!(%error, "cannot listen for packets");
                continue;
            }
        };
        let Ok(packet) = SlicedPacket::from_ethernet(&frame) else { continue };
        let in_port = fields.reported(Field::InPort) as u16;
        let reply = match Punt::of(&fields) {
            Some(Punt::Reject) => rejection(&frame, &packet),
            Some(Punt::Solicitation) => advertisement(&frame, &packet),
            Some(Punt::Fragment) => {
                if let Some((protocol, port)) = port_of_fragment(&packet, &mut ports) {
                    packets.execute(in_port, &pipeline::resume(&fields, protocol, port), &frame);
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

/// The source and the destination.
fn ends(packet: &SlicedPacket<'_>) -> Option<[IpAddr; 2]> {
    match packet.net.as_ref()? {
        NetSlice::Ipv4(ip) => Some([ip.header().source().into(), ip.header().destination().into()]),
        NetSlice::Ipv6(ip) => Some([ip.header().source().into(), ip.header().destination().into()]),
        NetSlice::Arp(_) => None,
    }
}

/// The headers of a packet for the sender of `frame`.
fn reply_to(frame: &[u8], from: IpAddr, to: IpAddr) -> Option<PacketBuilderStep<IpHeaders>> {
    let ethernet = PacketBuilder::ethernet2(ROUTER.0, *frame.get(6..)?.first_chunk()?);
    // Neighbour discovery takes no other hop limit.
    match (from, to) {
        (IpAddr::V4(from), IpAddr::V4(to)) => Some(ethernet.ipv4(from.octets(), to.octets(), 255)),
        (IpAddr::V6(from), IpAddr::V6(to)) => Some(ethernet.ipv6(from.octets(), to.octets(), 255)),
        _ => None,
    }
}

/// What a host says of a closed port: a TCP reset (RFC 9293), or else "port unreachable".
fn rejection(frame: &[u8], packet: &SlicedPacket<'_>) -> Option<Vec<u8>> {
    let [client, server] = ends(packet)?;
    let (ip, mut reply) = (reply_to(frame, server, client)?, Vec::new());
    let quoted = frame.get(ETHERNET_HEADER..frame.len().min(ETHERNET_HEADER + QUOTED))?;
    let written = match &packet.transport {
        Some(TransportSlice::Tcp(tcp)) if tcp.rst() => return None,
        Some(TransportSlice::Tcp(tcp)) => {
            let sequence = if tcp.ack() { tcp.acknowledgment_number() } else { 0 };
            let length = tcp.payload().len() as u32 + u32::from(tcp.syn()) + u32::from(tcp.fin());
            let reset = ip.tcp(tcp.destination_port(), tcp.source_port(), sequence, 0).rst();
            reset.ack(tcp.sequence_number().wrapping_add(length)).write(&mut reply, &[])
        }
        _ if fragment(packet).is_some_and(|(_, is_first)| !is_first) => return None,
        _ if client.is_ipv4() => ip.icmpv4_raw(3, 3, [0; 4]).write(&mut reply, quoted),
        _ => ip.icmpv6_raw(1, 4, [0; 4]).write(&mut reply, quoted),
    };
    written.ok().map(|()| reply)
}

/// The answer to a solicitation for a gateway (RFC 4861).
fn advertisement(frame: &[u8], packet: &SlicedPacket<'_>) -> Option<Vec<u8>> {
    const ROUTER_SOLICITED_OVERRIDE: [u8; 4] = [0xe0, 0, 0, 0];
    const TARGET_ADDRESS: [u8; 2] = [2, 1];
    let Some(TransportSlice::Icmpv6(solicitation)) = &packet.transport else { return None };
    let target: [u8; 16] = *solicitation.payload().first_chunk()?;
    let [pod, _] = ends(packet).filter(|[pod, _]| !pod.is_unspecified())?;
    let icmp = reply_to(frame, target.into(), pod)?.icmpv6_raw(136, 0, ROUTER_SOLICITED_OVERRIDE);
    let mut reply = Vec::new();
    icmp.write(&mut reply, &[&target[..], &TARGET_ADDRESS, &ROUTER.0].concat()).ok()?;
    Some(reply)
}

/// The id of a fragment's datagram, and whether the fragment is the first.
fn fragment(packet: &SlicedPacket<'_>) -> Option<(u32, bool)> {
    match packet.net.as_ref()? {
        NetSlice::Ipv4(ip) => {
            let header = ip.header();
            let is_first = header.fragments_offset().value() == 0;
            header.is_fragmenting_payload().then_some((header.identification().into(), is_first))
        }
        NetSlice::Ipv6(ip) => ip.extensions().clone().into_iter().find_map(|extension| {
            let Ipv6ExtensionSlice::Fragment(header) = extension else { return None };
            Some((header.identification(), header.fragment_offset().value() == 0))
        }),
        NetSlice::Arp(_) => None,
    }
}

/// The protocol and the destination port. `ports` has those of the latest first fragments.
fn port_of_fragment(
    packet: &SlicedPacket<'_>,
    ports: &mut HashMap<([IpAddr; 2], u32), (u8, u16)>,
) -> Option<(u8, u16)> {
    let (id, is_first) = fragment(packet)?;
    let datagram = (ends(packet)?, id);
    if is_first {
        if ports.len() >= DATAGRAMS {
            ports.clear();
        }
        let payload = packet.ip_payload()?;
        let port = u16::from_be_bytes(*payload.payload.get(2..)?.first_chunk()?);
        ports.insert(datagram, (payload.ip_number.0, port));
    }
    ports.get(&datagram).copied()
}
