//! Sends all packets between one local address and a crowd, and holds what comes of them against policy.

mod judge;
mod volley;

use std::collections::BTreeMap;
use std::ops::Range;

use tenantflow_compile::Passage;
use tenantflow_compile::flow::{Field, Register, Term};
use tenantflow_model::{Family, Protocol, Side};

use self::volley::{Kind, Volley};
use super::Fault;
use super::crowd::{Crowd, by_port, variable};
use super::diagram::Set;
use super::machine::Machine;
use super::scope::Scope;
use super::table::Table;
use super::terrain::Terrain;
use super::value::Value;
use super::zones::ZoneOwners;
use crate::packet::slot;
use crate::services::{ALL, PORTLESS};
use crate::{Packet, Tracking};

/// A packet on which flows and policy differ.
pub(super) struct Miss {
    pub fault: Fault,
    pub packet: Packet,
    pub tracking: Tracking,
    pub passage: Passage,
    /// The sides that the passage judges for it, with no exemption.
    pub judged: Vec<Side>,
}

pub(super) struct Session<'s> {
    terrain: &'s Terrain<'s, 's>,
    scope: &'s Scope,
    owners: &'s ZoneOwners,
    /// The connections under check that have been tracked in each zone, in either direction.
    zones: BTreeMap<Value, Set>,
    machine: Machine<'s>,
    crowd: Crowd,
    /// What all packets start from.
    blank: Vec<Value>,
}

impl<'s> Session<'s> {
    pub fn new(
        terrain: &'s Terrain,
        lanes: Range<usize>,
        scope: &'s Scope,
        owners: &'s ZoneOwners,
        tables: &'s BTreeMap<u8, Table>,
    ) -> Self {
        use Field::*;
        let mut machine = Machine::new(
            tables,
            if terrain.lanes[lanes.start].range.is_some() { 1 } else { lanes.len() },
        );
        let crowd = Crowd::new(terrain, lanes, scope.standalone, &mut machine);
        let mut blank = vec![machine.values.fixed(0); Packet::default().slots.len()];
        let hosts = [InPort, Metadata]
            .into_iter()
            .chain(Register::ALL.map(Reg))
            .filter(|_| scope.standalone.is_none());
        for field in
            [EthSrc, EthDst, IpTtl, PktMark, TunId, TunIpv4Src, TunIpv4Dst, TunIpv6Src, TunIpv6Dst]
                .into_iter()
                .chain(hosts)
        {
            blank[slot(field)] = machine.values.free(variable(field), field.bits());
        }
        let ethertype = Term::new(
            EthType,
            if terrain.family == Family::V4 { Field::IPV4 } else { Field::IPV6 },
        );
        scope
            .network(terrain.network)
            .flatten()
            .into_iter()
            .chain([ethertype])
            .for_each(|it| machine.set(&mut blank, it));
        Self { terrain, scope, owners, zones: BTreeMap::new(), machine, crowd, blank }
    }

    pub fn size(&self) -> usize {
        self.machine.values.diagrams.size()
    }

    /// Whether what it has found may depend on the numbers of rules, which its tables may have left out.
    pub fn has_read_rule(&self) -> bool {
        self.machine.values.has_read_rule.get()
    }

    /// Checks the connections in which the local lane `own` has this side.
    pub fn check(&mut self, own: usize, side: Side) -> Result<(), Box<Miss>> {
        let Self { terrain, crowd, machine: Machine { values, universe, .. }, .. } = self;
        let (lane, is_client) = (&terrain.lanes[own], side == Side::Egress);
        // Two local pods are checked from the client. Between two addresses of one, nothing is switched.
        let skipped = crowd.those(terrain, values, |it| {
            it.local.is_some()
                && (!is_client || it.local == lane.local && it.address != lane.address)
        });
        let packets = values.diagrams.minus(*universe, skipped);
        if packets == Set::NONE {
            return Ok(());
        }
        let ours = crowd.sweep(terrain, values, |it| {
            if it == own {
                terrain.hairpins[own][side as usize]
            } else {
                terrain.allowed[own][side as usize][it]
            }
        });
        let theirs = crowd.sweep(terrain, values, |it| {
            if it == own {
                terrain.hairpins[own][Side::Ingress as usize]
            } else {
                terrain.allowed.get(it).map_or(ALL, |it| it[1][own])
            }
        });
        let (sweeps, local) = if is_client {
            ([ours, theirs], [Set::ALL, crowd.local])
        } else {
            ([vec![(0, Set::ALL)], ours], [Set::NONE, Set::ALL])
        };
        let from_node = if is_client { lane.is_node.into() } else { crowd.node };

        for kind in Protocol::ALL.map(Kind::Ports).into_iter().chain([Kind::Icmp, Kind::Other]) {
            let (first, width) = if let Kind::Ports(protocol) = kind {
                ((protocol as u32) << 16, 16)
            } else {
                (PORTLESS, 0)
            };
            let allowed = sweeps
                .each_ref()
                .map(|sweep| by_port(&mut self.machine.values, sweep, first, width));
            self.zones.clear();
            for tracking in [Tracking::New, Tracking::Established, Tracking::Reply] {
                let reply = tracking == Tracking::Reply;
                let zero = self.machine.values.fixed(0);
                let mut volley = Volley {
                    fields: self.blank.clone(),
                    packets,
                    local,
                    allowed,
                    from_node,
                    portless: Set::NONE,
                    plugged: Set::ALL,
                    port: zero,
                    mac: zero,
                };
                self.address(&mut volley, own, is_client != reply);
                self.transport(&mut volley, kind, &tracking);
                self.mark(&mut volley, &tracking);
                for (passage, judges) in self.scope.passages() {
                    self.send(
                        &volley,
                        &tracking,
                        passage,
                        if reply { [judges[1], judges[0]] } else { judges },
                    )?;
                }
            }
        }
        Ok(())
    }
}
