//! The networks and pools that are in service.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::net::IpAddr;

use crate::{AddressRange, AllocationRecord, Grantee, ProviderNetwork, Subnet, SubnetPool};
use tenantflow_objects::{DEFAULT_NETWORK, Diagnostic, Family, Kind, Object, ObjectKey, Objects};

/// A network in service.
pub(crate) struct Offer<'a> {
    pub spec: &'a ProviderNetwork,
    /// Those that have no fault.
    pub subnets: Vec<&'a Subnet>,
}

#[derive(Default)]
pub(crate) struct Offers<'a> {
    pub networks: BTreeMap<&'a str, Offer<'a>>,
    pub pools: BTreeMap<&'a str, &'a SubnetPool>,
}

pub(crate) fn network_key(name: &str) -> ObjectKey {
    ObjectKey::new(Kind::ProviderNetwork, name)
}

pub(crate) fn pool_key(name: &str) -> ObjectKey {
    ObjectKey::new(Kind::SubnetPool, name)
}

fn record<'a>(cluster: &'a Objects, network: &str) -> Option<&'a AllocationRecord> {
    match cluster.get(&ObjectKey::new(Kind::AllocationRecord, network)) {
        Some(Object::AllocationRecord(record)) => Some(record),
        _ => None,
    }
}

/// The error for a reference to what is not in service.
pub(crate) fn lacking(cluster: &Objects, key: &ObjectKey) -> Diagnostic {
    match cluster.get(key) {
        Some(_) => Diagnostic::error("out-of-service", format!("{key} is out of service")),
        None => Diagnostic::error("undefined-reference", format!("there is no {key}")),
    }
}

impl Offer<'_> {
    pub fn key(&self) -> ObjectKey {
        network_key(&self.spec.name)
    }

    pub fn segment(&self) -> String {
        segment(self.spec)
    }

    /// The addresses of a family that it gives out. Those of routers need a gateway.
    pub fn ranges(&self, family: Family, routed: bool) -> Vec<AddressRange> {
        let usable =
            |it: &&&Subnet| it.cidr.family() == family && (!routed || it.gateway.is_some());
        self.subnets
            .iter()
            .filter(usable)
            .flat_map(|it| it.allocation_pools.iter().copied())
            .collect()
    }
}

fn segment(network: &ProviderNetwork) -> String {
    let vlan = network.vlan.map_or("flat".to_owned(), |vlan| vlan.to_string());
    format!("{}/{vlan}", network.physical_network)
}

impl<'a> Offers<'a> {
    /// Of two that clash, the one that is in use stays.
    pub fn new(cluster: &'a Objects, found: &mut Vec<Diagnostic>) -> Self {
        let mut offers = Self::default();
        let mut networks = Vec::from_iter(cluster.provider_networks().filter(|it| !it.unreadable));
        networks.sort_by_cached_key(|it| {
            record(cluster, &it.name).is_none_or(|old| old.segment != segment(it))
        });
        let mut segments = BTreeMap::<String, &str>::new();
        for spec in networks {
            let mut report =
                |error: Diagnostic| found.push(error.about(network_key(&spec.name), &spec.source));
            check_grants(spec, cluster, &mut report);
            if let Some(error) = network_fault(spec, cluster) {
                report(error);
            } else if let Some(other) = segments.get(&segment(spec)) {
                let message =
                    format!("{} already has the segment {:?}", network_key(other), segment(spec));
                report(Diagnostic::error("segment-conflict", message));
            } else {
                segments.insert(segment(spec), spec.name.as_str());
                offers
                    .networks
                    .insert(&spec.name, Offer { spec, subnets: subnets(spec, cluster, report) });
            }
        }

        let mut pools = Vec::from_iter(cluster.subnet_pools().filter(|it| !it.unreadable));
        pools.sort_by_cached_key(|pool| {
            let allocations =
                record(cluster, &pool.network).into_iter().flat_map(|it| &it.allocations);
            allocations.flat_map(|it| &it.prefixes).all(|prefix| prefix.pool != pool.name)
        });
        for pool in pools {
            match offers.pool_fault(pool, cluster) {
                Some(error) => found.push(error.about(pool_key(&pool.name), &pool.source)),
                None => drop(offers.pools.insert(&pool.name, pool)),
            }
        }
        offers
    }

    pub fn network(&self, name: &str, cluster: &Objects) -> Result<&Offer<'a>, Box<Diagnostic>> {
        self.networks.get(name).ok_or_else(|| lacking(cluster, &network_key(name)).into())
    }

    pub fn pool(&self, name: &str, cluster: &Objects) -> Result<&'a SubnetPool, Box<Diagnostic>> {
        self.pools.get(name).copied().ok_or_else(|| lacking(cluster, &pool_key(name)).into())
    }

    /// Routed addresses are on the pod network, so no two pools may overlap, whatever their networks.
    fn pool_fault(&self, pool: &SubnetPool, cluster: &Objects) -> Option<Diagnostic> {
        let offer = match self.network(&pool.network, cluster) {
            Ok(offer) => offer,
            Err(error) => return Some(*error),
        };
        let (family, length) = (pool.family(), pool.length());
        let invalid = |message| Some(Diagnostic::error("invalid-value", message));
        if pool.prefixes.is_empty() || length >= family.bits() {
            return invalid(format!("it has no prefixes of {length} bits with room for a pod"));
        }
        if offer.ranges(family, true).is_empty() {
            return invalid(format!("{} has no subnet of this family with a gateway", offer.key()));
        }
        let subnets = offer.subnets.iter().map(|it| (it.cidr, offer.key().to_string()));
        let pools = self
            .pools
            .values()
            .flat_map(|it| it.prefixes.iter().map(|&cidr| (cidr, pool_key(&it.name).to_string())));
        let pods = cluster.pod_cidrs().iter().map(|&cidr| (cidr, "the pod network".to_owned()));
        let nodes =
            cluster.nodes().flat_map(|node| node.addresses.iter().map(move |&it| (it, node)));
        let nodes = nodes.filter(|it| pool.prefixes.iter().any(|prefix| prefix.contains(it.0)));
        let nodes = nodes.map(|(address, node)| {
            (address.into(), ObjectKey::new(Kind::Node, &node.name).to_string())
        });
        let internal = cluster
            .fabrics()
            .flat_map(|it| &it.internal)
            .map(|&cidr| (cidr, "the cluster's own ranges".to_owned()));
        let mut taken =
            Vec::from_iter(subnets.chain(pools).chain(pods).chain(nodes).chain(internal));
        for &prefix in &pool.prefixes {
            if prefix.family() != family || prefix.length() > length {
                return invalid(format!(
                    "{prefix} holds no prefix of the pool's family and length, {length}"
                ));
            }
            if let Some((other, owner)) = taken.iter().find(|it| it.0.overlaps(prefix)) {
                return Some(Diagnostic::error(
                    "overlap",
                    format!("{prefix} overlaps {other} of {owner}"),
                ));
            }
            taken.push((prefix, pool_key(&pool.name).to_string()));
        }
        None
    }
}

