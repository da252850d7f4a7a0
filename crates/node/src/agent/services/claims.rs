//! Works out what one Service or pod listens on, and where this node sends that traffic.
//!
//! The choice of endpoints follows kube-proxy's: ready ones before draining ones, and hints and traffic policies
//! where they apply. An object's price is never less than the flows that its claims make.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use tenantflow::model::{Cidr, Family, Protocol};

use super::budget::Price;
use super::manifest::{self, ContainerPort, Endpoint, Hints, Named};
use super::manifest::{ServiceSpec, ServiceStatus, Slice};

/// The most pairs of port and endpoint for one ClusterIP. One change may rewrite all their flows.
pub const MOST_ROUTES: usize = 8192;
/// What a ClusterIP takes if no range holds it.
const RANGE_FLOWS: usize = 4;
/// Kubernetes' default for `sessionAffinityConfig`.
const AFFINITY_SECONDS: u32 = 10_800;

/// Where a port is open.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Listener {
    Address(IpAddr),
    /// On every address of every node.
    Nodes(Family),
}

/// One open port.
#[derive(Clone)]
pub struct Frontend {
    pub protocol: Protocol,
    pub port: u16,
    /// The clients that may use it, if not all.
    pub sources: Option<Arc<[Cidr]>>,
    /// Whether its address is one of `externalIPs`, which the Service's owner chooses freely. Such a
    /// frontend gives way to any other.
    pub is_external_ip: bool,
    pub target: Target,
}

#[derive(Clone, Copy)]
pub enum Target {
    Balancer {
        id: BalancerId,
        choices: u16,
    },
    /// That of a host port.
    Pod(SocketAddr),
    /// The Service has no endpoint.
    Reject,
    /// It has none on this node, and its traffic policy is `Local`.
    Drop,
}

#[derive(Clone, Copy)]
pub struct BalancerId {
    pub cluster_ip: IpAddr,
    pub protocol: Protocol,
    pub port: u16,
    /// Whether it has only this node's endpoints, for `internalTrafficPolicy: Local`.
    pub is_local: bool,
    /// For how many seconds after its last connection a client keeps its endpoint.
    pub affinity: Option<u32>,
}

/// The endpoints of one port of a Service, which all its frontends share.
#[derive(Clone)]
pub struct Balancer {
    pub id: BalancerId,
    pub endpoints: BTreeSet<SocketAddr>,
}

/// What one object has at one listener.
#[derive(Clone, Default)]
pub struct Claim {
    pub frontends: Vec<Frontend>,
    /// Only a ClusterIP has these.
    pub balancers: Option<Vec<Balancer>>,
}

pub type Claims = BTreeMap<Listener, Claim>;

/// This node, as traffic policies and hints know it.
#[derive(Default, PartialEq)]
pub struct Locality {
    pub node: String,
    pub zone: Option<String>,
}

#[derive(PartialEq)]
pub struct Service {
    pub spec: ServiceSpec,
    pub status: ServiceStatus,
}

/// The addresses that new connections may go to, for each of a Service's slices.
struct Candidates {
    ready: Vec<Vec<IpAddr>>,
    /// Those that still serve while they terminate, for when none is ready.
    draining: Vec<Vec<IpAddr>>,
}

impl Candidates {
    fn new(slices: &[&Slice], family: Family, passes: impl Fn(&Endpoint) -> bool) -> Self {
        let of_state = |is_ready| {
            let of_slice = |slice: &&Slice| {
                let wanted = slice.serving().filter(|(address, endpoint)| {
                    Family::of(*address) == family
                        && endpoint.is_ready() == is_ready
                        && passes(endpoint)
                });
                wanted.map(|(address, _)| address).collect()
            };
            slices.iter().map(of_slice).collect()
        };
        Self { ready: of_state(true), draining: of_state(false) }
    }

    /// Those that the hints give this node. As in kube-proxy, hints count only if all ready
    /// endpoints have them, and some name this node or its zone.
    fn nearest(slices: &[&Slice], family: Family, locality: &Locality) -> Self {
        type List = fn(&Hints) -> &[Named];
        let lists: [(List, Option<&String>); 2] = [
            (|hints| &hints.for_nodes, Some(&locality.node)),
            (|hints| &hints.for_zones, locality.zone.as_ref()),
        ];
        let serving = slices.iter().flat_map(|slice| slice.serving());
        let serving = serving.filter(|(address, _)| Family::of(*address) == family);
        let ready = Vec::from_iter(
            serving.filter_map(|(_, endpoint)| endpoint.is_ready().then_some(endpoint)),
        );
        for (list, here) in lists {
            let has = |endpoint: &Endpoint, holds: &dyn Fn(&Named) -> bool| {
                endpoint.hints.as_deref().is_some_and(|hints| list(hints).iter().any(holds))
            };
            let is_here = |endpoint: &Endpoint| has(endpoint, &|hint| Some(&hint.name) == here);
            if ready.iter().all(|endpoint| has(endpoint, &|_| true))
                && ready.iter().any(|endpoint| is_here(endpoint))
            {
                return Self::new(slices, family, is_here);
            }
        }
        Self::new(slices, family, |_| true)
    }

