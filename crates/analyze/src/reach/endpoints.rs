//! Endpoints are numbered addresses on one network, so that a rule's peers can be a set of bits.
//!
//! The evaluator is asked about every endpoint once for each distinct set of peers.

use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;

use fixedbitset::FixedBitSet;
use foldhash::HashMap;
use tenantflow_cluster::{Family, Mode, OneOf, Pod, PortMatch, Side};
use tenantflow_evaluate::{Evaluator, Peer, PeerKey, Rule, port_ranges};

use super::coarse::BroadPeers;
use super::{Decisions, SideRules, Term};
use crate::Services;
use crate::services::{Id, NONE, ServiceSets};

pub(crate) struct Endpoints<'a> {
    evaluator: &'a Evaluator<'a>,
    /// `None` for an endpoint that this cluster does not have.
    peers: Vec<Option<Peer<'a>>>,
    matching: HashMap<PeerKey<'a>, Rc<FixedBitSet>>,
    /// What the evaluator need not be asked again, and the coarse class of each endpoint.
    broad: (Arc<BroadPeers<'a>>, Vec<usize>),
    /// For a named port, each set of ports that it stands for, with the servers on which it does.
    named_ports: HashMap<&'a PortMatch, HashMap<Id, FixedBitSet>>,
}

impl<'a> Endpoints<'a> {
    pub fn new(
        evaluator: &'a Evaluator<'a>,
        network: &str,
        addresses: impl IntoIterator<Item = Option<IpAddr>>,
    ) -> Self {
        let peers = addresses.into_iter().map(|address| Some(evaluator.peer(network, address?)));
        let (matching, broad, named_ports) = Default::default();
        Self { evaluator, peers: peers.collect(), matching, broad, named_ports }
    }

    pub(super) fn with_broad_peers(self, peers: Arc<BroadPeers<'a>>, coarse: Vec<usize>) -> Self {
        Self { broad: (peers, coarse), ..self }
    }

    pub fn pod(&self, endpoint: usize) -> Option<&'a Pod> {
        self.peers[endpoint]?.pod()
    }

    pub fn all(&self) -> FixedBitSet {
        self.filter(|_| true)
    }

    /// The endpoints that this cluster has, and that pass a test.
    pub fn filter(&self, mut passes: impl FnMut(usize) -> bool) -> FixedBitSet {
        let mut set = FixedBitSet::with_capacity(self.peers.len());
        set.extend((0..set.len()).filter(|&index| self.peers[index].is_some() && passes(index)));
        set
    }

    /// The endpoints that are among the peers of a rule which governs `subject`.
    pub fn peers_of(&mut self, rule: &'a Rule<'a>, subject: &'a Pod) -> Rc<FixedBitSet> {
        let key = rule.peer_key(subject);
        if let Some(known) = self.matching.get(&key) {
            return known.clone();
        }
        let (broad, coarse) = &self.broad;
        let peers = match broad.get(&key) {
            Some(matching) => self.filter(|index| matching.contains(coarse[index])),
            None => self.ask(rule, subject),
        };
        self.matching.entry(key).or_insert(peers.into()).clone()
    }

    /// The same, from the evaluator.
    pub(super) fn ask(&self, rule: &'a Rule<'a>, subject: &'a Pod) -> FixedBitSet {
        let matches = |peer| self.evaluator.matches_peer(rule, subject, peer);
        self.filter(|index| self.peers[index].is_some_and(matches))
    }

    /// The enforced rules of one side of an endpoint. There are none unless a pod holds its address.
    pub fn rules(&mut self, endpoint: usize, side: Side, sets: &mut ServiceSets) -> SideRules<'a> {
        let Some(subject) = self.pod(endpoint) else { return SideRules::default() };
        let mut rules = Vec::from_iter(self.evaluator.rules(subject, side));
        rules.retain(|rule| match rule.mode() {
            Mode::Enforce => true,
            Mode::Audit => false,
        });
        // The first policy that isolates the pod leaves nothing for the others to deny.
        rules.dedup_by(|later, first| later.isolates() && first.isolates());

        let family = self.peers[endpoint].map(|own| Family::of(own.address()));
        let mut terms = Vec::new();
        for (index, rule) in rules.iter().enumerate() {
            let peers = self.peers_of(rule, subject);
            let (mut common, listed) = match &*rule.ports {
                OneOf::Any => (Services::all(), &[][..]),
                OneOf::Only(ports) => (Services::default(), &ports[..]),
            };
            for port in listed {
                match (port, side) {
                    // The server is the peer, and each may have its own number for the name.
                    (PortMatch::Named(..), Side::Egress) => {
                        for (&services, servers) in self.named_port(port, sets) {
                            terms.push(Term {
                                rule: index,
                                peers: Rc::new(&*peers & servers),
                                services,
                            });
                        }
                    }
                    (PortMatch::Named(..), Side::Ingress) | (PortMatch::Range(..), _) => {
                        common = &common | &resolve(port, subject);
                    }
                    (PortMatch::Icmp(messages), _) if Some(messages.family()) == family => {
                        common = &common | &Services::icmp(*messages);
                    }
                    (PortMatch::Icmp(_), _) => {}
                }
            }
            terms.push(Term { rule: index, peers, services: sets.id(common) });
        }
        terms.retain(|term| term.services != NONE && !term.peers.is_clear());
        // The terms of a named port come from a hash table, in no fixed order.
        terms.sort_by_key(|term| (term.rule, sets.get(term.services)));
        SideRules { rules, terms, is_hairpin: false }
    }

    fn named_port(
        &mut self,
        port: &'a PortMatch,
        sets: &mut ServiceSets,
    ) -> &HashMap<Id, FixedBitSet> {
        self.named_ports.entry(port).or_insert_with(|| {
            let mut servers = HashMap::default();
            let none = || FixedBitSet::with_capacity(self.peers.len());
            for (index, peer) in self.peers.iter().enumerate() {
                let Some(pod) = peer.and_then(Peer::pod) else { continue };
                servers.entry(sets.id(resolve(port, pod))).or_insert_with(none).insert(index);
            }
            servers
        })
    }

    /// What this side of each of the first `count` endpoints allows with every endpoint, exemptions aside.
    pub fn allowed(&mut self, side: Side, count: usize, sets: &mut ServiceSets) -> Vec<Arc<[Id]>> {
        let all = self.all();
        let mut rows = Vec::<Arc<[Id]>>::new();
        let mut previous = SideRules::default();
        for endpoint in 0..count {
            let rules = self.rules(endpoint, side, sets);
            let same = rows.last().filter(|_| rules.decide_like(&previous)).cloned();
            rows.push(
                same.unwrap_or_else(|| Decisions::new(&rules, &all, sets).allowed(sets).into()),
            );
            previous = rules;
        }
        rows
    }
}

/// The services that one entry of a rule stands for on this server.
fn resolve(port: &PortMatch, server: &Pod) -> Services {
    let ranges = port_ranges(port, Some(server));
    ranges.fold(Services::default(), |all, (protocol, range)| {
        &all | &Services::ports(protocol, range)
    })
}