fn network_fault(network: &ProviderNetwork, cluster: &Objects) -> Option<Diagnostic> {
    if network.name == DEFAULT_NETWORK {
        return Some(Diagnostic::error(
            "invalid-value",
            "`default` is the name of the pod network",
        ));
    }
    if network.vlan.is_some_and(|vlan| !(1..=4094).contains(&vlan)) {
        return Some(Diagnostic::error("invalid-value", "a VLAN is from 1 to 4094"));
    }
    let unreadable = record(cluster, &network.name).filter(|it| it.unreadable);
    unreadable.map(|it| lacking(cluster, &ObjectKey::new(Kind::AllocationRecord, &it.network)))
}

fn check_grants(network: &ProviderNetwork, cluster: &Objects, report: &mut impl FnMut(Diagnostic)) {
    let Some(definition) = cluster.readable_tenant_definition() else {
        let error = Diagnostic::error("undefined-tenancy", "grants need a TenantDefinition");
        return report(error.with_help("add one, or of several, name one `default`"));
    };
    for (index, grant) in network.grants.iter().enumerate() {
        if let Grantee::Tenant(tenant) = &grant.to
            && !tenant.fits(definition)
        {
            let (key, labels) =
                (ObjectKey::new(Kind::TenantDefinition, &definition.name), &definition.labels);
            let message = format!("{tenant} is no tenant of {key}, whose labels are {labels:?}");
            report(
                Diagnostic::warning("no-effect", message).in_field(format!("spec.grants[{index}]")),
            );
        }
    }
}

/// Of two subnets that overlap, the one with more allocations stays, or else the first.
fn subnets<'a>(
    network: &'a ProviderNetwork,
    cluster: &Objects,
    mut report: impl FnMut(Diagnostic),
) -> Vec<&'a Subnet> {
    let (mut all, mut good) =
        (Vec::from_iter(network.subnets.iter().enumerate()), Vec::<(usize, &Subnet)>::new());
    all.sort_by_cached_key(|(_, subnet)| {
        let held = record(cluster, &network.name)
            .into_iter()
            .flat_map(|it| &it.allocations)
            .flat_map(|it| &it.addresses);
        Reverse(held.filter(|&&it| subnet.gives_out(it)).count())
    });
    for (index, subnet) in all {
        let clash =
            good.iter().find(|(_, other)| other.cidr.overlaps(subnet.cidr)).map(|(at, other)| {
                Diagnostic::error(
                    "overlap",
                    format!("{} overlaps {} of spec.subnets[{at}]", subnet.cidr, other.cidr),
                )
            });
        match clash.or_else(|| subnet_fault(subnet).map(|it| Diagnostic::error("out-of-range", it)))
        {
            Some(error) => report(error.in_field(format!("spec.subnets[{index}]"))),
            None => good.push((index, subnet)),
        }
    }
    good.sort_by_key(|it| it.0);
    good.into_iter().map(|(_, subnet)| subnet).collect()
}

fn subnet_fault(Subnet { cidr, gateway, allocation_pools: pools, .. }: &Subnet) -> Option<String> {
    let is_link_local = |it| matches!(it, IpAddr::V6(it) if it.is_unicast_link_local());
    if let Some(gateway) = gateway
        .filter(|&it| !(cidr.contains(it) || is_link_local(it) && cidr.family() == Family::V6))
    {
        return Some(format!("the gateway {gateway} is not in {cidr}"));
    }
    let broadcast = (cidr.family() == Family::V4).then(|| cidr.last());
    let ends = [Some(cidr.first()), broadcast]
        .map(|it| it.filter(|_| cidr.length() + 1 < cidr.family().bits()));
    pools.iter().enumerate().find_map(|(index, pool)| {
        if !cidr.contains(pool.first()) || !cidr.contains(pool.last()) {
            return Some(format!("the pool {pool} is not in {cidr}"));
        }
        if let Some(other) =
            pools[..index].iter().find(|it| it.contains(pool.first()) || pool.contains(it.first()))
        {
            return Some(format!("the pool {pool} overlaps {other}"));
        }
        let reserved =
            ends.into_iter().chain([*gateway]).flatten().find(|&it| pool.contains(it))?;
        Some(format!(
            "the pool {pool} holds {reserved}, which is the gateway's or the subnet's own"
        ))
    })
}
