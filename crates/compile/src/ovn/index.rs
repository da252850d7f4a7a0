//! Indexes a cluster's namespaces and pods, and says which of them are in a [`Set`]. An address
//! counts only for the pod that holds it, by the same rule as in the flows.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use foldhash::HashMap;
use tenantflow_cluster::provider::Topology;
use tenantflow_cluster::{Cidr, Cluster, DEFAULT_NETWORK, Pod, Side};

use super::lookups::{Lookups, Union, UnionId};
use super::region::Set;
use super::tenancy::{Membership, Partition, PartitionId};
use crate::rules::owners::AddressOwners;
use crate::rules::select::{
    Condition, Conditions, Key, LabelSet, NamespaceLabels, PodId, listings,
};
use crate::rules::symbol::{Symbol, Symbols};
use crate::rules::tenant::Comparison;
use crate::util::digest::Digest;
use crate::util::prefix::{covers, intersect, outermost, subtract};

/// A pod that claims an address.
pub(super) struct Member<'a> {
    pub pod: &'a Pod,
    namespace: usize,
    labels: LabelSet,
    /// Whether its namespace's policies isolate it, by side.
    isolated: [bool; 2],
}

/// The pods of a [`Union`].
struct UnionPods {
    /// Those that its sets select, sorted.
    selected: Vec<PodId>,
    /// Those that are selected, or have an address in its prefixes, sorted.
    pods: Vec<PodId>,
}

pub(super) struct ClusterIndex<'a> {
    pub cluster: &'a Cluster,
    pub symbols: &'a mut Symbols,
    pub members: Vec<Member<'a>>,
    owners: AddressOwners,
    pub lookups: Lookups,
    /// The pods of each of its namespaces, and of each of its unions.
    in_namespace: Vec<Vec<PodId>>,
    in_union: Vec<UnionPods>,
    union_by_digest: HashMap<u64, UnionId>,
    /// The pods on which a port's name has a value.
    by_port: HashMap<(Key, Symbol), Vec<PodId>>,
    /// How many pods of a set have each value of a named port, for those that were asked about.
    pub port_values: HashMap<(Set, Key), BTreeMap<Symbol, usize>>,
    /// The sets whose pods are isolated.
    pub isolating: Vec<(Set, Side)>,
}

impl<'a> ClusterIndex<'a> {
    pub fn new(cluster: &'a Cluster, topology: &Topology, symbols: &'a mut Symbols) -> Self {
        let _span = tracing::debug_span!("index_cluster").entered();
        let mut owners = AddressOwners::new(symbols);
        for attachment in cluster.attachments().filter(|attachment| !topology.governs(attachment)) {
            owners.set_attachment(attachment, true, symbols);
        }
        for (segment, port) in topology.ports() {
            owners.set_attachment(&port.attachment(segment), true, symbols);
        }
        let mut lookups = Lookups::default();
        for namespace in cluster.namespaces() {
            lookups.add_namespace(NamespaceLabels::of(namespace, symbols));
        }
        let mut index = Self {
            cluster,
            symbols,
            members: Vec::new(),
            owners,
            in_namespace: vec![Vec::new(); lookups.namespaces.len()],
            lookups,
            in_union: Vec::new(),
            union_by_digest: HashMap::default(),
            by_port: HashMap::default(),
            port_values: HashMap::default(),
            isolating: Vec::new(),
        };
        for pod in cluster.pods() {
            let namespace = index.namespace(&pod.namespace);
            index.owners.add_pod(pod, false, index.symbols, |_, symbols| {
                let labels = LabelSet::of_pod(pod, symbols);
                for port in labels.iter().filter(|(key, _)| matches!(key, Key::Port(_))) {
                    index.by_port.entry(port.clone()).or_default().push(index.members.len());
                }
                index.members.push(Member { pod, namespace, labels, isolated: [false; 2] });
                index.in_namespace[namespace].push(index.members.len() - 1);
                index.members.len() - 1
            });
        }
        index
    }

    /// Enters a namespace if it is not defined. All must be in before the first [`Self::partition_by`].
    pub fn namespace(&mut self, name: &str) -> usize {
        let name = self.symbols.intern(name);
        let known = self.lookups.namespace(&name).map(|(number, _)| number);
        known.unwrap_or_else(|| {
            self.in_namespace.push(Vec::new());
            self.lookups.add_namespace(NamespaceLabels::undefined(name))
        })
    }

