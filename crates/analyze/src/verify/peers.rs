//! A batch of peers is the far end of the packets that one checker sends.
//!
//! It is either some known addresses, each a member of the diagrams' leaves, or else all the ranges, whose
//! address bits are variables. Either way, every fact about the peers becomes a set of packets or a value.

use std::collections::BTreeMap;
use std::ops::Range;

use fixedbitset::FixedBitSet;
use foldhash::HashMap;
use tenantflow_cluster::{Cidr, Family, address_bits};
use tenantflow_compile::flow::{Field, Term};

use super::diagram::{Set, Variable};
use super::executor::Executor;
use super::scope::Scope;
use super::specification::{Endpoint, Specification};
use super::value::{Value, Values};
use crate::packet::slot;
use crate::services::Id;

/// Each field's first variable. Services come first, since policy is written in their intervals.
pub(super) const PROTOCOL: Variable = 0;
pub(super) const SERVER_PORT: Variable = 8;
pub(super) const CLIENT_PORT: Variable = 24;
const ADDRESS: Variable = 40;

pub(super) fn variable(field: Field) -> Variable {
    ADDRESS + 128 * (1 + slot(field) as Variable)
}

pub(super) struct PeerBatch<'s> {
    /// The index of its first endpoint in the specification.
    first: usize,
    pub endpoints: &'s [Endpoint<'s>],
    /// The addresses of each endpoint, if they are ranges.
    ranges: Option<Vec<Set>>,
}

/// The header fields of a batch's peers.
pub(super) struct PeerFields {
    pub address: Value,
    /// The port behind which a peer is, in the standalone pipeline.
    pub port: Value,
    /// The port by which it sends. The host may forward from any address that the uplink may.
    pub in_port: Value,
    /// A local pod's MAC, and otherwise any.
    pub mac: Value,
    /// The peers that are local pods.
    pub local: Set,
    /// The peers that are this node.
    pub node: Set,
    /// The peers that have a port.
    pub attached: Set,
}

impl<'s> PeerBatch<'s> {
    /// For ranges, this takes the known addresses out of the executor's universe.
    pub fn new(
        spec: &'s Specification,
        batch: Range<usize>,
        scope: &Scope,
        executor: &mut Executor,
    ) -> Self {
        let endpoints = &spec.endpoints[batch.clone()];
        let ranges = endpoints[0].range.is_some().then(|| {
            let values = &mut executor.values;
            let address = values.free(ADDRESS, spec.family.bits());
            let mut outside = |cidr, holes: &[Cidr]| {
                let mut matching = |cidr| {
                    let term = Term::prefix(Field::source(spec.family), cidr);
                    values.matching(address, term.value, term.mask)
                };
                let all = matching(cidr);
                let holes = Vec::from_iter(holes.iter().copied().map(matching));
                let holes = values.bdd.union(&holes);
                values.bdd.minus(all, holes)
            };
            let known = spec.endpoints[..batch.start].iter();
            let mut excluded = Vec::from_iter(known.map(|endpoint| Cidr::from(endpoint.address)));
            if scope.standalone.is_some() && spec.family == Family::V6 {
                excluded.extend("fe80::/10".parse::<Cidr>());
            }
            executor.universe = outside(Cidr::all(spec.family), &excluded);
            let ranges = endpoints.iter().flat_map(|endpoint| &endpoint.range);
            ranges.map(|(cidr, holes)| outside(*cidr, holes)).collect()
        });
        Self { first: batch.start, endpoints, ranges }
    }

    pub fn fields(&self, family: Family, scope: &Scope, values: &mut Values) -> PeerFields {
        let address = match self.ranges {
            Some(_) => values.free(ADDRESS, family.bits()),
            None => self.number(values, family.bits(), |peer| Some(address_bits(peer.address))),
        };
        let local = self.filter(values, |peer| peer.local.is_some());
        let node = self.filter(values, |peer| peer.is_node);
        let attached = self.filter(values, |peer| peer.port.is_some());
        let port = self.number(values, 16, |peer| peer.port.map(u128::from));
        let by_host = self.number(values, 16, |peer| match scope.standalone {
            Some([_, host]) if peer.local.is_none() => Some(host.into()),
            _ => peer.port.map(u128::from),
        });
        let forwarded = values.bdd.node(variable(Field::InPort), Set::NONE, Set::ALL);
        let in_port = values.choose(forwarded, by_host, port, 16);
        let macs = self.number(values, 48, |peer| Some(Term::mac(Field::EthSrc, peer.mac?).value));
        let any = values.free(variable(Field::EthSrc), 48);
        let mac = values.choose(local, macs, any, 48);
        PeerFields { address, port, in_port, mac, local, node, attached }
    }

    /// The packets whose peer passes a test.
    pub fn filter(&self, values: &mut Values, passes: impl Fn(&Endpoint) -> bool) -> Set {
        let mut peers = FixedBitSet::with_capacity(self.endpoints.len());
        peers.extend((0..peers.len()).filter(|&index| passes(&self.endpoints[index])));
        self.packets_of(values, &peers)
    }

    fn packets_of(&self, values: &mut Values, peers: &FixedBitSet) -> Set {
        match &self.ranges {
            _ if peers.is_full() => Set::ALL,
            Some(ranges) => {
                values.bdd.union(&Vec::from_iter(peers.ones().map(|peer| ranges[peer])))
            }
            None => values.bdd.leaf(peers.clone()),
        }
    }

    /// A number that depends on the peer. It has no bit set for a peer that lacks it.
    fn number(
        &self,
        values: &mut Values,
        width: u8,
        of: impl Fn(&Endpoint) -> Option<u128>,
    ) -> Value {
        let has =
            |peer: &Endpoint, place: u8| of(peer).is_some_and(|number| number >> place & 1 == 1);
        let bits = (0..width).map(|place| self.filter(values, |peer| has(peer, place)));
        let bits = Vec::from_iter(bits);
        values.join(&bits)
    }

    /// Sweeps the line of services. The result has each point at which the allowed peers change, with
    /// the peers that are allowed from there on. `allowed` takes an index in the specification.
    pub fn sweep(
        &self,
        spec: &Specification,
        values: &mut Values,
        allowed: impl Fn(usize) -> Id,
    ) -> Vec<(u32, Set)> {
        let none = || FixedBitSet::with_capacity(self.endpoints.len());
        let mut groups = HashMap::default();
        for index in 0..self.endpoints.len() {
            groups.entry(allowed(self.first + index)).or_insert_with(none).insert(index);
        }
        let mut changes = BTreeMap::from([(0, none())]);
        for (id, peers) in &groups {
            for &point in &spec.services.get(*id).0 {
                changes.entry(point).or_insert_with(none).symmetric_difference_with(peers);
            }
        }
        let mut current = none();
        let step = |(point, changing)| {
            current.symmetric_difference_with(&changing);
            (point, self.packets_of(values, &current))
        };
        changes.into_iter().map(step).collect()
    }
}

/// The packets that a sweep has among the `1 << width` server ports from the point `first`.
pub(super) fn by_port(values: &mut Values, sweep: &[(u32, Set)], first: u32, width: u32) -> Set {
    let at = sweep.partition_point(|&(point, _)| point <= first) - 1;
    if sweep.get(at + 1).is_none_or(|next| next.0 >= first + (1 << width)) {
        return sweep[at].1;
    }
    let [low, high] =
        [0, 1 << (width - 1)].map(|half| by_port(values, &sweep[at..], first + half, width - 1));
    values.bdd.node(SERVER_PORT + 16 - width, low, high)
}
