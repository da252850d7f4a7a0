//! The Sovereign Cloud Stack's Provider Network Standard, scs-0126, checked for each tenant.

use std::collections::BTreeSet;

use crate::{Grantee, ProviderNetwork, Segment, SubnetPool, Topology, allocate};
use tenantflow_objects::{Cidr, Family, Kind, Objects, Tenant};

/// IANA's special-purpose ranges that are not reachable from everywhere.
const NOT_PUBLIC: [&str; 19] = [
    "0.0.0.0/8",
    "10.0.0.0/8",
    "100.64.0.0/10",
    "127.0.0.0/8",
    "169.254.0.0/16",
    "172.16.0.0/12",
    "192.0.0.0/24",
    "192.0.2.0/24",
    "192.168.0.0/16",
    "198.18.0.0/15",
    "198.51.100.0/24",
    "203.0.113.0/24",
    "224.0.0.0/3",
    "::/3",
    "4000::/2",
    "8000::/1",
    "2001::/23",
    "2001:db8::/32",
    "3fff::/20",
];

/// How one tenant fares against one requirement.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Finding {
    /// The tenant.
    pub tenant: Tenant,
    /// A stable name for the requirement, such as `one-default-network`.
    pub requirement: &'static str,
    /// Whether the standard says MUST, where otherwise it says SHOULD.
    pub is_mandatory: bool,
    /// The outcome.
    pub outcome: Outcome,
}

/// Whether a requirement is met.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Outcome {
    /// It is.
    Met,
    /// It is not, for this reason.
    Unmet(String),
    /// It does not apply, or cannot be judged until another is met.
    Skipped,
}

/// Every requirement for every tenant. A public cloud must also give out public addresses.
pub fn check(cluster: &Objects, is_public: bool) -> Vec<Finding> {
    // What waits for its allocation will have it, and so takes room.
    let mut settled = cluster.clone();
    settled.extend(allocate(cluster).records);
    let (topology, tenants) = (Topology::new(&settled), Tenant::all(cluster));
    let cloud = Cloud { cluster, topology: &topology, tenants: &tenants };
    let findings = tenants.iter().flat_map(|tenant| {
        cloud.requirements(tenant, is_public).map(|(requirement, is_mandatory, outcome)| {
            let outcome = outcome
                .map_or(Outcome::Skipped, |it| it.map_or_else(Outcome::Unmet, |()| Outcome::Met));
            Finding { tenant: tenant.clone(), requirement, is_mandatory, outcome }
        })
    });
    findings.collect()
}

type Check = Result<(), String>;

fn require(holds: bool, otherwise: impl FnOnce() -> String) -> Check {
    holds.then_some(()).ok_or_else(otherwise)
}

/// The one default among some objects.
fn only<'a, T>(defaults: impl Iterator<Item = (&'a String, T)>, what: &str) -> Result<T, String> {
    let (names, mut all): (Vec<_>, Vec<_>) = defaults.unzip();
    match (all.pop(), all.is_empty()) {
        (Some(only), true) => Ok(only),
        (None, _) => Err(format!("no {what} that it may use is the default")),
        _ => Err(format!("each {what} of {names:?} is the default")),
    }
}

/// How many prefixes of `length` bits are in one. It counts to 2^64 at most.
fn count(prefix: Cidr, length: u8) -> u128 {
    length.checked_sub(prefix.length()).map_or(0, |bits| 1 << bits.min(64))
}

struct Cloud<'a> {
    cluster: &'a Objects,
    topology: &'a Topology,
    tenants: &'a BTreeSet<Tenant>,
}

impl<'a> Cloud<'a> {
    /// The networks in service to which the tenant has any access.
    fn networks(
        &self,
        tenant: &Tenant,
    ) -> impl Iterator<Item = (&'a ProviderNetwork, &'a Segment)> {
        let granted = self
            .cluster
            .provider_networks()
            .filter(|it| it.is_external_for(tenant) || it.is_shared_with(tenant));
        granted.filter_map(|spec| {
            Some((spec, self.topology.segments.iter().find(|it| it.network == spec.name)?))
        })
    }

