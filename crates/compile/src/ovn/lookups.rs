//! The namespaces, tenants and unions that the terms of a [`Set`] refer to by number.
//!
//! They outlive the index of all pods, and are enough to test one pod against a set.

use std::net::IpAddr;
use std::sync::Arc;

use foldhash::HashMap;
use tenantflow_cluster::Cidr;

use super::region::Set;
use super::tenancy::Partition;
use crate::rules::select::{Conditions, LabelSet, NamespaceLabels};
use crate::rules::symbol::Symbol;
use crate::util::prefix::{covers, outermost};

pub(super) type UnionId = usize;

/// Several sets as one. Each asks only about pods, or only about addresses.
pub(super) struct Union {
    /// What tells it from the others in a row's name.
    pub digest: u64,
    pub sets: Vec<Set>,
    /// What the sets that ask about addresses have.
    pub prefixes: Vec<Cidr>,
}

impl Union {
    /// The prefixes in which no pod's coming or going changes its addresses, unless a pod can make a hole.
    pub fn standing(&self, pod_ranges: &[Cidr]) -> Option<Vec<Cidr>> {
        let mut with_unknown = self.sets.iter().filter(|set| set.has_unknown_pods()).peekable();
        let ranges = if with_unknown.peek().is_some() { pod_ranges } else { &[] };
        let is_plain = with_unknown.all(|set| set.tenants.is_empty());
        is_plain.then(|| outermost(self.prefixes.iter().chain(ranges).copied()))
    }
}

/// A pod that holds all of its addresses, which are on the pod network.
pub(super) struct Candidate<'a> {
    pub namespace: usize,
    pub labels: &'a LabelSet,
    pub addresses: &'a [IpAddr],
    /// Whether its namespace's policies isolate it, by side.
    pub isolated: [bool; 2],
}

#[derive(Default)]
pub(super) struct Lookups {
    /// Those that are defined, or that a pod or policy is in.
    pub namespaces: Vec<Arc<NamespaceLabels>>,
    pub by_name: HashMap<Symbol, usize>,
    pub partitions: Vec<Partition>,
    pub unions: Vec<Union>,
}

impl Lookups {
    pub fn add_namespace(&mut self, labels: NamespaceLabels) -> usize {
        self.by_name.insert(labels.name.clone(), self.namespaces.len());
        self.namespaces.push(labels.into());
        self.namespaces.len() - 1
    }

    pub fn namespace(&self, name: &Symbol) -> Option<(usize, &Arc<NamespaceLabels>)> {
        self.by_name.get(name).map(|&number| (number, &self.namespaces[number]))
    }

    /// Whether a namespace meets the set's terms about namespaces.
    pub fn admits(&self, set: &Set, namespace: usize) -> bool {
        let conditions = set.pods.iter().flat_map(Conditions::iter);
        let mut conditions = conditions.filter(|condition| condition.is_of_namespace());
        conditions.all(|condition| condition.holds(&self.namespaces[namespace], None))
            && set.tenants.iter().all(|&(id, member)| self.partitions[id].holds(member, namespace))
    }

    /// Whether a pod meets the set's terms about pods.
    pub fn has_pod(&self, set: &Set, pod: &Candidate) -> bool {
        set.tenants.iter().all(|&(id, member)| self.partitions[id].holds(member, pod.namespace))
            && set
                .pods
                .iter()
                .all(|all| all.hold(&self.namespaces[pod.namespace], Some(pod.labels)))
            && set.isolated.is_none_or(|side| pod.isolated[side as usize])
            && set.unions.iter().all(|&id| self.unites(id, pod, pod.addresses))
    }

    /// Whether an address of such a pod is in the set too. `within` is what its terms about addresses allow.
    pub fn has_address(
        &self,
        set: &Set,
        within: Option<&[Cidr]>,
        pod: &Candidate,
        address: IpAddr,
    ) -> bool {
        within.is_none_or(|prefixes| covers(prefixes, address.into()))
            && set.unions.iter().all(|&id| self.unites(id, pod, &[address]))
    }

    fn unites(&self, union: UnionId, pod: &Candidate, addresses: &[IpAddr]) -> bool {
        let Union { sets, prefixes, .. } = &self.unions[union];
        addresses.iter().any(|&address| covers(prefixes, address.into()))
            || sets.iter().any(|set| set.pods.is_some() && self.has_pod(set, pod))
    }
}