    pub fn partition_by(&mut self, comparison: &Arc<Comparison>) -> PartitionId {
        let known =
            self.lookups.partitions.iter().position(|known| known.comparison == *comparison);
        known.unwrap_or_else(|| {
            let namespaces = self.lookups.namespaces.iter().map(Arc::as_ref);
            self.lookups.partitions.push(Partition::new(comparison.clone(), namespaces));
            self.lookups.partitions.len() - 1
        })
    }

    /// Takes the sets by their descriptions. Each asks only about pods, or only about addresses.
    pub fn unite(&mut self, sets: BTreeMap<String, &Set>) -> UnionId {
        let mut digest = sets.keys().fold(Digest::default(), |digest, text| digest.text(text));
        let sets = Vec::from_iter(sets.into_values().cloned());
        while let Some(&id) = self.union_by_digest.get(&digest.finish()) {
            if self.lookups.unions[id].sets == sets {
                return id;
            }
            digest = digest.number(1);
        }
        let mut selected = BTreeSet::new();
        for set in sets.iter().filter(|set| set.pods.is_some()) {
            selected.extend(self.pods(set));
        }
        let prefixes = outermost(sets.iter().filter_map(|set| self.prefixes(set)).flatten());
        let mut pods = selected.clone();
        if !prefixes.is_empty() {
            pods.extend((0..self.members.len()).filter(|&pod| {
                self.owners.outcomes(pod).any(|(_, address, _)| covers(&prefixes, address.into()))
            }));
        }
        let digest = digest.finish();
        let [selected, pods] = [selected, pods].map(Vec::from_iter);
        self.union_by_digest.insert(digest, self.in_union.len());
        self.lookups.unions.push(Union { digest, sets, prefixes });
        self.in_union.push(UnionPods { selected, pods });
        self.in_union.len() - 1
    }

    /// Whether each of the set's unions has this address of a pod.
    pub fn unions_have(&self, set: &Set, pod: PodId, address: IpAddr) -> bool {
        set.unions.iter().all(|&id| {
            self.in_union[id].selected.binary_search(&pod).is_ok()
                || covers(&self.lookups.unions[id].prefixes, address.into())
        })
    }

    pub fn isolate(&mut self, pods: &Set, side: Side) {
        for pod in self.pods(pods) {
            self.members[pod].isolated[side as usize] = true;
        }
        self.isolating.push((pods.clone(), side));
    }

    /// The namespaces in which the set may have pods.
    pub fn namespaces<'s>(&'s self, set: &'s Set) -> impl Iterator<Item = usize> + 's {
        let of_tenant = set.tenants.iter().find_map(|&(partition, membership)| match membership {
            Membership::Of(tenant) => {
                Some(&self.lookups.partitions[partition].tenants[tenant].1[..])
            }
            Membership::Has(_) | Membership::Lacks(_) => None,
        });
        let named = set.pods.as_ref().and_then(Conditions::namespace);
        let named =
            named.map(|name| self.lookups.by_name.get(name).map_or(&[][..], std::slice::from_ref));
        let narrowed = named.or(of_tenant);
        let all = 0..narrowed.map_or(self.in_namespace.len(), |_| 0);
        let candidates = narrowed.into_iter().flatten().copied().chain(all);
        candidates.filter(move |&at| self.lookups.admits(set, at))
    }

    /// Whether the set has anything, or would with other pods.
    pub fn may_have(&self, set: &Set) -> bool {
        set.pods.as_ref().is_none_or(|conditions| {
            set.has_unknown_pods()
                || !conditions.is_contradictory() && self.namespaces(set).next().is_some()
        })
    }

    /// The pods that meet the set's terms about pods.
    pub fn pods(&self, set: &Set) -> Vec<PodId> {
        self.pods_where(set, |_| true)
    }

    /// Those of them that pass a test, which is made first.
    pub fn pods_where(&self, set: &Set, test: impl Fn(PodId) -> bool) -> Vec<PodId> {
        let conditions = set.pods.iter().flat_map(Conditions::iter);
        let own = Vec::from_iter(conditions.filter(|condition| !condition.is_of_namespace()));
        let unions = || set.unions.iter().map(|&id| &self.in_union[id].pods[..]);
        let meets = |&pod: &PodId| {
            let Member { namespace, labels, isolated, .. } = &self.members[pod];
            let namespace = &self.lookups.namespaces[*namespace];
            test(pod)
                && set.isolated.is_none_or(|side| isolated[side as usize])
                && own.iter().all(|condition| condition.holds(namespace, Some(labels)))
                && unions().all(|pods| pods.binary_search(&pod).is_ok())
        };
        // A rule has a set for each value of each named port, so none may cost a look at all pods.
        let having_port = own.iter().filter_map(|condition| {
            let Condition::Equals(key @ Key::Port(_), value) = condition else { return None };
            Some(self.by_port.get(&(key.clone(), value.clone())).map_or(&[][..], Vec::as_slice))
        });
        let in_namespaces = || self.namespaces(set).flat_map(|at| &self.in_namespace[at]);
        match having_port.chain(unions()).min_by_key(|pods| pods.len()) {
            Some(few) if !is_confined(set) || in_namespaces().nth(few.len()).is_some() => {
                let admitted = few
                    .iter()
                    .filter(|&&pod| self.lookups.admits(set, self.members[pod].namespace));
                admitted.copied().filter(meets).collect()
            }
            _ => in_namespaces().copied().filter(meets).collect(),
        }
    }

