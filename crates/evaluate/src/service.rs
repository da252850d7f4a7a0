//! A Kubernetes Service may be named as the server of a connection.
//!
//! Policy judges real addresses, so the Service stands for a connection to each of its pods, on the
//! target port.

use tenantflow_cluster::{ClusterService, DEFAULT_NETWORK, Family, PortMatch, Selector};

use crate::rule::selects_pod;
use crate::{Connection, EndpointError, Evaluator, Service};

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
    ) -> Result<Vec<Connection>, EndpointError> {
        let fails = |cause: String| {
            EndpointError::Service(format!("{}/{}", service.namespace, service.name), cause)
        };
        let Some((_, target)) = service.ports.iter().find(|(offered, _)| *offered == asked) else {
            let offered = Vec::from_iter(service.ports.iter().map(|(port, _)| port.to_string()));
            return Err(fails(format!("does not have {asked}, only [{}]", offered.join(", "))));
        };
        let selector = service.selector.as_ref().filter(|selector| **selector != Selector::all());
        let selector = selector
            .ok_or_else(|| fails("has no selector; name its endpoint instead".to_owned()))?;
        let family = text.parse().ok().map(Family::of);
        let mut connections = Vec::new();
        for pod in self
            .pods_in(&service.namespace)
            .filter(|pod| !pod.finished && selects_pod(selector, pod))
        {
            let port = match target {
                PortMatch::Range(protocol, range) => Some(Service::Port(*protocol, range.first())),
                PortMatch::Named(protocol, name) => {
                    let declared = pod
                        .ports
                        .iter()
                        .find(|port| port.name == *name && Some(port.protocol) == *protocol);
                    declared.map(|port| Service::Port(port.protocol, port.port))
                }
            };
            let server = format!("{}/{}", pod.namespace, pod.name);
            connections.extend(
                port.and_then(|port| self.direct(client, &server, port).ok()).into_iter().flatten(),
            );
        }
        connections.retain(|connection| {
            connection.network == DEFAULT_NETWORK
                && family.is_none_or(|only| only == Family::of(connection.server))
        });
        if connections.is_empty() {
            self.resolve(client)?;
            return Err(fails(format!("leads from there to no running pod for {asked}")));
        }
        Ok(connections.into_iter().map(Connection::through_service).collect())
    }
}
