//! This module reads Services and EndpointSlices, with which a report can follow a Service to its
//! pods. Neither bears on a verdict.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use tenantflow_manifest::decode::{Field, ItemType};

use super::reports::{descend, metadata, type_of};
use crate::{PortMatch, Protocol, Selector, Service, read_labels, read_protocol};

/// A Service. It bears on no verdict, and serves only to name a server.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ClusterService {
    /// The namespace.
    pub namespace: String,
    /// The name.
    pub name: String,
    /// The labels of its pods, unless it lists its endpoints itself.
    pub selector: Option<Selector>,
    /// Its cluster IPs.
    pub addresses: Vec<IpAddr>,
    /// Its ports, each with its target port.
    pub ports: Vec<(Service, PortMatch)>,
    /// For each of its ports, where its EndpointSlices send new connections.
    pub endpoints: BTreeMap<Service, BTreeSet<(IpAddr, Service)>>,
    /// Its ports by their names, which is how EndpointSlices refer to them.
    port_names: BTreeMap<String, Service>,
}

/// One address and port of an EndpointSlice.
#[derive(Debug, Clone)]
pub(super) struct Endpoint {
    /// The namespace and name of its Service.
    service: (String, String),
    port_name: String,
    target: (IpAddr, Service),
    /// Otherwise it is terminating, and gets connections only while no other is ready.
    is_ready: bool,
}

/// Decodes the manifest if it is a Service.
pub(super) fn service(root: Field<'_>, items: &ItemType) -> Option<ClusterService> {
    let ("v1", "Service") = type_of(root, items)? else { return None };
    let metadata = metadata(root)?;
    let spec = root.fields().require("spec")?.mapping()?;
    let listed = spec.get("clusterIPs").into_iter().flat_map(Field::children);
    let addresses = listed.chain(spec.get("clusterIP"));
    let ports = spec.each("ports", |field| Some((name_of(field), service_port(field)?)));
    Some(ClusterService {
        namespace: metadata.namespace(),
        name: metadata.name,
        selector: spec.get("selector").map(read_labels).map(Selector::matching),
        addresses: addresses.filter_map(|field| field.peek()?.parse().ok()).collect(),
        endpoints: BTreeMap::new(),
        port_names: ports.iter().map(|(name, (port, _))| (name.clone(), *port)).collect(),
        ports: ports.into_iter().map(|(_, port)| port).collect(),
    })
}

fn name_of(port: Field<'_>) -> String {
    port.child("name").and_then(Field::peek).unwrap_or_default().to_owned()
}

fn service_port(field: Field<'_>) -> Option<(Service, PortMatch)> {
    let entry = field.mapping()?;
    let protocol = read_protocol(entry)?;
    let number = entry.require("port")?.port()?;
    let target = match entry.get("targetPort") {
        Some(name) if !name.is_number() => PortMatch::Named(Some(protocol), name.text()?.into()),
        // Go writes 0 for none.
        given => {
            let given = given.filter(|field| field.integer() != Some(0)).and_then(Field::port);
            PortMatch::Range(protocol, given.unwrap_or(number).into())
        }
    };
    Some((Service::Port(protocol, number), target))
}

/// The endpoints that may get connections, if the manifest is an EndpointSlice.
pub(super) fn endpoints(root: Field<'_>, items: &ItemType) -> Option<Vec<Endpoint>> {
    let ("discovery.k8s.io/v1", "EndpointSlice") = type_of(root, items)? else { return None };
    let name = descend(root, &["metadata", "labels", "kubernetes.io/service-name"])?.peek()?;
    let service = (metadata(root)?.namespace(), name.to_owned());
    let list = |key| root.child(key).into_iter().flat_map(Field::children);
    let ports = Vec::from_iter(list("ports").filter_map(|port| {
        let protocol =
            port.child("protocol").and_then(Field::peek).map_or(Ok(Protocol::Tcp), str::parse);
        let number = port.child("port").filter(|number| number.is_number())?.integer()?;
        Some((name_of(port), Service::Port(protocol.ok()?, number.try_into().ok()?)))
    }));
    let mut found = Vec::new();
    for endpoint in list("endpoints") {
        let condition = |key| {
            descend(endpoint, &["conditions", key]).filter(|value| !value.is_null())?.boolean()
        };
        // The API reads an absent `ready` or `serving` as true.
        let is_ready = condition("ready") != Some(false);
        let is_draining =
            condition("serving") != Some(false) && condition("terminating") == Some(true);
        let address = || endpoint.child("addresses")?.children().next()?.peek()?.parse().ok();
        let Some(address) = address().filter(|_| is_ready || is_draining) else { continue };
        found.extend(ports.iter().map(|(port_name, port)| Endpoint {
            service: service.clone(),
            port_name: port_name.clone(),
            target: (address, *port),
            is_ready,
        }));
    }
    Some(found)
}

/// Gives each Service the endpoints of its slices.
pub(super) fn attach(services: &mut [ClusterService], endpoints: &[Endpoint]) {
    let mut by_port = BTreeMap::<_, Vec<_>>::new();
    for endpoint @ Endpoint { service: (namespace, name), port_name, .. } in endpoints {
        by_port.entry((namespace, name, port_name)).or_default().push(endpoint);
    }
    for ClusterService { namespace, name, port_names, endpoints, .. } in services {
        for (port_name, port) in &*port_names {
            let Some(all) = by_port.get(&(&*namespace, &*name, port_name)) else { continue };
            let has_ready = all.iter().any(|endpoint| endpoint.is_ready);
            let used = all.iter().filter(|endpoint| endpoint.is_ready || !has_ready);
            endpoints.insert(*port, used.map(|endpoint| endpoint.target).collect());
        }
    }
}
