//! The packets that a session sends.

use tenantflow_compile::flow::{Field, Term};
use tenantflow_model::address_bits;
use tenantflow_model::{Family, Protocol};

use crate::Tracking;
use crate::packet::slot;
use crate::verify::crowd::{CLIENT_PORT, PROTOCOL, SERVER_PORT, variable};
use crate::verify::diagram::Set;
use crate::verify::value::Value;

use super::Session;
use tenantflow_evaluate::Service;

/// The protocols whose packets have the same fields.
#[derive(Clone, Copy)]
pub(super) enum Kind {
    Ports(Protocol),
    Icmp,
    Other,
}

/// The packets of one kind between a local address and the crowd, in one direction.
pub(super) struct Volley {
    pub fields: Vec<Value>,
    pub packets: Set,
    /// Of those, the ones whose client and whose server is a local pod, and that each side allows.
    pub local: [Set; 2],
    pub allowed: [Set; 2],
    /// Those whose client has the node's address.
    pub from_node: Set,
    /// Those that look like SCTP from a tracker that ignores ports, and may be tracked under other
    /// addresses too.
    pub portless: Set,
    /// Where the receiver is in the standalone pipeline: whether anywhere, its port, and a pod's MAC.
    pub plugged: Set,
    pub port: Value,
    pub mac: Value,
}

impl Session<'_> {
    pub(super) fn address(&mut self, volley: &mut Volley, own: usize, sends: bool) {
        let (values, crowd, lane) =
            (&mut self.machine.values, &self.crowd, &self.terrain.lanes[own]);
        let mac = lane.mac.map_or(0, |it| Term::mac(Field::EthSrc, it).value);
        let ours = (
            [address_bits(lane.address), lane.port.unwrap_or(0).into(), mac]
                .map(|it| values.fixed(it)),
            lane.port.is_some().into(),
        );
        let theirs = (
            [crowd.address, if sends { crowd.port } else { crowd.entry }, crowd.mac],
            crowd.plugged,
        );
        let (([source, port, mac], plugged), (to, is_plugged)) =
            if sends { (ours, theirs) } else { (theirs, ours) };
        volley.fields[slot(Field::source(self.terrain.family))] = source;
        volley.fields[slot(Field::destination(self.terrain.family))] = to[0];
        if self.scope.standalone.is_some() {
            (volley.fields[slot(Field::InPort)], volley.fields[slot(Field::EthSrc)]) = (port, mac);
            (volley.packets, volley.plugged) =
                (values.diagrams.and(volley.packets, plugged), is_plugged);
            (volley.port, volley.mac) = (to[1], to[2]);
        }
    }

    /// A known connection may be one that the host forwarded. The standalone pipeline has no such.
    pub(super) fn mark(&mut self, volley: &mut Volley, tracking: &Tracking) {
        if *tracking != Tracking::New && self.scope.standalone.is_none() {
            let (values, bit) = (&mut self.machine.values, self.scope.layout.forwarded_mark());
            let (none, any) = (values.fixed(0), values.free(variable(Field::CtMark), 1));
            volley.fields[slot(Field::CtMark)] = values.write(none, any, bit, 1 << bit);
        }
    }

    pub(super) fn transport(&mut self, volley: &mut Volley, kind: Kind, tracking: &Tracking) {
        let reply = *tracking == Tracking::Reply;
        let (values, is_ipv6) = (&mut self.machine.values, self.terrain.family == Family::V6);
        let icmp = Service::icmp(self.terrain.family).protocol_number().into();
        let (protocol, width) = match kind {
            Kind::Ports(protocol) => (values.fixed(protocol.number().into()), 16),
            Kind::Icmp => (values.fixed(icmp), 8),
            Kind::Other => (values.free(PROTOCOL, 8), 0),
        };
        let ports = if reply { [SERVER_PORT, CLIENT_PORT] } else { [CLIENT_PORT, SERVER_PORT] }
            .map(|it| values.free(it, width));
        for (field, value) in
            [(Field::IpProto, protocol), (Field::TcpSrc, ports[0]), (Field::TcpDst, ports[1])]
        {
            volley.fields[slot(field)] = value;
        }
        let (field, excluded) = match kind {
            Kind::Ports(Protocol::Tcp) => {
                let flags = values.free(variable(Field::TcpFlags), Field::TcpFlags.bits());
                volley.fields[slot(Field::TcpFlags)] = flags;
                if *tracking == Tracking::New {
                    let opens = values.matching(flags, 0, Field::ACK | Field::RST);
                    volley.packets = values.diagrams.and(volley.packets, opens);
                }
                return;
            }
            Kind::Ports(Protocol::Sctp) => {
                volley.portless = values.equal_to(ports[usize::from(!reply)], 0);
                return;
            }
            // Neighbour discovery is outside policy.
            Kind::Icmp if is_ipv6 => (ports[0], Vec::from_iter(133..=137)),
            Kind::Other => (
                protocol,
                Protocol::ALL.map(|it| it.number().into()).into_iter().chain([icmp]).collect(),
            ),
            _ => return,
        };
        for number in excluded {
            let set = values.equal_to(field, number);
            volley.packets = values.diagrams.minus(volley.packets, set);
        }
    }
}
