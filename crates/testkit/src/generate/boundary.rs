//! This module picks the connections that are worth testing in a cluster. A verdict can change only
//! at the edge of a prefix or a port range, or at an address that an object holds. So it draws from
//! those values and their neighbours.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use tenantflow_cluster::{
    Cidr, Cluster, ClusterPeer, DEFAULT_NETWORK, Family, Icmp, NetworkPeer, NetworkRule, Object,
    Policy, PortMatch, Protocol, Side,
};
use tenantflow_evaluate::{Connection, Evaluator, Outcome, Service, SideVerdict};

use super::Random;

const OVERDRAW: usize = 8;
const GRE: Service = Service::Other(47);

/// The unicast addresses and the services at which a cluster's verdicts may change.
#[derive(Debug)]
pub struct Boundaries<'a> {
    evaluator: Evaluator<'a>,
    /// The network and address of each pod on the node.
    local: Vec<(String, IpAddr)>,
    /// The addresses that pods hold.
    pods: BTreeMap<(String, Family), Vec<IpAddr>>,
    /// Every address that an object names, and those at and beside the edges of each prefix.
    addresses: BTreeMap<Family, Vec<IpAddr>>,
    ports: Vec<Service>,
    /// Whether a rule names ICMP, which is then drawn more often.
    has_icmp: bool,
}

impl<'a> Boundaries<'a> {
    /// The boundaries of `cluster`, for the connections that have a pod of `node` at one end.
    pub fn new(cluster: &'a Cluster, node: &str) -> Self {
        let status = cluster.pods().map(|pod| (DEFAULT_NETWORK, &pod.addresses));
        let attached = cluster
            .attachments()
            .map(|attachment| (attachment.network.as_str(), &attachment.addresses));
        let claimed: BTreeSet<(&str, IpAddr)> = status
            .chain(attached)
            .flat_map(|(network, addresses)| addresses.iter().map(move |&ip| (network, ip)))
            .collect();

        let evaluator = Evaluator::new(cluster);
        let mut local = Vec::new();
        let mut pods = BTreeMap::<_, Vec<_>>::new();
        for &(network, address) in &claimed {
            let Some(pod) = evaluator.pod_at(network, address) else { continue };
            pods.entry((network.to_owned(), Family::of(address))).or_default().push(address);
            if pod.node.as_deref() == Some(node) {
                local.push((network.to_owned(), address));
            }
        }

        let NamedInRules { cidrs, ports } = NamedInRules::of(cluster);
        let mut all: BTreeSet<IpAddr> = claimed.iter().map(|&(_, address)| address).collect();
        all.extend(cluster.nodes().flat_map(|node| &node.addresses));
        all.extend(cluster.gateways().flat_map(|gateway| &gateway.addresses));
        all.extend(cluster.dns_answers().flat_map(|answer| answer.all_addresses()));
        all.extend(cidrs.iter().chain(cluster.pod_cidrs()).flat_map(|&cidr| edges(cidr)));
        all.extend(Family::ALL.map(outsider));
        let mut addresses = BTreeMap::<_, Vec<_>>::new();
        for address in all.into_iter().filter(|&address| is_unicast(address)) {
            addresses.entry(Family::of(address)).or_default().push(address);
        }
        let has_icmp = ports.iter().any(|port| matches!(port, PortMatch::Icmp(_)));
        Self { evaluator, local, pods, addresses, ports: port_edges(cluster, &ports), has_icmp }
    }

    /// `count` of the connections, or none if the node has no pod.
    ///
    /// They take as many different paths through policy as a larger draw finds. Left to chance,
    /// most would match no rule or the broadest one.
    pub fn sample(&self, rng: &mut Random, count: usize) -> Vec<Connection> {
        if self.local.is_empty() {
            return Vec::new();
        }
        let mut seen = BTreeMap::<_, usize>::new();
        let mut drawn = Vec::new();
        for _ in 0..count * OVERDRAW {
            let (connection, side) = self.connection(rng);
            let repeats = seen.entry(self.path(&connection, side)).or_default();
            *repeats += 1;
            drawn.push((*repeats, connection));
        }
        drawn.sort_by_key(|&(repeats, _)| repeats);
        drawn.into_iter().take(count).map(|(_, connection)| connection).collect()
    }

    /// The addresses of one version.
    pub fn addresses(&self, family: Family) -> &[IpAddr] {
        &self.addresses[&family]
    }

    /// The services.
    pub fn services(&self) -> Vec<Service> {
        self.ports.iter().copied().chain([GRE]).collect()
    }

    /// A text that is equal for connections which `side` decides by the same rules.
    fn path(&self, connection: &Connection, side: Side) -> String {
        match self.evaluator.evaluate(connection).side(side) {
            SideVerdict::Exempt(why) => why.to_string(),
            judged @ SideVerdict::Judged { .. } => {
                let rules = Vec::from_iter(judged.decided_by().iter().map(ToString::to_string));
                let passed =
                    judged.steps().iter().any(|step| matches!(step.outcome, Outcome::Pass(_)));
                format!("{side} {passed} {}", rules.concat())
            }
        }
    }

