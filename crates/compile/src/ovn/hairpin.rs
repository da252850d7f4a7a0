//! Judges the connections that a load balancer turns back to their sender.
//!
//! OVN runs no egress ACL on a hairpin, and ingress ACLs see the Service's address as its source.
//! So both sides are judged here, with the pod at both ends. Each rule that denies becomes an
//! ingress ACL that drops what earlier rules have not let by, and a guard allows the rest.
//!
//! Each address is taken through the rules by itself, so the rows are all those that some address needs.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::rc::Rc;

use foldhash::HashMap;
use tenantflow_cluster::{Cidr, DEFAULT_NETWORK, Family, OneOf, Side, Tier};

use super::describe::describe;
use super::expression::{End, Match, Name};
use super::index::ClusterIndex;
use super::lookups::{Candidate, Lookups};
use super::members::Use;
use super::order::{AclRule, RuleOrder};
use super::ports::Ports;
use super::region::{Region, Set};
use super::rows::{Acl, Log, Rows, Verdict};
use super::services::Services;
use crate::rules::select::PodId;
use crate::util::prefix::covers;

/// Addresses of one family that are spared the same share an ACL.
pub(super) type Class = (Family, Services);

/// One region of a rule.
struct Step {
    tier: Tier,
    effect: Effect,
    services: Services,
    subjects: Set,
    /// Each with the only addresses that count for it, if it names any.
    peers: Vec<(Set, Option<Vec<Cidr>>)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Effect {
    Accept,
    Pass,
    Deny,
}

/// The steps of one side on the pod network, kept for the pods that come later.
#[derive(Default)]
pub(super) struct Steps {
    steps: Vec<Step>,
    /// How many addresses of a class a step denies, and their group if anything is left to deny.
    denied: HashMap<(usize, Class), (usize, Option<Name>)>,
}

impl Steps {
    pub fn counts(&self) -> impl Iterator<Item = (usize, Class, usize)> {
        self.denied.iter().map(|((step, class), (count, _))| (*step, class.clone(), *count))
    }

    pub fn group(&self, step: usize, class: &Class) -> Option<&Name> {
        self.denied.get(&(step, class.clone()))?.1.as_ref()
    }

