//! What is in force on the provider networks.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use crate::offer::Offer;
use crate::resolve::Resolver;
use crate::{PoolPrefix, Subnet, Tenant};
use tenantflow_objects::{
    Action, Attachment, Cidr, DEFAULT_NETWORK, Diagnostic, Family, Kind, Mac, Mode, ObjectKey,
    Objects, Protocol, Relation,
};

/// The routers, floating addresses and attachments that are granted, valid and allocated.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Topology {
    /// The networks that are in service and have a record, by name.
    pub segments: Vec<Segment>,
    /// The prefixes of all pools in service.
    pub pools: Vec<Cidr>,
    /// The tenants whose Router has an error and is not in force. Their pods do not reach the outside.
    pub stranded: BTreeSet<Tenant>,
    /// Whether tenancy denies other tenants. Routers then carry nothing between two tenants' pods.
    pub is_separated: bool,
    /// Why anything else is not in force.
    pub diagnostics: Vec<Diagnostic>,
    pub(crate) networks: BTreeSet<String>,
    /// By pod and interface, which is empty for all of them.
    pub(crate) refusals: BTreeMap<(ObjectKey, String), String>,
}

/// One provider network. Its settings are those of [`ProviderNetwork`](crate::ProviderNetwork).
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct Segment {
    pub network: String,
    /// That of its [`AllocationRecord`](crate::AllocationRecord).
    pub id: u16,
    pub physical_network: String,
    pub vlan: Option<u16>,
    pub mtu: u16,
    pub port_security: bool,
    pub subnets: Vec<Subnet>,
    pub routers: Vec<RouterPort>,
    pub floating: Vec<FloatingPort>,
    pub ports: Vec<PodPort>,
}

/// A tenant's router.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct RouterPort {
    /// The Router's name.
    pub name: String,
    /// The tenant.
    pub tenant: Tenant,
    /// The gateway node.
    pub node: Option<String>,
    /// Its Ethernet address.
    pub mac: Mac,
    /// Its gateway address in each family.
    pub addresses: Vec<IpAddr>,
    /// What it routes without NAT.
    pub prefixes: Vec<PoolPrefix>,
}

impl RouterPort {
    /// Its gateway address in one family.
    pub fn address(&self, family: Family) -> Option<IpAddr> {
        self.addresses.iter().copied().find(|&it| Family::of(it) == family)
    }
}

/// A floating address.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct FloatingPort {
    /// The FloatingIP.
    pub key: ObjectKey,
    /// The tenant.
    pub tenant: Tenant,
    /// Its Ethernet address.
    pub mac: Mac,
    /// The address.
    pub address: IpAddr,
    /// Whether it forwards ports, on the gateway node. Otherwise it is on its pod's node.
    pub forwards: bool,
    /// Where it leads, of the pods that run.
    pub mappings: Vec<Mapping>,
}

/// The way from a floating address to a pod.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Mapping {
    /// The protocol, the external port and the internal one, or `None` for everything.
    pub ports: Option<(Protocol, u16, u16)>,
    /// The pod.
    pub pod: ObjectKey,
    /// Its node.
    pub node: String,
    /// Its address on the pod network.
    pub address: IpAddr,
}

/// A further interface of a pod.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct PodPort {
    /// The pod.
    pub pod: ObjectKey,
    /// The interface's name there.
    pub interface: String,
    /// The pod's node, once it has one.
    pub node: Option<String>,
    /// The tenant.
    pub tenant: Tenant,
    /// The interface's Ethernet address.
    pub mac: Mac,
    /// Its own addresses.
    pub addresses: Vec<IpAddr>,
    /// Those that it may share with other pods of its tenant.
    pub pairs: Vec<IpAddr>,
    /// Whether it is on the pod network, with addresses of its router's prefixes.
    pub is_routed: bool,
}

/// A route for a BGP speaker to announce to the provider.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Route {
    /// The provider network.
    pub network: String,
    /// The prefix, and its pool.
    pub prefix: PoolPrefix,
    /// The router's gateway address, which stays the same when the router moves.
    pub next_hop: IpAddr,
    /// The tenant.
    pub tenant: Tenant,
}

impl Segment {
    pub(crate) fn new(offer: &Offer<'_>, id: u16) -> Self {
        let (spec, (routers, floating, ports)) = (offer.spec, Default::default());
        Self {
            network: spec.name.clone(),
            id,
            physical_network: spec.physical_network.clone(),
            vlan: spec.vlan,
            mtu: spec.mtu,
            port_security: spec.port_security,
            subnets: offer.subnets.iter().map(|&it| it.clone()).collect(),
            routers,
            floating,
            ports,
        }
    }

    /// The subnet that holds an address.
    pub fn subnet_of(&self, address: IpAddr) -> Option<&Subnet> {
        self.subnets.iter().find(|subnet| subnet.cidr.contains(address))
    }

