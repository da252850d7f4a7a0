//! This module builds the set of packets that a checker sends.
//!
//! A field is a variable unless the connection fixes it, so the set has every packet that the proof covers.
//! What the proof leaves out, such as neighbour discovery, is taken out here.

use tenantflow_cluster::{Family, Icmp, Protocol, Side, address_bits};
use tenantflow_compile::flow::{Field, Term};

use super::Checker;
use crate::Tracking;
use crate::packet::slot;
use crate::verify::diagram::Set;
use crate::verify::executor::Executor;
use crate::verify::peers::{CLIENT_PORT, PROTOCOL, SERVER_PORT, variable};
use crate::verify::value::Value;

/// The protocols whose packets have the same fields.
#[derive(Clone, Copy)]
pub(super) enum Transport {
    Ports(Protocol),
    Icmp,
    Other,
}

/// The packets of one transport between a local address and a batch of peers, in one direction.
pub(super) struct SentPackets {
    pub fields: Vec<Value>,
    pub packets: Set,
    /// Those whose client is a local pod, and those whose server is.
    pub local: [Set; 2],
    /// Those that the egress side allows, and those that the ingress side does.
    pub allowed: [Set; 2],
    /// Those whose client has the node's address.
    pub from_node: Set,
    /// Those that look like SCTP from a tracker that ignores ports, and may be tracked under other
    /// addresses too.
    pub portless: Set,
    /// Where the receiver is in the standalone pipeline: whether anywhere, its port, and a pod's MAC.
    pub attached: Set,
    pub port: Value,
    pub mac: Value,
}

impl Checker<'_> {
    /// The packets of the connections in which the local endpoint `own` has this side, with their addresses set.
    pub(super) fn addressed(
        &mut self,
        own: usize,
        side: Side,
        tracking: &Tracking,
        mut packets: Set,
        allowed: [Set; 2],
    ) -> SentPackets {
        let Self { spec, peers, executor: Executor { values, .. }, .. } = self;
        let own = &spec.endpoints[own];
        let (local, from_node) = match side {
            Side::Egress => ([Set::ALL, peers.local], own.is_node.into()),
            Side::Ingress => ([Set::NONE, Set::ALL], peers.node),
        };
        // An endpoint without a port is not attached, and then its port and MAC are never read.
        let own_port = values.fixed(own.port.map_or(0, u128::from));
        let own_mac = values.fixed(own.mac.map_or(0, |mac| Term::mac(Field::EthSrc, mac).value));
        let ours =
            (values.fixed(address_bits(own.address)), own_port, own_mac, own.port.is_some().into());
        let theirs = |port| (peers.address, port, peers.mac, peers.attached);
        let sends = (side == Side::Egress) != (*tracking == Tracking::Reply);
        let (source, in_port, source_mac, can_send) =
            if sends { ours } else { theirs(peers.in_port) };
        let (destination, port, mac, mut attached) = if sends { theirs(peers.port) } else { ours };

        let mut fields = self.blank.clone();
        fields[slot(Field::source(spec.family))] = source;
        fields[slot(Field::destination(spec.family))] = destination;
        if self.scope.standalone.is_some() {
            fields[slot(Field::InPort)] = in_port;
            fields[slot(Field::EthSrc)] = source_mac;
            packets = values.bdd.and(packets, can_send);
        } else {
            attached = Set::ALL;
        }
        let portless = Set::NONE;
        SentPackets { fields, packets, local, allowed, from_node, portless, attached, port, mac }
    }

    /// A known connection may be one that the host forwarded. The standalone pipeline has no such.
    pub(super) fn set_mark(&mut self, sent: &mut SentPackets, tracking: &Tracking) {
        if *tracking != Tracking::New && self.scope.standalone.is_none() {
            let values = &mut self.executor.values;
            let bit = self.scope.layout.forwarded_mark();
            let none = values.fixed(0);
            let any = values.free(variable(Field::CtMark), 1);
            sent.fields[slot(Field::CtMark)] = values.write(none, any, bit, 1 << bit);
        }
    }

    pub(super) fn set_transport(
        &mut self,
        sent: &mut SentPackets,
        transport: Transport,
        tracking: &Tracking,
    ) {
        let reply = *tracking == Tracking::Reply;
        let values = &mut self.executor.values;
        let icmp = Icmp::protocol_number(self.spec.family).into();
        let (protocol, width) = match transport {
            Transport::Ports(protocol) => (values.fixed(protocol.number().into()), 16),
            Transport::Icmp => (values.fixed(icmp), 8),
            Transport::Other => (values.free(PROTOCOL, 8), 0),
        };
        let variables = match transport {
            // The type and the code of the request are where the server's port would be.
            Transport::Icmp => [SERVER_PORT, SERVER_PORT + 8],
            Transport::Ports(_) | Transport::Other if reply => [SERVER_PORT, CLIENT_PORT],
            Transport::Ports(_) | Transport::Other => [CLIENT_PORT, SERVER_PORT],
        };
        let mut ports = variables.map(|first| values.free(first, width));
        if let Transport::Icmp = transport {
            let exchanges = Icmp::exchanges(self.spec.family).iter().copied();
            let opening = match reply {
                true => Vec::from_iter(
                    exchanges.clone().map(|(request, _)| values.equal_to(ports[0], request.into())),
                ),
                false => vec![values.matching(
                    ports[0],
                    (*Icmp::request_types(self.spec.family).start()).into(),
                    0x80,
                )],
            };
            let opening = values.bdd.union(&opening);
            sent.packets = values.bdd.and(sent.packets, opening);
            if reply {
                ports[0] = values.replace(ports[0], exchanges);
            }
        }
        sent.fields[slot(Field::IpProto)] = protocol;
        sent.fields[slot(Field::TcpSrc)] = ports[0];
        sent.fields[slot(Field::TcpDst)] = ports[1];
        let (field, excluded) = match transport {
            Transport::Ports(Protocol::Tcp) => {
                let flags = values.free(variable(Field::TcpFlags), Field::TcpFlags.bits());
                sent.fields[slot(Field::TcpFlags)] = flags;
                if *tracking == Tracking::New {
                    let opens = values.matching(flags, 0, Field::ACK | Field::RST);
                    sent.packets = values.bdd.and(sent.packets, opens);
                }
                return;
            }
            Transport::Ports(Protocol::Sctp) => {
                sent.portless = values.equal_to(ports[usize::from(!reply)], 0);
                return;
            }
            // Neighbour discovery is outside policy.
            Transport::Icmp if self.spec.family == Family::V6 => {
                (ports[0], Vec::from_iter(133..=137))
            }
            Transport::Ports(Protocol::Udp) | Transport::Icmp => return,
            Transport::Other => {
                let with_ports = Protocol::ALL.map(|known| known.number().into());
                (protocol, [&with_ports[..], &[icmp]].concat())
            }
        };
        for number in excluded {
            let set = values.equal_to(field, number);
            sent.packets = values.bdd.minus(sent.packets, set);
        }
    }
}
