//! What the platform offers, and what tenants ask for.
//!
//! An object with `unreadable` set had an error. It is out of service, and keeps its allocations.

use std::net::IpAddr;

use super::{AddressRange, Tenant};
use crate::{Cidr, Family, Protocol, Selector, Source};

/// A ProviderNetwork: a physical network, or one VLAN of it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ProviderNetwork {
    /// The name, which is also that of its attachments' network.
    pub name: String,
    /// The name of the uplink, which each node's [`Fabric`](super::Fabric) gives a port.
    pub physical_network: String,
    /// The VLAN, from 1 to 4094, or `None` for a flat network.
    pub vlan: Option<u16>,
    /// The MTU of attached pods.
    pub mtu: u16,
    /// The subnets.
    pub subnets: Vec<Subnet>,
    /// Whether routers use it unless they name another.
    pub is_default: bool,
    /// Whether attached pods may send only as themselves.
    pub port_security: bool,
    /// Who may use it.
    pub grants: Vec<Grant>,
    /// The most floating addresses that a tenant gets.
    pub floating_ip_quota: u16,
    /// The most attachments and address pairs that a tenant gets.
    pub port_quota: u16,
    /// The nodes that may run routers.
    pub gateway_nodes: Selector,
    /// The namespaces whose definitions for this network any namespace's pods may use.
    pub global_namespaces: Vec<String>,
    /// Whether it had an error.
    pub unreadable: bool,
    /// Where it was read.
    pub source: Source,
}

impl ProviderNetwork {
    /// A flat network with no subnet or grant, and Neutron's quotas.
    pub fn new(name: impl Into<String>, physical_network: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            physical_network: physical_network.into(),
            vlan: None,
            mtu: 1500,
            subnets: Vec::new(),
            is_default: false,
            port_security: true,
            grants: Vec::new(),
            floating_ip_quota: 50,
            port_quota: 500,
            gateway_nodes: Selector::all(),
            global_namespaces: Vec::new(),
            unreadable: false,
            source: Source::default(),
        }
    }

    /// Whether the tenant's router may use it.
    #[doc(hidden)]
    pub fn is_external_for(&self, tenant: &Tenant) -> bool {
        self.grants.iter().any(|grant| grant.external && grant.to.includes(tenant))
    }

    /// Whether the tenant's pods may attach to it.
    #[doc(hidden)]
    pub fn is_shared_with(&self, tenant: &Tenant) -> bool {
        self.grants.iter().any(|grant| grant.shared && grant.to.includes(tenant))
    }
}

/// A subnet of a provider network.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Subnet {
    /// The prefix.
    pub cidr: Cidr,
    /// The provider's router. Without one, the subnet is only for attached pods.
    pub gateway: Option<IpAddr>,
    /// The addresses that are the cluster's to give out. No other host may have one.
    pub allocation_pools: Vec<AddressRange>,
}

impl Subnet {
    /// A subnet.
    pub fn new(cidr: Cidr, gateway: Option<IpAddr>, pools: impl Into<Vec<AddressRange>>) -> Self {
        Self { cidr, gateway, allocation_pools: pools.into() }
    }

    /// Whether an address is in its pools.
    pub fn gives_out(&self, address: IpAddr) -> bool {
        self.allocation_pools.iter().any(|pool| pool.contains(address))
    }
}

/// Whom a grant is for.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Grantee {
    /// Every tenant: `*`.
    Everyone,
    /// This one.
    Tenant(Tenant),
}

impl Grantee {
    fn includes(&self, tenant: &Tenant) -> bool {
        match self {
            Self::Everyone => true,
            Self::Tenant(named) => named == tenant,
        }
    }
}

/// Access to a provider network.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Grant {
    /// Who has it.
    pub to: Grantee,
    /// Whether a router may use the network.
    pub external: bool,
    /// Whether pods may attach to it.
    pub shared: bool,
}

impl Grant {
    /// One that gives nothing yet.
    pub fn new(to: Grantee) -> Self {
        Self { to, external: false, shared: false }
    }
}

/// A SubnetPool: prefixes that the provider routes to tenants' routers, with no NAT.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct SubnetPool {
    /// The name.
    pub name: String,
    /// The provider network. Each tenant for which that is external may use the pool.
    pub network: String,
    /// What it gives out, all of one family.
    pub prefixes: Vec<Cidr>,
    /// The length of a tenant's prefix, if it is not 64 for IPv6 or 28 for IPv4.
    pub prefix_length: Option<u8>,
    /// The most prefixes that a tenant gets.
    pub quota: u16,
    /// Whether routers get a prefix from it unless they list their own.
    pub is_default: bool,
    /// Whether it had an error.
    pub unreadable: bool,
    /// Where it was read.
    pub source: Source,
}

