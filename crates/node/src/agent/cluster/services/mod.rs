//! Services and their endpoints. Only the fields that matter here are kept.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::{IpAddr, SocketAddr};

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tenantflow::model::{Family, Protocol};

use crate::api::{Name, Resource};

const SERVICE_NAME: &str = "kubernetes.io/service-name";
/// The most pairs of port and endpoint for one ClusterIP. Each is a flow, and tenants choose both.
const MOST_ROUTES: usize = 8192;
/// Gives a Service to another proxy.
const PROXY_NAME: &str = "service.kubernetes.io/service-proxy-name";

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    #[serde(rename = "clusterIPs")]
    cluster_ips: Vec<String>,
    ports: Vec<Port>,
    session_affinity: Option<String>,
    internal_traffic_policy: Option<String>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct Port {
    name: String,
    protocol: String,
    port: Option<u16>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct Slice {
    address_type: String,
    ports: Option<Vec<Port>>,
    endpoints: Option<Vec<Endpoint>>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct Endpoint {
    addresses: Vec<String>,
    conditions: Conditions,
    node_name: Option<String>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct Conditions {
    ready: Option<bool>,
    serving: Option<bool>,
    terminating: Option<bool>,
}

/// A Service or an EndpointSlice.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Manifest {
    metadata: Labelled,
    spec: Spec,
    #[serde(flatten)]
    slice: Slice,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Labelled {
    labels: HashMap<String, String>,
}

/// One port of one ClusterIP.
pub struct Balancer {
    pub protocol: Protocol,
    pub port: u16,
    pub endpoints: BTreeSet<SocketAddr>,
    /// Whether a client keeps to one endpoint.
    pub sticky: bool,
}

/// A way that UDP takes through a Service.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Route {
    pub service: SocketAddr,
    pub endpoint: SocketAddr,
}

#[derive(Default)]
pub struct Services {
    node: String,
    specs: HashMap<Name, Spec>,
    /// By their Service, and then by their own name.
    slices: HashMap<Name, BTreeMap<Box<str>, Slice>>,
    service_of_slice: HashMap<Name, Name>,
    /// The last is the newest. Two have one address only while a list is under way.
    holders: HashMap<IpAddr, Vec<Name>>,
    routes: HashMap<IpAddr, BTreeSet<Route>>,
    changed: BTreeSet<IpAddr>,
}

impl Spec {
    /// A headless Service has `None` here.
    fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.cluster_ips.iter().filter_map(|text| text.parse().ok())
    }
}

impl Services {
    pub fn new(node: &str) -> Self {
        Self { node: node.to_owned(), ..Self::default() }
    }

    pub fn set(&mut self, resource: Resource, name: Name, object: Option<&RawValue>) {
        let manifest = object.and_then(|object| {
            let read = serde_json::from_str::<Manifest>(object.get());
            read.inspect_err(|error| tracing::warn!(%error, "cannot read {resource:?} {name:?}"))
                .ok()
        });
        if resource == Resource::Service {
            self.set_spec(
                name,
                manifest
                    .filter(|it| !it.metadata.labels.contains_key(PROXY_NAME))
                    .map(|it| it.spec),
            );
        } else {
            self.set_slice(
                name,
                manifest
                    .and_then(|mut it| Some((it.metadata.labels.remove(SERVICE_NAME)?, it.slice))),
            );
        }
    }

    fn set_spec(&mut self, name: Name, spec: Option<Spec>) {
        for address in self.specs.remove(&name).iter().flat_map(Spec::addresses) {
            self.holders.entry(address).or_default().retain(|holder| *holder != name);
            self.changed.insert(address);
        }
        for address in spec.iter().flat_map(Spec::addresses) {
            self.holders.entry(address).or_default().push(name.clone());
            self.changed.insert(address);
        }
        self.specs.extend(spec.map(|spec| (name, spec)));
    }

    fn set_slice(&mut self, name: Name, slice: Option<(String, Slice)>) {
        if let Some(service) = self.service_of_slice.remove(&name) {
            let slices = self.slices.entry(service.clone()).or_default();
            slices.remove(&name.1);
            if slices.is_empty() {
                self.slices.remove(&service);
            }
            self.touch(&service);
        }
        if let Some((service, slice)) = slice {
            let service = (name.0.clone(), service.into());
            self.slices.entry(service.clone()).or_default().insert(name.1.clone(), slice);
            self.touch(&service);
            self.service_of_slice.insert(name, service);
        }
    }

    fn touch(&mut self, service: &Name) {
        self.changed.extend(self.specs.get(service).into_iter().flat_map(Spec::addresses));
    }

    /// The ClusterIPs that have changed, each with its ports. `lost` gains the routes that have gone.
    pub fn take_changed(&mut self, lost: &mut Vec<Route>) -> Vec<(IpAddr, Vec<Balancer>)> {
        let changed = std::mem::take(&mut self.changed).into_iter().map(|address| {
            let holder = self.holders.get(&address).and_then(|holders| holders.last());
            let balancers =
                holder.map(|name| self.balancers(name, Family::of(address))).unwrap_or_default();
            if holder.is_none() {
                self.holders.remove(&address);
            }
            let udp = balancers.iter().filter(|it| it.protocol == Protocol::Udp);
            let routes = BTreeSet::from_iter(udp.flat_map(|it| {
                it.endpoints
                    .iter()
                    .map(|&endpoint| Route { service: (address, it.port).into(), endpoint })
            }));
            lost.extend(self.routes.remove(&address).unwrap_or_default().difference(&routes));
            self.routes.extend((!routes.is_empty()).then_some((address, routes)));
            (address, balancers)
        });
        changed.collect()
    }

    fn balancers(&self, name: &Name, family: Family) -> Vec<Balancer> {
        let Some(spec) = self.specs.get(name) else { return Vec::new() };
        let only_local = spec.internal_traffic_policy.as_deref() == Some("Local");
        let (most, mut is_cut) = (MOST_ROUTES / spec.ports.len().max(1), false);
        let balancer = |port: &Port| {
            let (mut ready, mut draining) = (BTreeSet::new(), BTreeSet::new());
            // The API server does not check the addresses in a slice of names.
            let slices = self.slices.get(name).into_iter().flat_map(BTreeMap::values);
            for slice in slices.filter(|it| it.address_type != "FQDN") {
                let is_this = |it: &&Port| (&it.name, &it.protocol) == (&port.name, &port.protocol);
                let Some(target) =
                    slice.ports.iter().flatten().find(is_this).and_then(|it| it.port)
                else {
                    continue;
                };
                for Endpoint { addresses, conditions, node_name } in
                    slice.endpoints.iter().flatten()
                {
                    let address = addresses.first().and_then(|text| text.parse().ok());
                    let address = address.filter(|&it| Family::of(it) == family);
                    let address =
                        address.filter(|_| !only_local || node_name.as_ref() == Some(&self.node));
                    // The API reads an absent `ready` or `serving` as true.
                    let set = match (conditions.ready, conditions.serving, conditions.terminating) {
                        (None | Some(true), ..) => &mut ready,
                        (_, None | Some(true), Some(true)) => &mut draining,
                        _ => continue,
                    };
                    set.extend(address.map(|address| SocketAddr::new(address, target)));
                }
            }
            let all = if ready.is_empty() { draining } else { ready };
            is_cut |= all.len() > most;
            Some(Balancer {
                protocol: port.protocol.to_ascii_lowercase().parse().ok()?,
                port: port.port?,
                endpoints: all.into_iter().take(most).collect(),
                sticky: spec.session_affinity.as_deref() == Some("ClientIP"),
            })
        };
        let balancers = spec.ports.iter().filter_map(balancer).collect();
        if is_cut {
            tracing::warn!("Service {}/{} uses only {most} endpoints a port", name.0, name.1);
        }
        balancers
    }

    /// A Service's ClusterIPs.
    pub fn addresses(&self, name: &Name) -> Vec<IpAddr> {
        self.specs.get(name).into_iter().flat_map(Spec::addresses).collect()
    }

    pub fn has(&self, route: &Route) -> bool {
        self.routes.get(&route.service.ip()).is_some_and(|routes| routes.contains(route))
    }

    /// What is kept, for a snapshot.
    pub fn manifests(&self) -> Vec<Value> {
        let services = self.specs.iter().map(|((namespace, name), spec)| {
            let metadata = json!({"namespace": namespace, "name": name});
            json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec})
        });
        let slices = self.slices.iter().flat_map(|((namespace, service), slices)| {
            slices.iter().map(move |(name, Slice { address_type, ports, endpoints })| {
                json!({
                    "apiVersion": "discovery.k8s.io/v1",
                    "kind": "EndpointSlice",
                    "metadata": {"namespace": namespace, "name": name, "labels": {SERVICE_NAME: service}},
                    "addressType": address_type,
                    "ports": ports,
                    "endpoints": endpoints,
                })
            })
        });
        services.chain(slices).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn put(services: &mut Services, resource: Resource, name: &str, object: Value) {
        let object = serde_json::value::to_raw_value(&object).unwrap();
        services.set(resource, ("shop".into(), name.into()), Some(&object));
    }

    fn service(policy: &str) -> Value {
        let ports = json!([{"name": "dns", "protocol": "UDP", "port": 53}]);
        json!({"spec": {"clusterIPs": ["10.96.0.9"], "ports": ports, "internalTrafficPolicy": policy}})
    }

    fn endpoints(services: &mut Services) -> Vec<String> {
        let changed = services.take_changed(&mut Vec::new());
        changed
            .iter()
            .flat_map(|it| &it.1)
            .flat_map(|it| &it.endpoints)
            .map(|it| it.to_string())
            .collect()
    }

    #[test]
    fn endpoints_are_bounded_and_never_names() {
        let mut services = Services::new("here");
        put(&mut services, Resource::Service, "dns", service("Cluster"));
        for (address_type, expected) in [("FQDN", 0), ("IPv4", MOST_ROUTES)] {
            let endpoint =
                |it: u32| json!({"addresses": [std::net::Ipv4Addr::from_bits(10 << 24 | it)]});
            let slice = json!({
                "metadata": {"labels": {SERVICE_NAME: "dns"}}, "addressType": address_type,
                "ports": service("")["spec"]["ports"], "endpoints": Value::from_iter((0..9000).map(endpoint)),
            });
            put(&mut services, Resource::EndpointSlice, "dns-1", slice);
            assert_eq!(endpoints(&mut services).len(), expected);
        }
    }

    #[test]
    fn ready_endpoints_are_preferred_to_draining_ones() {
        let mut services = Services::new("here");
        let slice = json!({
            "metadata": {"labels": {SERVICE_NAME: "dns"}},
            "ports": [{"name": "other", "protocol": "UDP", "port": 1}, {"name": "dns", "protocol": "UDP", "port": 5353}],
            "endpoints": [
                {"addresses": ["10.0.0.1"], "nodeName": "there"},
                {"addresses": ["fd00::1"], "nodeName": "there"},
                {"addresses": ["10.0.0.2"], "nodeName": "here", "conditions": {"ready": false}},
                {"addresses": ["10.0.0.3"], "nodeName": "here", "conditions": {"ready": false, "terminating": true}},
            ],
        });
        put(&mut services, Resource::EndpointSlice, "dns-1", slice);
        for (policy, endpoint) in [("Cluster", "10.0.0.1:5353"), ("Local", "10.0.0.3:5353")] {
            put(&mut services, Resource::Service, "dns", service(policy));
            assert_eq!(endpoints(&mut services), [endpoint]);
        }

        // A list shows the next holder of an address before it shows that the last has gone.
        put(&mut services, Resource::Service, "next", service("Cluster"));
        services.set(Resource::Service, ("shop".into(), "dns".into()), None);
        let mut lost = Vec::new();
        assert_eq!(services.take_changed(&mut lost)[0].1.len(), 1);
        assert_eq!(
            Vec::from_iter(lost.iter().map(|it| it.endpoint.to_string())),
            ["10.0.0.3:5353"]
        );
    }
}
