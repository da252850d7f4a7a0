//! Emits the lookup flows, which give an address its identity, and the range flows that lead to
//! them.
//!
//! One lookup table serves both ends of a packet: a range flow copies the source or the destination
//! into scratch registers first. An address has a flow only if its identity differs from that of
//! its surroundings, which is zero, or an unknown pod's inside the pod ranges.

use std::net::IpAddr;

use foldhash::{HashMap, HashSet};
use tenantflow_cluster::{Cidr, Family};

use super::{NetworkIds, coarse_range};
use crate::flow::{Action, Field, Flow, Match, Subfield, Term};
use crate::ovs::encode::{ClassId, Classes, Code, Identity, Pattern};
use crate::ovs::pipeline::{Plan, Table};
use crate::ovs::registry::Registry;
use crate::ovs::store::Store;
use crate::rules::owners::{Address, AddressOwners};
use crate::rules::select::{SelectorId, Selectors};
use crate::util::count::{decrement, increment};

const MARKED: u16 = 101;
const KNOWN: u16 = 100;
const UNKNOWN: u16 = 10;

type Addresses = HashSet<Address>;
/// The selectors whose list of classes has changed.
type Changed = HashSet<SelectorId>;

/// All that an address's identity follows from.
#[derive(Clone, Copy)]
struct Sources<'a> {
    owners: &'a AddressOwners,
    registry: &'a Registry,
    plan: &'a Plan,
}

/// What the store holds for one address.
#[derive(Clone, Copy, PartialEq)]
struct Installed {
    network: u32,
    range: Cidr,
    local: bool,
}

/// The identity of unknown pods, and where they are.
#[derive(Default)]
struct Unknown {
    /// Sorted and disjoint.
    ranges: Vec<Cidr>,
    identity: Identity,
}

impl Unknown {
    /// The pod range that has the address, and the identity that the address has by it.
    fn surroundings(&self, ip: IpAddr) -> Option<(Cidr, Identity)> {
        let after = self.ranges.partition_point(|range| range.first() <= ip);
        let range = self.ranges[..after].last().filter(|range| range.contains(ip))?;
        Some((*range, self.identity))
    }
}

#[derive(Default)]
pub(crate) struct Lookups {
    pub networks: NetworkIds,
    unknown: Unknown,
    pub classes: Classes,
    class_of: HashMap<Address, ClassId>,
    installed: HashMap<Address, Installed>,
    ranges: HashMap<Cidr, usize>,
}

impl Lookups {
    /// Brings the lookups up to date. `networks` and `pod_ranges` are given if they may have changed.
    /// Returns the selectors whose classes changed.
    pub fn emit(
        &mut self,
        networks: Option<NetworkIds>,
        pod_ranges: Option<&[Cidr]>,
        owners: &mut AddressOwners,
        registry: &mut Registry,
        plan: &Plan,
        store: &mut Store,
    ) -> Changed {
        let _span = tracing::debug_span!("emit_lookups").entered();
        if let Some(networks) = networks.filter(|networks| *networks != self.networks) {
            self.networks = networks;
            self.touch_where(owners, &registry.selectors, |_| true);
        }
        let mut identity = registry.codes.unknown_pod();
        identity |= registry.tenants.unknown_pod();
        let ranges = pod_ranges.filter(|&ranges| ranges != self.unknown.ranges);
        if ranges.is_some() || identity != self.unknown.identity {
            let ranges = ranges.unwrap_or(&self.unknown.ranges).to_vec();
            let old = std::mem::replace(&mut self.unknown, Unknown { ranges, identity });
            self.emit_unknown(&old, self.networks[&owners.default_network], plan, store);
            let differs = |ip| old.surroundings(ip) != self.unknown.surroundings(ip);
            self.touch_where(owners, &registry.selectors, differs);
        }
        let stale = self.take_stale(owners, &mut registry.selectors);
        self.emit_known(stale, Sources { owners, registry, plan }, store)
    }

    /// Replaces the flows that give unknown pods their identity.
    fn emit_unknown(&mut self, old: &Unknown, network: u32, plan: &Plan, store: &mut Store) {
        let flows = |unknown: &Unknown| -> Vec<(Cidr, Flow)> {
            let needed = unknown.ranges.iter().filter(|_| unknown.identity != Identity::default());
            let flow = |range| lookup(range, network, UNKNOWN, unknown.identity, plan);
            needed.map(|&range| (range, flow(range))).collect()
        };
        for (range, flow) in flows(old) {
            store.remove(flow.key());
            self.release_range(range, plan, store);
        }
        for (range, flow) in flows(&self.unknown) {
            store.put(flow);
            self.acquire_range(range, plan, store);
        }
    }

