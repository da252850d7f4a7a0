//! Answers the packets that policy rejects, since no flow can make a TCP reset or an ICMP error.

use std::net::IpAddr;
use std::time::Duration;

use etherparse::{Ethernet2Header, IpNumber, PacketBuilder, TcpSlice};
use tenantflow_cluster::Family;
use tenantflow_compile::flow::{Action, Field, Match};
use tenantflow_ovs_backend::{Bridge, PacketIn};

use crate::packet::Packet;

/// How much of a packet an ICMP error quotes. The error then fits any link.
const QUOTED: usize = 512;
const RETRY: Duration = Duration::from_millis(100);

/// Answers what the flows of a layout with [`reject`](tenantflow_compile::Layout::reject) hand over, for as long as it is
/// polled. `deliver` gets the registers and metadata of the rejected packet, and gives the actions that take the answer to
/// its sender. Those must lead past policy, and undo any translation.
pub async fn answer_rejected(bridge: Bridge, deliver: impl Fn(&Match) -> Vec<Action>) {
    let mut packets = loop {
        match bridge.packets(Action::REJECT_CONTROLLER).await {
            Ok(packets) => break packets,
            Err(error) => tracing::debug!(%error, "cannot listen for rejected packets"),
        }
        tokio::time::sleep(RETRY).await;
    };
    loop {
        match packets.next().await {
            Ok(PacketIn { fields, frame, .. }) => {
                if let Some(answer) = refusal(&frame, Unreachable::Prohibited) {
                    packets.execute(Action::CONTROLLER_PORT, &deliver(&fields), &answer);
                }
            }
            Err(error) => tracing::debug!(%error, "cannot listen for rejected packets"),
        }
    }
}

/// The actions that send an answer out of the port, and the tunnel, that its packet came in by. They suit a pipeline that
/// changes no address or VLAN tag before policy.
pub fn to_in_port(rejected: &Match) -> Vec<Action> {
    let mut actions = vec![Action::set(Field::TunId, rejected.reported(Field::TunId))];
    for [near, far] in Family::ALL.map(Field::tunnel_ends) {
        let ends = [(near, rejected.reported(far)), (far, rejected.reported(near))];
        actions.extend(
            ends.into_iter()
                .filter(|&(_, end)| end != 0)
                .map(|(field, end)| Action::set(field, end)),
        );
    }
    actions.push(Action::Output(rejected.reported(Field::InPort) as u16));
    actions
}

/// What an ICMP "destination unreachable" gives as the reason.
#[doc(hidden)]
#[derive(Clone, Copy)]
pub enum Unreachable {
    Port,
    Prohibited,
}

/// The frame that refuses this one: a TCP reset (RFC 9293), or else an ICMP error. There is none for what RFC 1122 and
/// RFC 4443 forbid to answer, so that two nodes never answer each other, and one packet never draws many answers.
#[doc(hidden)]
pub fn refusal(frame: &[u8], reason: Unreachable) -> Option<Vec<u8>> {
    let packet = Packet::read(frame).filter(may_be_answered)?;
    let ethernet = PacketBuilder::ethernet2(packet.ethernet.destination, packet.ethernet.source);
    let ip = match (packet.destination, packet.source) {
        (IpAddr::V4(from), IpAddr::V4(to)) => ethernet.ipv4(from.octets(), to.octets(), 64),
        (IpAddr::V6(from), IpAddr::V6(to)) => ethernet.ipv6(from.octets(), to.octets(), 64),
        _ => return None,
    };
    let quoted = frame.get(Ethernet2Header::LEN..frame.len().min(Ethernet2Header::LEN + QUOTED))?;
    let [ipv4_code, ipv6_code] = match reason {
        Unreachable::Port => [3, 4],
        Unreachable::Prohibited => [13, 1],
    };
    let mut answer = Vec::new();
    let written = if packet.protocol == IpNumber::TCP {
        let tcp = TcpSlice::from_slice(packet.payload).ok().filter(|tcp| !tcp.rst())?;
        let sequence = if tcp.ack() { tcp.acknowledgment_number() } else { 0 };
        let length = tcp.payload().len() as u32 + u32::from(tcp.syn()) + u32::from(tcp.fin());
        let reset = ip.tcp(tcp.destination_port(), tcp.source_port(), sequence, 0).rst();
        reset.ack(tcp.sequence_number().wrapping_add(length)).write(&mut answer, &[])
    } else if packet.source.is_ipv4() {
        ip.icmpv4_raw(3, ipv4_code, [0; 4]).write(&mut answer, quoted)
    } else {
        ip.icmpv6_raw(1, ipv6_code, [0; 4]).write(&mut answer, quoted)
    };
    written.ok().map(|()| answer)
}

fn may_be_answered(packet: &Packet<'_>) -> bool {
    let is_one_host = |address: IpAddr| {
        !address.is_multicast()
            && !address.is_unspecified()
            && address != IpAddr::from([u8::MAX; 4])
    };
    let is_error = match (packet.protocol, packet.payload.first()) {
        (IpNumber::ICMP, Some(r#type)) => [3, 4, 5, 11, 12].contains(r#type),
        (IpNumber::IPV6_ICMP, Some(&r#type)) => r#type < 128 || r#type == 137,
        _ => false,
    };
    let is_group_mac = packet.ethernet.destination[0] & 1 == 1;
    let is_later_fragment = packet.fragment.is_some_and(|fragment| fragment.offset > 0);
    is_one_host(packet.source)
        && is_one_host(packet.destination)
        && !is_group_mac
        && !is_error
        && !is_later_fragment
}

#[cfg(test)]
mod tests {
    use super::*;

    fn udp(mac: u8, to: [u8; 4]) -> Vec<u8> {
        let mut frame = Vec::new();
        let ip = PacketBuilder::ethernet2([2; 6], [mac; 6]).ipv4([10, 0, 0, 1], to, 64);
        ip.udp(40_000, 53).write(&mut frame, b"query").unwrap();
        frame
    }

    #[test]
    fn only_what_one_host_sends_to_one_host_is_answered() {
        let refuse = |frame: &[u8]| refusal(frame, Unreachable::Prohibited);
        let error = refuse(&udp(4, [10, 0, 0, 2])).unwrap();
        assert_eq!(Packet::read(&error).unwrap().payload[..2], [3, 13]);
        let mut syn = Vec::new();
        let ip = PacketBuilder::ethernet2([2; 6], [4; 6]).ipv6([1; 16], [2; 16], 64);
        ip.tcp(40_000, 80, 7, 0).syn().write(&mut syn, &[]).unwrap();
        let reset = refuse(&syn).unwrap();
        let segment = TcpSlice::from_slice(Packet::read(&reset).unwrap().payload).unwrap();
        assert!(segment.rst() && segment.acknowledgment_number() == 8);

        let to_groups = [udp(4, [224, 0, 0, 1]), udp(4, [255; 4]), udp(0xff, [10, 0, 0, 255])];
        for frame in to_groups.into_iter().chain([error, reset]) {
            assert_eq!(refuse(&frame), None, "{frame:?}");
        }
    }
}
