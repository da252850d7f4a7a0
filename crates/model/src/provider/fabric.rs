//! How one node's switch reaches provider networks and other nodes.

use std::collections::BTreeMap;
use std::net::IpAddr;

use crate::{Cidr, Mac, Source};

/// What an integrator supplies for a node that has provider networks: the kind `NodeFabric`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Fabric {
    /// The node's name, which is also this object's.
    pub node: String,
    /// The OpenFlow port of each physical network.
    pub uplinks: BTreeMap<String, u16>,
    /// The OpenFlow port of a tunnel whose `key`, `local_ip` and `remote_ip` are `flow`.
    pub tunnel: Option<u16>,
    /// The other nodes, by name.
    pub peers: BTreeMap<String, Peer>,
    /// Ranges that are the cluster's own, as those of pods and nodes are. No router carries them.
    pub internal: Vec<Cidr>,
    /// The Ethernet addresses of the providers' gateways, by network and address.
    pub gateways: BTreeMap<(String, IpAddr), Mac>,
    /// Where it was read.
    pub source: Source,
}

impl Fabric {
    /// One that reaches nothing.
    pub fn new(node: impl Into<String>) -> Self {
        Self { node: node.into(), ..Self::default() }
    }
}

/// The tunnel to another node.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Peer {
    /// This node's end.
    pub local: IpAddr,
    /// The other's, of the same family.
    pub remote: IpAddr,
    /// The other's pod ranges.
    pub pod_cidrs: Vec<Cidr>,
}

impl Peer {
    /// A tunnel.
    pub fn new(local: IpAddr, remote: IpAddr, pod_cidrs: impl Into<Vec<Cidr>>) -> Self {
        Self { local, remote, pod_cidrs: pod_cidrs.into() }
    }
}
