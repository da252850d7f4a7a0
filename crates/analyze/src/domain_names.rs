//! A `domainNames` peer matches only the addresses that DNS has given, and a repository has none. So
//! a report gives each name a stand-in: an address of each IP version, and an answer that has them.
//!
//! A stand-in is outside every prefix that the cluster names, wherever such an address is left. So it
//! shows what policy does with the name itself. A pattern such as `*.example.com` serves as its own
//! name, because exactly the patterns that cover all of its names match that text.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use tenantflow_cluster::{Cluster, DnsAnswer, Family, Kind, Object, ObjectKey, Policy};

use crate::reach::{Referenced, Regions};

/// The stand-in addresses of some domain names.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct DomainNames(BTreeMap<String, Vec<IpAddr>>);

impl DomainNames {
    /// Gives each of `names` addresses that nothing in `clusters` has, and that are not in `taken`.
    fn new(clusters: &[&Cluster], names: BTreeSet<String>, mut taken: BTreeSet<IpAddr>) -> Self {
        let mut addresses = BTreeMap::<_, Vec<_>>::new();
        if names.is_empty() {
            return Self(addresses);
        }
        let mut referenced = Referenced::default();
        for cluster in clusters {
            referenced.add(cluster);
            let subnets = cluster.provider_networks().flat_map(|network| &network.subnets);
            referenced.cidrs.extend(subnets.map(|subnet| subnet.cidr));
            taken.extend(cluster.pods().flat_map(|pod| &pod.addresses));
            taken.extend(cluster.attachments().flat_map(|attachment| &attachment.addresses));
        }
        taken.extend(referenced.nodes.iter().chain(&referenced.answers));
        for family in Family::ALL {
            let mut regions = Regions::new(family, referenced.cidrs.iter().copied()).0;
            regions.sort_by_key(|region| region.cidr.length());
            for name in &names {
                let free = regions.iter().find_map(|region| region.example(&taken));
                taken.extend(free);
                addresses.entry(name.clone()).or_default().extend(free);
            }
        }
        Self(addresses)
    }

    /// The addresses that the cluster's DNS answers have for each of `names`, or else stand-ins.
    pub fn known_or_new(
        cluster: &Cluster,
        names: BTreeSet<String>,
        taken: BTreeSet<IpAddr>,
    ) -> Self {
        let mut all = Self::new(&[cluster], names, taken);
        for (name, addresses) in &mut all.0 {
            let answers = cluster
                .dns_answers()
                .filter(|answer| Self::normalize(&answer.name) == Self::normalize(name));
            let known = BTreeSet::from_iter(answers.flat_map(DnsAnswer::all_addresses).copied());
            if !known.is_empty() {
                *addresses = known.into_iter().collect();
            }
        }
        all
    }

    /// A name as it is compared: in lower case, and without a final dot.
    pub fn normalize(name: &str) -> String {
        name.trim_end_matches('.').to_ascii_lowercase()
    }

    /// The stand-ins of the names and patterns in the clusters' rules.
    pub(crate) fn in_rules(clusters: &[&Cluster]) -> Self {
        Self::new(clusters, Self::patterns(clusters), BTreeSet::new())
    }

    /// The names and patterns in the clusters' rules, [normalized](Self::normalize).
    pub fn patterns(clusters: &[&Cluster]) -> BTreeSet<String> {
        let objects = clusters.iter().flat_map(|cluster| cluster.objects());
        objects
            .filter_map(Object::as_policy)
            .flat_map(Policy::domain_names)
            .map(|name| Self::normalize(name))
            .collect()
    }

    /// Each name's addresses.
    pub fn addresses(&self) -> &BTreeMap<String, Vec<IpAddr>> {
        &self.0
    }

    /// The cluster as it would be if every pod had been given these addresses for these names.
    pub fn resolved<'a>(&self, cluster: &'a Cluster) -> Cow<'a, Cluster> {
        let mut resolved = Cow::Borrowed(cluster);
        for (name, addresses) in &self.0 {
            let known = cluster.find::<DnsAnswer>(&ObjectKey::new(Kind::DnsAnswer, name));
            let mut answer = known.cloned().unwrap_or_else(|| DnsAnswer::new(name, []));
            answer.addresses.extend(addresses);
            resolved.to_mut().insert(answer);
        }
        resolved
    }
}