    fn pools(&self, tenant: &Tenant, family: Family) -> impl Iterator<Item = &'a SubnetPool> {
        let is_faulty = |pool: &SubnetPool| {
            let mut errors = self
                .topology
                .diagnostics
                .iter()
                .filter(|it| it.is_error())
                .flat_map(|it| &it.object);
            pool.unreadable || errors.any(|it| it.kind == Kind::SubnetPool && it.name == pool.name)
        };
        let is_granted = |pool: &SubnetPool| {
            self.networks(tenant)
                .any(|(it, _)| it.name == pool.network && it.is_external_for(tenant))
        };
        self.cluster
            .subnet_pools()
            .filter(move |it| it.family() == family && is_granted(it) && !is_faulty(it))
    }

    fn requirements(
        &self,
        tenant: &Tenant,
        is_public: bool,
    ) -> [(&'static str, bool, Option<Check>); 11] {
        let default = only(
            self.networks(tenant).filter(|it| it.0.is_default).map(|it| (&it.0.name, it)),
            "ProviderNetwork",
        );
        let standard = default.as_ref().ok().copied();
        let shared = standard.filter(|it| it.0.is_shared_with(tenant));
        let [ipv4_pool, ipv6_pool] = Family::ALL.map(|family| {
            let pool = only(
                self.pools(tenant, family).filter(|it| it.is_default).map(|it| (&it.name, it)),
                "SubnetPool of this family",
            )?;
            let is_routed = standard.is_none_or(|it| it.0.name == pool.network);
            require(is_routed, || {
                format!("SubnetPool {:?} is not routed over the default network", pool.name)
            })
            .map(|()| pool)
        });
        let has_ipv4_pool = self.pools(tenant, Family::V4).next().is_some();
        let has_ipv4 = has_ipv4_pool || standard.is_some_and(|it| room(it.1, Family::V4) > 0);
        let lacks = |network: &ProviderNetwork, what: &str| {
            format!("ProviderNetwork {:?} {what}", network.name)
        };
        let hands_out = |(network, segment): (&ProviderNetwork, &Segment)| {
            let has_room = Family::ALL.into_iter().any(|it| room(segment, it) > 0);
            require(has_room && network.port_quota > 0, || {
                lacks(network, "has no portQuota, or no pool in a subnet with a gateway")
            })
        };
        let is_for_all = |it: &&ProviderNetwork| {
            !it.is_default && it.grants.iter().any(|it| it.to == Grantee::Everyone)
        };
        let other = self.networks(tenant).map(|it| it.0).find(is_for_all);
        [
            ("one-default-network", true, Some(default.clone().map(drop))),
            (
                "default-is-external",
                true,
                standard.map(|(it, _)| {
                    require(it.is_external_for(tenant), || {
                        lacks(it, "has no External grant for it")
                    })
                }),
            ),
            (
                "shared-port-security",
                true,
                shared
                    .map(|(it, _)| require(it.port_security, || lacks(it, "has portSecurity off"))),
            ),
            ("shared-addresses", true, shared.map(hands_out)),
            ("one-default-ipv6-pool", true, Some(ipv6_pool.clone().map(drop))),
            ("ipv6-prefix", true, ipv6_pool.ok().map(|pool| self.has_prefix(tenant, pool))),
            (
                "floating-ip",
                true,
                standard.filter(|_| has_ipv4).map(|it| self.has_floating_ip(tenant, it)),
            ),
            ("one-default-ipv4-pool", true, has_ipv4_pool.then(|| ipv4_pool.map(drop))),
            (
                "public-addresses",
                true,
                standard.filter(|_| is_public).map(|it| self.are_public(tenant, it.1)),
            ),
            (
                "ipv4-offered",
                false,
                standard
                    .map(|(it, _)| require(has_ipv4, || lacks(it, "gives out no IPv4 address"))),
            ),
            (
                "only-default-network",
                false,
                Some(other.map_or(Ok(()), |it| Err(lacks(it, "is also granted to `*`")))),
            ),
        ]
    }

    /// Each tenant that has no prefix yet must be able to get one, and a gateway address to route it to.
    fn has_prefix(&self, tenant: &Tenant, pool: &SubnetPool) -> Check {
        let name = &pool.name;
        let routes = self.topology.routes().into_iter().filter(|it| it.prefix.pool == *name);
        let routes = Vec::from_iter(routes);
        let has_one = |tenant: &Tenant| {
            routes.iter().any(|it| it.tenant == *tenant && it.prefix.cidr.length() <= 64)
        };
        if has_one(tenant) {
            return Ok(());
        }
        require(pool.length() <= 64 && pool.quota > 0, || {
            format!("SubnetPool {name:?} has a quota of {} /{}", pool.quota, pool.length())
        })?;
        let Some((network, segment)) = self.networks(tenant).find(|it| it.0.name == pool.network)
        else {
            return Ok(());
        };
        let waiting = Vec::from_iter(
            self.tenants.iter().filter(|it| network.is_external_for(it) && !has_one(it)),
        );
        let all: u128 = pool.prefixes.iter().map(|&it| count(it, pool.length())).sum();
        let free = all.saturating_sub(
            routes.iter().map(|it| count(it.prefix.cidr, pool.length()).max(1)).sum(),
        );
        require(free >= waiting.len() as u128, || {
            format!("SubnetPool {name:?} has {free} prefixes left for {} tenants", waiting.len())
        })?;
        has_addresses(
            segment,
            Family::V6,
            waiting.into_iter().map(|it| lacks_gateway(segment, it, Family::V6)).sum(),
        )
    }

    fn has_floating_ip(
        &self,
        tenant: &Tenant,
        (network, segment): (&ProviderNetwork, &Segment),
    ) -> Check {
        let has_one = |tenant: &Tenant| {
            segment.floating.iter().any(|it| it.tenant == *tenant && it.address.is_ipv4())
        };
        if has_one(tenant) {
            return Ok(());
        }
        require(network.floating_ip_quota > 0, || {
            format!("ProviderNetwork {:?} has a floatingIPQuota of 0", network.name)
        })?;
        let waiting = self.tenants.iter().filter(|it| network.is_external_for(it) && !has_one(it));
        has_addresses(
            segment,
            Family::V4,
            waiting.map(|it| 1 + lacks_gateway(segment, it, Family::V4)).sum(),
        )
    }

    fn are_public(&self, tenant: &Tenant, segment: &Segment) -> Check {
        let pools = Family::ALL
            .into_iter()
            .flat_map(|it| self.pools(tenant, it))
            .filter(|it| it.network == segment.network);
        let subnets = segment.subnets.iter().filter(|it| it.gateway.is_some()).map(|it| it.cidr);
        let special = Vec::from_iter(NOT_PUBLIC.iter().filter_map(|it| it.parse::<Cidr>().ok()));
        subnets.chain(pools.flat_map(|it| it.prefixes.iter().copied())).try_for_each(|cidr| {
            let within = special.iter().find(|it| it.overlaps(cidr));
            within.map_or(Ok(()), |it| Err(format!("{cidr} meets {it}, which is not public")))
        })
    }
}

