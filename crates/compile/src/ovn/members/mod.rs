//! Follows a change of pods without planning again.
//!
//! # Why it is right
//!
//! The members of a row are what each pod adds to it by itself. The other rows depend on the pods only through
//! some [`Fact`]s, such as whether any pod gives a named port a certain number. This module counts the pods behind
//! each fact. If no fact comes or goes, the plan changes by what the new pods add, less what the old ones added.
//! Otherwise it gives up, and the passes run again. A property test holds each result against a fresh plan.

mod holes;
mod uses;

use std::collections::BTreeMap;
use std::net::IpAddr;

use foldhash::{HashMap, HashSet};
use smallvec::SmallVec;
use tenantflow_cluster::{Cidr, DEFAULT_NETWORK, Family, Kind, ObjectKey, Pod, Role};

use super::expression::Name;
use super::hairpin::{Class, Steps};
use super::index::ClusterIndex;
use super::lookups::{Candidate, Lookups};
use super::ports::{Ports, primary_name};
use super::region::Set;
use super::rows::{Rows, prefix_text};
use super::{Key, Member, Mutation, Plan, Settings};
use crate::rules::select::{
    Conditions, Inventory, LabelSet, PodState, Rank, Reach, Selection, Selector,
};
use crate::rules::symbol::{Symbol, Symbols};
use crate::util::prefix::{covers, intersect};
pub(super) use uses::{Guards, Use, Uses};

/// Something on which rows depend as long as one pod has it.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
enum Fact {
    /// This namespace has no object, and exists through its pods.
    Undefined(Symbol),
    /// This namespace has a pod in the zone.
    InZone(Symbol),
    /// The set with this number has a member, with this value of its named port if it has one.
    Member(usize, Option<Symbol>),
    /// This step of this side denies a hairpin of this class.
    Hairpin(usize, usize, Class),
    /// Rows depend on this one only while two have it.
    Address(IpAddr),
}

/// What a pod adds to a row.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Entry {
    Address(IpAddr),
    /// The address is left out of this pod range.
    Hole(IpAddr, Cidr),
    Port(String),
    Planned(String),
    Elsewhere(String, IpAddr),
}

/// All that one version of a pod adds.
#[derive(Default)]
struct Share<'a> {
    entries: Vec<(&'a Name, Entry)>,
    facts: Vec<Fact>,
}

/// A set, and what follows from being in it.
struct Tracked {
    set: Set,
    usage: Use,
    /// The only addresses that count, if the set names any.
    within: Option<Vec<Cidr>>,
    /// The prefixes that its address set has whatever pods there are, but for holes.
    ranges: Vec<Cidr>,
    /// Whether a pod that is not in the set makes a hole in those.
    has_holes: bool,
}

pub(super) struct Members {
    lookups: Lookups,
    tracked: Vec<Tracked>,
    /// The compiler's index of selectors, which leads from a pod's labels to the sets that it may be in.
    selection: Selection,
    by_selector: Vec<SmallVec<[usize; 2]>>,
    /// The sets in which any pod may make a hole.
    with_holes: Vec<usize>,
    guards: Guards,
    hairpins: Vec<Steps>,
    /// The pods that have a PodAttachment.
    attached: HashSet<ObjectKey>,
    counts: HashMap<Fact, usize>,
}

impl Members {
    /// Returns `None` if pods cannot be followed in this plan.
    pub fn new(mut index: ClusterIndex, uses: Uses, settings: &Settings) -> Option<Self> {
        let _span = tracing::debug_span!("index_members").entered();
        let cluster = index.cluster;
        // A definition matters only to a pod that names it.
        let mut provider = Kind::with_role(Role::Provider)
            .filter(|&kind| kind != Kind::NetworkAttachmentDefinition);
        if provider.any(|kind| cluster.of_kind(kind).next().is_some()) {
            return None;
        }
        let Uses { mut of_sets, guards, hairpins } = uses;
        let mut counts = count_pods(&mut index, settings);
        for (side, steps) in hairpins.iter().enumerate() {
            counts.extend(
                steps
                    .counts()
                    .map(|(step, class, count)| (Fact::Hairpin(side, step, class), count)),
            );
        }
        for ((set, key), values) in std::mem::take(&mut index.port_values) {
            counts.extend(
                values
                    .into_iter()
                    .map(|(value, count)| (Fact::Member(of_sets.len(), Some(value)), count)),
            );
            of_sets.push((set, Use::PortValues(key)));
        }
        of_sets.extend(index.isolating.drain(..).map(|(set, side)| (set, Use::Isolation(side))));

        let (mut selection, mut no_pods) = (Selection::default(), Inventory::default());
        let (mut tracked, mut by_selector, mut with_holes) = (Vec::new(), Vec::new(), Vec::new());
        for (number, (set, usage)) in of_sets.into_iter().enumerate() {
            let one = Tracked::new(set, usage, &index)?;
            if let Use::OptionalGroup(_, count) = one.usage {
                counts.insert(Fact::Member(number, None), count);
            }
            if one.has_holes {
                with_holes.push(number);
            } else {
                let id = selection.acquire(one.selector(), &mut no_pods);
                by_selector.resize_with(by_selector.len().max(id + 1), SmallVec::new);
                by_selector[id].push(number);
            }
            tracked.push(one);
        }
        let attached = cluster.attachments().map(|attachment| attachment.pod_key()).collect();
        let lookups = index.lookups;
        Some(Self {
            lookups,
            tracked,
            selection,
            by_selector,
            with_holes,
            guards,
            hairpins,
            attached,
            counts,
        })
    }

