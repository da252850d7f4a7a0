//! People name the ends of a connection as `namespace/pod`, as a workload, or by an address.
//!
//! This module turns two such names into connections. It gives at least one connection or an error, so
//! a mistyped name never passes for a verdict.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use tenantflow_cluster::{Code, DEFAULT_NETWORK, Diagnostic, Family, Kind, Object, ObjectKey, Pod};

use crate::pairs::{Pairs, is_same_pod};
use crate::{Connection, Evaluator, Service};

/// An address on a network.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct NetworkAddress {
    /// The network.
    pub network: String,
    /// The address.
    pub address: IpAddr,
}

/// Why endpoints stand for no connection.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum EndpointError {
    /// The text has neither form.
    #[error("{text:?} is neither namespace/pod nor an IP address")]
    #[non_exhaustive]
    Malformed {
        /// The endpoint.
        text: String,
        /// A pod that it may have meant.
        near: Option<String>,
    },
    /// The cluster has no such pod.
    #[error("there is no pod {text:?}")]
    UnknownPod {
        /// The endpoint.
        text: String,
        /// A pod that it may have meant.
        near: Option<String>,
    },
    /// The pod has no address.
    #[error("the pod {0:?} has no address")]
    NoAddress(String),
    /// The client and the server cannot address each other.
    #[error("{0:?} and {1:?} have no IP family in common on any network")]
    NoCommonFamily(String, String),
    /// This Service leads nowhere, for this reason.
    #[error("the Service {0:?} {1}")]
    Service(String, String),
}

impl From<EndpointError> for Diagnostic {
    fn from(error: EndpointError) -> Self {
        let (code, near) = match &error {
            EndpointError::Malformed { near, .. } => (Code::BadEndpoint, near.as_ref()),
            EndpointError::UnknownPod { near, .. } => (Code::UnknownPod, near.as_ref()),
            EndpointError::NoAddress(_) => (Code::NoAddress, None),
            EndpointError::NoCommonFamily(..) => (Code::NoCommonFamily, None),
            EndpointError::Service(..) => (Code::NoEndpoint, None),
        };
        let help = near.map(|near| format!("did you mean {near:?}?"));
        Self { help, ..Self::error(code, error.to_string()) }
    }
}

/// The connections from `clients` to `servers`, in each network and family that both have.
pub(crate) fn pair_up(
    clients: &[NetworkAddress],
    servers: &[NetworkAddress],
    service: Service,
) -> Vec<Pairs> {
    let mut spaces = BTreeMap::<_, [Vec<IpAddr>; 2]>::new();
    for (index, ends) in [clients, servers].into_iter().enumerate() {
        for NetworkAddress { network, address } in ends {
            spaces.entry((network, Family::of(*address))).or_default()[index].push(*address);
        }
    }
    spaces.retain(|_, ends| ends.iter().all(|addresses| !addresses.is_empty()));
    spaces.retain(|&(_, family), _| match service.in_family(family) {
        Service::Icmp(message) => message.family == family,
        Service::Port(..) | Service::Other(_) => true,
    });
    let pairs = spaces.into_iter().map(|((network, family), [clients, servers])| Pairs {
        network: network.clone(),
        clients,
        servers,
        service: service.in_family(family),
        through_service: false,
        skips_own_pod: false,
    });
    pairs.collect()
}

impl<'a> Evaluator<'a> {
    /// The addresses that `endpoint` stands for, in order.
    ///
    /// An address is on the default network. `namespace/pod` stands for the pod's addresses on all
    /// its networks; a host-network or finished pod, for those in its status. A workload stands for
    /// its pods.
    pub fn resolve(&self, endpoint: &str) -> Result<Vec<NetworkAddress>, EndpointError> {
        if let Ok(address) = endpoint.parse().map(|address: IpAddr| address.to_canonical()) {
            return Ok(vec![NetworkAddress { network: DEFAULT_NETWORK.to_owned(), address }]);
        }
        let text = endpoint.to_owned();
        let names = endpoint.split_once('/').filter(|(first, _)| first.parse::<IpAddr>().is_err());
        let Some((namespace, name)) = names else {
            return Err(EndpointError::Malformed { text, near: self.nearest_pod(endpoint) });
        };
        let pods = self.pods_named(namespace, name);
        if pods.is_empty() {
            return Err(EndpointError::UnknownPod { text, near: self.nearest_pod(endpoint) });
        }
        let distinct =
            BTreeSet::from_iter(pods.into_iter().flat_map(|pod| self.inventory.addresses(pod)));
        if distinct.is_empty() {
            return Err(EndpointError::NoAddress(text));
        }
        let owned =
            |(network, address): (&str, _)| NetworkAddress { network: network.into(), address };
        Ok(distinct.into_iter().map(owned).collect())
    }

