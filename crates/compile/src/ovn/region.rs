//! Describes sets of connections. A [`Region`] is a product of subjects, peers and services, which
//! is what one ACL can match, and a rule is a union of regions. A [`Set`] is given by conditions
//! and not by its members, so no pod's coming or going changes a region.

use std::collections::BTreeMap;
use std::sync::Arc;

use tenantflow_cluster::{
    Cidr, DEFAULT_NETWORK, IcmpMatch, OneOf, PortMatch, PortRange, Protocol, Side,
};

use super::describe::describe;
use super::index::ClusterIndex;
use super::lookups::UnionId;
use super::tenancy::{Membership, PartitionId};
use crate::rules::rule::{Peer, Policy, Rule};
use crate::rules::select::{Condition, Conditions, Key};
use crate::rules::symbol::Symbol;
use crate::rules::tenant::{Comparison, MissingLabels};
use crate::util::prefix::{intersect, outermost, subtract};

/// Up to so many sets, with descriptions of up to so many bytes, are repeated for each named port.
const MOST_REPEATED: (usize, usize) = (4, 512);

/// The pods or addresses that meet all of some terms. The default is anyone.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Set {
    /// Only pods. If nothing else is asked of them, unknown pods too.
    pub pods: Option<Conditions>,
    pub tenants: Vec<(PartitionId, Membership)>,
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

    pub fn tenants(tenants: Vec<(PartitionId, Membership)>) -> Self {
        Self { tenants, ..Self::pods(Conditions::every_pod()) }
    }

    /// Whether it has the addresses of the pod ranges that nothing holds.
    pub fn has_unknown_pods(&self) -> bool {
        self.pods.as_ref().is_some_and(Conditions::is_empty)
            && self.isolated.is_none()
            && self.tenants.iter().all(|(_, member)| matches!(member, Membership::Lacks(_)))
    }

    pub fn has_domains(&self) -> bool {
        self.listed.iter().any(|condition| matches!(condition, Condition::Domains(..)))
    }

    /// What is in both, or `None` if no pod that may come to today's namespaces would be.
    fn and(&self, other: &Self, index: &ClusterIndex) -> Option<Self> {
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
        if both.prefixes.as_ref().is_some_and(|prefixes| prefixes.is_empty())
            || !index.may_have(&both)
        {
            return None;
        }
        // All else about that namespace holds, and without it more rules share the set.
        if let Some(pods) = both.pods.as_mut().filter(|pods| pods.is_confined()) {
            let kept =
                pods.iter().enumerate().filter(|(at, term)| *at == 0 || !term.is_of_namespace());
            *pods = kept.map(|(_, term)| term.clone()).collect();
            both.tenants.clear();
        }
        Some(both)
    }
}

/// Few and short sets that together have what these do.
fn abridged(sets: &[Set], index: &mut ClusterIndex) -> Vec<Set> {
    // Anyone is no list of addresses, and the ACLs for a name's addresses are not like others.
    let stays = |set: &Set| *set == Set::default() || set.has_domains();
    let (mut kept, plain): (Vec<_>, Vec<_>) = sets.iter().cloned().partition(stays);
    let described =
        BTreeMap::from_iter(plain.iter().map(|set| (describe(set, DEFAULT_NETWORK, index), set)));
    if plain.len() <= MOST_REPEATED.0 && described.keys().all(|text| text.len() <= MOST_REPEATED.1)
    {
        return sets.to_vec();
    }
    kept.push(Set { unions: vec![index.unite(described)], ..Set::default() });
    kept
}

fn union<T: Ord + Clone>(one: &[T], other: &[T]) -> Vec<T> {
    let mut all = [one, other].concat();
    all.sort();
    all.dedup();
    all
}

/// Some ports of one protocol, or some ICMP messages.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Service {
    Ports(Protocol, PortRange),
    Icmp(IcmpMatch),
}

