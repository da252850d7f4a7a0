//! Checks a cluster against scs-0126, the Sovereign Cloud Stack's Provider Network Standard.
//!
//! Every requirement is judged for every tenant, since grants may differ between them. A tenant that
//! has no router or floating address yet passes only if there is room for all such tenants at once.

use std::collections::BTreeSet;
use std::net::IpAddr;

use tenantflow_objects::{
    Cidr, Family, Grantee, Kind, Objects, ProviderNetwork, Subnet, SubnetPool, Tenant,
};

use crate::allocate::allocate;
use crate::topology::{Route, Segment, Topology, cidrs};

/// IANA's special-purpose ranges that are not reachable from everywhere.
const NOT_PUBLIC: &str = "
    0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24
    192.0.2.0/24 192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 224.0.0.0/3
    ::/3 4000::/2 8000::/1 2001::/23 2001:db8::/32 3fff::/20";

/// How one tenant fares against one requirement.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Finding {
    /// The tenant.
    pub tenant: Tenant,
    /// Whether it has a router in service. One that has none is judged by what it could get.
    pub has_router: bool,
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
    /// The requirement is met.
    Met,
    /// The requirement is not met, for this reason.
    Unmet(String),
    /// It does not apply, or cannot be judged until another is met.
    Skipped,
}

/// Judges every requirement for every tenant. A public cloud must also give out public addresses.
pub fn check(cluster: &Objects, is_public: bool) -> Vec<Finding> {
    // What waits for its allocation will get it, and so takes room.
    let mut allocated = cluster.clone();
    allocated.extend(allocate(cluster).records);
    let topology = Topology::new(&allocated);
    let cloud = Cloud { cluster, topology, tenants: Tenant::all(cluster) };
    cloud.tenants.iter().flat_map(|tenant| cloud.findings(tenant, is_public)).collect()
}

/// The error says why a requirement is not met.
type Check = Result<(), String>;

fn require(holds: bool, otherwise: String) -> Check {
    if holds { Ok(()) } else { Err(otherwise) }
}

/// The one among `defaults`, each of which comes with its name.
fn only<'a, T>(defaults: impl Iterator<Item = (&'a String, T)>, what: &str) -> Result<T, String> {
    let (names, mut defaults): (Vec<_>, Vec<_>) = defaults.unzip();
    require(names.len() <= 1, format!("each {what} of {names:?} is the default"))?;
    defaults.pop().ok_or(format!("no {what} that it may use is the default"))
}

/// How many prefixes of `length` bits are in `prefix`. It counts to 2^64 at most.
fn count(prefix: Cidr, length: u8) -> u128 {
    length.checked_sub(prefix.length()).map_or(0, |bits| 1 << bits.min(64))
}

struct Cloud<'a> {
    cluster: &'a Objects,
    topology: Topology,
    tenants: BTreeSet<Tenant>,
}