    /// The steps that deny an address's hairpins, each with the address's class there.
    pub fn denials(
        &self,
        pod: &Candidate,
        address: IpAddr,
        lookups: &Lookups,
    ) -> Vec<(usize, Class)> {
        let has = |set, within| {
            lookups.has_pod(set, pod) && lookups.has_address(set, within, pod, address)
        };
        let mut judged = Judged::default();
        let mut denials = Vec::new();
        for (number, step) in self.steps.iter().enumerate() {
            if !judged.is_undecided() {
                break;
            }
            if has(&step.subjects, None)
                && step.peers.iter().any(|(set, within)| has(set, within.as_deref()))
            {
                denials.extend(
                    judged.meet(step).map(|spared| (number, (Family::of(address), spared))),
                );
            }
        }
        denials
    }
}

/// Adds the ACLs for one side of the hairpins on one network.
pub(super) fn add(order: &RuleOrder, network: &str, index: &ClusterIndex, rows: &mut Rows) {
    let _span = tracing::debug_span!("add_hairpins").entered();
    let mut rules = Vec::from_iter(order.rules());
    // Isolation accepts, and spares the work on the rules of its tier.
    rules.sort_by_key(|rule| (rule.origin.tier, !is_isolation(rule)));
    let Some(last) = rules.iter().rposition(|rule| denies(rule)) else { return };

    let mut hairpins = Hairpins::new(network, index, rows.ports);
    let mut kept = Steps::default();
    for tier in rules[..=last].chunk_by(|one, next| one.origin.tier == next.origin.tier) {
        // The same pods are spared the same ports until the next rule that accepts or passes.
        let mut after = None;
        for &rule in tier {
            for region in regions(rule) {
                let step = Step::new(rule, region, index);
                for (class, pods) in hairpins.take(&step) {
                    let group = hairpins.deny(rule, region, after, (&class, &pods), rows);
                    kept.denied.insert((kept.steps.len(), class), (pods.len(), group));
                }
                kept.steps.push(step);
            }
            after = if denies(rule) { after } else { Some(rule) };
        }
    }
    rows.uses.hairpins.extend((network == DEFAULT_NETWORK).then_some(kept));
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

impl Step {
    fn new(rule: &AclRule, region: &Region, index: &ClusterIndex) -> Self {
        let effect = match rule.verdict {
            Verdict::Drop | Verdict::Reject if !is_isolation(rule) => Effect::Deny,
            Verdict::Pass => Effect::Pass,
            Verdict::Allow | Verdict::AllowUntracked | Verdict::Drop | Verdict::Reject => {
                Effect::Accept
            }
        };
        Self {
            tier: rule.origin.tier,
            effect,
            services: Services::of(region),
            subjects: region.subjects.clone(),
            peers: region.peers.iter().map(|set| (set.clone(), index.prefixes(set))).collect(),
        }
    }
}

/// How the rules so far have judged an address's hairpins.
#[derive(Default)]
struct Judged {
    /// That of the last step that matched.
    tier: Option<Tier>,
    accepted: Services,
    /// What is accepted, or has passed that tier.
    spared: Services,
    is_wholly_denied: bool,
}

impl Judged {
    fn is_undecided(&self) -> bool {
        !self.is_wholly_denied && !self.accepted.is_all()
    }

    /// Takes a step that matches. If that denies, returns what it must spare.
    fn meet(&mut self, step: &Step) -> Option<Services> {
        if self.tier.replace(step.tier) != Some(step.tier) {
            self.spared.clone_from(&self.accepted);
        }
        match step.effect {
            Effect::Deny => {
                self.is_wholly_denied = step.services.is_all() && self.spared.is_empty();
                return Some(self.spared.clone());
            }
            // What has passed is out of this rule's reach.
            Effect::Accept => self.accepted.add(&step.services.without(&self.spared)),
            Effect::Pass => {}
        }
        self.spared.add(&step.services);
        None
    }
}

/// An address of a pod in the zone.
struct Endpoint {
    pod: PodId,
    address: IpAddr,
    judged: Judged,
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
            index.claims(pod, network, true).map(move |address| Endpoint {
                pod,
                address,
                judged: Judged::default(),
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

    /// Takes the undecided endpoints that are at both ends of a step through it. Returns the pods of those
    /// that it denies, by class.
    fn take(&mut self, step: &Step) -> BTreeMap<Class, Vec<PodId>> {
        let mut left = self.members(&step.subjects).to_vec();
        left.retain(|&at| self.endpoints[at].judged.is_undecided());
        let mut classes = BTreeMap::<_, Vec<_>>::new();
        for (peers, _) in &step.peers {
            if left.is_empty() {
                break;
            }
            let peers = self.members(peers);
            for at in left.extract_if(.., |at| peers.binary_search(at).is_ok()) {
                let Endpoint { pod, address, judged } = &mut self.endpoints[at];
                if let Some(spared) = judged.meet(step) {
                    classes.entry((Family::of(*address), spared)).or_default().push(*pod);
                }
            }
        }
        classes
    }

    /// Adds the ACLs that deny some pods' hairpins, and returns their group. `after` is the tier's last rule
    /// that accepts or passes.
    fn deny(
        &mut self,
        rule: &AclRule,
        region: &Region,
        after: Option<&AclRule>,
        (&(family, ref spared), pods): (&Class, &[PodId]),
        rows: &mut Rows,
    ) -> Option<Name> {
        let denied = Services::of(region).without(spared);
        let ports = denied.ports();
        if ports.is_empty() {
            return None;
        }
        let origin = format!("a hairpin under {} ({})", rule.origin, rule.origin.owner());
        let log = Log::of(rule, self.index, rows.settings);
        let acl = Acl { log: log.as_ref(), ..rows.first(Side::Ingress, Verdict::Drop, &origin) };

        let subjects = describe(&region.subjects, self.network, self.index);
        let side = rule.origin.side;
        let place = match after {
            Some(earlier) => format!("after {}", earlier.origin),
            None => format!("at the start of the {} tier", rule.origin.tier),
        };
        let meaning = format!(
            "{subjects}, whose {family:?} hairpins are spared ({spared}) on {side} {place}"
        );
        let group = rows
            .extend_group(&meaning, pods.iter().flat_map(|&pod| self.ports.of(pod, self.network)));
        let among = |sets| Match::Address(End::Destination, family, sets);
        let hairpin =
            [Match::Hairpin, self.peers(region, rows).map_or(Match::Family(family), among)];
        if denied.is_all() {
            rows.acl(&group, &acl, hairpin);
            return Some(group);
        }
        let hidden = Vec::from_iter(ports.keys().copied().map(Match::HiddenPort));
        let shown = [Match::NoLaterFragment, Match::services(ports)];
        rows.acl(&group, &acl, hairpin.iter().cloned().chain(shown));
        if region.services != OneOf::Any {
            rows.acl(&group, &acl, hairpin.into_iter().chain([Match::Any(hidden)]));
        }
        Some(group)
    }

    /// The sets of the zone's addresses among a region's peers, unless those are anyone.
    fn peers(&mut self, region: &Region, rows: &mut Rows) -> Option<Vec<Name>> {
        if region.peers.contains(&Set::default()) {
            return None;
        }
        let mut names = Vec::new();
        for set in &region.peers {
            if !self.address_sets.contains_key(set) {
                let members = self.members(set);
                let addresses = members.iter().map(|&at| Cidr::from(self.endpoints[at].address));
                let meaning =
                    format!("for hairpins, the zone's {}", describe(set, self.network, self.index));
                let name = rows.addresses(&meaning, &Vec::from_iter(addresses));
                if self.network == DEFAULT_NETWORK {
                    rows.uses.of_sets.push((set.clone(), Use::ZoneAddresses(name.clone())));
                }
                self.address_sets.insert(set.clone(), name);
            }
            names.extend(self.address_sets.get(set).cloned());
        }
        names.sort();
        names.dedup();
        Some(names)
    }
}