impl Service {
    /// What is in both, if anything.
    fn and(self, other: Self) -> Option<Self> {
        match (self, other) {
            (Self::Ports(protocol, ours), Self::Ports(other, theirs)) if protocol == other => {
                let (first, last) =
                    (ours.first().max(theirs.first()), ours.last().min(theirs.last()));
                Some(Self::Ports(protocol, PortRange::new(first, last).ok()?))
            }
            (Self::Icmp(ours), Self::Icmp(theirs)) => ours.and(theirs).map(Self::Icmp),
            (Self::Ports(..) | Self::Icmp(_), _) => None,
        }
    }

    pub fn ports(&self) -> Option<(Protocol, PortRange)> {
        match *self {
            Self::Ports(protocol, ports) => Some((protocol, ports)),
            Self::Icmp(_) => None,
        }
    }

    pub fn icmp(&self) -> Option<IcmpMatch> {
        match *self {
            Self::Ports(..) => None,
            Self::Icmp(messages) => Some(messages),
        }
    }
}

/// The connections between some subjects and some peers.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Region {
    pub subjects: Set,
    /// Any of these.
    pub peers: Vec<Set>,
    pub services: OneOf<Service>,
    /// The partitions in which both ends must, or must not, be one tenant's. For the latter, the
    /// sets leave out the pods that are neither Same nor NotSame.
    pub relations: Vec<(PartitionId, bool)>,
}

impl Region {
    /// All connections of these subjects.
    pub fn of(subjects: Set) -> Self {
        Self { subjects, peers: vec![Set::default()], services: OneOf::Any, relations: Vec::new() }
    }

    /// Regions that together are what a rule matches.
    pub fn of_rule(policy: &Policy, rule: &Rule, index: &mut ClusterIndex) -> Vec<Self> {
        let mut regions = Vec::new();
        for ends in Self::of_peers(&policy.subject_of(rule), &rule.peers, index) {
            let mut numbered = Vec::new();
            let mut named = Vec::new();
            for service in rule.services.listed() {
                match service {
                    PortMatch::Range(protocol, ports) => {
                        numbered.push(Service::Ports(*protocol, *ports))
                    }
                    PortMatch::Icmp(messages) => numbered.push(Service::Icmp(*messages)),
                    PortMatch::Named(protocol, name) => named.push((*protocol, name)),
                }
            }
            let services = match rule.services {
                OneOf::Any => OneOf::Any,
                OneOf::Only(_) => OneOf::Only(union(&numbered, &[])),
            };
            if services != OneOf::Only(Vec::new()) {
                regions.push(Self { services, ..ends.clone() });
            }
            let mut short = None;
            for (protocol, name) in named {
                let ends = short.get_or_insert_with(|| ends.abridged(index));
                regions.extend(ends.with_named_port(rule.side, protocol, name, index));
            }
        }
        regions
    }

