//! A Service as the server of a connection.

use crate::matching::selects_pod;
use crate::{Connection, EndpointError, Evaluator, Service};
use tenantflow_model::{ClusterService, DEFAULT_NETWORK, Family, PortMatch, Selector};

impl<'a> Evaluator<'a> {
    /// The Service that `text` names: as `service/NAMESPACE/NAME`, by its domain name or address, or
    /// as `NAMESPACE/NAME` where no pod or workload has that name.
    pub(crate) fn service(&self, text: &str) -> Option<&'a ClusterService> {
        if let Ok(address) = text.parse() {
            return self.services.iter().find(|it| it.addresses.contains(&address));
        }
        let (namespace, name) = match text.split('/').collect::<Vec<_>>()[..] {
            ["service" | "svc", namespace, name] => (namespace, name),
            [namespace, name] if self.pods_named(namespace, name).is_empty() => (namespace, name),
            _ => match text.split('.').collect::<Vec<_>>()[..] {
                [name, namespace, "svc", ..] => (namespace, name),
                _ => return None,
            },
        };
        self.services.iter().find(|it| it.namespace == namespace && it.name == name)
    }

    /// Those to each of its pods, on the port that `asked` leads to there.
    pub(crate) fn through(
        &self,
        client: &str,
        named: (&str, &ClusterService),
        asked: Service,
    ) -> Result<Vec<Connection>, EndpointError> {
        let (text, service) = named;
        let fails = |cause: String| {
            EndpointError::Service(format!("{}/{}", service.namespace, service.name), cause)
        };
        let target =
            service.ports.iter().find(|it| it.0 == asked).map(|it| &it.1).ok_or_else(|| {
                let offered = Vec::from_iter(service.ports.iter().map(|it| it.0.to_string()));
                fails(format!("does not have {asked}, only [{}]", offered.join(", ")))
            })?;
        let selector = service.selector.as_ref().filter(|it| **it != Selector::all());
        let selector = selector
            .ok_or_else(|| fails("has no selector; name its endpoint instead".to_owned()))?;
        let (family, mut connections) = (text.parse().ok().map(Family::of), Vec::new());
        let pods =
            self.cluster.pods().filter(|it| it.namespace == service.namespace && !it.finished);
        for pod in pods.filter(|it| selects_pod(selector, it)) {
            let port = match target {
                PortMatch::Range(protocol, range) => Some(Service::Port(*protocol, range.first())),
                PortMatch::Named(protocol, name) => {
                    let declared = pod
                        .ports
                        .iter()
                        .find(|it| it.name == *name && Some(it.protocol) == *protocol);
                    declared.map(|it| Service::Port(it.protocol, it.port))
                }
            };
            let server = format!("{}/{}", pod.namespace, pod.name);
            connections.extend(
                port.and_then(|port| self.direct(client, &server, port).ok()).into_iter().flatten(),
            );
        }
        connections.retain(|it| {
            it.network == DEFAULT_NETWORK && family.is_none_or(|only| only == Family::of(it.server))
        });
        if connections.is_empty() {
            self.resolve(client)?;
            return Err(fails(format!("leads from there to no running pod for {asked}")));
        }
        Ok(connections.into_iter().map(Connection::through_service).collect())
    }
}
