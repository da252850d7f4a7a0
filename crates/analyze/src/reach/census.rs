//! Classes of addresses that no rule tells apart, in one cluster or in two.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::IpAddr;

use tenantflow_evaluate::Evaluator;
use tenantflow_model::{Cidr, Cluster, DEFAULT_NETWORK, Family, Pod, Tenant};

use super::{Named, Regions};

/// What a report names as one end of connections. It displays on one line.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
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
    /// All other addresses.
    Outside,
}

impl fmt::Display for End {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tenant(tenant) => tenant.fmt(f),
            Self::Namespace(name) => name.escape_debug().fmt(f),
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
    /// The pod of that address, and another of its pods if it has more.
    pub pod: Option<&'a Pod>,
    pub twin: Option<&'a Pod>,
}

impl Class<'_> {
    /// Whether policy has a say between the two: one is pods, and they are not the same one.
    pub fn meets(&self, other: &Self) -> bool {
        match (self.pod, other.pod) {
            (Some(ours), Some(theirs)) => {
                !std::ptr::eq(ours, theirs) || self.twin.or(other.twin).is_some()
            }
            (ours, theirs) => ours.or(theirs).is_some(),
        }
    }
}

/// The addresses of one IP version on one network.
pub(crate) struct Plane<'a> {
    pub network: &'a str,
    pub family: Family,
    pub classes: Vec<Class<'a>>,
}

type Held<'a> = (IpAddr, &'a Pod);

/// Those on which there are pods.
pub(crate) fn planes<'a>(clusters: &[(&'a Cluster, &Evaluator<'a>)]) -> Vec<Plane<'a>> {
    let (mut named, mut held) = (Named::default(), BTreeMap::<_, Vec<Vec<Held>>>::new());
    for (index, (cluster, evaluator)) in clusters.iter().enumerate() {
        named.add(cluster);
        for (network, address, pod) in evaluator.held() {
            let lists = held
                .entry((network, Family::of(address)))
                .or_insert_with(|| vec![Vec::new(); clusters.len()]);
            lists[index].push((address, pod));
        }
    }
    let plane = |((network, family), held): (_, Vec<_>)| Plane {
        network,
        family,
        classes: classes(network, family, &held, &named),
    };
    held.into_iter().map(plane).collect()
}

fn classes<'a>(
    network: &str,
    family: Family,
    held: &[Vec<Held<'a>>],
    named: &Named<'a>,
) -> Vec<Class<'a>> {
    let singles = named.nodes.iter().chain(&named.answers).map(|&it| Cidr::from(it));
    let regions = Regions::new(family, named.cidrs.iter().copied().chain(singles));
    let signature = |(address, pod): Held<'a>| {
        let seen = |(key, value)| Some((key, named.labels.get(key)?.get(value)));
        let labels = Vec::from_iter(pod.labels.iter().filter_map(seen));
        (regions.of(address), labels, &pod.ports, pod.account(), pod.has_proxy)
    };
    let mut alike = BTreeMap::new();
    for versions in counterparts(held) {
        let Some(&(_, pod)) = versions.iter().flatten().last() else { continue };
        let end = End::Workload(pod.namespace.clone(), pod.workload().to_owned());
        let key = (end.clone(), Vec::from_iter(versions.iter().map(|it| it.map(signature))));
        let addresses = versions.iter().map(|it| it.map(|it| it.0)).collect();
        let class =
            alike.entry(key).or_insert(Class { end, addresses, pod: Some(pod), twin: None });
        class.twin = class
            .twin
            .or(Some(pod).filter(|it| class.pod.is_some_and(|first| first.name != it.name)));
    }
    let taken = BTreeSet::from_iter(held.iter().flatten().map(|it| it.0));
    let others = regions.0.iter().filter_map(|region| {
        let address = region.example(&taken)?;
        let is_node = network == DEFAULT_NETWORK && named.nodes.contains(&address);
        let end = match region.cidr {
            _ if is_node => End::Nodes,
            cidr if cidr.length() == 0 => End::Outside,
            cidr => End::Range(cidr),
        };
        Some(Class { end, addresses: vec![Some(address); held.len()], pod: None, twin: None })
    });
    alike.into_values().chain(others).collect()
}

/// Each address of a pod, in each cluster. A pod that one lacks is taken there for the first of its
/// workload, since a rollout renames pods.
fn counterparts<'a>(held: &[Vec<Held<'a>>]) -> Vec<Vec<Option<Held<'a>>>> {
    let (mut by_name, mut by_workload) = (BTreeMap::<_, Vec<Vec<Held>>>::new(), BTreeMap::new());
    for (index, list) in held.iter().enumerate() {
        for &(address, pod) in list {
            by_name
                .entry((&pod.namespace, &pod.name))
                .or_insert_with(|| vec![Vec::new(); held.len()])[index]
                .push((address, pod));
            by_workload.entry((index, &pod.namespace, pod.workload())).or_insert((address, pod));
        }
    }
    let mut all = Vec::new();
    for lists in by_name.values() {
        let Some(&(_, pod)) = lists.iter().flatten().next() else { continue };
        for nth in 0..lists.iter().map(Vec::len).max().unwrap_or(0) {
            let version = |(index, list): (usize, &Vec<Held<'a>>)| {
                list.get(nth)
                    .or(list.first())
                    .or(by_workload.get(&(index, &pod.namespace, pod.workload())))
                    .copied()
            };
            all.push(lists.iter().enumerate().map(version).collect());
        }
    }
    all
}