    fn of_peers(subject: &Conditions, peers: &OneOf<Peer>, index: &mut ClusterIndex) -> Vec<Self> {
        let whole = Self::of(Set::pods(subject.clone()));
        let OneOf::Only(peers) = peers else { return vec![whole] };
        let mut regions = Vec::new();
        let mut sets = Vec::new();
        let mut prefixes = Vec::new();
        for peer in peers {
            match peer {
                Peer::Pods(pods) => sets.push(Set::pods(pods.clone())),
                Peer::Listed(list) => {
                    sets.push(Set { listed: vec![list.clone()], ..Set::default() })
                }
                Peer::Block(block) => {
                    prefixes.extend(subtract([block.cidr], block.except.iter().copied()))
                }
                Peer::Tenant { comparison, same, pods } => {
                    let subjects = match comparison.subject_needs_tenant() {
                        true => having_tenant(subject, comparison),
                        false => subject.clone(),
                    };
                    regions.push(Self {
                        peers: vec![Set::pods(having_tenant(pods, comparison))],
                        relations: vec![(index.partition_by(comparison), *same)],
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
    fn abridged(&self, index: &mut ClusterIndex) -> Self {
        let subjects = abridged(std::slice::from_ref(&self.subjects), index).remove(0);
        Self { subjects, peers: abridged(&self.peers, index), ..self.clone() }
    }

    /// A region for each thing that the name means on the pods that can be the server.
    fn with_named_port(
        &self,
        side: Side,
        protocol: Option<Protocol>,
        name: &str,
        index: &mut ClusterIndex,
    ) -> Vec<Self> {
        let key = Key::Port(index.symbols.intern(name));
        let servers = match side {
            Side::Ingress => std::slice::from_ref(&self.subjects),
            Side::Egress => &self.peers,
        };
        let values = Vec::from_iter(servers.iter().flat_map(|set| index.values(set, &key)));
        let resolve = |value: Symbol| {
            let ports =
                Key::ports(&value).filter(|&(have, _)| protocol.is_none_or(|only| only == have));
            let ports =
                Vec::from_iter(ports.map(|(protocol, port)| Service::Ports(protocol, port.into())));
            let servers = Set::pods([Condition::Equals(key.clone(), value)].into_iter().collect());
            let mut having = Self { services: OneOf::Only(ports), ..Self::of(Set::default()) };
            match side {
                Side::Ingress => having.subjects = servers,
                Side::Egress => having.peers = vec![servers],
            }
            self.and(&having, index)
        };
        union(&values, &[]).into_iter().filter_map(resolve).collect()
    }

    /// The connections that are in both, unless there can be none.
    pub fn and(&self, other: &Self, index: &ClusterIndex) -> Option<Self> {
        let services = match (&self.services, &other.services) {
            (OneOf::Any, services) | (services, OneOf::Any) => services.clone(),
            (OneOf::Only(one), OneOf::Only(other)) => {
                let common =
                    one.iter().flat_map(|ours| other.iter().filter_map(|theirs| ours.and(*theirs)));
                OneOf::Only(union(&Vec::from_iter(common), &[]))
            }
        };
        let relations = union(&self.relations, &other.relations);
        if services == OneOf::Only(Vec::new())
            || relations.windows(2).any(|pair| pair[0].0 == pair[1].0)
        {
            return None;
        }
        let subjects = self.subjects.and(&other.subjects, index)?;
        let pairs =
            self.peers.iter().flat_map(|one| other.peers.iter().map(move |other| (one, other)));
        let peers = Vec::from_iter(pairs.filter_map(|(one, other)| one.and(other, index)));
        (!peers.is_empty()).then_some(Self { subjects, peers, services, relations })
    }

    /// The same connections, as regions without relations.
    pub fn unrelated(&self, index: &ClusterIndex) -> Vec<Self> {
        let mut regions = vec![Self { relations: Vec::new(), ..self.clone() }];
        for &(partition, same) in &self.relations {
            let split = |region: &Self| {
                let pairs = index.lookups.partitions[partition]
                    .pairs(same, index.namespaces(&region.subjects));
                let sides = pairs.into_iter().map(|pair| {
                    let [subjects, peers] =
                        pair.map(|member| Set::tenants(vec![(partition, member)]));
                    Self { peers: vec![peers], ..Self::of(subjects) }
                });
                Vec::from_iter(sides.filter_map(|sides| region.and(&sides, index)))
            };
            regions = regions.iter().flat_map(split).collect();
        }
        regions
    }
}

fn having_tenant(pods: &Conditions, comparison: &Comparison) -> Conditions {
    match comparison.missing_labels {
        MissingLabels::Shared | MissingLabels::Own => pods.clone(),
        MissingLabels::NoTenant => pods.and(Condition::InTenant(comparison.labels.clone())),
        // The last term keeps unknown pods out, should the only label be the namespace's name.
        MissingLabels::Differs => {
            let labels = comparison.labels.iter().cloned().map(Condition::Exists);
            let known = Condition::InTenant(comparison.labels.clone());
            pods.iter().cloned().chain(labels).chain([known]).collect()
        }
    }
}