    /// Takes each pod as it was and as it is, and changes `plan` and `ports` to match. If it returns `None`,
    /// it has changed neither, and must not be used again.
    pub fn follow<'a>(
        &mut self,
        pods: impl Iterator<Item = [Option<&'a Pod>; 2]> + Clone,
        settings: &Settings,
        symbols: &mut Symbols,
        plan: &mut Plan,
        ports: &mut Ports,
    ) -> Option<Vec<Mutation>> {
        let versions = pods.clone().flat_map(|versions| versions.into_iter().zip([-1, 1]));
        let mut states = Vec::new();
        for (pod, sign) in versions.filter_map(|(pod, sign)| Some((pod?, sign))) {
            states.push((pod, self.state_of(pod, settings, symbols)?, sign));
        }
        let mut entries = BTreeMap::<_, isize>::new();
        let mut facts = HashMap::<_, isize>::default();
        for (pod, state, sign) in &states {
            let share = self.share(pod, state, settings);
            share.entries.into_iter().for_each(|entry| *entries.entry(entry).or_default() += sign);
            share.facts.into_iter().for_each(|fact| *facts.entry(fact).or_default() += sign);
        }
        entries.retain(|_, change| *change != 0);
        let mut counts = Vec::with_capacity(facts.len());
        for (fact, change) in facts {
            let before = self.counts.get(&fact).copied().unwrap_or(0);
            let after = before.checked_add_signed(change)?;
            let is_same = match fact {
                Fact::Address(_) => before <= 1 && after <= 1,
                Fact::Undefined(_) | Fact::InZone(_) | Fact::Member(..) | Fact::Hairpin(..) => {
                    (before > 0) == (after > 0)
                }
            };
            counts.push(is_same.then_some((fact, after))?);
        }
        ports.follow(pods, settings)?;

        let mut mutations = Vec::with_capacity(entries.len());
        for ((row, entry), change) in entries {
            for _ in 0..change.unsigned_abs() {
                mutate(plan, row, entry.clone(), change > 0, &mut mutations);
            }
        }
        for (fact, count) in counts {
            if count > 0 {
                self.counts.insert(fact, count)
            } else {
                self.counts.remove(&fact)
            };
        }
        Some(mutations)
    }

    /// The pod's labels, and the selectors that match it. `None` for a pod that cannot be followed.
    fn state_of(
        &mut self,
        pod: &Pod,
        settings: &Settings,
        symbols: &mut Symbols,
    ) -> Option<(usize, PodState)> {
        if pod.networks.is_some() || !self.attached.is_empty() && self.attached.contains(&pod.key())
        {
            return None;
        }
        let (number, namespace) = self.lookups.namespace(&symbols.intern(&pod.namespace))?;
        let (labels, local) = (LabelSet::of_pod(pod, symbols), settings.has_port_for(pod));
        let mut state =
            PodState { namespace: namespace.clone(), labels, local, matched: SmallVec::new() };
        if has_addresses(pod) {
            state.matched = self.selection.matching(&state);
        }
        Some((number, state))
    }

    fn share(
        &self,
        pod: &Pod,
        (namespace, state): &(usize, PodState),
        settings: &Settings,
    ) -> Share<'_> {
        let mut share = Share::default();
        let name = &state.namespace.name;
        share.facts.extend((!state.namespace.defined).then(|| Fact::Undefined(name.clone())));
        share
            .facts
            .extend((state.local && settings.zone.is_some()).then(|| Fact::InZone(name.clone())));
        let port = primary_name(settings, &pod.namespace, &pod.name);
        let mut addresses = if has_addresses(pod) { pod.addresses.clone() } else { Vec::new() };
        addresses.sort_unstable();
        addresses.dedup();
        share.facts.extend(addresses.iter().copied().map(Fact::Address));

