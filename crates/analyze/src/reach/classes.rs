//! A class is a set of addresses that no rule tells apart, in one cluster or in two.
//!
//! Pods share a class only if they agree in workload, and in all that a rule can read: namespace, region,
//! referenced labels, ports, service account and proxy. So a report judges one member for them all.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::IpAddr;

use tenantflow_cluster::{Cidr, Cluster, DEFAULT_NETWORK, Family, Pod, Tenant};
use tenantflow_evaluate::Evaluator;

use super::{Referenced, Regions};
use crate::DomainNames;

/// What a report names as one end of connections. It displays on one line.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum End {
    /// A tenant's pods.
    Tenant(Tenant),
    /// A namespace's pods.
    Namespace(String),
    /// The pods of a namespace that have this [workload](Pod::workload).
    Workload(String, String),
    /// The nodes and their gateways.
    Nodes,
    /// The addresses in a prefix, but for those of pods, of nodes and of longer prefixes that the
    /// cluster names.
    Range(Cidr),
    /// A name or pattern in a `domainNames` peer, at an address that no prefix of the cluster has.
    /// It is only ever a server.
    DomainName(String),
    /// All other addresses.
    Outside,
}

impl End {
    pub(crate) fn is_pods(&self) -> bool {
        match self {
            Self::Tenant(_) | Self::Namespace(_) | Self::Workload(..) => true,
            Self::Nodes | Self::Range(_) | Self::DomainName(_) | Self::Outside => false,
        }
    }
}

impl fmt::Display for End {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tenant(tenant) => tenant.fmt(f),
            Self::Namespace(name) | Self::DomainName(name) => name.escape_debug().fmt(f),
            Self::Workload(namespace, name) => {
                write!(f, "{}/{}", namespace.escape_debug(), name.escape_debug())
            }
            Self::Nodes => f.write_str("(nodes)"),
            Self::Outside => f.write_str("(outside)"),
            Self::Range(cidr) => cidr.fmt(f),
        }
    }
}

pub(crate) struct Class<'a> {
    pub end: End,
    /// One of its addresses in each cluster that has it.
    pub addresses: Vec<Option<IpAddr>>,
    /// The pod of that address.
    pub pod: Option<&'a Pod>,
    /// Another of its pods, if it has more than one.
    pub second_pod: Option<&'a Pod>,
}

impl Class<'_> {
    /// Whether policy has a say in connections that this opens to `server`.
    pub fn is_client_of(&self, server: &Self) -> bool {
        !matches!(self.end, End::DomainName(_)) && self.can_connect(server)
    }

    /// Whether policy has a say between the two: one is pods, and they are not the same one.
    pub fn can_connect(&self, other: &Self) -> bool {
        match (self.pod, other.pod) {
            (Some(ours), Some(theirs)) => {
                !std::ptr::eq(ours, theirs) || self.second_pod.or(other.second_pod).is_some()
            }
            (ours, theirs) => ours.or(theirs).is_some(),
        }
    }
}

/// The addresses of one IP version on one network.
pub(crate) struct AddressSpace<'a> {
    pub network: &'a str,
    pub family: Family,
    /// Those of pods come first, by namespace.
    pub classes: Vec<Class<'a>>,
}

type Held<'a> = (IpAddr, &'a Pod);

/// The address spaces in which any of the clusters has pods. The clusters must have the answers of `names`.
pub(crate) fn address_spaces<'a>(
    clusters: &[(&'a Cluster, &Evaluator<'a>)],
    names: &DomainNames,
) -> Vec<AddressSpace<'a>> {
    let mut referenced = Referenced::default();
    let mut spaces = BTreeMap::<_, Vec<Vec<Held>>>::new();
    let per_cluster = || vec![Vec::new(); clusters.len()];
    for (index, (cluster, evaluator)) in clusters.iter().enumerate() {
        referenced.add(cluster);
        for (network, address, pod) in evaluator.held() {
            let held = spaces.entry((network, Family::of(address))).or_insert_with(per_cluster);
            held[index].push((address, pod));
        }
    }
    let names = names.addresses().iter();
    let names = BTreeMap::from_iter(
        names.flat_map(|(name, addresses)| addresses.iter().map(move |&address| (address, name))),
    );
    let space = |((network, family), held): (_, Vec<_>)| {
        let classes = classes(network, family, &held, &referenced, &names);
        AddressSpace { network, family, classes }
    };
    spaces.into_iter().map(space).collect()
}

