//! What of the topology concerns this node.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use tenantflow_model::provider::{
    Fabric, FloatingPort, Mapping, Peer, PodPort, RouterPort, Segment, Topology,
};
use tenantflow_model::{
    Attachment, Cidr, Cluster, DEFAULT_NETWORK, Diagnostic, Family, Kind, Mac, ObjectKey, Source,
    SwitchPort, Tenant,
};

use super::Presence;
use crate::ProviderLayout;
use crate::ovs::pipeline::Plan;
use crate::rules::owners::AddressOwners;
use crate::util::prefix::outermost;

/// A multicast has actions for each, and the switch allows 64 KB of those.
const MOST_PORTS: usize = 256;

pub(super) struct Scene<'a> {
    pub node: &'a str,
    pub fabric: Option<&'a Fabric>,
    pub links: Vec<Link<'a>>,
    /// The cluster's own addresses. None is inside another.
    pub internal: Vec<Cidr>,
    /// The other nodes' pod ranges and routed addresses.
    pub remote: Vec<(Cidr, &'a Peer)>,
    /// The local addresses that no router carries, and whether that is for a fault of theirs.
    pub routerless: Vec<(IpAddr, bool)>,
    pub is_separated: bool,
    pub diagnostics: Vec<Diagnostic>,
}

