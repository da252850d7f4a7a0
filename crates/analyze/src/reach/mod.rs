//! What policy does with whole sets of connections. The evaluator supplies each pod's rules, and says
//! which peers they match.

mod census;
mod fan;
mod named;
mod regions;

use std::net::IpAddr;
use std::rc::Rc;

use fixedbitset::FixedBitSet;
use foldhash::HashMap;
use tenantflow_evaluate::{Evaluator, Peer, PeerKey, Rung};
use tenantflow_model::{OneOf, Pod, PortMatch, Protocol, Side};

pub use census::End;
pub(crate) use census::{Class, Plane, planes};
pub(crate) use fan::Fan;
pub(crate) use named::Named;
pub(crate) use regions::Regions;

use crate::Services;
use crate::services::{self, Catalog, Id};

/// A rule's peers and services. A named port makes several of one rule.
#[derive(Clone)]
pub(crate) struct Term {
    pub rung: usize,
    pub peers: Rc<FixedBitSet>,
    pub services: Id,
}

/// The rules of one side of a pod.
#[derive(Default)]
pub(crate) struct Ladder<'a> {
    pub rungs: Vec<Rung<'a>>,
    pub terms: Vec<Term>,
}

impl Ladder<'_> {
    /// Whether it decides as another does, whatever their rules are called.
    pub fn is_like(&self, other: &Self) -> bool {
        let essence = |ladder: &Self, it: &Term| {
            let rung = &ladder.rungs[it.rung];
            (Rc::as_ptr(&it.peers), it.services, rung.action, rung.origin.tier)
        };
        self.terms
            .iter()
            .map(|it| essence(self, it))
            .eq(other.terms.iter().map(|it| essence(other, it)))
    }
}

type PortName = (Option<Protocol>, String);

/// Some addresses on one network, each called a lane, and the rules that they match.
pub(crate) struct Lanes<'e, 'a> {
    evaluator: &'e Evaluator<'a>,
    /// `None` for one that this cluster does not have.
    peers: Vec<Option<Peer<'a>>>,
    matching: HashMap<PeerKey<'a>, Rc<FixedBitSet>>,
    /// For a port's name, the lanes on which it has each meaning.
    meanings: HashMap<PortName, HashMap<Id, FixedBitSet>>,
}

impl<'e, 'a> Lanes<'e, 'a> {
    pub fn new(
        evaluator: &'e Evaluator<'a>,
        network: &str,
        addresses: impl Iterator<Item = Option<IpAddr>>,
    ) -> Self {
        let peers = addresses.map(|it| Some(evaluator.peer(network, it?))).collect();
        Self { evaluator, peers, matching: HashMap::default(), meanings: HashMap::default() }
    }

    pub fn pod(&self, lane: usize) -> Option<&'a Pod> {
        self.peers[lane]?.pod()
    }

    pub fn all(&self) -> FixedBitSet {
        self.those(|_| true)
    }

    pub fn those(&self, mut passes: impl FnMut(usize) -> bool) -> FixedBitSet {
        let mut set = FixedBitSet::with_capacity(self.peers.len());
        set.extend(
            (0..self.peers.len()).filter(|&lane| self.peers[lane].is_some() && passes(lane)),
        );
        set
    }

    /// The lanes that are among a rule's peers.
    pub fn peers(&mut self, rung: &Rung<'a>) -> Rc<FixedBitSet> {
        let key = rung.peer_key();
        if let Some(known) = self.matching.get(&key) {
            return known.clone();
        }
        let peers = self
            .those(|lane| self.peers[lane].is_some_and(|peer| self.evaluator.is_peer(rung, peer)));
        self.matching.entry(key).or_insert(peers.into()).clone()
    }

    /// That of a lane. It is empty unless a pod holds the address.
    pub fn ladder(&mut self, lane: usize, side: Side, catalog: &mut Catalog) -> Ladder<'a> {
        let Some(subject) = self.pod(lane) else { return Ladder::default() };
        let (rungs, mut terms) = (self.evaluator.ladder(subject, side), Vec::new());
        for (index, rung) in rungs.iter().enumerate() {
            let peers = self.peers(rung);
            let mut fixed =
                if rung.ports == OneOf::Any { Services::all() } else { Services::default() };
            for port in rung.ports.listed() {
                match port {
                    PortMatch::Range(protocol, range) => {
                        fixed = &fixed | &Services::ports(*protocol, *range)
                    }
                    PortMatch::Named(only, name) if side == Side::Ingress => {
                        fixed = &fixed | &resolve(subject, *only, name)
                    }
                    PortMatch::Named(only, name) => {
                        let meanings = self.meanings((*only, name.clone()), catalog).iter();
                        terms.extend(meanings.map(|(&services, servers)| Term {
                            rung: index,
                            peers: Rc::new(&*peers & servers),
                            services,
                        }));
                    }
                    _ => {}
                }
            }
            terms.push(Term { rung: index, peers, services: catalog.id(fixed) });
        }
        terms.retain(|it| it.services != services::NONE && !it.peers.is_clear());
        // A hash table gave the meanings.
        terms.sort_by(|a, b| {
            (a.rung, catalog.get(a.services)).cmp(&(b.rung, catalog.get(b.services)))
        });
        Ladder { rungs, terms }
    }

    fn meanings(&mut self, name: PortName, catalog: &mut Catalog) -> &HashMap<Id, FixedBitSet> {
        self.meanings.entry(name).or_insert_with_key(|(only, name)| {
            let mut meanings = HashMap::default();
            for (lane, peer) in self.peers.iter().enumerate() {
                let Some(pod) = peer.and_then(|it| it.pod()) else { continue };
                let servers = meanings.entry(catalog.id(resolve(pod, *only, name)));
                servers
                    .or_insert_with(|| FixedBitSet::with_capacity(self.peers.len()))
                    .insert(lane);
            }
            meanings
        })
    }

    /// What this side of each of the first `count` lanes allows with each lane. Exemptions are not in it.
    pub fn allowed(
        &mut self,
        side: Side,
        count: usize,
        catalog: &mut Catalog,
        mut each: impl FnMut(usize, &Ladder<'a>),
    ) -> Vec<Rc<[Id]>> {
        let (all, mut rows, mut last) = (self.all(), Vec::<Rc<[Id]>>::new(), Ladder::default());
        for lane in 0..count {
            let ladder = self.ladder(lane, side, catalog);
            each(lane, &ladder);
            let same = rows.last().filter(|_| ladder.is_like(&last)).cloned();
            rows.push(
                same.unwrap_or_else(|| Fan::new(&ladder, &all, catalog).allowed(catalog).into()),
            );
            last = ladder;
        }
        rows
    }
}

/// The ports of this name on a pod.
pub(crate) fn resolve(pod: &Pod, only: Option<Protocol>, name: &str) -> Services {
    let ports = pod
        .ports
        .iter()
        .filter(|it| it.name == name && only.is_none_or(|only| only == it.protocol));
    ports.fold(Services::default(), |all, it| &all | &Services::ports(it.protocol, it.port.into()))
}