        let mut groups = Vec::new();
        if !addresses.is_empty() {
            let candidate = self.candidate(*namespace, state, &addresses);
            self.add_sets(&candidate, state, &mut share, &mut groups);
            for (side, steps) in self.hairpins.iter().enumerate().filter(|_| state.local) {
                for (step, class) in
                    addresses.iter().flat_map(|&ip| steps.denials(&candidate, ip, &self.lookups))
                {
                    groups.extend(steps.group(step, &class));
                    share.facts.push(Fact::Hairpin(side, step, class));
                }
            }
        }
        if state.local {
            groups.extend(self.guards_of(pod, &addresses));
            share
                .entries
                .extend(groups.into_iter().map(|group| (group, Entry::Port(port.clone()))));
        }
        if let Some(row) = &self.guards.unplanned {
            share.entries.extend(state.local.then(|| (row, Entry::Planned(port.clone()))));
            let elsewhere = pod.addresses.iter().filter(|_| settings.is_elsewhere(pod));
            share.entries.extend(elsewhere.map(|&ip| (row, Entry::Elsewhere(port.clone(), ip))));
        }
        // Several sets may lead to one row.
        share.entries.sort_unstable();
        share
            .entries
            .dedup_by(|next, kept| next == kept && !matches!(next.1, Entry::Elsewhere(..)));
        share
    }

    fn sets_of(&self, state: &PodState) -> impl Iterator<Item = (usize, &Tracked)> {
        let numbers =
            state.matched.iter().flat_map(|&id| &self.by_selector[id]).chain(&self.with_holes);
        Vec::from_iter(numbers.map(|&number| (number, &self.tracked[number]))).into_iter()
    }

    fn candidate<'a>(
        &self,
        namespace: usize,
        state: &'a PodState,
        addresses: &'a [IpAddr],
    ) -> Candidate<'a> {
        let mut candidate =
            Candidate { namespace, labels: &state.labels, addresses, isolated: [false; 2] };
        for (_, Tracked { set, usage, .. }) in self.sets_of(state) {
            if let Use::Isolation(side) = *usage
                && self.lookups.has_pod(set, &candidate)
            {
                candidate.isolated[side as usize] = true;
            }
        }
        candidate
    }

    fn add_sets<'a>(
        &'a self,
        pod: &Candidate,
        state: &PodState,
        share: &mut Share<'a>,
        groups: &mut Vec<&'a Name>,
    ) {
        for (number, tracked) in self.sets_of(state) {
            let is_member = self.lookups.has_pod(&tracked.set, pod);
            match &tracked.usage {
                Use::Addresses(name) | Use::ZoneAddresses(name) => {
                    let has = |address| {
                        is_member
                            && self.lookups.has_address(
                                &tracked.set,
                                tracked.within.as_deref(),
                                pod,
                                address,
                            )
                    };
                    let entries = pod
                        .addresses
                        .iter()
                        .filter_map(|&address| tracked.entry(address, has(address)));
                    share.entries.extend(entries.map(|entry| (name, entry)));
                }
                Use::Group(name) => groups.extend(is_member.then_some(name)),
                Use::OptionalGroup(name, _) => {
                    groups.extend(name.as_ref().filter(|_| is_member));
                    share.facts.extend(is_member.then_some(Fact::Member(number, None)));
                }
                Use::PortValues(key) => {
                    let value = pod.labels.get(key).filter(|_| is_member);
                    share
                        .facts
                        .extend(value.map(|value| Fact::Member(number, Some(value.clone()))));
                }
                Use::Isolation(_) => {}
            }
        }
    }

    /// The groups that a pod of the zone is in whatever its labels are.
    fn guards_of(&self, pod: &Pod, addresses: &[IpAddr]) -> Vec<&Name> {
        let Guards { all, closed, open, by_family, by_node, .. } = &self.guards;
        if addresses.is_empty() {
            return all.iter().chain(closed).collect();
        }
        let has = |family| addresses.iter().any(|&address| Family::of(address) == family);
        let by_family = by_family.iter().filter(|(family, _)| has(*family)).map(|(_, name)| name);
        all.iter()
            .chain(open)
            .chain(by_family)
            .chain(pod.node.as_ref().and_then(|node| by_node.get(node)))
            .collect()
    }
}

