//! Sets of connections, as products of sets that no pod's coming or going changes the terms of.

use std::collections::BTreeMap;
use std::sync::Arc;

use tenantflow_model::{Cidr, DEFAULT_NETWORK, OneOf, PortMatch, PortRange, Protocol, Side};

use super::describe::describe;
use super::tenancy::{DivisionId, Membership};
use super::world::{UnionId, World};
use crate::rules::rule::{Peer, Policy, Rule};
use crate::rules::select::{Condition, Conditions, Key};
use crate::rules::symbol::Symbol;
use crate::rules::tenant::{Comparison, Lacking};
use crate::util::prefix::{intersect, outermost, subtract};

/// Up to so many sets, in words of up to so many bytes, are repeated for each named port.
const MOST_REPEATED: (usize, usize) = (4, 512);

/// The pods or addresses that meet all of some terms. The default is anyone.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Set {
    /// Only pods. If nothing else is asked of them, unknown pods too.
    pub pods: Option<Conditions>,
    pub tenants: Vec<(DivisionId, Membership)>,
    /// Only what is in each of these.
    pub unions: Vec<UnionId>,
    /// Only pods that a policy of their namespace isolates on this side.
    pub isolated: Option<Side>,
    /// Only the addresses of some nodes or names.
    pub listed: Vec<Condition>,
    /// Whether a name's expired addresses count.
    pub with_expired: bool,
    pub prefixes: Option<Arc<[Cidr]>>,
}

impl Set {
    pub fn pods(conditions: Conditions) -> Self {
        Self { pods: Some(conditions), ..Self::default() }
    }

    pub fn tenants(tenants: Vec<(DivisionId, Membership)>) -> Self {
        Self { tenants, ..Self::pods(Conditions::every_pod()) }
    }

    pub fn has_domains(&self) -> bool {
        self.listed.iter().any(|it| matches!(it, Condition::Domains(..)))
    }

    /// What is in both, or `None` if no pod that may come to today's namespaces would be.
    fn and(&self, other: &Self, world: &World) -> Option<Self> {
        let pods = match (&self.pods, &other.pods) {
            (Some(one), Some(other)) => Some(one.iter().chain(other.iter()).cloned().collect()),
            (one, other) => one.clone().or_else(|| other.clone()),
        };
        let prefixes = match (&self.prefixes, &other.prefixes) {
            (Some(one), Some(other)) => Some(intersect(one, other).into()),
            (one, other) => one.clone().or_else(|| other.clone()),
        };
        let mut both = Self {
            pods,
            tenants: union(&self.tenants, &other.tenants),
            unions: union(&self.unions, &other.unions),
            isolated: self.isolated.or(other.isolated),
            listed: union(&self.listed, &other.listed),
            with_expired: false,
            prefixes,
        };
        if both.prefixes.as_ref().is_some_and(|it| it.is_empty()) || !world.may_have(&both) {
            return None;
        }
        // All else about that namespace holds, and without it more rules share the set.
        if let Some(pods) = both.pods.as_mut().filter(|it| it.is_confined()) {
            let kept = pods.iter().enumerate().filter(|(at, it)| *at == 0 || !it.is_of_namespace());
            *pods = kept.map(|it| it.1.clone()).collect();
            both.tenants.clear();
        }
        Some(both)
    }
}

/// Few and short sets that together have what these do.
fn abridged(sets: &[Set], world: &mut World) -> Vec<Set> {
    // Anyone is no list of addresses, and the ACLs for a name's addresses are not like others.
    let stays = |set: &Set| *set == Set::default() || set.has_domains();
    let (mut kept, plain): (Vec<_>, Vec<_>) = sets.iter().cloned().partition(stays);
    let words =
        BTreeMap::from_iter(plain.iter().map(|set| (describe(set, DEFAULT_NETWORK, world), set)));
    if plain.len() <= MOST_REPEATED.0 && words.keys().all(|text| text.len() <= MOST_REPEATED.1) {
        return sets.to_vec();
    }
    kept.push(Set { unions: vec![world.unite(words)], ..Set::default() });
    kept
}

