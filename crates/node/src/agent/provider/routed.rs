//! The addresses of provider networks that the pod network must know of.
//!
//! Tunnels route the pools' addresses, and no Service may take any of them as its external address.

use std::collections::BTreeMap;
use std::net::IpAddr;

use tenantflow::model::Cidr;
use tenantflow::model::provider::Topology;

#[derive(Default, PartialEq)]
pub struct Routed {
    /// The ranges of subnet pools, which are on the pod network too.
    pub pools: Vec<Cidr>,
    /// The addresses of routers, and floating ones.
    pub published: Vec<Cidr>,
    /// The addresses that pods have from pools, by node.
    pub addresses: BTreeMap<String, Vec<IpAddr>>,
}

impl Routed {
    pub fn of(topology: &Topology) -> Self {
        let mut routed = Self { pools: topology.pools.clone(), ..Self::default() };
        for segment in &topology.segments {
            let routers = segment.routers.iter().flat_map(|router| &router.addresses);
            let floating = segment.floating.iter().map(|floating| &floating.address);
            routed.published.extend(routers.chain(floating).map(|&address| Cidr::from(address)));
        }
        for (_, port) in topology.ports() {
            if let Some(node) = port.node.as_ref().filter(|_| port.is_routed) {
                routed.addresses.entry(node.clone()).or_default().extend(&port.addresses);
            }
        }
        routed
    }
}
