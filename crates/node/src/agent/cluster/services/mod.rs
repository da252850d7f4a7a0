//! Services and host ports: which addresses and ports lead where.
//!
//! Each object makes [claims](Claim) on listeners, within its namespace's [budget]. A change works
//! out only that object's claims again, unless it changes how many endpoints the budget allows.

mod budget;
mod manifest;
mod service;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::mem::take;
use std::net::IpAddr;

use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tenantflow::model::{Budgets, Cidr, Cluster, Diagnostic, Family, Kind, ObjectKey, Pod};

use super::Nodes;
use crate::agent::conntrack::Connection;
use crate::api::{Name, Report};
use budget::Price;
use manifest::{Manifest, PodSpec, ServiceCidrSpec, Slice};
pub use service::{Balancer, BalancerId, Claim, Frontend, Listener, Target};
use service::{Claims, HostPorts, Place, Service};

const SERVICE_NAME: &str = "kubernetes.io/service-name";
/// Gives a Service to another proxy.
const PROXY_NAME: &str = "service.kubernetes.io/service-proxy-name";

/// A Service and a pod may have the same name.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum OwnerKind {
    Service,
    Pod,
}

type OwnerKey = (Name, OwnerKind);

#[derive(PartialEq)]
enum Source {
    Service(Service),
    Pod(HostPorts),
}

/// An object that makes claims.
struct Owner {
    source: Source,
    created: Box<str>,
    price: Price,
    /// How many endpoints for each port its claims were made with.
    most: usize,
    claims: Claims,
}

#[derive(Default)]
pub struct Services {
    place: Place,
    owners: BTreeMap<OwnerKey, Owner>,
    /// By their Service, and then by their own name.
    slices: HashMap<Name, BTreeMap<Box<str>, Slice>>,
    service_of_slice: HashMap<Name, Name>,
    /// The ranges of each ServiceCIDR. Those from the command line have no name.
    cidrs: BTreeMap<Box<str>, Vec<Cidr>>,
    /// Who has a claim on each listener.
    claimants: HashMap<Listener, BTreeSet<OwnerKey>>,
    /// The ClusterIPs that are in none of those ranges.
    strays: BTreeSet<IpAddr>,
    /// The ranges in which no Service may have an external address.
    reserved: Vec<Cidr>,

    /// The flows of each namespace that wants more than is free, and what it may have.
    wanted: BTreeMap<Box<str>, usize>,
    shares: BTreeMap<Box<str>, usize>,
    /// `None` if they may have changed.
    budgets: Option<Budgets>,
    /// What the namespaces that are over their budget were told.
    warnings: HashMap<Box<str>, String>,
    reports: Vec<Report>,

    changed_owners: BTreeSet<OwnerKey>,
    changed_listeners: BTreeSet<Listener>,
    has_changed_ranges: bool,
    /// Whether conntrack may now hold connections that lead to the wrong place.
    has_lost_endpoints: bool,
}

fn read<T: DeserializeOwned>(name: &Name, object: Option<&RawValue>) -> Option<T> {
    let outcome = serde_json::from_str(object?.get());
    outcome.inspect_err(|error| tracing::warn!(%error, "cannot read {}/{}", name.0, name.1)).ok()
}

impl Services {
    pub fn new(node: &str, ranges: &[Cidr]) -> Self {
        Self {
            place: Place { node: node.to_owned(), zone: None },
            cidrs: [(Box::default(), ranges.to_vec())].into(),
            has_changed_ranges: true,
            ..Self::default()
        }
    }

    pub fn set_service(&mut self, name: Name, object: Option<&RawValue>) {
        let manifest = read::<Manifest<_, _>>(&name, object);
        let ours = manifest.filter(|manifest| !manifest.metadata.labels.contains_key(PROXY_NAME));
        let source = ours.map(|Manifest { metadata, spec, status }| {
            (Source::Service(Service { spec, status }), metadata.creation_timestamp)
        });
        self.set_owner((name, OwnerKind::Service), source);
    }

    /// Takes a pod's host ports.
    pub fn set_pod(&mut self, name: Name, pod: Option<(&Pod, &RawValue)>) {
        // Few pods have any, and the rest need not be parsed again.
        let running = pod.filter(|(pod, object)| {
            !pod.host_network && !pod.finished && object.get().contains("\"hostPort\"")
        });
        let source = running.and_then(|(pod, object)| {
            let Manifest::<PodSpec, IgnoredAny> { metadata, spec, .. } = read(&name, Some(object))?;
            let containers = spec.containers.into_iter().chain(spec.init_containers);
            let ports = containers.flat_map(|container| container.ports);
            let ports = ports.filter(|port| port.host_port != 0).collect();
            let (node, addresses) = (pod.node.clone()?, pod.addresses.clone());
            Some((Source::Pod(HostPorts { node, addresses, ports }), metadata.creation_timestamp))
        });
        self.set_owner((name, OwnerKind::Pod), source);
    }

