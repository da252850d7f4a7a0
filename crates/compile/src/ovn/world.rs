//! The namespaces and pods of a cluster, and which of them are in a [`Set`].

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use foldhash::HashMap;
use tenantflow_model::provider::Topology;
use tenantflow_model::{Cidr, Cluster, DEFAULT_NETWORK, Pod, Side};

use super::region::Set;
use super::tenancy::{Division, DivisionId, Membership};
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

pub(super) type UnionId = usize;

/// Several sets as one, whose pods are found once.
pub(super) struct Union {
    /// What tells it from the others in a row's name.
    pub digest: u64,
    sets: Vec<Set>,
    /// The pods that the sets select, sorted.
    selected: Vec<PodId>,
    /// What the other sets have.
    prefixes: Vec<Cidr>,
    /// The pods that are selected, or have an address in those prefixes, sorted.
    pods: Vec<PodId>,
}

pub(super) struct World<'a> {
    pub cluster: &'a Cluster,
    pub symbols: Symbols,
    pub members: Vec<Member<'a>>,
    owners: AddressOwners,
    /// Those that are defined, or that a pod or policy is in, each with its pods.
    namespaces: Vec<(NamespaceLabels, Vec<PodId>)>,
    by_name: HashMap<Symbol, usize>,
    divisions: Vec<Division>,
    unions: Vec<Union>,
    union_by_digest: HashMap<u64, UnionId>,
    /// The pods on which a port's name has a value.
    by_port: HashMap<(Key, Symbol), Vec<PodId>>,
}

impl<'a> World<'a> {
    pub fn new(cluster: &'a Cluster, topology: &Topology) -> Self {
        let mut symbols = Symbols::default();
        let mut owners = AddressOwners::new(&mut symbols);
        for attachment in cluster.attachments().filter(|it| !topology.governs(it)) {
            owners.set_attachment(attachment, true, &mut symbols);
        }
        for (segment, port) in topology.ports() {
            owners.set_attachment(&port.attachment(segment), true, &mut symbols);
        }
        let defined =
            cluster.namespaces().map(|it| (NamespaceLabels::of(it, &mut symbols), Vec::new()));
        let namespaces = Vec::from_iter(defined);
        let by_name = namespaces.iter().zip(0..).map(|(it, at)| (it.0.name.clone(), at)).collect();
        let (members, divisions, unions, union_by_digest, by_port) = Default::default();
        let mut world = Self {
            cluster,
            symbols,
            members,
            owners,
            namespaces,
            by_name,
            divisions,
            unions,
            union_by_digest,
            by_port,
        };
        for pod in cluster.pods() {
            let namespace = world.namespace(&pod.namespace);
            world.owners.add_pod(pod, false, &mut world.symbols, |_, symbols| {
                let labels = LabelSet::of_pod(pod, symbols);
                for port in labels.iter().filter(|(key, _)| matches!(key, Key::Port(_))) {
                    world.by_port.entry(port.clone()).or_default().push(world.members.len());
                }
                world.members.push(Member { pod, namespace, labels, isolated: [false; 2] });
                world.namespaces[namespace].1.push(world.members.len() - 1);
                world.members.len() - 1
            });
        }
        world
    }

    /// Enters a namespace if it is not defined. All must be in before the first [`Self::divide`].
    pub fn namespace(&mut self, name: &str) -> usize {
        *self.by_name.entry(self.symbols.intern(name)).or_insert_with_key(|name| {
            self.namespaces.push((NamespaceLabels::undefined(name.clone()), Vec::new()));
            self.namespaces.len() - 1
        })
    }

    pub fn divide(&mut self, comparison: &Arc<Comparison>) -> DivisionId {
        self.divisions.iter().position(|it| it.comparison == *comparison).unwrap_or_else(|| {
            let namespaces = self.namespaces.iter().map(|it| &it.0);
            self.divisions.push(Division::new(comparison.clone(), namespaces));
            self.divisions.len() - 1
        })
    }

    pub fn division(&self, id: DivisionId) -> &Division {
        &self.divisions[id]
    }

