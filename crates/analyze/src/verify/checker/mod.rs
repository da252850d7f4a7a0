//! A checker sends all the packets between a local address and a batch of peers through the flows.
//!
//! It does so for each protocol, for a connection's first packet, later ones and replies, and at each entry
//! point. `packets.rs` builds those packets, and `judge.rs` compares what becomes of them with policy.

mod judge;
mod packets;

use std::collections::BTreeMap;
use std::ops::Range;

use tenantflow_cluster::{Family, Icmp, Protocol, Service, Side};
use tenantflow_compile::flow::{Field, Register, Term};

use self::packets::Transport;
use super::diagram::Set;
use super::difference::Counterexample;
use super::executor::Executor;
use super::peers::{PeerBatch, PeerFields, by_port, variable};
use super::scope::Scope;
use super::specification::Specification;
use super::table::Table;
use super::value::Value;
use super::zones::ZoneOwners;
use crate::packet::slot;
use crate::services::{ALL, PORTLESS, point};
use crate::{Packet, Tracking};

pub(super) struct Checker<'s> {
    spec: &'s Specification<'s>,
    scope: &'s Scope,
    owners: &'s ZoneOwners,
    /// The connections under check that have been tracked in each zone, in either direction.
    zones: BTreeMap<Value, Set>,
    executor: Executor<'s>,
    batch: PeerBatch<'s>,
    peers: PeerFields,
    /// What all packets start from.
    blank: Vec<Value>,
}

impl<'s> Checker<'s> {
    pub fn new(
        spec: &'s Specification,
        batch: Range<usize>,
        scope: &'s Scope,
        owners: &'s ZoneOwners,
        tables: &'s BTreeMap<u8, Table>,
    ) -> Self {
        use Field::*;
        let known = if spec.endpoints[batch.start].range.is_some() { 1 } else { batch.len() };
        let mut executor = Executor::new(tables, known);
        let batch = PeerBatch::new(spec, batch, scope, &mut executor);
        let peers = batch.fields(spec.family, scope, &mut executor.values);

        // A sender may choose these fields, and a host pipeline also the port and the registers.
        let mut free = vec![EthSrc, EthDst, IpTtl, PktMark];
        free.extend([TunId, TunIpv4Src, TunIpv4Dst, TunIpv6Src, TunIpv6Dst]);
        if scope.standalone.is_none() {
            free.extend([InPort, Metadata].into_iter().chain(Register::ALL.map(Reg)));
        }
        let mut blank = vec![executor.values.fixed(0); Packet::default().slots.len()];
        for field in free {
            blank[slot(field)] = executor.values.free(variable(field), field.bits());
        }
        let ethertype = if spec.family == Family::V4 { Field::IPV4 } else { Field::IPV6 };
        for term in
            scope.network(spec.network).flatten().into_iter().chain([Term::new(EthType, ethertype)])
        {
            executor.set(&mut blank, term);
        }
        Self { spec, scope, owners, zones: BTreeMap::new(), executor, batch, peers, blank }
    }

    pub fn size(&self) -> usize {
        self.executor.values.bdd.size()
    }

    /// Whether what it has found may depend on the numbers of rules, which its tables may have left out.
    pub fn has_read_rule(&self) -> bool {
        self.executor.values.has_read_rule.get()
    }

    /// Checks the connections in which the local endpoint `own` has this side.
    pub fn check(&mut self, own: usize, side: Side) -> Result<(), Box<Counterexample>> {
        let Self { spec, batch, executor: Executor { values, universe, .. }, .. } = self;
        let endpoint = &spec.endpoints[own];
        // Two local pods are checked from the client. Between two addresses of one, nothing is switched.
        let skipped = batch.filter(values, |peer| {
            let is_sibling = peer.local == endpoint.local && peer.address != endpoint.address;
            peer.local.is_some() && (side == Side::Ingress || is_sibling)
        });
        let packets = values.bdd.minus(*universe, skipped);
        if packets == Set::NONE {
            return Ok(());
        }
        // What one side of `subject` allows with `peer`. Only local pods' sides are judged on this node.
        let allowed = |subject: usize, side: Side, peer: usize| match spec.allowed.get(subject) {
            None => ALL,
            Some(_) if subject == peer => spec.hairpins[subject][side as usize],
            Some(sides) => sides[side as usize][peer],
        };
        let ours = batch.sweep(spec, values, |peer| allowed(own, side, peer));
        let sweeps = match side {
            Side::Egress => {
                [ours, batch.sweep(spec, values, |peer| allowed(peer, Side::Ingress, own))]
            }
            Side::Ingress => [vec![(0, Set::ALL)], ours],
        };

        for transport in Protocol::ALL
            .map(Transport::Ports)
            .into_iter()
            .chain([Transport::Icmp, Transport::Other])
        {
            let (first, width) = match transport {
                Transport::Ports(protocol) => (point(Service::Port(protocol, 0)), 16),
                Transport::Icmp => (point(Service::Icmp(Icmp::from_bits(self.spec.family, 0))), 16),
                Transport::Other => (PORTLESS, 0),
            };
            let values = &mut self.executor.values;
            let allowed = sweeps.each_ref().map(|sweep| by_port(values, sweep, first, width));
            self.zones.clear();
            for tracking in [Tracking::New, Tracking::Established, Tracking::Reply] {
                let mut sent = self.addressed(own, side, &tracking, packets, allowed);
                self.set_transport(&mut sent, transport, &tracking);
                self.set_mark(&mut sent, &tracking);
                for (entry_point, mut judges) in self.scope.entry_points() {
                    // A reply's sender is the connection's server.
                    if tracking == Tracking::Reply {
                        judges.reverse();
                    }
                    self.send(&sent, &tracking, entry_point, judges)?;
                }
            }
        }
        Ok(())
    }
}
