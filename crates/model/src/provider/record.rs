//! What the platform has given out.

use std::net::IpAddr;

use super::Tenant;
use crate::{Cidr, Mac, ObjectKey, Source};

/// An AllocationRecord: all that is allocated on one provider network.
///
/// It is one cluster-scoped object, so that no tenant writes it and no two writers give one address out.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct AllocationRecord {
    /// The network's name, which is also this object's.
    pub network: String,
    /// The network's number in tunnels and conntrack zones, from 1 to [`Self::MAX_ID`].
    pub id: u16,
    /// The uplink and VLAN that the network has taken, as `physnet1/100`.
    pub segment: String,
    /// The allocations, by holder.
    pub allocations: Vec<Allocation>,
    /// It had an error. The network is then out of service, and nothing on it is allocated or freed.
    pub unreadable: bool,
    /// Where it was read.
    pub source: Source,
}

impl AllocationRecord {
    /// The highest id.
    pub const MAX_ID: u16 = 4095;
}

/// What one router, floating address, interface of a pod or list of address pairs has.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Allocation {
    /// The object that asked.
    pub holder: ObjectKey,
    /// The interface, if that is a pod. Otherwise it is empty.
    pub interface: String,
    /// The tenant for which it counts.
    pub tenant: Tenant,
    /// Its Ethernet address.
    pub mac: Mac,
    /// Its addresses.
    pub addresses: Vec<IpAddr>,
    /// A router's prefixes.
    pub prefixes: Vec<PoolPrefix>,
    /// A router's gateway node.
    pub node: Option<String>,
}

/// A prefix from a SubnetPool.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct PoolPrefix {
    /// The pool.
    pub pool: String,
    /// The prefix.
    pub cidr: Cidr,
}
