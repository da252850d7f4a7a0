//! Judges the connections that a load balancer turns back to their sender.
//!
//! OVN runs no egress ACL on a hairpin, and ingress ACLs see the Service's address as its source.
//! So both sides are judged here, with the pod at both ends. Each rule that denies becomes an
//! ingress ACL that drops what earlier rules have not let by, and a guard allows the rest.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;
use std::rc::Rc;

use foldhash::HashMap;
use tenantflow_cluster::{Cidr, Family, OneOf, PortRange, Protocol, Side, Tier};

use super::describe::describe;
use super::expression::{End, Match, Name};
use super::index::ClusterIndex;
use super::order::{AclRule, RuleOrder};
use super::ports::Ports;
use super::region::{Region, Set};
use super::rows::{Acl, Log, Rows, Verdict};
use crate::rules::select::PodId;
use crate::util::prefix::covers;

/// Adds the ACLs for one side of the hairpins on one network.
pub(super) fn add(order: &RuleOrder, network: &str, index: &ClusterIndex, rows: &mut Rows) {
    let _span = tracing::debug_span!("add_hairpins").entered();
    let mut rules = Vec::from_iter(order.rules());
    // Isolation accepts, and spares the work on the rules of its tier.
    rules.sort_by_key(|rule| (rule.origin.tier, !is_isolation(rule)));
    let Some(last) = rules.iter().rposition(|rule| denies(rule)) else { return };

    let mut hairpins = Hairpins::new(network, index, rows.ports);
    for tier in rules[..=last].chunk_by(|one, next| one.origin.tier == next.origin.tier) {
        // The same pods are spared the same ports until the next rule that accepts or passes.
        let mut place = format!("at the start of the {} tier", tier[0].origin.tier);
        for rule in tier {
            if denies(rule) {
                for region in regions(rule) {
                    hairpins.deny(rule, region, &place, rows);
                }
            } else {
                for region in regions(rule) {
                    hairpins.spare(rule, region);
                }
                place = format!("after {}", rule.origin);
            }
        }
        hairpins.forget_passes();
    }
}

fn is_isolation(rule: &AclRule) -> bool {
    rule.origin.tier == Tier::Namespace && rule.verdict.denies()
}

fn denies(rule: &AclRule) -> bool {
    rule.verdict.denies() && !is_isolation(rule) && regions(rule).next().is_some()
}

/// A pod is never NotSame to itself. It is Same if it is in both of a region's sets.
fn regions(rule: &AclRule) -> impl Iterator<Item = &Region> {
    rule.regions.iter().filter(|region| region.relations.iter().all(|&(_, same)| same))
}

/// An address of a pod in the zone, and how the rules so far have judged its hairpins.
struct Endpoint {
    pod: PodId,
    address: IpAddr,
    accepted: Services,
    /// What is accepted, or has passed the current tier.
    spared: Services,
    is_wholly_denied: bool,
}

impl Endpoint {
    fn is_undecided(&self) -> bool {
        !self.is_wholly_denied && !self.accepted.is_all()
    }
}

struct Hairpins<'a, 'w> {
    network: &'a str,
    index: &'a ClusterIndex<'w>,
    ports: &'a Ports,
    /// In the order of their pods.
    endpoints: Vec<Endpoint>,
    has_port: Vec<bool>,
    /// The sorted indices of the endpoints in each set.
    members: HashMap<Set, Rc<[usize]>>,
    address_sets: HashMap<Set, Name>,
}

impl<'a, 'w> Hairpins<'a, 'w> {
    fn new(network: &'a str, index: &'a ClusterIndex<'w>, ports: &'a Ports) -> Self {
        let pods = 0..index.members.len();
        let has_port = Vec::from_iter(pods.clone().map(|pod| ports.of(pod, network).count() > 0));
        let endpoints = pods.filter(|&pod| has_port[pod]).flat_map(|pod| {
            index.claims(pod, network, true).map(move |address| {
                let (accepted, spared) = Default::default();
                Endpoint { pod, address, accepted, spared, is_wholly_denied: false }
            })
        });
        let endpoints = endpoints.collect();
        let (members, address_sets) = Default::default();
        Self { network, index, ports, endpoints, has_port, members, address_sets }
    }

