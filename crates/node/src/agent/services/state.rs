//! Settles which addresses and ports lead where.
//!
//! Each object makes [claims](Claim) on listeners, within its namespace's [budget]. A change works out only that
//! object's claims again, unless it changes how many endpoints the budget allows. A ClusterIP is its Service's
//! alone, and of two other claims on one port the older object's wins.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::mem::take;
use std::net::IpAddr;

use tenantflow::model::{Budgets, Cidr, Cluster, Code, Diagnostic, Family, Kind, ObjectKey};

use super::budget::{self, Price};
use super::claims::{Claim, Claims, HostPorts, Listener, Locality, Service, Target};
use super::manifest::Slice;
use crate::agent::conntrack::dump::Connection;
use crate::agent::tunnels::Nodes;
use tenantflow::kube::{Name, Report};

/// A Service and a pod may have the same name.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum OwnerKind {
    Service,
    Pod,
}

pub(super) type OwnerKey = (Name, OwnerKind);

#[derive(PartialEq)]
pub(super) enum Source {
    Service(Service),
    Pod(HostPorts),
}

/// An object that makes claims.
pub(super) struct Owner {
    pub source: Source,
    pub created: Option<Box<str>>,
    pub price: Price,
    /// How many endpoints for each port its claims were made with.
    pub most: usize,
    pub claims: Claims,
}

#[derive(Default)]
pub struct Services {
    locality: Locality,
    pub(super) owners: BTreeMap<OwnerKey, Owner>,
    /// By their Service, and then by their own name.
    pub(super) slices: HashMap<Name, BTreeMap<Box<str>, Slice>>,
    pub(super) service_of_slice: HashMap<Name, Name>,
    /// The ranges of each ServiceCIDR. Those from the command line have no name.
    pub(super) cidrs: BTreeMap<Box<str>, Vec<Cidr>>,
    /// Who has a claim on each listener.
    pub(super) claimants: HashMap<Listener, BTreeSet<OwnerKey>>,
    /// The ClusterIPs that are in none of those ranges.
    outside_ranges: BTreeSet<IpAddr>,
    /// The ranges that hold all ClusterIPs, as of the last [`update_ranges`](Self::update_ranges).
    pub ranges: Vec<Cidr>,
    /// The ranges in which no Service may have an external address.
    reserved: Vec<Cidr>,

    /// The flows of each namespace that wants more than is free, and what it may have.
    wanted: BTreeMap<Box<str>, usize>,
    shares: BTreeMap<Box<str>, usize>,
    /// `None` if they may have changed.
    pub(super) budgets: Option<Budgets>,
    /// What the namespaces that are over their budget were told.
    warnings: HashMap<Box<str>, String>,
    pub reports: Vec<Report>,

    pub(super) changed_owners: BTreeSet<OwnerKey>,
    pub(super) changed_listeners: BTreeSet<Listener>,
    pub(super) has_changed_ranges: bool,
    /// Whether conntrack may now hold connections that lead to an endpoint that has gone.
    pub has_lost_endpoints: bool,
}

impl Services {
    pub fn new(node: &str, ranges: &[Cidr]) -> Self {
        Self {
            locality: Locality { node: node.to_owned(), zone: None },
            cidrs: [(Box::default(), ranges.to_vec())].into(),
            has_changed_ranges: true,
            ..Self::default()
        }
    }