/// `held` has the pods' addresses in each cluster.
fn classes<'a>(
    network: &str,
    family: Family,
    held: &[Vec<Held<'a>>],
    referenced: &Referenced<'a>,
    names: &BTreeMap<IpAddr, &String>,
) -> Vec<Class<'a>> {
    let Referenced { cidrs, nodes, answers, .. } = referenced;
    let singles = nodes.iter().chain(answers).map(|&address| Cidr::from(address));
    let regions = Regions::new(family, cidrs.iter().copied().chain(singles));
    let signature = |(address, pod): Held<'a>| {
        (regions.of(address), referenced.labels_of(pod), &pod.ports, pod.account(), pod.has_proxy)
    };
    let mut alike = BTreeMap::new();
    for versions in counterparts(held) {
        let Some(&(_, pod)) = versions.iter().flatten().last() else { continue };
        let end = End::Workload(pod.namespace.clone(), pod.workload().to_owned());
        let key = (end.clone(), Vec::from_iter(versions.iter().map(|held| held.map(signature))));
        let addresses = versions.iter().map(|held| held.map(|(address, _)| address)).collect();
        let class =
            alike.entry(key).or_insert(Class { end, addresses, pod: Some(pod), second_pod: None });
        if class.pod.is_some_and(|first| first.name != pod.name) {
            class.second_pod.get_or_insert(pod);
        }
    }
    let taken = BTreeSet::from_iter(held.iter().flatten().map(|&(address, _)| address));
    let others = regions.0.iter().filter_map(|region| {
        let address = region.example(&taken)?;
        let end = match region.cidr {
            _ if network == DEFAULT_NETWORK && nodes.contains(&address) => End::Nodes,
            _ if let Some(&name) = names.get(&address) => End::DomainName(name.clone()),
            cidr if cidr.length() == 0 => End::Outside,
            cidr => End::Range(cidr),
        };
        Some(Class { end, addresses: vec![Some(address); held.len()], pod: None, second_pod: None })
    });
    alike.into_values().chain(others).collect()
}

/// Each address of a pod, in each cluster. A pod that one lacks is taken there for the first of its
/// workload, since a rollout renames pods.
fn counterparts<'a>(held: &[Vec<Held<'a>>]) -> Vec<Vec<Option<Held<'a>>>> {
    let mut by_name = BTreeMap::<_, (&Pod, Vec<Vec<Held>>)>::new();
    let mut by_workload = BTreeMap::new();
    for (index, list) in held.iter().enumerate() {
        for &(address, pod) in list {
            let entry = by_name.entry((&pod.namespace, &pod.name));
            let (_, lists) = entry.or_insert_with(|| (pod, vec![Vec::new(); held.len()]));
            lists[index].push((address, pod));
            by_workload.entry((index, &pod.namespace, pod.workload())).or_insert((address, pod));
        }
    }
    let mut all = Vec::new();
    for (pod, lists) in by_name.values() {
        for nth in (0..).take_while(|&nth| lists.iter().any(|list| nth < list.len())) {
            let version = |(index, list): (usize, &Vec<Held<'a>>)| {
                let stand_in = by_workload.get(&(index, &pod.namespace, pod.workload()));
                list.get(nth).or(list.first()).or(stand_in).copied()
            };
            all.push(lists.iter().enumerate().map(version).collect());
        }
    }
    all
}