/// How many external addresses a network's pools have.
fn room(segment: &Segment, family: Family) -> u128 {
    let subnets =
        segment.subnets.iter().filter(|it| it.cidr.family() == family && it.gateway.is_some());
    let prefixes = subnets.flat_map(|it| &it.allocation_pools).flat_map(|it| it.prefixes());
    prefixes.map(|it| count(it, family.bits())).sum()
}

fn lacks_gateway(segment: &Segment, tenant: &Tenant, family: Family) -> u128 {
    segment.router_of(tenant).and_then(|it| it.address(family)).is_none().into()
}

fn has_addresses(segment: &Segment, family: Family, needed: u128) -> Check {
    let pods = segment.ports.iter().flat_map(|it| it.addresses.iter().chain(&it.pairs));
    let held = segment
        .routers
        .iter()
        .flat_map(|it| &it.addresses)
        .chain(segment.floating.iter().map(|it| &it.address));
    let is_external = |it: &&std::net::IpAddr| {
        Family::of(**it) == family && segment.subnet_of(**it).is_some_and(|it| it.gateway.is_some())
    };
    let free = room(segment, family)
        .saturating_sub(BTreeSet::from_iter(held.chain(pods).filter(is_external)).len() as u128);
    let network = &segment.network;
    require(free >= needed, || {
        format!(
            "ProviderNetwork {network:?} has {free} addresses left, where its tenants need {needed}"
        )
    })
}
