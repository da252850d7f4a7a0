//! Two workloads of 1,000 replicas have a million connections, but usually only one verdict. This
//! module finds the connections that must get the same verdict, so that one is judged for them all.
//!
//! The walk reads four things of an address: the rules that govern its pod, that pod's named ports,
//! which of the other end's rules match it as a peer, and whether it is the other end's own pod or
//! node. A proxy also reads the service account. Connections that agree in all of these are alike.
//! Routers and floating addresses go by the address itself, so what they may carry is not merged.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::ptr;

use tenantflow_cluster::{DEFAULT_NETWORK, Pod, Side};

use crate::{Connection, Evaluator, Service};

/// The connections from each of some addresses to each of some others.
pub(crate) struct Pairs {
    pub network: String,
    pub clients: Vec<IpAddr>,
    pub servers: Vec<IpAddr>,
    pub service: Service,
    /// Whether a Service leads the clients to the servers.
    pub through_service: bool,
    /// Whether a pod's connections to itself are left out.
    pub skips_own_pod: bool,
}

impl Pairs {
    fn connection(&self, client: IpAddr, server: IpAddr) -> Connection {
        let connection = Connection::new(client, server, self.service).on(&self.network);
        if self.through_service { connection.through_service() } else { connection }
    }
}

pub(crate) fn is_same_pod(one: Option<&Pod>, other: Option<&Pod>) -> bool {
    one.zip(other).is_some_and(|(one, other)| ptr::eq(one, other))
}

/// An address, its pod, and the number of its class.
type Member<'a> = (IpAddr, Option<&'a Pod>, usize);

impl<'a> Evaluator<'a> {
    /// Every connection, by client and then server.
    pub(crate) fn all_connections(&self, pairs: &Pairs) -> Vec<Connection> {
        let pod = |address| self.pod_at(&pairs.network, address);
        let mut connections = Vec::new();
        for &client in &pairs.clients {
            for &server in &pairs.servers {
                if !(pairs.skips_own_pod && is_same_pod(pod(client), pod(server))) {
                    connections.push(pairs.connection(client, server));
                }
            }
        }
        connections
    }

    /// The first connection of each set that is alike, with the size of that set.
    pub(crate) fn distinct_connections(&self, pairs: &Pairs) -> Vec<(Connection, usize)> {
        let network = &pairs.network;
        let clients = self.classify(network, &pairs.clients, Side::Egress, &pairs.servers);
        let servers = self.classify(network, &pairs.servers, Side::Ingress, &pairs.clients);
        let mut sets = BTreeMap::new();
        for &(client, client_pod, client_class) in &clients {
            for &(server, server_pod, server_class) in &servers {
                let is_own_pod = is_same_pod(client_pod, server_pod);
                if is_own_pod && pairs.skips_own_pod {
                    continue;
                }
                let is_own_node =
                    server_pod.is_some_and(|pod| self.inventory.is_node_of(pod, network, client));
                let key = (client_class, server_class, client == server, is_own_pod, is_own_node);
                sets.entry(key).or_insert((client, server, 0)).2 += 1;
            }
        }
        let mut sets = Vec::from_iter(sets.into_values());
        sets.sort_unstable();
        let connection = |(client, server, size)| (pairs.connection(client, server), size);
        sets.into_iter().map(connection).collect()
    }

    /// Sorts the addresses that have this `side` of their connections with `others` into classes.
    fn classify(
        &self,
        network: &str,
        addresses: &[IpAddr],
        side: Side,
        others: &[IpAddr],
    ) -> Vec<Member<'a>> {
        let other_side = match side {
            Side::Egress => Side::Ingress,
            Side::Ingress => Side::Egress,
        };
        // A rule's peers depend on nothing of its subject but the namespace.
        let mut their_rules = BTreeMap::new();
        for pod in others.iter().filter_map(|&other| self.pod_at(network, other)) {
            for rule in self.rules(pod, other_side) {
                their_rules.entry((ptr::from_ref(rule), &pod.namespace)).or_insert((rule, pod));
            }
        }
        let are_pods =
            addresses.iter().chain(others).all(|&end| self.pod_at(network, end).is_some());
        let mut classes = BTreeMap::new();
        let classify = |&address: &IpAddr| {
            let pod = self.pod_at(network, address);
            let as_subject = pod.map(|pod| {
                let rules = Vec::from_iter(self.rules(pod, side).map(ptr::from_ref));
                (&pod.namespace, rules, &pod.ports, pod.account(), pod.has_proxy)
            });
            let peer = self.peer(network, address);
            let matches =
                their_rules.values().map(|(rule, pod)| self.matches_peer(rule, pod, peer));
            let is_known =
                pod.is_some() || network == DEFAULT_NETWORK && self.inventory.is_node(address);
            let is_plain = is_known && (are_pods || !self.may_be_carried(network, address));
            let key = (as_subject, Vec::from_iter(matches), (!is_plain).then_some(address));
            let next = classes.len();
            (address, pod, *classes.entry(key).or_insert(next))
        };
        addresses.iter().map(classify).collect()
    }

    /// Whether `address` is on a provider network, has a floating address, or is routed without NAT.
    fn may_be_carried(&self, network: &str, address: IpAddr) -> bool {
        self.topology.segments.iter().any(|segment| {
            let mut mappings = segment.floating.iter().flat_map(|floating| &floating.mappings);
            segment.network == network
                || mappings.any(|mapping| mapping.address == address)
                || segment.routers.iter().any(|router| router.routes(address))
        })
    }
}
