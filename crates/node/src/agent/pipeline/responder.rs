//! Does for a few packets what no flow can.
//!
//! It refuses connections to a Service without endpoints, answers a pod's neighbour solicitations, and gives a
//! datagram's fragments their port. A reply leaves only by the port that its packet came in by.

use std::collections::HashMap;
use std::net::IpAddr;

use etherparse::{Icmpv6Slice, PacketBuilder};
use tenantflow::backend::{Bridge, PacketIn};
use tenantflow::compile::flow::Field;

use super::punt::{self, Punt, RESPONDER};
use crate::net::ROUTER;
use crate::retry::{RETRY, until_ok};
use tenantflow::kube::packet::Packet;
use tenantflow::kube::{Unreachable, refusal};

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
            Some(Punt::Reject) => refusal(&frame, Unreachable::Port),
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

/// The answer to a solicitation for a gateway (RFC 4861).
fn advertisement(packet: &Packet<'_>) -> Option<Vec<u8>> {
    const ROUTER_SOLICITED_OVERRIDE: [u8; 4] = [0xe0, 0, 0, 0];
    const TARGET_ADDRESS: [u8; 2] = [2, 1];
    let IpAddr::V6(asker) = packet.source else { return None };
    if packet.fragment.is_some() || asker.is_unspecified() {
        return None;
    }
    let target: [u8; 16] =
        *Icmpv6Slice::from_slice(packet.payload).ok()?.payload().first_chunk()?;
    let ethernet = PacketBuilder::ethernet2(ROUTER.0, packet.ethernet.source);
    // Neighbour discovery takes no other hop limit.
    let icmp =
        ethernet.ipv6(target, asker.octets(), 255).icmpv6_raw(136, 0, ROUTER_SOLICITED_OVERRIDE);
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