pub(super) fn has_addresses(pod: &Pod) -> bool {
    pod.is_live() && !pod.addresses.is_empty()
}

/// Counts the facts that need no set.
fn count_pods(index: &mut ClusterIndex, settings: &Settings) -> HashMap<Fact, usize> {
    let mut counts = HashMap::<_, usize>::default();
    counts.reserve(index.members.len());
    let mut count = |fact| *counts.entry(fact).or_default() += 1;
    let claims = (0..index.members.len())
        .flat_map(|pod| [true, false].map(|won| index.claims(pod, DEFAULT_NETWORK, won)));
    // A pod that claims a node's address changes the guards, as one that claims another pod's does.
    let of_nodes = HashSet::from_iter(index.nodes().into_values().flatten().map(Cidr::first));
    claims.flatten().chain(of_nodes).map(Fact::Address).for_each(&mut count);
    let cluster = index.cluster;
    for pod in cluster.pods() {
        let name = index.symbols.intern(&pod.namespace);
        if index.lookups.namespace(&name).is_some_and(|(_, labels)| !labels.defined) {
            count(Fact::Undefined(name.clone()));
        }
        if settings.zone.is_some() && settings.has_port_for(pod) {
            count(Fact::InZone(name));
        }
    }
    counts
}

impl Tracked {
    /// Returns `None` for an address set whose prefixes are not what each pod adds by itself.
    fn new(set: Set, usage: Use, index: &ClusterIndex) -> Option<Self> {
        let within = index.prefixes(&set);
        let pod_ranges = index.cluster.pod_cidrs();
        let has_only_pods = set.pods.is_some() && !set.has_unknown_pods();
        let ranges = match set.unions[..] {
            _ if has_only_pods || !matches!(usage, Use::Addresses(_)) => Vec::new(),
            [] => {
                within.as_ref().map_or(pod_ranges.to_vec(), |within| intersect(pod_ranges, within))
            }
            [union] if set == (Set { unions: vec![union], ..Set::default() }) => {
                index.lookups.unions[union].standing(pod_ranges)?
            }
            _ => return None,
        };
        let has_holes = !set.tenants.is_empty() && !ranges.is_empty();
        Some(Self { set, usage, within, ranges, has_holes })
    }

    fn selector(&self) -> Selector {
        let reach = match self.usage {
            Use::Group(_) | Use::OptionalGroup(..) | Use::ZoneAddresses(_) => Reach::Local,
            Use::Addresses(_) | Use::PortValues(_) | Use::Isolation(_) => Reach::Cluster,
        };
        let conditions = self.set.pods.clone().unwrap_or_else(Conditions::every_pod);
        Selector { conditions, reach, rank: Rank::Platform }
    }

    /// What an address adds to the address set, given whether it is a member.
    fn entry(&self, address: IpAddr, is_member: bool) -> Option<Entry> {
        if !covers(&self.ranges, address.into()) {
            return is_member.then_some(Entry::Address(address));
        }
        let range = self.ranges[self.ranges.partition_point(|&range| range <= address.into()) - 1];
        (self.has_holes && !is_member).then_some(Entry::Hole(address, range))
    }
}

/// Adds an entry to a row of the plan or removes it, and notes that in `mutations`.
fn mutate(
    plan: &mut Plan,
    row: &Name,
    entry: Entry,
    is_added: bool,
    mutations: &mut Vec<Mutation>,
) {
    let of_family = |address| Rows::key_of_addresses(row, Family::of(address));
    let first = mutations.len();
    let mut add = |key: Key, member, is_added| mutations.push(Mutation { key, member, is_added });
    match entry {
        Entry::Address(address) => {
            add(of_family(address), Member::Address(prefix_text(address.into())), is_added)
        }
        Entry::Port(name) => add(Rows::key_of(row), Member::Port(name), is_added),
        Entry::Planned(name) => add(Rows::key_of(row), Member::Planned(name), is_added),
        Entry::Elsewhere(name, address) => {
            add(Rows::key_of(row), Member::Elsewhere(name, address), is_added)
        }
        Entry::Hole(address, range) => {
            let key = of_family(address);
            let has =
                |prefix| plan.get(&key).is_some_and(|row| row.has_address(&prefix_text(prefix)));
            let changes = if is_added {
                holes::open(address, range, has)
            } else {
                holes::close(address, range, has)
            };
            for (prefix, is_added) in changes {
                add(key.clone(), Member::Address(prefix_text(prefix)), is_added);
            }
        }
    }
    mutations[first..].iter().for_each(|mutation| plan.mutate(mutation));
}