impl SubnetPool {
    /// A pool that gives each tenant one prefix.
    pub fn new(
        name: impl Into<String>,
        network: impl Into<String>,
        prefixes: impl Into<Vec<Cidr>>,
    ) -> Self {
        Self {
            name: name.into(),
            network: network.into(),
            prefixes: prefixes.into(),
            prefix_length: None,
            quota: 1,
            is_default: false,
            unreadable: false,
            source: Source::default(),
        }
    }

    /// That of its prefixes.
    pub fn family(&self) -> Family {
        self.prefixes.first().map_or(Family::V6, |prefix| prefix.family())
    }

    /// The length of a tenant's prefix.
    pub fn length(&self) -> u8 {
        self.prefix_length.unwrap_or(if self.family() == Family::V6 { 64 } else { 28 })
    }
}

/// A Router: one tenant's way to an external network.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Router {
    /// The name.
    pub name: String,
    /// The tenant, or `None` if that could not be read.
    pub tenant: Option<Tenant>,
    /// The network. With `None` it is the one that the router has, or else the tenant's default.
    pub network: Option<String>,
    /// The gateway addresses that it asks for. For a family without one, it takes any.
    pub gateway_addresses: Vec<IpAddr>,
    /// The prefixes that it asks for, or `None` for one from each default pool.
    pub subnets: Option<Vec<PrefixRequest>>,
    /// Whether it had an error.
    pub unreadable: bool,
    /// Where it was read.
    pub source: Source,
}

impl Router {
    /// One that takes all from the defaults.
    pub fn new(name: impl Into<String>, tenant: Tenant) -> Self {
        let (network, gateway_addresses, subnets, unreadable, source) = Default::default();
        Self {
            name: name.into(),
            tenant: Some(tenant),
            network,
            gateway_addresses,
            subnets,
            unreadable,
            source,
        }
    }
}

/// A prefix that a router asks for.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct PrefixRequest {
    /// The SubnetPool.
    pub pool: String,
    /// The prefix, or `None` for any.
    pub cidr: Option<Cidr>,
}

impl PrefixRequest {
    /// For any prefix of a pool.
    pub fn new(pool: impl Into<String>) -> Self {
        Self { pool: pool.into(), cidr: None }
    }
}

/// A FloatingIP: an address on the network of the tenant's router, for pods of one namespace.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct FloatingIp {
    /// The namespace.
    pub namespace: String,
    /// The name.
    pub name: String,
    /// The address that it asks for, or `None` for any in IPv4.
    pub address: Option<IpAddr>,
    /// Where it leads.
    pub publication: Publication,
    /// Whether it had an error.
    pub unreadable: bool,
    /// Where it was read.
    pub source: Source,
}

impl FloatingIp {
    /// One with any address.
    pub fn new(
        namespace: impl Into<String>,
        name: impl Into<String>,
        publication: Publication,
    ) -> Self {
        let (address, unreadable, source) = Default::default();
        Self {
            namespace: namespace.into(),
            name: name.into(),
            address,
            publication,
            unreadable,
            source,
        }
    }
}

/// Where a floating address leads.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Publication {
    /// To this pod, one to one.
    Pod(String),
    /// By port. With no entry, the address is only held.
    Forwardings(Vec<Forwarding>),
}

/// One forwarded port.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Forwarding {
    /// The protocol.
    pub protocol: Protocol,
    /// The port on the floating address.
    pub external_port: u16,
    /// The pod.
    pub pod: String,
    /// The port there.
    pub internal_port: u16,
}

impl Forwarding {
    /// From a port of the floating address to a port of a pod.
    pub fn new(
        protocol: Protocol,
        external_port: u16,
        pod: impl Into<String>,
        internal_port: u16,
    ) -> Self {
        Self { protocol, external_port, pod: pod.into(), internal_port }
    }
}

/// Multus' NetworkAttachmentDefinition.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct AttachmentDefinition {
    /// The namespace.
    pub namespace: String,
    /// The name.
    pub name: String,
    /// What it attaches pods to.
    pub target: AttachmentTarget,
    /// Further addresses that all its pods of its own tenant may use, such as one for VRRP.
    pub address_pairs: Vec<IpAddr>,
    /// Whether it had an error.
    pub unreadable: bool,
    /// Where it was read.
    pub source: Source,
}

impl AttachmentDefinition {
    pub(super) fn is_foreign(&self) -> bool {
        !self.unreadable && self.target == AttachmentTarget::Foreign
    }

    /// One with no address pairs.
    pub fn new(
        namespace: impl Into<String>,
        name: impl Into<String>,
        target: AttachmentTarget,
    ) -> Self {
        let (address_pairs, unreadable, source) = Default::default();
        Self {
            namespace: namespace.into(),
            name: name.into(),
            target,
            address_pairs,
            unreadable,
            source,
        }
    }
}

/// What a NetworkAttachmentDefinition attaches pods to.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum AttachmentTarget {
    /// This ProviderNetwork, directly.
    Network(String),
    /// The pod network, with an address of the tenant's prefix from this SubnetPool.
    Pool(String),
    /// Whatever another plugin does.
    Foreign,
}