impl Cloud<'_> {
    fn findings(&self, tenant: &Tenant, is_public: bool) -> [Finding; 11] {
        let defaults = self.networks(tenant).filter(|network| network.spec.is_default);
        let one_default =
            only(defaults.map(|network| (&network.spec.name, network)), "ProviderNetwork");
        let default = one_default.clone().ok();
        let shared = default.filter(|network| network.spec.is_shared_with(tenant));
        let [ipv4_pool, ipv6_pool] =
            Family::ALL.map(|family| self.default_pool(tenant, family, default));
        let has_ipv4_pool = self.pools(tenant, Family::V4).next().is_some();
        let has_ipv4 = has_ipv4_pool || default.is_some_and(|network| network.size(Family::V4) > 0);

        let is_external = |network: Network<'_>| {
            network.require(network.spec.is_external_for(tenant), "has no External grant for it")
        };
        let offers_ipv4 =
            |network: Network<'_>| network.require(has_ipv4, "gives out no IPv4 address");
        let floating_ip = |network| self.check_floating_ip(tenant, network);
        let public = |network| self.check_public(tenant, network);
        let only_default = self.networks(tenant).try_for_each(Network::check_not_for_all);

        let must = |requirement, check: Option<Check>| {
            let judge = |check: Check| check.map_or_else(Outcome::Unmet, |()| Outcome::Met);
            let outcome = check.map_or(Outcome::Skipped, judge);
            let has_router = self.topology.router_of(tenant).is_some();
            Finding { tenant: tenant.clone(), has_router, requirement, is_mandatory: true, outcome }
        };
        let should =
            |requirement, check| Finding { is_mandatory: false, ..must(requirement, check) };
        [
            must("one-default-network", Some(one_default.map(drop))),
            must("default-is-external", default.map(is_external)),
            must("shared-port-security", shared.map(Network::check_port_security)),
            must("shared-addresses", shared.map(Network::check_port_addresses)),
            must("one-default-ipv6-pool", Some(ipv6_pool.clone().map(drop))),
            must("ipv6-prefix", ipv6_pool.ok().map(|pool| self.check_prefix(tenant, pool))),
            must("floating-ip", default.filter(|_| has_ipv4).map(floating_ip)),
            must("one-default-ipv4-pool", has_ipv4_pool.then(|| ipv4_pool.map(drop))),
            must("public-addresses", default.filter(|_| is_public).map(public)),
            should("ipv4-offered", default.map(offers_ipv4)),
            should("only-default-network", Some(only_default)),
        ]
    }

    /// The networks in service to which the tenant has any access.
    fn networks(&self, tenant: &Tenant) -> impl Iterator<Item = Network<'_>> {
        self.cluster.provider_networks().filter_map(move |spec| {
            let segment =
                self.topology.segments.iter().find(|segment| segment.network == spec.name)?;
            let is_granted = spec.is_external_for(tenant) || spec.is_shared_with(tenant);
            is_granted.then_some(Network { spec, segment })
        })
    }

    /// The network over which `pool` is routed, if the tenant's router may use it.
    fn network_of(&self, pool: &SubnetPool, tenant: &Tenant) -> Option<Network<'_>> {
        let network = self.networks(tenant).find(|network| network.spec.name == pool.network);
        network.filter(|network| network.spec.is_external_for(tenant))
    }

    /// The pools in service that the tenant may use.
    fn pools(&self, tenant: &Tenant, family: Family) -> impl Iterator<Item = &SubnetPool> {
        self.cluster.subnet_pools().filter(move |pool| {
            let mut faulty = self.topology.names_with_errors(Kind::SubnetPool);
            let is_usable = pool.family() == family && self.network_of(pool, tenant).is_some();
            is_usable && !pool.unreadable && !faulty.any(|name| *name == pool.name)
        })
    }

    fn default_pool(
        &self,
        tenant: &Tenant,
        family: Family,
        default: Option<Network<'_>>,
    ) -> Result<&SubnetPool, String> {
        let defaults = self.pools(tenant, family).filter(|pool| pool.is_default);
        let pool = only(defaults.map(|pool| (&pool.name, pool)), "SubnetPool of this family")?;
        let message = format!("SubnetPool {:?} is not routed over the default network", pool.name);
        require(default.is_none_or(|network| network.spec.name == pool.network), message)?;
        Ok(pool)
    }

    /// Each tenant that has no prefix yet must be able to get one, and a gateway address to route it to.
    fn check_prefix(&self, tenant: &Tenant, pool: &SubnetPool) -> Check {
        let SubnetPool { name, quota, .. } = pool;
        let length = pool.length();
        let mut routes = self.topology.routes();
        routes.retain(|route| route.prefix.pool == *name);
        let has_one = |tenant: &Tenant| {
            routes.iter().any(|route| route.tenant == *tenant && route.prefix.cidr.length() <= 64)
        };
        if has_one(tenant) {
            return Ok(());
        }
        let message = format!("SubnetPool {name:?} has a quota of {quota} /{length}");
        require(length <= 64 && *quota > 0, message)?;
        let network =
            self.network_of(pool, tenant).expect("the pool is one that the tenant may use");
        let waiting = self.waiting(network, has_one);
        let total: u128 = pool.prefixes.iter().map(|&prefix| count(prefix, length)).sum();
        let size = |route: &Route| count(route.prefix.cidr, length).max(1);
        let free = total.saturating_sub(routes.iter().map(size).sum());
        let needed = waiting.len();
        let message = format!("SubnetPool {name:?} has {free} prefixes left for {needed} tenants");
        require(free >= needed as u128, message)?;
        network.check_room(Family::V6, 0, &waiting)
    }

    /// Each tenant that has no floating IPv4 address yet must be able to get one.
    fn check_floating_ip(&self, tenant: &Tenant, network: Network<'_>) -> Check {
        let has_one = |tenant: &Tenant| {
            network.segment.floating.iter().any(|ip| ip.tenant == *tenant && ip.address.is_ipv4())
        };
        if has_one(tenant) {
            return Ok(());
        }
        network.require(network.spec.floating_ip_quota > 0, "has a floatingIPQuota of 0")?;
        let waiting = self.waiting(network, has_one);
        network.check_room(Family::V4, waiting.len(), &waiting)
    }

    /// The tenants that may route over `network`, and still lack what `has_one` looks for.
    fn waiting(&self, network: Network<'_>, has_one: impl Fn(&Tenant) -> bool) -> Vec<&Tenant> {
        let granted = self.tenants.iter().filter(|tenant| network.spec.is_external_for(tenant));
        granted.filter(|tenant| !has_one(tenant)).collect()
    }

    fn check_public(&self, tenant: &Tenant, network: Network<'_>) -> Check {
        let pools = Family::ALL.into_iter().flat_map(|family| self.pools(tenant, family));
        let pools = pools.filter(|pool| pool.network == network.spec.name);
        let subnets = network.external_subnets().map(|subnet| &subnet.cidr);
        for &cidr in subnets.chain(pools.flat_map(|pool| &pool.prefixes)) {
            if let Some(special) = cidrs(NOT_PUBLIC).find(|special| special.overlaps(cidr)) {
                return Err(format!("{cidr} meets {special}, which is not public"));
            }
        }
        Ok(())
    }
}