    /// What a key's values are among those pods.
    pub fn values(&mut self, set: &Set, key: &Key) -> Vec<Symbol> {
        let asked = (set.clone(), key.clone());
        if !self.port_values.contains_key(&asked) {
            let mut counts = BTreeMap::new();
            for value in
                self.pods(set).into_iter().filter_map(|pod| self.members[pod].labels.get(key))
            {
                *counts.entry(value.clone()).or_default() += 1;
            }
            self.port_values.insert(asked.clone(), counts);
        }
        self.port_values[&asked].keys().cloned().collect()
    }

    /// A pod's addresses on a network: those that it holds, or those that it has lost to another.
    pub fn claims(&self, pod: PodId, network: &str, won: bool) -> impl Iterator<Item = IpAddr> {
        let outcomes = self.owners.outcomes(pod);
        let here = outcomes.filter(move |(name, ..)| name.as_str() == network);
        here.filter_map(move |(_, ip, has_won)| (has_won == won).then_some(ip))
    }

    /// The addresses that some pods hold on a network.
    pub fn held(&self, pods: impl IntoIterator<Item = PodId>, network: &str) -> Vec<Cidr> {
        outermost(pods.into_iter().flat_map(|pod| self.claims(pod, network, true)).map(Cidr::from))
    }

    /// The addresses from which each node reaches its pods.
    pub fn nodes(&self) -> BTreeMap<&'a str, Vec<Cidr>> {
        let own = self.cluster.nodes().map(|node| (&node.name, &node.addresses));
        let mut nodes = BTreeMap::<_, Vec<_>>::new();
        let gateways = self.cluster.gateways().map(|gateway| (&gateway.node, &gateway.addresses));
        for (name, addresses) in own.chain(gateways) {
            let addresses = addresses.iter().copied().map(Cidr::from);
            nodes.entry(name.as_str()).or_default().extend(addresses);
        }
        nodes
    }

    /// The addresses of a set that is not anyone.
    pub fn addresses(&self, set: &Set, network: &str) -> Vec<Cidr> {
        let has_only_known_pods = set.pods.is_some() && !set.has_unknown_pods();
        let pods = set.pods.as_ref().map(|_| {
            let held = self.pods(set).into_iter().flat_map(|pod| {
                self.claims(pod, network, true).filter(move |&own| self.unions_have(set, pod, own))
            });
            let held = outermost(held.map(Cidr::from));
            let ranges = self.cluster.pod_cidrs();
            if ranges.is_empty() || network != DEFAULT_NETWORK || has_only_known_pods {
                return held;
            }
            let others = self.held(0..self.members.len(), network).into_iter();
            let others =
                subtract(others.chain(self.nodes().into_values().flatten()), held.iter().copied());
            outermost(subtract(ranges.iter().copied(), others).into_iter().chain(held))
        });
        let unions = set.unions.iter().filter(|_| !has_only_known_pods).map(|&id| {
            let sets = self.lookups.unions[id].sets.iter();
            outermost(BTreeSet::from_iter(sets.flat_map(|set| self.addresses(set, network))))
        });
        let all = pods.into_iter().chain(unions).chain(self.prefixes(set));
        all.reduce(|one, other| intersect(&one, &other)).expect("anyone has no list of addresses")
    }

    /// The addresses that meet the set's terms about addresses, if it has any.
    pub fn prefixes(&self, set: &Set) -> Option<Vec<Cidr>> {
        let listed = set.listed.iter().map(|condition| {
            let counting = listings(condition, self.cluster)
                .filter(|&(_, expired)| set.with_expired || !expired);
            outermost(counting.map(|(ip, _)| ip.into()))
        });
        let all = listed.chain(set.prefixes.as_deref().map(<[_]>::to_vec));
        all.reduce(|one, other| intersect(&one, &other))
    }
}

fn is_confined(set: &Set) -> bool {
    set.pods.as_ref().is_some_and(Conditions::is_confined)
}