    /// The pod of this name, or else those of the workload.
    pub(crate) fn pods_named(&self, namespace: &str, name: &str) -> Vec<&'a Pod> {
        if let Some(Object::Pod(pod)) =
            self.cluster.get(&ObjectKey::namespaced(Kind::Pod, namespace, name))
        {
            return vec![pod];
        }
        self.pods_in(namespace).filter(|pod| pod.workload() == name && !pod.finished).collect()
    }

    /// What is wrong with the client's name, and with the server's.
    #[doc(hidden)]
    pub fn unresolved(&self, client: &str, server: &str) -> [Option<EndpointError>; 2] {
        [
            self.resolve(client).err(),
            self.resolve_server(server).err().filter(|_| self.service(server).is_none()),
        ]
    }

    /// Like [`resolve`](Self::resolve), but a server may also be a [domain name](Self::with_domain_names).
    fn resolve_server(&self, server: &str) -> Result<Vec<NetworkAddress>, EndpointError> {
        let Some(addresses) = self.domain_names.get(server) else { return self.resolve(server) };
        let on_default = |&address| NetworkAddress { network: DEFAULT_NETWORK.to_owned(), address };
        Ok(addresses.iter().map(on_default).collect())
    }

    /// The connections from `client` to `server`, in each family and network that both have: at
    /// least one. `icmp` stands for each family's own ICMP. The server may be a [Service](Self::with_services).
    pub fn connections(
        &self,
        client: &str,
        server: &str,
        service: Service,
    ) -> Result<Vec<Connection>, EndpointError> {
        let pairs = self.pairs(client, server, service)?;
        Ok(pairs.iter().flat_map(|pairs| self.all_connections(pairs)).collect())
    }

    /// Those connections, without listing each.
    pub(crate) fn pairs(
        &self,
        client: &str,
        server: &str,
        service: Service,
    ) -> Result<Vec<Pairs>, EndpointError> {
        match self.service(server) {
            Some(named) => self.through(client, server, named, service),
            None => self.direct(client, server, service),
        }
    }

    fn direct(
        &self,
        client: &str,
        server: &str,
        service: Service,
    ) -> Result<Vec<Pairs>, EndpointError> {
        let mut clients = self.resolve(client)?;
        let mut servers = self.resolve_server(server)?;
        self.bring_on_link(client, &mut clients, &servers);
        self.bring_on_link(server, &mut servers, &clients);
        let mut all = pair_up(&clients, &servers, service);
        if all.is_empty() {
            return Err(EndpointError::NoCommonFamily(client.to_owned(), server.to_owned()));
        }
        // A workload's connections to itself are those between its pods.
        let is_one_pod = |pairs: &Pairs| {
            let pod = |&address| self.pod_at(&pairs.network, address);
            pairs.servers.iter().all(|server| is_same_pod(pod(&pairs.clients[0]), pod(server)))
        };
        if client == server && !all.iter().all(is_one_pod) {
            all.iter_mut().for_each(|pairs| pairs.skips_own_pod = true);
        }
        Ok(all)
    }

    /// A bare address is on the other end's provider network, if that has its subnet.
    fn bring_on_link(&self, text: &str, ends: &mut [NetworkAddress], others: &[NetworkAddress]) {
        let ([end], Ok(_)) = (ends, text.parse::<IpAddr>()) else { return };
        let mut segments = self.topology.segments.iter();
        if let Some(segment) = segments.find(|segment| {
            segment.subnet_of(end.address).is_some()
                && others.iter().any(|other| other.network == segment.network)
        }) {
            end.network.clone_from(&segment.network);
        }
    }

    /// The pod with the closest spelling, else one of that name in another namespace.
    fn nearest_pod(&self, text: &str) -> Option<String> {
        let limit = (text.len() / 4).clamp(1, 3);
        let bare_name = text.rsplit('/').next();
        let names = self
            .cluster
            .pods()
            .flat_map(|pod| [pod.name.as_str(), pod.workload()].map(|name| (pod, name)));
        let candidates = names.filter_map(|(pod, name)| {
            let full = format!("{}/{name}", pod.namespace);
            let distance = (full.len().abs_diff(text.len()) <= limit)
                .then(|| strsim::osa_distance(&full, text))
                .filter(|&distance| distance <= limit);
            let namesake = (Some(name) == bare_name).then_some(limit + 1);
            Some((distance.or(namesake)?, full))
        });
        candidates.min().map(|(_, full)| full)
    }
}
