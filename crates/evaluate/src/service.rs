//! A Kubernetes Service may be named as the server of a connection.
//!
//! Policy judges real addresses, so the Service stands for a connection to each of its pods, on the
//! target port.

use std::collections::{BTreeMap, BTreeSet};

use tenantflow_cluster::{ClusterService, DEFAULT_NETWORK, Family, Pod, PortMatch, Selector};

use crate::endpoint::pair_up;
use crate::pairs::Pairs;
use crate::rule::selects_pod;
use crate::{EndpointError, Evaluator, NetworkAddress, Service};

impl<'a> Evaluator<'a> {
    /// The Service that `text` names: as `service/NAMESPACE/NAME`, by its domain name or address, or
    /// as `NAMESPACE/NAME` where no pod or workload has that name.
    pub(crate) fn service(&self, text: &str) -> Option<&'a ClusterService> {
        if let Ok(address) = text.parse() {
            return self.services.iter().find(|service| service.addresses.contains(&address));
        }
        let (namespace, name) = match text.split('/').collect::<Vec<_>>()[..] {
            ["service" | "svc", namespace, name] => (namespace, name),
            [namespace, name] if self.pods_named(namespace, name).is_empty() => (namespace, name),
            _ => match text.split('.').collect::<Vec<_>>()[..] {
                [name, namespace, "svc", ..] => (namespace, name),
                _ => return None,
            },
        };
        self.services.iter().find(|service| service.namespace == namespace && service.name == name)
    }

    /// The connections to each pod of the Service that `text` names, on the port that `asked` leads to.
    pub(crate) fn through(
        &self,
        client: &str,
        text: &str,
        service: &ClusterService,
        asked: Service,
    ) -> Result<Vec<Pairs>, EndpointError> {
        let fails = |cause: String| {
            EndpointError::Service(format!("{}/{}", service.namespace, service.name), cause)
        };
        let Some((_, target)) = service.ports.iter().find(|(offered, _)| *offered == asked) else {
            let offered = Vec::from_iter(service.ports.iter().map(|(port, _)| port.to_string()));
            return Err(fails(format!("does not have {asked}, only [{}]", offered.join(", "))));
        };
        let selector = service.selector.as_ref().filter(|selector| **selector != Selector::all());
        let family = text.parse().ok().map(Family::of);
        let mut by_port = BTreeMap::<_, BTreeSet<_>>::new();
        let mut add = |port, address| {
            if family.is_none_or(|only| only == Family::of(address)) {
                let server = NetworkAddress { network: DEFAULT_NETWORK.to_owned(), address };
                by_port.entry(port).or_default().insert(server);
            }
        };
        // A repository has selectors and no slices, and an agent's snapshot has the reverse.
        if selector.is_none() {
            let cause = "has no selector and no ready endpoint; name its endpoint instead";
            let endpoints = service.endpoints.get(&asked).ok_or_else(|| fails(cause.to_owned()))?;
            endpoints.iter().for_each(|&(address, port)| add(port, address));
        }
        let is_selected =
            |pod: &&Pod| !pod.finished && selector.is_some_and(|pods| selects_pod(pods, pod));
        for pod in self.pods_in(&service.namespace).filter(is_selected) {
            let port = match target {
                PortMatch::Range(protocol, range) => Some(Service::Port(*protocol, range.first())),
                PortMatch::Icmp(_) => None,
                PortMatch::Named(protocol, name) => {
                    let declared = pod
                        .ports
                        .iter()
                        .find(|port| port.name == *name && Some(port.protocol) == *protocol);
                    declared.map(|port| Service::Port(port.protocol, port.port))
                }
            };
            let Some(port) = port else { continue };
            for (network, address) in self.inventory.addresses(pod) {
                if network == DEFAULT_NETWORK {
                    add(port, address);
                }
            }
        }
        let clients = self.resolve(client)?;
        let mut all = Vec::new();
        for (port, servers) in by_port {
            let pairs = pair_up(&clients, &Vec::from_iter(servers), port).into_iter();
            all.extend(pairs.map(|pairs| Pairs { through_service: true, ..pairs }));
        }
        if all.is_empty() {
            return Err(fails(format!("leads from there to no running pod for {asked}")));
        }
        Ok(all)
    }
}