/// A network in service.
#[derive(Clone, Copy)]
struct Network<'a> {
    spec: &'a ProviderNetwork,
    segment: &'a Segment,
}

impl<'a> Network<'a> {
    fn require(self, holds: bool, otherwise: &str) -> Check {
        require(holds, format!("ProviderNetwork {:?} {otherwise}", self.spec.name))
    }

    fn external_subnets(self) -> impl Iterator<Item = &'a Subnet> {
        self.segment.subnets.iter().filter(|subnet| subnet.gateway.is_some())
    }

    /// How many addresses of `family` the allocation pools of its external subnets hold.
    fn size(self, family: Family) -> u128 {
        let subnets = self.external_subnets().filter(|subnet| subnet.cidr.family() == family);
        subnets.flat_map(Subnet::pool_prefixes).map(|prefix| count(prefix, family.bits())).sum()
    }

    fn check_port_security(self) -> Check {
        self.require(self.spec.port_security, "has portSecurity off")
    }

    fn check_port_addresses(self) -> Check {
        let has_addresses = Family::ALL.into_iter().any(|family| self.size(family) > 0);
        let otherwise = "has no portQuota, or no pool in a subnet with a gateway";
        self.require(has_addresses && self.spec.port_quota > 0, otherwise)
    }

    /// Only the default network should be granted to every tenant.
    fn check_not_for_all(self) -> Check {
        let is_for_all = self.spec.grants.iter().any(|grant| grant.to == Grantee::Everyone);
        self.require(self.spec.is_default || !is_for_all, "is also granted to `*`")
    }

    /// Checks that there are free addresses for so many `floating` ones, and for the router of each
    /// of the `tenants` that has no gateway address in `family`.
    fn check_room(self, family: Family, floating: usize, tenants: &[&Tenant]) -> Check {
        let segment = self.segment;
        let gateways =
            tenants.iter().filter_map(|tenant| segment.router_of(tenant)?.address(family));
        let needed = floating + tenants.len() - gateways.count();
        let is_external =
            |&ip: &IpAddr| Family::of(ip) == family && segment.gateway_for(ip).is_some();
        let used = BTreeSet::from_iter(segment.used_addresses().filter(is_external));
        let free = self.size(family).saturating_sub(used.len() as u128);
        let otherwise = format!("has {free} addresses left, where its tenants need {needed}");
        self.require(free >= needed as u128, &otherwise)
    }
}