fn union<T: Ord + Clone>(one: &[T], other: &[T]) -> Vec<T> {
    let mut all = [one, other].concat();
    all.sort();
    all.dedup();
    all
}

/// The connections between some subjects and some peers.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Region {
    pub subjects: Set,
    /// Any of these.
    pub peers: Vec<Set>,
    pub services: OneOf<(Protocol, PortRange)>,
    /// The divisions in which both ends must, or must not, be one tenant's. For the latter, the
    /// sets leave out the pods that are neither Same nor NotSame.
    pub relations: Vec<(DivisionId, bool)>,
}

impl Region {
    /// All connections of these subjects.
    pub fn of(subjects: Set) -> Self {
        Self { subjects, peers: vec![Set::default()], services: OneOf::Any, relations: Vec::new() }
    }

    /// Regions that together are what a rule matches.
    pub fn of_rule(policy: &Policy, rule: &Rule, world: &mut World) -> Vec<Self> {
        let mut regions = Vec::new();
        for ends in Self::of_peers(&policy.subject_of(rule), &rule.peers, world) {
            let numbered = rule.services.listed().iter().filter_map(|service| match *service {
                PortMatch::Range(protocol, ports) => Some((protocol, ports)),
                _ => None,
            });
            match (&rule.services, union(&Vec::from_iter(numbered), &[])) {
                (OneOf::Any, _) => regions.push(ends.clone()),
                (_, numbered) if numbered.is_empty() => {}
                (_, numbered) => {
                    regions.push(Self { services: OneOf::Only(numbered), ..ends.clone() })
                }
            }
            let mut short = None;
            for service in rule.services.listed() {
                if let PortMatch::Named(protocol, name) = service {
                    let ends = short.get_or_insert_with(|| ends.abridged(world));
                    regions.extend(ends.with_named_port(rule.side, *protocol, name, world));
                }
            }
        }
        regions
    }

    fn of_peers(subject: &Conditions, peers: &OneOf<Peer>, world: &mut World) -> Vec<Self> {
        let whole = Self::of(Set::pods(subject.clone()));
        let OneOf::Only(peers) = peers else { return vec![whole] };
        let (mut regions, mut sets, mut prefixes) = (Vec::new(), Vec::new(), Vec::new());
        for peer in peers {
            match peer {
                Peer::Pods(pods) => sets.push(Set::pods(pods.clone())),
                Peer::Listed(list) => {
                    sets.push(Set { listed: vec![list.clone()], ..Set::default() })
                }
                Peer::Block(it) => prefixes.extend(subtract([it.cidr], it.except.iter().copied())),
                Peer::Tenant { comparison, same, pods } => {
                    let subjects = match comparison.lacking {
                        Lacking::NoTenant => having_tenant(subject, comparison),
                        _ => subject.clone(),
                    };
                    regions.push(Self {
                        peers: vec![Set::pods(having_tenant(pods, comparison))],
                        relations: vec![(world.divide(comparison), *same)],
                        ..Self::of(Set::pods(subjects))
                    });
                }
            }
        }
        if !prefixes.is_empty() {
            sets.push(Set { prefixes: Some(outermost(prefixes).into()), ..Set::default() });
        }
        regions.extend((!sets.is_empty()).then_some(Self { peers: sets, ..whole }));
        regions
    }

    /// The same connections, in a form that is cheap to repeat for each named port.
    fn abridged(&self, world: &mut World) -> Self {
        let subjects = abridged(std::slice::from_ref(&self.subjects), world).remove(0);
        Self { subjects, peers: abridged(&self.peers, world), ..self.clone() }
    }