    /// The addresses that its subnets give out.
    #[doc(hidden)]
    pub fn pool_prefixes(&self) -> impl Iterator<Item = Cidr> {
        self.subnets.iter().flat_map(|it| &it.allocation_pools).flat_map(|it| it.prefixes())
    }

    /// A tenant's router, if it is on this network.
    pub fn router_of(&self, tenant: &Tenant) -> Option<&RouterPort> {
        self.routers.iter().find(|router| router.tenant == *tenant)
    }
}

impl Topology {
    /// That of a cluster. Only what its records hold counts.
    pub fn new(cluster: &Objects) -> Self {
        Resolver::run(cluster, None, |resolver| resolver.topology)
    }

    pub(crate) fn conclude(&mut self, cluster: &Objects) {
        let errors = self.diagnostics.iter().filter(|it| it.is_error()).flat_map(|it| &it.object);
        let faulty =
            BTreeSet::from_iter(errors.filter(|it| it.kind == Kind::Router).map(|it| &it.name));
        let tenants = cluster
            .routers()
            .filter(|it| it.unreadable || faulty.contains(&it.name))
            .flat_map(|it| &it.tenant);
        self.stranded = tenants.filter(|it| self.router_of(it).is_none()).cloned().collect();
        self.is_separated = cluster.readable_tenant_definition().is_some_and(|it| {
            let denies = it
                .rules
                .iter()
                .any(|rule| (rule.tenant, rule.action) == (Relation::NotSame, Action::Deny));
            it.mode == Mode::Enforce && (it.tenancy_type.is_some() || denies)
        });
    }

    /// What no router carries: this network, loopback, link-local, multicast and broadcast.
    #[doc(hidden)]
    pub fn unroutable() -> impl Iterator<Item = Cidr> {
        let ranges = [
            "0.0.0.0/8",
            "127.0.0.0/8",
            "169.254.0.0/16",
            "224.0.0.0/3",
            "::/127",
            "fe80::/10",
            "ff00::/8",
        ];
        ranges.into_iter().filter_map(|it| it.parse().ok())
    }

    /// A tenant's router, and its network.
    pub fn router_of(&self, tenant: &Tenant) -> Option<(&Segment, &RouterPort)> {
        self.segments.iter().find_map(|segment| Some((segment, segment.router_of(tenant)?)))
    }

    /// All further interfaces of pods, each with its network.
    pub fn ports(&self) -> impl Iterator<Item = (&Segment, &PodPort)> {
        self.segments
            .iter()
            .flat_map(|segment| segment.ports.iter().map(move |port| (segment, port)))
    }

    /// Why a pod cannot have an interface that it asks for. One that only waits has no refusal.
    pub fn refusal(&self, pod: &ObjectKey, interface: &str) -> Option<&str> {
        [interface, ""]
            .into_iter()
            .find_map(|it| self.refusals.get(&(pod.clone(), it.to_owned())))
            .map(String::as_str)
    }

    /// The tenants' prefixes, in order.
    pub fn routes(&self) -> Vec<Route> {
        let mut routes = Vec::new();
        for (segment, router) in
            self.segments.iter().flat_map(|it| it.routers.iter().map(move |router| (it, router)))
        {
            routes.extend(router.prefixes.iter().filter_map(|prefix| {
                let (network, tenant) = (segment.network.clone(), router.tenant.clone());
                Some(Route {
                    network,
                    prefix: prefix.clone(),
                    next_hop: router.address(prefix.cidr.family())?,
                    tenant,
                })
            }));
        }
        routes.sort_by_key(|route| route.prefix.cidr);
        routes
    }

    /// Whether a supplied attachment is on a provider network or has an address of a pool. Such a one
    /// gives no pod an address. It only tells the port of the [`PodPort`] that has its addresses.
    #[doc(hidden)]
    pub fn governs(&self, attachment: &Attachment) -> bool {
        match attachment.network.as_str() {
            DEFAULT_NETWORK => attachment
                .addresses
                .iter()
                .any(|&it| self.pools.iter().any(|pool| pool.contains(it))),
            network => self.networks.contains(network),
        }
    }
}

impl PodPort {
    /// What it is to policy, with no switch port. No Kubernetes object can have that name.
    pub fn attachment(&self, segment: &Segment) -> Attachment {
        let namespace = self.pod.namespace.clone().unwrap_or_default();
        let mut attachment = Attachment::new(namespace, &self.pod.name);
        attachment.name = format!("~~{}/{}", self.pod.name, self.interface);
        attachment.addresses = [&self.addresses[..], &self.pairs].concat();
        if !self.is_routed {
            attachment.network.clone_from(&segment.network);
        }
        attachment
    }
}