    /// Takes the sets by their descriptions. Each asks only about pods, or only about addresses.
    pub fn unite(&mut self, sets: BTreeMap<String, &Set>) -> UnionId {
        let mut digest = sets.keys().fold(Digest::default(), |digest, words| digest.text(words));
        let sets = Vec::from_iter(sets.into_values().cloned());
        while let Some(&id) = self.union_by_digest.get(&digest.finish()) {
            if self.unions[id].sets == sets {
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
        let (digest, [selected, pods]) = (digest.finish(), [selected, pods].map(Vec::from_iter));
        self.union_by_digest.insert(digest, self.unions.len());
        self.unions.push(Union { digest, sets, selected, prefixes, pods });
        self.unions.len() - 1
    }

    pub fn union(&self, id: UnionId) -> &Union {
        &self.unions[id]
    }

    /// Whether each of the set's unions has this address of a pod.
    pub fn unions_have(&self, set: &Set, pod: PodId, address: IpAddr) -> bool {
        set.unions.iter().map(|&id| &self.unions[id]).all(|union| {
            union.selected.binary_search(&pod).is_ok() || covers(&union.prefixes, address.into())
        })
    }

    pub fn isolate(&mut self, pods: &Set, side: Side) {
        for pod in self.pods(pods) {
            self.members[pod].isolated[side as usize] = true;
        }
    }

    /// The namespaces in which the set may have pods.
    pub fn namespaces<'s>(&'s self, set: &'s Set) -> impl Iterator<Item = usize> + 's {
        let conditions = || set.pods.iter().flat_map(Conditions::iter);
        let of_tenant = set.tenants.iter().find_map(|&(division, membership)| match membership {
            Membership::Of(tenant) => Some(&self.divisions[division].tenants[tenant].1[..]),
            _ => None,
        });
        let narrowed = match conditions().next() {
            Some(Condition::Equals(Key::Namespace, name)) => {
                Some(self.by_name.get(name).map_or(&[][..], std::slice::from_ref))
            }
            _ => of_tenant,
        };
        let all = 0..narrowed.map_or(self.namespaces.len(), |_| 0);
        narrowed
            .unwrap_or_default()
            .iter()
            .copied()
            .chain(all)
            .filter(move |&at| self.admits(set, at))
    }

    /// Whether a namespace meets the set's terms about namespaces.
    fn admits(&self, set: &Set, namespace: usize) -> bool {
        let conditions = set.pods.iter().flat_map(Conditions::iter);
        conditions
            .filter(|condition| condition.is_of_namespace())
            .all(|condition| condition.holds(&self.namespaces[namespace].0, None))
            && set.tenants.iter().all(|&(division, membership)| {
                self.divisions[division].holds(membership, namespace)
            })
    }

    /// Whether the set has anything, or would with other pods.
    pub fn may_have(&self, set: &Set) -> bool {
        set.pods.as_ref().is_none_or(|conditions| {
            has_unknown_pods(set)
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
        let own = Vec::from_iter(conditions.filter(|it| !it.is_of_namespace()));
        let unions = || set.unions.iter().map(|&id| &self.unions[id].pods[..]);
        let meets = |&pod: &PodId| {
            let Member { namespace, labels, isolated, .. } = &self.members[pod];
            test(pod)
                && set.isolated.is_none_or(|side| isolated[side as usize])
                && own.iter().all(|it| it.holds(&self.namespaces[*namespace].0, Some(labels)))
                && unions().all(|pods| pods.binary_search(&pod).is_ok())
        };
        // A rule has a set for each value of each named port, so none may cost a look at all pods.
        let having_port = own.iter().filter_map(|condition| match condition {
            Condition::Equals(key @ Key::Port(_), value) => {
                Some(self.by_port.get(&(key.clone(), value.clone())).map_or(&[][..], Vec::as_slice))
            }
            _ => None,
        });
        let in_namespaces = || self.namespaces(set).flat_map(|at| &self.namespaces[at].1);
        match having_port.chain(unions()).min_by_key(|pods| pods.len()) {
            Some(few) if !is_confined(set) || in_namespaces().nth(few.len()).is_some() => {
                let admitted =
                    few.iter().filter(|&&pod| self.admits(set, self.members[pod].namespace));
                admitted.copied().filter(meets).collect()
            }
            _ => in_namespaces().copied().filter(meets).collect(),
        }
    }

    /// What a key's values are among those pods.
    pub fn values(&self, set: &Set, key: &Key) -> BTreeSet<Symbol> {
        self.pods(set)
            .into_iter()
            .filter_map(|pod| self.members[pod].labels.get(key))
            .cloned()
            .collect()
    }

    /// A pod's addresses on a network: those that it holds, or those that it has lost to another.
    pub fn claims(&self, pod: PodId, network: &str, won: bool) -> impl Iterator<Item = IpAddr> {
        let outcomes = self.owners.outcomes(pod);
        outcomes.filter(move |it| it.2 == won && it.0.as_str() == network).map(|it| it.1)
    }

    /// The addresses that some pods hold on a network.
    pub fn held(&self, pods: impl IntoIterator<Item = PodId>, network: &str) -> Vec<Cidr> {
        outermost(pods.into_iter().flat_map(|pod| self.claims(pod, network, true)).map(Cidr::from))
    }

    /// The addresses from which each node reaches its pods.
    pub fn nodes(&self) -> BTreeMap<&'a str, Vec<Cidr>> {
        let own = self.cluster.nodes().map(|it| (&it.name, &it.addresses));
        let mut nodes = BTreeMap::<_, Vec<_>>::new();
        for (name, addresses) in
            own.chain(self.cluster.gateways().map(|it| (&it.node, &it.addresses)))
        {
            nodes
                .entry(name.as_str())
                .or_default()
                .extend(addresses.iter().copied().map(Cidr::from));
        }
        nodes
    }

    /// The addresses of a set that is not anyone.
    pub fn addresses(&self, set: &Set, network: &str) -> Vec<Cidr> {
        let has_only_known_pods = set.pods.is_some() && !has_unknown_pods(set);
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
            let mut all = BTreeSet::new();
            self.unions[id].sets.iter().for_each(|set| all.extend(self.addresses(set, network)));
            outermost(all)
        });
        let all = pods.into_iter().chain(unions).chain(self.prefixes(set));
        all.reduce(|one, other| intersect(&one, &other)).unwrap_or_default()
    }

    /// The addresses that meet the set's terms about addresses, if it has any.
    pub fn prefixes(&self, set: &Set) -> Option<Vec<Cidr>> {
        let listed = set.listed.iter().map(|condition| {
            let counting = listings(condition, self.cluster).filter(|it| set.with_expired || !it.1);
            outermost(counting.map(|it| it.0.into()))
        });
        let all = listed.chain(set.prefixes.as_deref().map(<[_]>::to_vec));
        all.reduce(|one, other| intersect(&one, &other))
    }
}

fn is_confined(set: &Set) -> bool {
    set.pods.as_ref().is_some_and(Conditions::is_confined)
}

fn has_unknown_pods(set: &Set) -> bool {
    set.pods.as_ref().is_some_and(Conditions::is_empty)
        && set.isolated.is_none()
        && set.tenants.iter().all(|it| matches!(it.1, Membership::Lacks(_)))
}