/// One provider network, as this node has it.
pub(super) struct Link<'a> {
    pub segment: &'a Segment,
    /// Its policy zone, which is also its id.
    pub zone: u16,
    pub uplink: Option<u16>,
    pub ports: Vec<(u16, &'a PodPort)>,
    /// The pairs that policy here takes for a local port's pod, by that port's MAC.
    holds: BTreeSet<(Mac, IpAddr)>,
    /// The routers that are here or have a pod here, with the addresses of those pods.
    pub routers: Vec<(&'a RouterPort, Vec<IpAddr>)>,
    /// The floating addresses that are here, with their routers.
    pub floating: Vec<(&'a FloatingPort, &'a RouterPort, Vec<&'a Mapping>)>,
}

impl Link<'_> {
    /// The addresses that the switch itself has.
    pub fn owned(&self, node: &str) -> impl Iterator<Item = (IpAddr, Mac)> {
        let routers = self.routers.iter().filter(move |it| self.runs(it.0, node));
        let routers =
            routers.flat_map(|(router, _)| router.addresses.iter().map(|&it| (it, router.mac)));
        routers.chain(self.floating.iter().map(|(it, ..)| (it.address, it.mac)))
    }

    pub fn runs(&self, router: &RouterPort, node: &str) -> bool {
        self.uplink.is_some() && router.node.as_deref() == Some(node)
    }

    /// The addresses that policy on this node knows to be a port's, and its other pairs.
    pub fn addresses_of(&self, port: &PodPort) -> (Vec<IpAddr>, Vec<IpAddr>) {
        let (sole, shared): (Vec<_>, Vec<_>) =
            port.pairs.iter().partition(|&&it| self.holds.contains(&(port.mac, it)));
        ([&port.addresses[..], &sole].concat(), shared)
    }

    pub fn gateway_for(&self, address: IpAddr) -> Option<IpAddr> {
        self.segment.subnet_of(address)?.gateway
    }
}

impl<'a> Scene<'a> {
    pub fn new(
        cluster: &'a Cluster,
        topology: &'a Topology,
        node: &'a str,
        owners: &AddressOwners,
        (plan, layout): (&Plan, &ProviderLayout),
        port_of: impl Fn(&Attachment) -> Option<SwitchPort>,
    ) -> Self {
        let fabric = cluster.fabrics().find(|it| it.node == node);
        let (links, internal, remote, routerless, diagnostics) = Default::default();
        let is_separated = topology.is_separated;
        let mut scene =
            Self { node, fabric, links, internal, remote, routerless, is_separated, diagnostics };
        if topology.segments.is_empty() && topology.stranded.is_empty() {
            return scene;
        }
        let held = owners.local_addresses(DEFAULT_NETWORK);
        let mut pods = BTreeMap::<Tenant, Vec<IpAddr>>::new();
        for (pod, address, _) in &held {
            let tenant = pod.namespace.as_ref().and_then(|it| Tenant::of(cluster, it));
            let router = tenant
                .as_ref()
                .and_then(|it| topology.router_of(it)?.1.address(Family::of(*address)));
            if router.is_none() && !cluster.pod_cidrs().is_empty() {
                scene.routerless.push((
                    *address,
                    tenant.as_ref().is_some_and(|it| topology.stranded.contains(it)),
                ));
            }
            tenant.into_iter().for_each(|tenant| pods.entry(tenant).or_default().push(*address));
        }
        scene.find_ranges(cluster, topology, held.iter().map(|it| it.1));

        // Of two that claim one port, the host's own and then the uplinks go first.
        let standalone = plan.standalone.into_iter().flat_map(|it| [it.uplink, it.host]);
        let mut taken =
            BTreeSet::from_iter(held.iter().filter_map(|it| Some(it.2?.ofport)).chain(standalone));
        taken.extend(fabric.and_then(|it| it.tunnel));
        let is_free = |port: u16, taken: &mut BTreeSet<u16>| {
            (1..=SwitchPort::MAX_OFPORT).contains(&port) && taken.insert(port)
        };
        let uplinks =
            fabric.into_iter().flat_map(|it| &it.uplinks).filter(|it| is_free(*it.1, &mut taken));
        let uplinks = BTreeMap::from_iter(uplinks);

        for segment in &topology.segments {
            let uplink = uplinks.get(&segment.physical_network).map(|it| **it);
            let (ports, holds, routers, floating) = Default::default();
            let mut link = Link {
                segment,
                zone: layout.zones + 2 * segment.id,
                uplink,
                ports,
                holds,
                routers,
                floating,
            };
            for port in
                segment.ports.iter().filter(|it| !it.is_routed && it.node.as_deref() == Some(node))
            {
                let network = &segment.network;
                let (code, fault) = match port_of(&port.attachment(segment)) {
                    None => (
                        "pod-without-port",
                        format!("it has no port on network {network:?}, so it is cut off there"),
                    ),
                    Some(it)
                        if link.ports.len() >= MOST_PORTS || !is_free(it.ofport, &mut taken) =>
                    {
                        (
                            "port-conflict",
                            format!(
                                "port {} has another use, or is past the {MOST_PORTS} of {network:?}",
                                it.ofport
                            ),
                        )
                    }
                    Some(it) => {
                        link.ports.push((it.ofport, port));
                        if it.mac == port.mac {
                            continue;
                        }
                        (
                            "wrong-mac",
                            format!(
                                "its port on network {network:?} must have the allocated MAC, {}",
                                port.mac
                            ),
                        )
                    }
                };
                scene.warn(code, fault, port.pod.clone());
            }
            for (pod, address, _) in owners.local_addresses(&segment.network) {
                let ports =
                    link.ports.iter().filter(|it| it.1.pod == pod && it.1.pairs.contains(&address));
                link.holds.extend(ports.map(|it| (it.1.mac, address)));
            }
            scene.place(&mut link, cluster, &pods, owners);
            scene.links.push(link);
        }
        scene
    }

    fn warn(&mut self, code: &'static str, message: String, about: ObjectKey) {
        self.diagnostics.push(Diagnostic::warning(code, message).about(about, &Source::default()));
    }

    fn find_ranges(
        &mut self,
        cluster: &Cluster,
        topology: &Topology,
        local: impl Iterator<Item = IpAddr>,
    ) {
        let fabric = self.fabric;
        let peers = fabric.into_iter().flat_map(|it| it.peers.values());
        self.remote.extend(peers.flat_map(|peer| peer.pod_cidrs.iter().map(move |&it| (it, peer))));
        for (_, port) in topology.ports().filter(|it| it.1.is_routed) {
            let Some(peer) = port.node.as_ref().and_then(|it| fabric?.peers.get(it)) else {
                continue;
            };
            self.remote.extend(port.addresses.iter().map(|&it| (it.into(), peer)));
        }
        self.remote.retain(|(_, peer)| Family::of(peer.local) == Family::of(peer.remote));
        let nodes = cluster
            .nodes()
            .flat_map(|it| &it.addresses)
            .chain(cluster.gateways().flat_map(|it| &it.addresses));
        let listed = fabric
            .into_iter()
            .flat_map(|it| &it.internal)
            .chain(cluster.pod_cidrs())
            .chain(&topology.pools);
        self.internal.extend(nodes.copied().chain(local).map(Cidr::from).chain(listed.copied()));
        self.internal.extend(self.remote.iter().map(|it| it.0).chain(Topology::unroutable()));
        self.internal = outermost(self.internal.drain(..));
    }

    /// Finds the routers and floating addresses that matter here.
    fn place(
        &mut self,
        link: &mut Link<'a>,
        cluster: &Cluster,
        pods: &BTreeMap<Tenant, Vec<IpAddr>>,
        owners: &AddressOwners,
    ) {
        let (segment, node) = (link.segment, self.node);
        let key = ObjectKey::new(Kind::ProviderNetwork, &segment.network);
        let is_here = |at: Option<&str>| at == Some(node);
        let mut needs_uplink = !link.ports.is_empty();
        // Without the ranges, a pod that this node has not heard of would pass for the outside.
        if cluster.pod_cidrs().is_empty() && !segment.routers.is_empty() {
            let error =
                Diagnostic::error("no-pod-cidr", "its routers need the cluster's pod ranges");
            return self.diagnostics.push(
                error.about(key, &Source::default()).with_help("give them as the pod CIDRs"),
            );
        }
        for router in &segment.routers {
            let local = pods.get(&router.tenant).cloned().unwrap_or_default();
            needs_uplink |= is_here(router.node.as_deref());
            if !local.is_empty()
                && !is_here(router.node.as_deref())
                && self.tunnel_to(router).is_none()
            {
                let message = format!(
                    "node {node:?} has no tunnel to its gateway node, so pods there are cut off"
                );
                self.warn("no-tunnel", message, ObjectKey::new(Kind::Router, &router.name));
            }
            if !local.is_empty() || link.runs(router, node) {
                link.routers.push((router, local));
            }
        }
        for floating in &segment.floating {
            let Some(router) = segment.router_of(&floating.tenant) else { continue };
            // A pod's status may still have an address that is another's by now.
            let holds = |it: &&Mapping| {
                owners.pod_at(owners.default_network.clone(), it.address).as_ref() == Some(&it.pod)
            };
            let mappings = Vec::from_iter(floating.mappings.iter().filter(holds));
            let at = if floating.forwards {
                router.node.as_deref()
            } else {
                mappings.first().map(|it| &*it.node)
            };
            needs_uplink |= is_here(at);
            if is_here(at) && link.uplink.is_some() {
                link.floating.push((floating, router, mappings));
            }
        }
        if needs_uplink && link.uplink.is_none() {
            let message = format!(
                "the NodeFabric of {node:?} has no free port for {:?}",
                segment.physical_network
            );
            self.warn("no-uplink", message, key.clone());
        }
        for gateway in BTreeSet::from_iter(link.owned(node).filter_map(|it| link.gateway_for(it.0)))
        {
            if self.mac_of(link, gateway).is_none() {
                self.warn(
                    "no-gateway",
                    format!("node {node:?} has not found the gateway {gateway}"),
                    key.clone(),
                );
            }
        }
    }

    /// The tunnel's port and ends, for a router that is on another node.
    pub fn tunnel_to(&self, router: &RouterPort) -> Option<(u16, &'a Peer)> {
        let peer = self.fabric?.peers.get(router.node.as_ref().filter(|it| *it != self.node)?)?;
        Some((self.fabric?.tunnel?, peer))
            .filter(|_| Family::of(peer.local) == Family::of(peer.remote))
    }

    pub fn mac_of(&self, link: &Link<'_>, gateway: IpAddr) -> Option<Mac> {
        self.fabric?.gateways.get(&(link.segment.network.clone(), gateway)).copied()
    }

    pub fn id_of(&self, network: &str) -> Option<u32> {
        let link = self.links.iter().find(|it| it.segment.network == network);
        link.filter(|it| !it.ports.is_empty()).map(|it| it.zone.into())
    }

    pub fn presences(&self, plan: &Plan) -> Vec<Presence> {
        let mut presences = Vec::new();
        for (link, uplink) in self.links.iter().filter_map(|it| Some((it, it.uplink?))) {
            let owned = link
                .owned(self.node)
                .map(|(address, mac)| (address, mac, link.gateway_for(address)));
            let pods = link
                .ports
                .iter()
                .flat_map(|(_, port)| port.addresses.iter().map(|&it| (it, port.mac, None)));
            presences.extend(owned.chain(pods).map(|(address, mac, gateway)| {
                let (network, packets) =
                    (link.segment.network.clone(), plan.network(link.zone.into()));
                Presence {
                    network,
                    packets,
                    uplink,
                    vlan: link.segment.vlan,
                    address,
                    mac,
                    gateway,
                }
            }));
        }
        presences
    }
}