    /// Takes note that the nodes have changed.
    pub fn note_nodes(&mut self) {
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

    pub(super) fn owners_in(&self, namespace: &str) -> impl Iterator<Item = (&OwnerKey, &Owner)> {
        let first = ((namespace.into(), Box::default()), OwnerKind::Service);
        self.owners.range(first..).take_while(move |(key, _)| *key.0.0 == *namespace)
    }

    /// Works out the claims, and returns the listeners whose [`claims`](Self::claims) have changed.
    pub fn settle(&mut self, cluster: &Cluster, nodes: &Nodes) -> BTreeSet<Listener> {
        if self.locality.zone.as_deref() != nodes.own_zone() {
            self.locality.zone = nodes.own_zone().map(str::to_owned);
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
            let is_outside = self.cluster_ip_owner(listener).is_some()
                && !self.cidrs.values().flatten().any(|range| range.contains(address));
            let outside = &mut self.outside_ranges;
            self.has_changed_ranges |=
                if is_outside { outside.insert(address) } else { outside.remove(&address) };
        }
        listeners
    }

    fn reprice(&mut self, key: &OwnerKey, nodes: &Nodes) {
        let price = match self.owners.get(key).map(|owner| &owner.source) {
            Some(Source::Service(service)) => {
                service.price(&self.slices_of(&key.0), &self.locality)
            }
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
            Source::Service(service) => {
                service.claims(&self.slices_of(&key.0), &self.locality, most)
            }
            Source::Pod(pod) => {
                let node = nodes.get(&pod.node).into_iter();
                let addresses = node.flat_map(|node| node.addresses.iter().chain(&node.external));
                pod.claims(&Vec::from_iter(addresses.copied()))
            }
        }
    }

    pub(super) fn set_claims(&mut self, key: &OwnerKey, claims: Claims) {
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

    /// The owners whose claims on a listener count. Of two that have one port, the first wins.
    pub(super) fn ranked(&self, listener: Listener) -> Vec<&OwnerKey> {
        if let Some(owner) = self.cluster_ip_owner(listener) {
            return vec![owner];
        }
        let mut owners = Vec::from_iter(self.claimants.get(&listener).into_iter().flatten());
        let mut closed = self.cidrs.values().flatten().chain(&self.reserved);
        if let Listener::Address(address) = listener
            && !owners.is_empty()
            && closed.any(|range| range.contains(address))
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

    /// Brings `ranges` up to date after a [`settle`](Self::settle). Returns whether they may have changed.
    pub fn update_ranges(&mut self) -> bool {
        if self.has_changed_ranges {
            let outside = self.outside_ranges.iter().map(|&address| address.into());
            let all = self.cidrs.values().flatten().copied().chain(outside);
            self.ranges = tenantflow::model::outermost(all);
        }
        take(&mut self.has_changed_ranges)
    }

    /// A Service's ClusterIPs.
    pub fn addresses(&self, name: &Name) -> Vec<IpAddr> {
        match self.owners.get(&(name.clone(), OwnerKind::Service)).map(|owner| &owner.source) {
            Some(Source::Service(service)) => service.cluster_ips().collect(),
            Some(Source::Pod(_)) | None => Vec::new(),
        }
    }

    /// The API servers' addresses, from the slice that they keep themselves.
    pub fn api_servers(&self) -> impl Iterator<Item = IpAddr> {
        let slices = self.slices.get(&("default".into(), "kubernetes".into()));
        let slice = slices.and_then(|slices| slices.get("kubernetes"));
        slice.into_iter().flat_map(Slice::serving).map(|(address, _)| address)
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
                .filter(|(_, front)| (front.protocol, front.port) == (protocol, server.port()))
                .min_by_key(|(_, frontend)| frontend.is_external_ip)
                .map(|(key, frontend)| (key, frontend.target));
            match found {
                None => server != endpoint,
                Some((_, Target::Pod(pod))) => pod != endpoint,
                Some((key, Target::Balancer { .. } | Target::Reject | Target::Drop)) => {
                    let (addresses, ports) = serving.entry(key).or_insert_with(|| {
                        let slices = self.slices_of(&key.0).into_iter();
                        let endpoints = slices.clone().flat_map(Slice::serving);
                        let ports = slices.flat_map(|slice| slice.ports.iter().flatten());
                        let ports = HashSet::<_>::from_iter(ports.filter_map(|port| port.parsed()));
                        (HashSet::<_>::from_iter(endpoints.map(|(address, _)| address)), ports)
                    });
                    !(addresses.contains(&endpoint.ip())
                        && ports.contains(&(protocol, endpoint.port())))
                }
            }
        });
    }
}

/// The event goes in the namespace itself, where its owner looks.
fn over_budget(namespace: &str, budget: usize, effect: &str) -> Report {
    let message = format!(
        "the Services and host ports of {namespace} need more than their {budget} flows, so {effect}"
    );
    let key = ObjectKey::namespaced(Kind::Namespace, namespace, namespace);
    Report::of(key, "", Diagnostic::warning(Code::ServicesOverBudget, message))
}