    /// The addresses whose identity may have changed.
    fn take_stale(&self, owners: &mut AddressOwners, selectors: &mut Selectors) -> Addresses {
        let mut stale = std::mem::take(&mut owners.stale);
        for ip in selectors.listed.take_changed() {
            let addresses = self.networks.keys().map(|network| Address::new(network, ip));
            stale.extend(addresses.flat_map(|address| [address.with_mark(true), address]));
        }
        let expired = stale.iter().filter(|address| selectors.listed.has_expired(address.ip));
        stale.extend(Vec::from_iter(expired.map(|address| address.with_mark(true))));
        owners.all_stale = false;
        stale
    }

    /// Brings these addresses' flows up to date. Returns the selectors whose classes changed.
    fn emit_known(&mut self, mut stale: Addresses, sources: Sources, store: &mut Store) -> Changed {
        let Sources { registry: Registry { codes, .. }, plan, .. } = sources;
        if codes.has_classes() || !self.class_of.is_empty() {
            for address in &stale {
                self.classify(address, sources);
            }
        }
        let (renumbered, changed) = self.classes.take_changed();
        stale.extend(renumbered);

        // Networks may have traded ids, so all old flows go before any new one comes.
        let mut new = Vec::with_capacity(stale.len());
        let mut released = Vec::new();
        for address in stale {
            let found = self.identity(&address, sources);
            let installed = found.map(|(installed, _)| installed);
            let old = match installed {
                Some(installed) => self.installed.insert(address.clone(), installed),
                None => self.installed.remove(&address),
            };
            // Otherwise the new flows have the keys of the old, and replace them.
            if old != installed {
                if let Some(old) = old {
                    store.swap(flows(&address, old, Identity::default(), plan), []);
                    released.push(old.range);
                }
                if let Some(installed) = installed {
                    self.acquire_range(installed.range, plan, store);
                }
            }
            new.extend(found.map(|found| (address, found)));
        }
        store.reserve(new.len());
        for (address, (installed, identity)) in new {
            store.swap([], flows(&address, installed, identity, plan));
        }
        for range in released {
            self.release_range(range, plan, store);
        }
        changed
    }

    fn touch_where(
        &self,
        owners: &mut AddressOwners,
        selectors: &Selectors,
        passes: impl Fn(IpAddr) -> bool,
    ) {
        owners.touch_where(&passes);
        let on_each = |ip| self.networks.keys().map(move |network| Address::new(network, ip));
        let known = self.installed.keys().chain(self.class_of.keys()).cloned();
        let all = known.chain(selectors.listed.addresses().flat_map(on_each));
        owners.stale.extend(all.filter(|address| passes(address.ip)));
    }

    /// The id of the address's network, if the stage can tell the address from others.
    fn network_of(&self, address: &Address, selectors: &Selectors, plan: &Plan) -> Option<u32> {
        let differs =
            || plan.layout.answer_mark.is_some() && selectors.listed.has_expired(address.ip);
        self.networks.get(&address.network).copied().filter(|_| !address.marked || differs())
    }

    fn classify(&mut self, address: &Address, sources: Sources) {
        let Sources { owners, registry: Registry { selectors, codes, .. }, plan } = sources;
        let seen = self.network_of(address, selectors, plan).is_some();
        let matched = selectors.matching(owners.holder(address), address.ip, address.marked);
        let by_class =
            matched.filter(|&id| seen && codes.get(id) == Some(&Code::Classes)).collect();
        let old = self.class_of.get(address).copied();
        match self.classes.reassign(address, old, by_class, &selectors.selection) {
            Some(class) => self.class_of.insert(address.clone(), class),
            None => self.class_of.remove(address),
        };
    }

