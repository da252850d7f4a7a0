//! This module builds ARP and IPv6 neighbour discovery messages. It can also answer a request as a
//! host would.

use std::net::{IpAddr, Ipv6Addr};

use etherparse::{
    ArpHardwareId, ArpOperation, ArpPacket, EtherType, NetSlice, PacketBuilder, SlicedPacket,
    TransportSlice,
};
use tenantflow_cluster::Mac;

use super::{Endpoint, Frame};

impl Frame {
    /// A broadcast ARP request for `target`.
    pub fn arp_request(from: Endpoint, target: IpAddr) -> Self {
        let to = Endpoint { mac: Mac([0; 6]), address: target, port: 0 };
        Self::arp(ArpOperation::REQUEST, from, to).with_destination_mac(Mac([0xff; 6]))
    }

    /// An ARP reply.
    pub fn arp_reply(from: Endpoint, to: Endpoint) -> Self {
        Self::arp(ArpOperation::REPLY, from, to)
    }

    /// A neighbour solicitation to the multicast group of `target`. It says that the sender is at
    /// `link`.
    pub fn solicitation(from: Endpoint, target: IpAddr, link: Option<Mac>) -> Self {
        let [.., a, b, c] = ipv6(target);
        let group = Ipv6Addr::from([0xff, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0xff, a, b, c]);
        let to = Endpoint { mac: Mac([0x33, 0x33, 0xff, a, b, c]), address: group.into(), port: 0 };
        Self::icmp(from, to, [135, 0], [0; 4], &neighbor(target, 1, link))
    }

    /// A solicited neighbour advertisement. It says that `target` is at `link`.
    pub fn advertisement(from: Endpoint, to: Endpoint, target: IpAddr, link: Option<Mac>) -> Self {
        Self::icmp(from, to, [136, 0], [0x60, 0, 0, 0], &neighbor(target, 2, link))
    }

    /// A router advertisement that offers the sender as a default router.
    pub fn router_advertisement(from: Endpoint, to: Endpoint) -> Self {
        let [high, low] = 1800_u16.to_be_bytes();
        Self::icmp(from, to, [134, 0], [64, 0, high, low], &[0; 8])
    }

    /// What `host` answers, if this is an ARP request or a neighbour solicitation for its address.
    pub fn answer_as(&self, host: Endpoint) -> Option<Self> {
        let packet = SlicedPacket::from_ethernet(self.bytes()).ok()?;
        match (packet.net?, packet.transport) {
            (NetSlice::Arp(arp), _) if arp.operation() == ArpOperation::REQUEST => {
                let address = |bytes: &[u8]| bytes.first_chunk::<4>().copied().map(IpAddr::from);
                let mac = Mac(*arp.sender_hw_addr().first_chunk()?);
                let asker =
                    Endpoint { mac, address: address(arp.sender_protocol_addr())?, port: 0 };
                (address(arp.target_protocol_addr())? == host.address)
                    .then(|| Self::arp_reply(host, asker))
            }
            (_, Some(TransportSlice::Icmpv6(icmp))) if icmp.type_u8() == 135 => {
                let (target, asker) =
                    (IpAddr::from(*icmp.payload().first_chunk::<16>()?), self.endpoints()?.0);
                (target == host.address)
                    .then(|| Self::advertisement(host, asker, target, Some(host.mac)))
            }
            _ => None,
        }
    }

    fn arp(operation: ArpOperation, from: Endpoint, to: Endpoint) -> Self {
        let (IpAddr::V4(sender), IpAddr::V4(target)) = (from.address, to.address) else {
            panic!("ARP is for IPv4");
        };
        let (link, protocol) = (ArpHardwareId::ETHERNET, EtherType::IPV4);
        let (sender, target) = (sender.octets(), target.octets());
        let arp =
            ArpPacket::new(link, protocol, operation, &from.mac.0, &sender, &to.mac.0, &target);
        let arp = arp.expect("the addresses have equal lengths");
        Self::written(|bytes| PacketBuilder::ethernet2(from.mac.0, to.mac.0).arp(arp).write(bytes))
    }
}

/// A target, and a link-layer address in an option of this type.
fn neighbor(target: IpAddr, option: u8, link: Option<Mac>) -> Vec<u8> {
    let option = link.into_iter().flat_map(|mac| [option, 1].into_iter().chain(mac.0));
    ipv6(target).into_iter().chain(option).collect()
}

fn ipv6(address: IpAddr) -> [u8; 16] {
    match address {
        IpAddr::V6(address) => address.octets(),
        IpAddr::V4(address) => panic!("neighbour discovery is for IPv6, not {address}"),
    }
}
