//! Says which pod or node owns each address.
//!
//! Several pods can claim one address, as when a new pod reuses that of a terminating one. Exactly
//! one of them holds it: a live pod before a terminating one, then the newest, then the last by
//! name. So the holder does not depend on the order of events. The module also notes which
//! addresses have changed, for a target that updates only those.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::SystemTime;

use foldhash::{HashMap, HashSet};
use smallvec::SmallVec;
use tenantflow_cluster::{Attachment, DEFAULT_NETWORK, Kind, ObjectKey, Pod, SwitchPort};

use crate::rules::select::PodId;
use crate::rules::symbol::{Symbol, Symbols};
use crate::util::count::count;

/// An address is known by its network too.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Address {
    pub network: Symbol,
    pub ip: IpAddr,
    /// As it is for connections with the layout's answer mark, for which it may have another identity.
    pub marked: bool,
}

impl Address {
    pub fn new(network: &Symbol, ip: IpAddr) -> Self {
        Self { network: network.clone(), ip, marked: false }
    }

    pub fn with_mark(&self, marked: bool) -> Self {
        Self { marked, ..self.clone() }
    }
}

/// A pod's namespace and name.
type PodName = (Symbol, Box<str>);

/// A pod that claims addresses.
struct Claimant {
    name: PodName,
    terminating: bool,
    created: Option<SystemTime>,
    /// Each address, and the port that it is behind if the pod is local and has one.
    claims: SmallVec<[(Address, Option<SwitchPort>); 1]>,
}

impl Claimant {
    fn precedence(&self) -> impl Ord {
        (!self.terminating, self.created, format!("{}/{}", self.name.0.as_str(), self.name.1))
    }
}

pub(crate) struct AddressOwners {
    pub default_network: Symbol,
    ids: HashMap<PodName, PodId>,
    pods: HashMap<PodId, Claimant>,
    local: HashSet<PodId>,
    /// By pod, then by their own names.
    attachments: HashMap<PodName, BTreeMap<String, Attachment>>,
    claims: HashMap<Address, SmallVec<[PodId; 1]>>,
    /// The addresses of all nodes and their gateways.
    nodes: HashMap<IpAddr, usize>,
    /// Those of this node.
    pub own: HashMap<IpAddr, usize>,
    /// The addresses whose identity may have changed.
    pub stale: HashSet<Address>,
    /// Whether `stale` has them all, as on a first compile.
    pub all_stale: bool,
    /// Whether what is local may have changed.
    pub local_stale: bool,
    /// The networks that are the provider stage's, with the ids of those that have a port here.
    pub provided: BTreeMap<String, Option<u32>>,
}

impl AddressOwners {
    pub fn new(symbols: &mut Symbols) -> Self {
        Self {
            default_network: symbols.intern(DEFAULT_NETWORK),
            ids: HashMap::default(),
            pods: HashMap::default(),
            local: HashSet::default(),
            attachments: HashMap::default(),
            claims: HashMap::default(),
            nodes: HashMap::default(),
            own: HashMap::default(),
            stale: HashSet::default(),
            all_stale: true,
            local_stale: true,
            provided: BTreeMap::new(),
        }
    }

    pub fn set_attachment(&mut self, attachment: &Attachment, on: bool, symbols: &mut Symbols) {
        let pod = (symbols.intern(&attachment.namespace), attachment.pod.as_str().into());
        let attachments = self.attachments.entry(pod.clone()).or_default();
        if on {
            attachments.insert(attachment.name.clone(), attachment.clone());
        } else if attachments.remove(&attachment.name).is_some() && attachments.is_empty() {
            self.attachments.remove(&pod);
        }
    }

    pub fn set_node_addresses(&mut self, addresses: &[IpAddr], own: bool, on: bool) {
        for &ip in addresses {
            for counts in [&mut self.nodes].into_iter().chain(own.then_some(&mut self.own)) {
                count(counts, ip, on);
            }
            self.stale.insert(Address::new(&self.default_network, ip));
        }
        self.local_stale |= own;
    }

    /// Enters the pod's claims under the id that `admit` gives it, if it has any.
    pub fn add_pod(
        &mut self,
        pod: &Pod,
        local: bool,
        symbols: &mut Symbols,
        admit: impl FnOnce(&Symbol, &mut Symbols) -> PodId,
    ) {
        if !pod.is_live() {
            return;
        }
        let name = (symbols.intern(&pod.namespace), pod.name.as_str().into());
        let claims = self.claims_of(pod, &name, symbols);
        if claims.is_empty() {
            return;
        }
        let id = admit(&name.0, symbols);
        if local {
            self.local.insert(id);
        }
        for (address, _) in &claims {
            let claimants = self.claims.entry(address.clone()).or_default();
            claimants.push(id);
            self.local_stale |= claimants.iter().any(|pod| self.local.contains(pod));
        }
        self.ids.insert(name.clone(), id);
        let Pod { terminating, created, .. } = *pod;
        self.pods.insert(id, Claimant { name, terminating, created, claims });
        self.touch_pods(&[id]);
    }