    fn members(&mut self, set: &Set) -> Rc<[usize]> {
        if let Some(members) = self.members.get(set) {
            return members.clone();
        }
        let mut pods = self.index.pods_where(set, |pod| self.has_port[pod]);
        pods.sort_unstable();
        let first_of = |pod| self.endpoints.partition_point(|endpoint| endpoint.pod < pod);
        let prefixes = self.index.prefixes(set);
        let members = pods.into_iter().flat_map(|pod| first_of(pod)..first_of(pod + 1));
        let members = Rc::from_iter(members.filter(|&at| {
            let Endpoint { pod, address, .. } = self.endpoints[at];
            prefixes.as_ref().is_none_or(|prefixes| covers(prefixes, address.into()))
                && self.index.unions_have(set, pod, address)
        }));
        self.members.insert(set.clone(), members.clone());
        members
    }

    /// The undecided endpoints that are at both ends of the region.
    fn matching(&mut self, region: &Region) -> Vec<usize> {
        let mut left = self.members(&region.subjects).to_vec();
        left.retain(|&at| self.endpoints[at].is_undecided());
        let mut found = Vec::new();
        for peers in &region.peers {
            if left.is_empty() {
                break;
            }
            let peers = self.members(peers);
            found.extend(left.extract_if(.., |at| peers.binary_search(at).is_ok()));
        }
        found
    }

    fn spare(&mut self, rule: &AclRule, region: &Region) {
        let services = Services::of(region);
        for at in self.matching(region) {
            let Endpoint { accepted, spared, .. } = &mut self.endpoints[at];
            match rule.verdict {
                Verdict::Pass => {}
                // What has passed is out of this rule's reach. The only drop here is an isolation.
                Verdict::Allow | Verdict::AllowUntracked | Verdict::Drop => {
                    accepted.add(&services.without(spared))
                }
            }
            spared.add(&services);
        }
    }

    fn forget_passes(&mut self) {
        for endpoint in &mut self.endpoints {
            endpoint.spared.clone_from(&endpoint.accepted);
        }
    }

    fn deny(&mut self, rule: &AclRule, region: &Region, place: &str, rows: &mut Rows) {
        let matching = self.matching(region);
        if matching.is_empty() {
            return;
        }
        let services = Services::of(region);
        let subjects = self.members(&region.subjects);
        let peers = self.peers(region, rows);
        let origin = format!("a hairpin under {} ({})", rule.origin, rule.origin.owner());
        let log = Log::of(rule, self.index, rows.settings);
        let acl = rows.first(Side::Ingress, Verdict::Drop, &origin);
        let acl = Acl { log: log.as_ref(), ..acl };

        // Endpoints of one family that are spared the same share an ACL.
        let class =
            |at: usize| (Family::of(self.endpoints[at].address), &self.endpoints[at].spared);
        let mut classes = BTreeMap::from_iter(matching.iter().map(|&at| (class(at), Vec::new())));
        for &at in subjects.iter() {
            if let Some(pods) = classes.get_mut(&class(at)) {
                pods.push(self.endpoints[at].pod);
            }
        }
        let subjects = describe(&region.subjects, self.network, self.index);
        for ((family, spared), pods) in classes {
            let denied = services.without(spared);
            let ports = denied.ports();
            if ports.is_empty() {
                continue;
            }
            let side = rule.origin.side;
            let meaning = format!(
                "{subjects}, whose {family:?} hairpins are spared ({spared}) on {side} {place}"
            );
            let names = pods.into_iter().flat_map(|pod| self.ports.of(pod, self.network));
            let group = rows.group(&meaning, names);
            let among = |sets| Match::Address(End::Destination, family, sets);
            let hairpin = [Match::Hairpin, peers.clone().map_or(Match::Family(family), among)];
            if denied.is_all() {
                rows.acl(&group, &acl, hairpin);
                continue;
            }
            let hidden = Vec::from_iter(ports.keys().copied().map(Match::HiddenPort));
            let shown = [Match::NoLaterFragment, Match::services(ports)];
            rows.acl(&group, &acl, hairpin.iter().cloned().chain(shown));
            if region.services != OneOf::Any {
                rows.acl(&group, &acl, hairpin.into_iter().chain([Match::Any(hidden)]));
            }
        }
        for at in matching {
            let endpoint = &mut self.endpoints[at];
            endpoint.is_wholly_denied = services.is_all() && endpoint.spared.0.is_empty();
        }
    }