    /// Up to `most` endpoints of a port that these slices have, each with its target port. Where
    /// there are more, `start` picks which, so that the nodes together use them all.
    fn take(&self, targets: &[(usize, u16)], most: usize, start: u64) -> BTreeSet<SocketAddr> {
        let count = |lists: &[Vec<IpAddr>]| -> usize {
            targets.iter().map(|&(at, _)| lists[at].len()).sum()
        };
        let lists = if count(&self.ready) > 0 { &self.ready } else { &self.draining };
        let total = count(lists);
        let mut skipped = start as usize % total.max(1);
        let mut found = Vec::new();
        for &(at, port) in targets.iter().chain(targets) {
            let rest = lists[at].get(skipped..).unwrap_or_default();
            let room = most.min(total) - found.len();
            found.extend(rest.iter().take(room).map(|&address| SocketAddr::new(address, port)));
            skipped = skipped.saturating_sub(lists[at].len());
        }
        found.into_iter().collect()
    }
}

impl Service {
    pub fn cluster_ips(&self) -> impl Iterator<Item = IpAddr> {
        manifest::addresses(&self.spec.cluster_ips)
    }

    /// Those of its load balancer, but for one that must see the traffic itself.
    fn ingress_ips(&self) -> impl Iterator<Item = IpAddr> {
        let ingress = self.status.load_balancer.ingress.iter();
        let ingress = ingress.filter(|entry| entry.ip_mode.as_deref() != Some("Proxy"));
        manifest::addresses(ingress.map(|entry| &entry.ip))
    }

    fn affinity(&self) -> Option<u32> {
        let config = self.spec.session_affinity_config.as_ref();
        let seconds = config.and_then(|config| config.client_ip.timeout_seconds);
        (self.spec.session_affinity.as_deref() == Some("ClientIP"))
            .then(|| seconds.unwrap_or(AFFINITY_SECONDS))
    }

    /// With at most `most` endpoints each. For each port of each ClusterIP there is one for all
    /// nodes' endpoints, and one for this node's if the traffic policy asks for that.
    fn balancers(&self, slices: &[&Slice], locality: &Locality, most: usize) -> Vec<[Balancer; 2]> {
        let mut targets = HashMap::<_, Vec<_>>::new();
        for (at, slice) in slices.iter().enumerate() {
            for port in slice.ports.iter().flatten() {
                if let Some((protocol, number)) = port.parsed() {
                    targets.entry((&port.name, protocol)).or_default().push((at, number));
                }
            }
        }
        let most = most.min(MOST_ROUTES / self.spec.ports.len().max(1)).max(1);
        let start = xxhash_rust::xxh3::xxh3_64(locality.node.as_bytes());
        let mut balancers = Vec::new();
        for cluster_ip in self.cluster_ips() {
            let family = Family::of(cluster_ip);
            let nearest = Candidates::nearest(slices, family, locality);
            let local = Candidates::new(slices, family, |endpoint| {
                self.is_local() && endpoint.node_name.as_ref() == Some(&locality.node)
            });
            for entry in &self.spec.ports {
                let Some((protocol, port)) = entry.parsed() else { continue };
                let targets = targets.get(&(&entry.name, protocol)).map_or(&[][..], Vec::as_slice);
                let affinity = self.affinity();
                let balancer = |candidates: &Candidates, is_local| Balancer {
                    id: BalancerId { cluster_ip, protocol, port, is_local, affinity },
                    endpoints: candidates.take(targets, most, start),
                };
                balancers.push([balancer(&nearest, false), balancer(&local, true)]);
            }
        }
        balancers
    }

    fn is_local(&self) -> bool {
        self.spec.internal_traffic_policy.as_deref() == Some("Local")
    }