    /// The address's identity, unless it would have that identity without a flow of its own.
    fn identity(&self, address: &Address, sources: Sources) -> Option<(Installed, Identity)> {
        let Sources { owners, registry: Registry { selectors, codes, tenants, .. }, plan } =
            sources;
        let network = self.network_of(address, selectors, plan)?;
        let is_default = address.network == owners.default_network;
        let (pod_range, surroundings) =
            self.unknown.surroundings(address.ip).filter(|_| is_default).unzip();
        let surroundings = surroundings.unwrap_or_default();
        let holder = owners.holder(address);
        let node = owners.node(address);
        let pod = holder.map(|id| &selectors.inventory.pods[id]);
        let local = pod.is_some_and(|pod| pod.local);

        let (mut identity, spare) = match (pod, node) {
            (Some(pod), _) => tenants.identity(&pod.namespace),
            (None, Some(_)) => Default::default(),
            (None, None) => (surroundings, Identity::default()),
        };
        for id in selectors.matching(holder, address.ip, address.marked) {
            if let Some(Code::Fields(pattern)) = codes.get(id) {
                identity |= pattern.value;
            }
        }
        let class = self.class_of.get(address).map(|&class| self.classes.pattern(class));
        let flags =
            [local.then_some(Pattern::LOCAL), (node == Some(true)).then_some(Pattern::HOST)];
        for pattern in flags.into_iter().chain([class]).flatten() {
            identity |= pattern.value;
        }

        let range = pod_range.unwrap_or_else(|| coarse_range(address.ip, pod.is_some()));
        let needed = identity != surroundings;
        identity |= spare;
        needed.then_some((Installed { network, range, local }, identity))
    }

    fn acquire_range(&mut self, range: Cidr, plan: &Plan, store: &mut Store) {
        if increment(&mut self.ranges, range) {
            store.swap([], range_flows(range, plan));
        }
    }

    fn release_range(&mut self, range: Cidr, plan: &Plan, store: &mut Store) {
        if decrement(&mut self.ranges, &range) {
            store.swap(range_flows(range, plan), []);
        }
    }
}

fn flows(
    address: &Address,
    installed: Installed,
    identity: Identity,
    plan: &Plan,
) -> impl Iterator<Item = Flow> {
    let Installed { network, local, .. } = installed;
    let priority = if address.marked { MARKED } else { KNOWN };
    let own = lookup(address.ip.into(), network, priority, identity, plan);
    let hairpin = (local && !address.marked).then(|| same_address(address.ip, network, plan));
    [own].into_iter().chain(hairpin)
}

/// The 32-bit parts of an address, the most significant first, each with its lowest bit.
fn parts(family: Family) -> impl Iterator<Item = u8> {
    (0..family.bits() / 32).rev().map(|part| 32 * part)
}

fn lookup(prefix: Cidr, network: u32, priority: u16, identity: Identity, plan: &Plan) -> Flow {
    let family = prefix.family();
    let Term { value, mask, .. } = Term::prefix(Field::source(family), prefix);
    let mut matches = plan.network(network).and(&Match::ip(family));
    for (low, &register) in parts(family).zip(&plan.scratch) {
        matches = matches.with(Term::masked(register, value >> low, mask >> low & 0xffff_ffff));
    }
    if let Some(bit) = plan.layout.answer_mark.filter(|_| priority == MARKED) {
        matches = matches.exact(Subfield::trusted(Field::CtMark, bit, 1), 1);
    }
    let set = plan.server.iter().zip(identity.0).filter(|&(_, value)| value != 0);
    let actions: Vec<_> =
        set.map(|(&register, value)| Action::set(register, value.into())).collect();
    plan.flow(Table::Lookup, priority, matches, actions)
}

fn same_address(ip: IpAddr, network: u32, plan: &Plan) -> Flow {
    // Registers are matched first, so other traffic misses before its addresses are read.
    let both_local =
        Pattern::LOCAL.matching(&plan.client).and(&Pattern::LOCAL.matching(&plan.server));
    let to_itself = Match::source(ip).and(&Match::destination(ip));
    let matches = both_local.and(&plan.network(network)).and(&to_itself);
    let hairpin = Subfield::trusted(plan.client[0], Pattern::HAIRPIN_BIT, 1);
    plan.flow(Table::SameAddress, 100, matches, [Action::set(hairpin, 1)])
}

/// Copying an address makes the megaflow match all of it, so only those in a range are copied.
fn range_flows(range: Cidr, plan: &Plan) -> [Flow; 2] {
    let family = range.family();
    let ends = [
        (Table::SourceRange, Field::source(family)),
        (Table::DestinationRange, Field::destination(family)),
    ];
    ends.map(|(table, field)| {
        let copy = parts(family).zip(&plan.scratch).map(|(low, &register)| Action::Move {
            from: Subfield::trusted(field, low, 32),
            to: register.into(),
        });
        let actions: Vec<_> = copy.chain([plan.resubmit(Table::Lookup)]).collect();
        plan.flow(table, 100, Match::ip(family).with(Term::prefix(field, range)), actions)
    })
}