    fn set_owner(&mut self, key: OwnerKey, new: Option<(Source, Box<str>)>) {
        let old = self.owners.get(&key).map(|owner| (&owner.source, &owner.created));
        if old == new.as_ref().map(|(source, created)| (source, created)) {
            return;
        }
        self.set_claims(&key, Claims::new());
        self.owners.remove(&key);
        if let Some((source, created)) = new {
            let (price, claims) = Default::default();
            self.owners.insert(key.clone(), Owner { source, created, price, most: 0, claims });
        }
        self.changed_owners.insert(key);
        self.has_lost_endpoints = true;
    }

    pub fn set_slice(&mut self, name: Name, object: Option<&RawValue>) {
        let new = read::<Slice>(&name, object).and_then(|mut slice| {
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

    pub fn set_cidr(&mut self, name: Name, object: Option<&RawValue>) {
        let manifest = read::<Manifest<ServiceCidrSpec, IgnoredAny>>(&name, object);
        let cidrs = manifest.into_iter().flat_map(|manifest| manifest.spec.cidrs);
        let cidrs = Vec::from_iter(cidrs.filter_map(|text| text.parse().ok()));
        if self.cidrs.remove(&name.1).unwrap_or_default() != cidrs {
            self.changed_listeners.extend(self.claimants.keys());
            self.has_changed_ranges = true;
        }
        self.cidrs.extend((!cidrs.is_empty()).then_some((name.1, cidrs)));
    }

    /// Takes note that a FlowBudget, a TenantDefinition or a Namespace has changed.
    pub fn touch_budgets(&mut self) {
        self.budgets = None;
    }

    /// Takes note that the nodes have changed.
    pub fn touch_nodes(&mut self) {
        self.changed_owners
            .extend(self.owners.keys().filter(|key| key.1 == OwnerKind::Pod).cloned());
    }

    /// Sets the ranges whose addresses are pods' or routers'. A Service that names one of them as
    /// its external address would otherwise take another tenant's traffic.
    pub fn set_reserved(&mut self, reserved: Vec<Cidr>) {
        if reserved != self.reserved {
            let external = self.claimants.iter().filter(|(listener, owners)| {
                owners.iter().all(|key| self.owners[key].claims[listener].balancers.is_none())
            });
            self.changed_listeners.extend(external.map(|(listener, _)| listener));
            self.reserved = reserved;
        }
    }

    fn slices_of(&self, service: &Name) -> Vec<&Slice> {
        self.slices.get(service).into_iter().flat_map(BTreeMap::values).collect()
    }

    fn owners_in(&self, namespace: &str) -> impl Iterator<Item = (&OwnerKey, &Owner)> {
        let first = ((namespace.into(), Box::default()), OwnerKind::Service);
        self.owners.range(first..).take_while(move |(key, _)| *key.0.0 == *namespace)
    }

    /// Works out the claims, and returns the listeners whose [`claims`](Self::claims) have changed.
    pub fn settle(&mut self, cluster: &Cluster, nodes: &Nodes) -> BTreeSet<Listener> {
        if self.place.zone.as_deref() != nodes.own_zone() {
            self.place.zone = nodes.own_zone().map(str::to_owned);
            self.changed_owners.extend(self.owners.keys().cloned());
        }
        let changed = take(&mut self.changed_owners);
        for key in &changed {
            self.reprice(key, nodes);
        }
        let mut namespaces = BTreeSet::from_iter(changed.iter().map(|key| key.0.0.clone()));
        self.share_budgets(&mut namespaces, cluster);
        for namespace in namespaces {
            for (key, most) in self.fit_budget(&namespace) {
                if changed.contains(&key) || self.owners[&key].most != most {
                    let claims = self.make_claims(&key, most, nodes);
                    self.set_claims(&key, claims);
                    self.owners.entry(key).and_modify(|owner| owner.most = most);
                }
            }
        }

        let listeners = take(&mut self.changed_listeners);
        for &listener in &listeners {
            let Listener::Address(address) = listener else { continue };
            let is_stray = self.cluster_ip_owner(listener).is_some() && !self.is_in_range(address);
            self.has_changed_ranges |=
                if is_stray { self.strays.insert(address) } else { self.strays.remove(&address) };
        }
        listeners
    }

    fn reprice(&mut self, key: &OwnerKey, nodes: &Nodes) {
        let price = match self.owners.get(key).map(|owner| &owner.source) {
            Some(Source::Service(service)) => service.price(&self.slices_of(&key.0), &self.place),
            Some(Source::Pod(pod)) => {
                let addresses = nodes.get(&pod.node).map_or(0, |node| node.all_addresses().count());
                Price { fixed: (1 + pod.ports.len()) * addresses, ..Price::default() }
            }
            None => return,
        };
        self.owners.entry(key.clone()).and_modify(|owner| owner.price = price);
    }

    /// `namespaces` are those whose prices have changed, and gains those whose share has.
    fn share_budgets(&mut self, namespaces: &mut BTreeSet<Box<str>>, cluster: &Cluster) {
        for namespace in namespaces.iter() {
            let flows =
                self.owners_in(namespace).map(|(_, owner)| owner.price.at(usize::MAX)).sum();
            self.wanted.remove(namespace);
            self.wanted.extend((flows > budget::FREE).then(|| (namespace.clone(), flows)));
        }
        if self.wanted.is_empty() {
            return self.shares.clear();
        }
        let budgets = self.budgets.get_or_insert_with(|| Budgets::new(cluster));
        let shares = budget::share(&self.wanted, budgets);
        let moved = shares.iter().filter(|&(name, share)| self.shares.get(name) != Some(share));
        namespaces.extend(moved.map(|(name, _)| name.clone()));
        self.shares = shares;
    }

    /// The most endpoints for each port of each object of a namespace. The oldest are served first.
    fn fit_budget(&mut self, namespace: &str) -> Vec<(OwnerKey, usize)> {
        let mut owners = Vec::from_iter(self.owners_in(namespace));
        owners.sort_by_key(|(_, owner)| &owner.created);
        let budget = self.shares.get(namespace).copied().unwrap_or(budget::FREE);
        let prices = Vec::from_iter(owners.iter().map(|(_, owner)| &owner.price));
        let keys = owners.iter().map(|&(key, _)| key.clone());
        let limits = Vec::from_iter(keys.zip(budget::fit(&prices, budget)));

        let effect = match limits.iter().min_by_key(|&(_, most)| most) {
            Some((key, 0)) => Some(format!("the newest, such as {}, are left out", key.0.1)),
            Some((_, 1..usize::MAX)) => Some("each node uses only some endpoints".to_owned()),
            _ => None,
        };
        let old = self.warnings.remove(namespace);
        if let Some(effect) = effect {
            if old.as_ref() != Some(&effect) {
                self.reports.push(over_budget(namespace, budget, &effect));
            }
            self.warnings.insert(namespace.into(), effect);
        }
        limits
    }

    fn make_claims(&self, key: &OwnerKey, most: usize, nodes: &Nodes) -> Claims {
        match &self.owners[key].source {
            _ if most == 0 => Claims::new(),
            Source::Service(service) => service.claims(&self.slices_of(&key.0), &self.place, most),
            Source::Pod(pod) => {
                let node = nodes.get(&pod.node).into_iter();
                let addresses = node.flat_map(|node| node.addresses.iter().chain(&node.external));
                pod.claims(&Vec::from_iter(addresses.copied()))
            }
        }
    }

    fn set_claims(&mut self, key: &OwnerKey, claims: Claims) {
        let Some(owner) = self.owners.get_mut(key) else { return };
        for listener in std::mem::replace(&mut owner.claims, claims).into_keys() {
            let mut others = self.claimants.remove(&listener).unwrap_or_default();
            others.remove(key);
            self.claimants.extend((!others.is_empty()).then_some((listener, others)));
            self.changed_listeners.insert(listener);
        }
        for &listener in owner.claims.keys() {
            self.claimants.entry(listener).or_default().insert(key.clone());
            self.changed_listeners.insert(listener);
        }
    }

    /// Two Services have one ClusterIP only until the deletion of the older is heard of.
    fn cluster_ip_owner(&self, listener: Listener) -> Option<&OwnerKey> {
        let owners = self.claimants.get(&listener)?.iter();
        let owners = owners.filter(|key| self.owners[*key].claims[&listener].balancers.is_some());
        owners.max_by_key(|key| &self.owners[*key].created)
    }

    fn is_in_range(&self, address: IpAddr) -> bool {
        self.cidrs.values().flatten().any(|range| range.contains(address))
    }

    /// The owners whose claims on a listener count. Of two that have one port, the first wins.
    fn ranked(&self, listener: Listener) -> Vec<&OwnerKey> {
        if let Some(owner) = self.cluster_ip_owner(listener) {
            return vec![owner];
        }
        let mut owners = Vec::from_iter(self.claimants.get(&listener).into_iter().flatten());
        if let Listener::Address(address) = listener
            && !owners.is_empty()
            && (self.is_in_range(address) || self.reserved.iter().any(|it| it.contains(address)))
        {
            return Vec::new();
        }
        owners.sort_by_key(|key| &self.owners[*key].created);
        owners
    }

    /// Those claims, each with its namespace.
    pub fn claims(&self, listener: Listener) -> Vec<(&str, &Claim)> {
        let owners = self.ranked(listener).into_iter();
        owners.map(|key| (&*key.0.0, &self.owners[key].claims[&listener])).collect()
    }

    /// The ranges that hold all ClusterIPs.
    pub fn ranges(&self) -> Vec<Cidr> {
        let strays = self.strays.iter().map(|&address| address.into());
        tenantflow::model::outermost(self.cidrs.values().flatten().copied().chain(strays))
    }

    pub fn take_changed_ranges(&mut self) -> bool {
        take(&mut self.has_changed_ranges)
    }

    pub fn take_lost_endpoints(&mut self) -> bool {
        take(&mut self.has_lost_endpoints)
    }

    pub fn take_reports(&mut self) -> Vec<Report> {
        take(&mut self.reports)
    }

    /// A Service's ClusterIPs.
    pub fn addresses(&self, name: &Name) -> Vec<IpAddr> {
        match self.owners.get(&(name.clone(), OwnerKind::Service)).map(|owner| &owner.source) {
            Some(Source::Service(service)) => service.cluster_ips().collect(),
            Some(Source::Pod(_)) | None => Vec::new(),
        }
    }

    /// Those in the slice that the API servers keep themselves.
    pub fn api_servers(&self) -> impl Iterator<Item = IpAddr> {
        let slices = self.slices.get(&("default".into(), "kubernetes".into()));
        let slice = slices.and_then(|slices| slices.get("kubernetes"));
        slice.into_iter().flat_map(Slice::serving).map(|(address, _)| address)
    }

    /// The addresses of a Service's endpoints.
    fn endpoints(&self, name: &Name) -> impl Iterator<Item = IpAddr> {
        self.slices_of(name).into_iter().flat_map(Slice::serving).map(|(address, _)| address)
    }

    /// Keeps the connections that conntrack sends elsewhere than their Service would: to an endpoint
    /// that no longer serves, or untranslated although their port is a Service's by now.
    pub fn keep_stale(&self, connections: &mut Vec<Connection>, nodes: &Nodes) {
        let on_nodes = nodes.named().flat_map(|(_, node)| node.all_addresses());
        let on_nodes = HashSet::<_>::from_iter(on_nodes);
        let mut serving = HashMap::new();
        connections.retain(|&Connection { protocol, server, endpoint, .. }| {
            let on_all = on_nodes.contains(&server.ip()).then(|| Family::of(server.ip()));
            let listeners = [Some(Listener::Address(server.ip())), on_all.map(Listener::Nodes)];
            let claims = listeners.into_iter().flatten().flat_map(|listener| {
                let owners = self.ranked(listener).into_iter();
                owners.map(move |key| (key, &self.owners[key].claims[&listener]))
            });
            let frontends = claims.flat_map(|(key, claim)| {
                claim.frontends.iter().map(move |frontend| (key, frontend))
            });
            let found = frontends
                .filter(|(_, frontend)| {
                    (frontend.protocol, frontend.port) == (protocol, server.port())
                })
                .min_by_key(|(_, frontend)| frontend.is_external_ip)
                .map(|(key, frontend)| (key, frontend.target));
            match found {
                None => server != endpoint,
                Some((_, Target::Pod(pod))) => pod != endpoint,
                Some((key, Target::Balancer { .. } | Target::Reject | Target::Drop)) => {
                    let (addresses, ports) = serving.entry(key).or_insert_with(|| {
                        let slices = self.slices_of(&key.0).into_iter();
                        let ports = slices.flat_map(|slice| slice.ports.iter().flatten());
                        let ports = HashSet::<_>::from_iter(ports.filter_map(|port| port.parsed()));
                        (HashSet::<_>::from_iter(self.endpoints(&key.0)), ports)
                    });
                    !(addresses.contains(&endpoint.ip())
                        && ports.contains(&(protocol, endpoint.port())))
                }
            }
        });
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

/// The event goes in the namespace itself, where its owner looks.
fn over_budget(namespace: &str, budget: usize, effect: &str) -> Report {
    let message = format!(
        "the Services and host ports of {namespace} need more than their {budget} flows, so {effect}"
    );
    Report {
        key: ObjectKey::namespaced(Kind::Namespace, namespace, namespace),
        uid: String::new(),
        generation: 0,
        faults: vec![Diagnostic::warning("services-over-budget", message)],
        accepted: None,
    }
}
