//! Takes the events of Services, EndpointSlices, ServiceCIDRs and Pods, and gives them back for a snapshot.
//!
//! An event only stores its object and notes what it may affect. The work is done once for each batch, by
//! [`Services::settle`]. An object that cannot be read counts as deleted.

use std::collections::HashSet;
use std::mem::take;

use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};
use tenantflow::model::{Kind, Pod, Role};

use super::claims::{Claims, HostPorts, Service};
use super::manifest::{Object, PodSpec, ServiceCidrSpec, Slice};
use super::state::{Owner, OwnerKey, OwnerKind, Services, Source};
use tenantflow::kube::{Manifest, Name};

pub const SERVICE_NAME: &str = "kubernetes.io/service-name";
/// Gives a Service to another proxy.
const PROXY_NAME: &str = "service.kubernetes.io/service-proxy-name";

fn read<T: DeserializeOwned>((namespace, name): &Name, manifest: Option<&Manifest>) -> Option<T> {
    let outcome = serde_json::from_str(&manifest?.json);
    outcome.inspect_err(|error| tracing::warn!(%error, "cannot read {namespace}/{name}")).ok()
}

impl Services {
    pub fn set_service(&mut self, name: Name, manifest: Option<&Manifest>) {
        let object = read::<Object<_, _>>(&name, manifest);
        let ours = object.filter(|object| !object.metadata.labels.contains_key(PROXY_NAME));
        let source =
            ours.map(|Object { spec, status, .. }| Source::Service(Service { spec, status }));
        self.set_owner((name, OwnerKind::Service), source.zip(manifest));
    }

    /// Takes a pod's host ports.
    pub fn set_pod(&mut self, name: Name, pod: Option<(&Pod, &Manifest)>) {
        // Few pods have any, and the rest need not be parsed again.
        let running = pod.filter(|(pod, manifest)| {
            !pod.host_network && !pod.finished && manifest.json.contains("\"hostPort\"")
        });
        let source = running.and_then(|(pod, manifest)| {
            let Object::<PodSpec, IgnoredAny> { spec, .. } = read(&name, Some(manifest))?;
            let containers = spec.containers.into_iter().chain(spec.init_containers);
            let ports = containers.flat_map(|container| container.ports);
            let ports = ports.filter(|port| port.host_port != 0).collect();
            let addresses = pod.addresses.clone();
            Some((Source::Pod(HostPorts { node: pod.node.clone()?, addresses, ports }), manifest))
        });
        self.set_owner((name, OwnerKind::Pod), source);
    }

    fn set_owner(&mut self, key: OwnerKey, new: Option<(Source, &Manifest)>) {
        let new = new.map(|(source, manifest)| (source, &manifest.metadata.creation_timestamp));
        let old = self.owners.get(&key).map(|owner| (&owner.source, &owner.created));
        if old == new.as_ref().map(|(source, created)| (source, *created)) {
            return;
        }
        self.set_claims(&key, Claims::new());
        self.owners.remove(&key);
        if let Some((source, created)) = new {
            let (price, claims) = Default::default();
            let owner = Owner { source, created: created.clone(), price, most: 0, claims };
            self.owners.insert(key.clone(), owner);
        }
        self.changed_owners.insert(key);
        self.has_lost_endpoints = true;
    }

    pub fn set_slice(&mut self, name: Name, manifest: Option<&Manifest>) {
        let new = read::<Slice>(&name, manifest).and_then(|mut slice| {
            let service = take(&mut slice.metadata).labels.remove(SERVICE_NAME)?;
            Some(((name.0.clone(), service.into_boxed_str()), slice))
        });
        if let Some(service) = self.service_of_slice.remove(&name) {
            let slices = self.slices.entry(service.clone()).or_default();
            let old = slices.remove(&name.1).unwrap_or_default();
            if slices.is_empty() {
                self.slices.remove(&service);
            }
            let same =
                new.as_ref().filter(|(owner, new)| *owner == service && new.ports == old.ports);
            let kept = same.into_iter().flat_map(|(_, new)| new.serving());
            let kept = HashSet::<_>::from_iter(kept.map(|(address, _)| address));
            self.has_lost_endpoints |= old.serving().any(|(address, _)| !kept.contains(&address));
            self.changed_owners.insert((service, OwnerKind::Service));
        }
        if let Some((service, slice)) = new {
            self.slices.entry(service.clone()).or_default().insert(name.1.clone(), slice);
            self.changed_owners.insert((service.clone(), OwnerKind::Service));
            self.service_of_slice.insert(name, service);
        }
    }

    pub fn set_cidr(&mut self, name: Name, manifest: Option<&Manifest>) {
        let object = read::<Object<ServiceCidrSpec, IgnoredAny>>(&name, manifest);
        let cidrs = object.into_iter().flat_map(|object| object.spec.cidrs);
        let cidrs = Vec::from_iter(cidrs.filter_map(|text| text.parse().ok()));
        if self.cidrs.remove(&name.1).unwrap_or_default() != cidrs {
            self.changed_listeners.extend(self.claimants.keys());
            self.has_changed_ranges = true;
        }
        self.cidrs.extend((!cidrs.is_empty()).then_some((name.1, cidrs)));
    }

    /// Takes note of a change to one of the model's kinds, which budgets may depend on.
    pub fn note_change(&mut self, kind: Kind) {
        let may_change_budgets = match kind.role() {
            Role::Inventory => kind == Kind::Namespace,
            Role::ClusterPolicy | Role::Delegation => true,
            Role::Supplied | Role::NamespacePolicy | Role::Route | Role::Provider => false,
        };
        self.budgets.take_if(|_| may_change_budgets);
    }

    /// What is kept of Services and their endpoints, for a snapshot.
    pub fn manifests(&self) -> Vec<Value> {
        let services = self.owners.iter().filter_map(|(((namespace, name), _), owner)| {
            let Source::Service(Service { spec, status }) = &owner.source else { return None };
            let metadata = json!({"namespace": namespace, "name": name});
            Some(json!({
                "apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec, "status": status,
            }))
        });
        let slices = self.slices.iter().flat_map(|((namespace, service), slices)| {
            slices.iter().map(move |(name, Slice { address_type, ports, endpoints, .. })| {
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