    /// A region for each thing that the name means on the pods that can be the server.
    fn with_named_port(
        &self,
        side: Side,
        protocol: Option<Protocol>,
        name: &str,
        world: &mut World,
    ) -> Vec<Self> {
        let key = Key::Port(world.symbols.intern(name));
        let servers = match side {
            Side::Ingress => std::slice::from_ref(&self.subjects),
            Side::Egress => &self.peers,
        };
        let values = Vec::from_iter(servers.iter().flat_map(|it| world.values(it, &key)));
        let resolve = |value: Symbol| {
            let ports = Key::ports(&value).filter(|it| protocol.is_none_or(|only| only == it.0));
            let ports = Vec::from_iter(ports.map(|(protocol, port)| (protocol, port.into())));
            let servers = Set::pods([Condition::Equals(key.clone(), value)].into_iter().collect());
            let mut having = Self { services: OneOf::Only(ports), ..Self::of(Set::default()) };
            match side {
                Side::Ingress => having.subjects = servers,
                Side::Egress => having.peers = vec![servers],
            }
            self.and(&having, world)
        };
        union(&values, &[]).into_iter().filter_map(resolve).collect()
    }

    /// The connections that are in both, unless there can be none.
    pub fn and(&self, other: &Self, world: &World) -> Option<Self> {
        let services = match (&self.services, &other.services) {
            (OneOf::Any, services) | (services, OneOf::Any) => services.clone(),
            (OneOf::Only(one), OneOf::Only(other)) => {
                let pairs = one.iter().flat_map(|a| other.iter().map(move |b| (a, b)));
                let common = pairs.filter(|(a, b)| a.0 == b.0).filter_map(|(a, b)| {
                    let ports =
                        PortRange::new(a.1.first().max(b.1.first()), a.1.last().min(b.1.last()));
                    Some((a.0, ports.ok()?))
                });
                OneOf::Only(union(&Vec::from_iter(common), &[]))
            }
        };
        let relations = union(&self.relations, &other.relations);
        if services == OneOf::Only(Vec::new()) || relations.windows(2).any(|it| it[0].0 == it[1].0)
        {
            return None;
        }
        let subjects = self.subjects.and(&other.subjects, world)?;
        let pairs = self.peers.iter().flat_map(|a| other.peers.iter().map(move |b| (a, b)));
        let peers = Vec::from_iter(pairs.filter_map(|(a, b)| a.and(b, world)));
        (!peers.is_empty()).then_some(Self { subjects, peers, services, relations })
    }

    /// The same connections, as regions without relations.
    pub fn unrelated(&self, world: &World) -> Vec<Self> {
        let mut regions = vec![Self { relations: Vec::new(), ..self.clone() }];
        for &(division, same) in &self.relations {
            let split = |region: &Self| {
                let pairs =
                    world.division(division).pairs(same, world.namespaces(&region.subjects));
                let sides = pairs.into_iter().map(|pair| {
                    let [subjects, peers] = pair.map(|it| Set::tenants(vec![(division, it)]));
                    Self { peers: vec![peers], ..Self::of(subjects) }
                });
                Vec::from_iter(sides.filter_map(|sides| region.and(&sides, world)))
            };
            regions = regions.iter().flat_map(split).collect();
        }
        regions
    }

    /// The ports of each protocol, or `None` for all traffic.
    pub fn ports(&self) -> Option<BTreeMap<Protocol, Vec<PortRange>>> {
        let OneOf::Only(services) = &self.services else { return None };
        let mut ports = BTreeMap::<_, Vec<_>>::new();
        services
            .iter()
            .for_each(|&(protocol, range)| ports.entry(protocol).or_default().push(range));
        Some(ports)
    }
}

fn having_tenant(pods: &Conditions, comparison: &Comparison) -> Conditions {
    match comparison.lacking {
        Lacking::Shared | Lacking::Own => pods.clone(),
        Lacking::NoTenant => pods.and(Condition::InTenant(comparison.labels.clone())),
        // The last term keeps unknown pods out, should the only label be the namespace's name.
        Lacking::Differs => {
            let labels = comparison.labels.iter().cloned().map(Condition::Exists);
            let known = Condition::InTenant(comparison.labels.clone());
            pods.iter().cloned().chain(labels).chain([known]).collect()
        }
    }
}