    /// Withdraws a pod's claims, and returns the id that it had.
    pub fn remove_pod(&mut self, namespace: Symbol, name: &str) -> Option<PodId> {
        let id = self.ids.remove(&(namespace, name.into()))?;
        for (address, _) in self.pods.remove(&id)?.claims {
            let claimants = self.claims.get_mut(&address).expect("each claim is entered");
            self.local_stale |= claimants.iter().any(|pod| self.local.contains(pod));
            claimants.retain(|pod| *pod != id);
            if claimants.is_empty() {
                self.claims.remove(&address);
            }
            self.stale.insert(address);
        }
        self.local.remove(&id);
        Some(id)
    }

    /// Takes note that these pods' identities may have changed.
    pub fn touch_pods(&mut self, pods: &[PodId]) {
        let claims = pods.iter().flat_map(|pod| &self.pods[pod].claims);
        self.stale.extend(claims.map(|(address, _)| address.clone()));
    }

    /// Takes note that the identity of each pod's or node's address that passes may have changed.
    pub fn touch_where(&mut self, passes: impl Fn(IpAddr) -> bool) {
        let network = &self.default_network;
        let nodes = self.nodes.keys().map(|&ip| Address::new(network, ip));
        let all = self.claims.keys().cloned().chain(nodes);
        self.stale.extend(all.filter(|address| passes(address.ip)));
    }

    /// The pod that has the address.
    pub fn holder(&self, address: &Address) -> Option<PodId> {
        let claims = match address.marked {
            true => self.claims.get(&address.with_mark(false)),
            false => self.claims.get(address),
        };
        match claims?[..] {
            [only] => Some(only),
            ref rivals => rivals.iter().copied().max_by_key(|pod| self.pods[pod].precedence()),
        }
    }

    pub fn pod_at(&self, network: Symbol, ip: IpAddr) -> Option<ObjectKey> {
        self.holder(&Address::new(&network, ip)).map(|pod| self.key_of(pod))
    }

    /// The network and address of each of a pod's claims, and whether the pod has won it.
    pub fn outcomes(&self, pod: PodId) -> impl Iterator<Item = (&Symbol, IpAddr, bool)> {
        let claims = self.pods[&pod].claims.iter();
        claims.map(move |(address, _)| {
            (&address.network, address.ip, self.holder(address) == Some(pod))
        })
    }

    /// The addresses that local pods hold on a network, in order, each with its pod and port.
    pub fn local_addresses(&self, network: &str) -> Vec<(ObjectKey, IpAddr, Option<SwitchPort>)> {
        let held =
            self.local_claims().filter(|(_, address, _)| address.network.as_str() == network);
        let mut held =
            Vec::from_iter(held.map(|(pod, address, port)| (self.key_of(pod), address.ip, port)));
        held.sort_unstable_by_key(|&(_, ip, _)| ip);
        held
    }

    /// The claims that local pods have won, in no order.
    pub fn local_claims(&self) -> impl Iterator<Item = (PodId, &Address, Option<SwitchPort>)> {
        let claims = self.local.iter().flat_map(|&pod| {
            self.pods[&pod].claims.iter().map(move |(address, port)| (pod, address, *port))
        });
        claims.filter(|&(pod, address, _)| self.holder(address) == Some(pod))
    }

    pub fn set_provided(&mut self, networks: BTreeMap<String, Option<u32>>) {
        self.local_stale |= networks != self.provided;
        self.provided = networks;
    }

    pub fn key_of(&self, pod: PodId) -> ObjectKey {
        let (namespace, name) = &self.pods[&pod].name;
        ObjectKey::namespaced(Kind::Pod, namespace.as_str(), &**name)
    }

    /// Whether a node has the address, and if so whether it is this one.
    pub fn node(&self, address: &Address) -> Option<bool> {
        let held = address.network == self.default_network && self.nodes.contains_key(&address.ip);
        held.then(|| self.own.contains_key(&address.ip))
    }

    fn claims_of(
        &self,
        pod: &Pod,
        name: &PodName,
        symbols: &mut Symbols,
    ) -> SmallVec<[(Address, Option<SwitchPort>); 1]> {
        let attachments = || self.attachments.get(name).into_iter().flat_map(BTreeMap::values);
        let mut claims = SmallVec::<[_; 1]>::new();
        for attachment in attachments() {
            let network = symbols.intern(&attachment.network);
            let claim = |&ip| (Address::new(&network, ip), attachment.port);
            claims.extend(attachment.addresses.iter().map(claim));
        }
        let mut primary = attachments().filter(|attachment| attachment.network == DEFAULT_NETWORK);
        let primary = primary.find_map(|attachment| attachment.port);
        let claim = |&ip| (Address::new(&self.default_network, ip), primary);
        claims.extend(pod.addresses.iter().map(claim));
        // Of an address's claims, the first that has a port stays.
        claims.sort_by_key(|(address, port)| (address.network.clone(), address.ip, port.is_none()));
        claims.dedup_by(|(one, _), (other, _)| one == other);
        claims
    }
}