    /// The sets of the zone's addresses among a region's peers, unless those are anyone.
    fn peers(&mut self, region: &Region, rows: &mut Rows) -> Option<Vec<Name>> {
        if region.peers.contains(&Set::default()) {
            return None;
        }
        let mut names = Vec::new();
        for set in &region.peers {
            let members = self.members(set);
            if !members.is_empty() && !self.address_sets.contains_key(set) {
                let addresses = members.iter().map(|&at| Cidr::from(self.endpoints[at].address));
                let meaning =
                    format!("for hairpins, the zone's {}", describe(set, self.network, self.index));
                let name = rows.addresses(&meaning, &Vec::from_iter(addresses));
                self.address_sets.insert(set.clone(), name);
            }
            names.extend(self.address_sets.get(set).cloned());
        }
        names.sort();
        names.dedup();
        Some(names)
    }
}

/// Sorted, disjoint and half-open ranges of numbers, each a protocol's and then a port.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Services(Vec<(u32, u32)>);

impl Services {
    const ALL: (u32, u32) = (0, 1 << 24);

    fn of(region: &Region) -> Self {
        let OneOf::Only(services) = &region.services else { return Self(vec![Self::ALL]) };
        Self::merged(services.iter().map(|&(protocol, ports)| Self::range(protocol, ports)))
    }

    fn range(protocol: Protocol, ports: PortRange) -> (u32, u32) {
        let base = u32::from(protocol.number()) << 16;
        (base + u32::from(ports.first()), base + u32::from(ports.last()) + 1)
    }

    fn merged(ranges: impl IntoIterator<Item = (u32, u32)>) -> Self {
        let mut ranges = Vec::from_iter(ranges);
        ranges.sort_unstable();
        ranges.dedup_by(|next, kept| {
            let touches = next.0 <= kept.1;
            if touches {
                kept.1 = kept.1.max(next.1);
            }
            touches
        });
        Self(ranges)
    }

    fn is_all(&self) -> bool {
        self.0 == [Self::ALL]
    }

    fn add(&mut self, other: &Self) {
        *self = Self::merged(self.0.iter().chain(&other.0).copied());
    }

    fn without(&self, holes: &Self) -> Self {
        let mut kept = Vec::new();
        for &(mut start, end) in &self.0 {
            let later = &holes.0[holes.0.partition_point(|hole| hole.1 <= start)..];
            for hole in later.iter().take_while(|hole| hole.0 < end) {
                kept.extend((start < hole.0).then_some((start, hole.0)));
                start = hole.1;
            }
            kept.extend((start < end).then_some((start, end)));
        }
        Self(kept)
    }

    /// The ports of the protocols that a Service can have.
    fn ports(&self) -> BTreeMap<Protocol, Vec<PortRange>> {
        let mut ports = BTreeMap::<_, Vec<_>>::new();
        for protocol in Protocol::ALL {
            let (base, limit) = Self::range(protocol, PortRange::ALL);
            for &(start, end) in self.0.iter().filter(|range| range.0 < limit && range.1 > base) {
                let (first, last) = (start.max(base) - base, end.min(limit) - 1 - base);
                let range = PortRange::new(first as u16, last as u16);
                ports.entry(protocol).or_default().extend(range);
            }
        }
        ports
    }
}

impl fmt::Display for Services {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut texts = Vec::new();
        for (protocol, ranges) in self.ports() {
            for ports in ranges {
                texts.push(format!("{protocol}/{}-{}", ports.first(), ports.last()));
            }
        }
        f.write_str(&texts.join(", "))
    }
}