    /// At least as many flows as its [`claims`](Self::claims) make. Only a bounded part is expanded.
    pub fn price(&self, slices: &[&Slice], locality: &Locality) -> Price {
        let spec = &self.spec;
        let has_affinity = self.affinity().is_some();
        let external = spec.external_ips.len();
        let ingress = self.ingress_ips().count();
        let node_ports = spec.ports.iter().filter(|port| port.node_port.is_some()).count();
        let for_each_port = spec.cluster_ips.len() * (1 + 2 * usize::from(has_affinity))
            + external
            + ingress * (1 + spec.load_balancer_source_ranges.len());
        let balancers = self.balancers(slices, locality, usize::MAX);
        let sizes = balancers.iter().flatten().map(|balancer| balancer.endpoints.len());
        Price {
            fixed: spec.ports.len() * for_each_port
                + spec.cluster_ips.len() * (node_ports + RANGE_FLOWS)
                + (external + ingress),
            endpoints: sizes.filter(|&size| size > 0).collect(),
            for_each_endpoint: 1 + usize::from(has_affinity),
        }
    }

    /// A pod's connection to any address of a Service may go to any node's endpoint, whatever
    /// `externalTrafficPolicy` says, as it does with kube-proxy.
    pub fn claims(&self, slices: &[&Slice], locality: &Locality, most: usize) -> Claims {
        let ranges = &self.spec.load_balancer_source_ranges;
        let sources: Option<Arc<[Cidr]>> = (!ranges.is_empty())
            .then(|| ranges.iter().filter_map(|range| range.trim().parse().ok()).collect());
        let mut others = BTreeMap::from_iter(
            manifest::addresses(&self.spec.external_ips).map(|ip| (ip, (None, true))),
        );
        others.extend(self.ingress_ips().map(|ip| (ip, (sources.clone(), false))));
        let node_ports = HashMap::<_, _>::from_iter(
            self.spec.ports.iter().filter_map(|port| Some((port.parsed()?, port.node_port?))),
        );

        let mut claims = Claims::new();
        for [anywhere, local] in self.balancers(slices, locality, most) {
            let BalancerId { cluster_ip, protocol, port, .. } = anywhere.id;
            let target = |balancer: &Balancer| match balancer.endpoints.len() {
                0 if anywhere.endpoints.is_empty() => Target::Reject,
                0 => Target::Drop,
                choices => Target::Balancer { id: balancer.id, choices: choices as u16 },
            };
            let mut open = |listener, port, (sources, is_external_ip), target| {
                let frontends = &mut claims.entry(listener).or_default().frontends;
                frontends.push(Frontend { protocol, port, sources, is_external_ip, target });
            };
            let family = Family::of(cluster_ip);
            for (&ip, access) in others.iter().filter(|&(&ip, _)| Family::of(ip) == family) {
                open(Listener::Address(ip), port, access.clone(), target(&anywhere));
            }
            if let Some(&node_port) = node_ports.get(&(protocol, port)) {
                open(Listener::Nodes(family), node_port, (None, false), target(&anywhere));
            }
            let internal = target(if self.is_local() { &local } else { &anywhere });
            open(Listener::Address(cluster_ip), port, (None, false), internal);
            let claim = claims.entry(Listener::Address(cluster_ip)).or_default();
            claim.balancers.get_or_insert_default().extend([anywhere, local]);
        }
        claims
    }
}

/// The host ports of a running pod.
#[derive(PartialEq)]
pub struct HostPorts {
    pub node: String,
    pub addresses: Vec<IpAddr>,
    pub ports: Vec<ContainerPort>,
}

impl HostPorts {
    /// `node_addresses` are those of its node.
    pub fn claims(&self, node_addresses: &[IpAddr]) -> Claims {
        let mut claims = Claims::new();
        for entry in &self.ports {
            let Ok(protocol) = entry.protocol.parse() else { continue };
            let only = entry.host_ip.parse::<IpAddr>().ok();
            for &host in node_addresses {
                let is_meant = |only: IpAddr| {
                    only == host || (only.is_unspecified() && only.is_ipv4() == host.is_ipv4())
                };
                let pods = self.addresses.iter().filter(|pod| pod.is_ipv4() == host.is_ipv4());
                for &pod in pods.filter(|_| only.is_none_or(is_meant)) {
                    let target = Target::Pod(SocketAddr::new(pod, entry.container_port));
                    let port = entry.host_port;
                    let frontend =
                        Frontend { protocol, port, sources: None, is_external_ip: false, target };
                    claims.entry(Listener::Address(host)).or_default().frontends.push(frontend);
                }
            }
        }
        claims
    }
}