    /// A connection, and the side that is a local pod's.
    fn connection(&self, rng: &mut Random) -> (Connection, Side) {
        let (network, own) = rng.pick(&self.local);
        let family = Family::of(own);
        let peer = if rng.one_in(2) {
            rng.pick(&self.addresses[&family])
        } else {
            rng.pick(&self.pods[&(network.clone(), family)])
        };
        let service = match rng.below(16) {
            11..14 if self.has_icmp => {
                let (r#type, _) = rng.pick(Icmp::exchanges(family));
                Service::Icmp(Icmp { family, r#type, code: rng.pick(&[0, 0, 255]) })
            }
            14 => Service::icmp(family),
            15 => GRE,
            _ => rng.pick(&self.ports),
        };
        let side = rng.pick(&Side::ALL);
        let (client, server) = if side == Side::Egress { (own, peer) } else { (peer, own) };
        (Connection::new(client, server, service).on(network), side)
    }
}

/// An address that no generated object holds.
pub(super) fn outsider(family: Family) -> IpAddr {
    match family {
        Family::V4 => [203, 0, 113, 9].into(),
        Family::V6 => [0x3fff, 0, 0, 0, 0, 0, 0, 9].into(),
    }
}

/// The prefixes and the ports that a cluster's rules name.
#[derive(Default)]
struct NamedInRules {
    cidrs: Vec<Cidr>,
    ports: Vec<PortMatch>,
}

impl NamedInRules {
    fn of(cluster: &Cluster) -> Self {
        let mut named = Self::default();
        for policy in cluster.objects().filter_map(Object::as_policy) {
            for side in Side::ALL {
                named.add_policy(cluster, policy, side);
            }
        }
        named
    }

    fn add_policy(&mut self, cluster: &Cluster, policy: Policy, side: Side) {
        match policy {
            Policy::Network(policy) => self.add_rules(policy.rules(side).unwrap_or_default()),
            Policy::Deny(policy) => self.add_rules(policy.rules(side)),
            Policy::Allow(policy) => self.add_rules(policy.rules(side)),
            Policy::Cluster(policy) => {
                for rule in policy.rules(side) {
                    self.ports.extend_from_slice(rule.ports.listed());
                    self.cidrs.extend(rule.peers.iter().flat_map(prefixes));
                }
            }
            Policy::Target(target) => {
                for route in target
                    .rules
                    .iter()
                    .filter_map(|rule| rule.port_route(cluster, &target.namespace))
                {
                    let single = |&port: &u16| PortMatch::Range(route.protocol(), port.into());
                    self.ports.extend(route.ports.iter().map(single));
                }
            }
            Policy::Tenancy(_) | Policy::Default(_) => {}
        }
    }

    fn add_rules(&mut self, rules: &[NetworkRule]) {
        for rule in rules {
            self.ports.extend_from_slice(rule.ports.listed());
            for peer in rule.peers.listed() {
                match peer {
                    NetworkPeer::IpBlock(block) => {
                        self.cidrs.extend(block.except.iter().chain([&block.cidr]))
                    }
                    NetworkPeer::Pods { .. }
                    | NetworkPeer::Tenant(_)
                    | NetworkPeer::DomainNames(_) => {}
                }
            }
        }
    }
}

/// The other peers stand for addresses that objects hold, and all of those are boundaries anyway.
fn prefixes(peer: &ClusterPeer) -> &[Cidr] {
    match peer {
        ClusterPeer::Networks(networks) => networks,
        ClusterPeer::Pods { .. }
        | ClusterPeer::RelatedNamespaces { .. }
        | ClusterPeer::Tenant(_)
        | ClusterPeer::Nodes(_)
        | ClusterPeer::DomainNames(_) => &[],
    }
}

fn port_edges(cluster: &Cluster, matches: &[PortMatch]) -> Vec<Service> {
    let mut services = BTreeSet::new();
    for wanted in matches {
        match wanted {
            PortMatch::Range(protocol, range) => {
                let (first, last) = (range.first(), range.last());
                let ports = [first.saturating_sub(1), first, last, last.saturating_add(1)];
                services.extend(ports.map(|port| Service::Port(*protocol, port)));
            }
            // A name stands for ports that pods declare, which are all added below.
            PortMatch::Named(..) => {}
            // These depend on the connection's family, and are drawn with it.
            PortMatch::Icmp(_) => {}
        }
    }
    let declared = cluster.pods().flat_map(|pod| &pod.ports);
    services.extend(declared.map(|port| Service::Port(port.protocol, port.port)));
    services.extend(Protocol::ALL.map(|protocol| Service::Port(protocol, 80)));
    services.into_iter().collect()
}

fn edges(cidr: Cidr) -> impl Iterator<Item = IpAddr> {
    let step = |address, by: i8| match address {
        IpAddr::V4(address) => {
            address.to_bits().checked_add_signed(by.into()).map(|bits| Ipv4Addr::from(bits).into())
        }
        IpAddr::V6(address) => {
            address.to_bits().checked_add_signed(by.into()).map(|bits| Ipv6Addr::from(bits).into())
        }
    };
    let (first, last) = (cidr.first(), cidr.last());
    [step(first, -1), Some(first), Some(last), step(last, 1)].into_iter().flatten()
}

fn is_unicast(address: IpAddr) -> bool {
    !address.is_unspecified() && !address.is_multicast() && address != Ipv4Addr::BROADCAST
}
