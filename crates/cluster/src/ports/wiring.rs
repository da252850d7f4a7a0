//! [`Wiring`] keeps a cluster's attachments in step with the ports of one node. A pod's port comes
//! from a PodAttachment, or else from the ports file or from automatic numbering. A pod keeps its
//! automatic number while it runs, so a change to one pod never moves the flows of another.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::net::IpAddr;

use super::Ports;
use super::numbers::{self, PortNumbers};
use crate::read::WatchChange;
use crate::{
    Attachment, Cluster, Code, DEFAULT_NETWORK, Diagnostic, Gateway, Kind, Object, ObjectKey, Pod,
    SwitchPort,
};

/// Gives the pods of one node their [`Ports`], at first and as the cluster changes.
///
/// It adds attachments of its own, whose names no Kubernetes object can have. A port in one of the
/// cluster's own attachments wins over a listed or automatic one on the same network.
#[derive(Debug)]
pub struct Wiring {
    node: String,
    automatic: bool,
    gateways: Vec<IpAddr>,
    pods: BTreeMap<ObjectKey, Interfaces>,
    numbers: PortNumbers,
}

/// What a change to the cluster comes to, once ports are counted.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Rewiring {
    /// The changes to make, together, in place of the one that was given.
    pub changes: Vec<WatchChange>,
    /// The attachments that got an automatic port, or whose MAC address followed a new address.
    pub numbered: Vec<Attachment>,
    /// Whether the change concerns a pod that is or was on this node.
    pub local: bool,
}

/// What is known of one pod's interfaces.
#[derive(Debug, Default)]
struct Interfaces {
    /// The entries of the ports file. One without addresses goes first, to get the pod's.
    listed: Vec<Attachment>,
    /// The cluster's own attachments, by name.
    supplied: BTreeMap<String, Attachment>,
    /// The numbers that are held for `supplied`.
    reserved: Vec<u16>,
    /// The automatic ports, by network.
    numbered: BTreeMap<String, Attachment>,
    /// How many attachments of ours the cluster has.
    derived: usize,
}

impl Wiring {
    /// Adds the attachments and gateway addresses of `ports` to `cluster`, numbering pods by
    /// namespace and then name. Warns of each listed port whose pod does not run on `node`.
    pub fn new(ports: Ports, node: &str, cluster: &mut Cluster) -> (Self, Vec<Diagnostic>) {
        let Ports { uplink_and_host, gateways, pods: mut listed, automatic } = ports;
        let (pods, numbers) = Default::default();
        let mut wiring = Self { node: node.to_owned(), automatic, gateways, pods, numbers };
        wiring.numbers.hold(uplink_and_host.into_iter().flat_map(<[u16; 2]>::from));
        let warnings =
            listed.iter().filter_map(|entry| unused_port(entry, node, cluster)).collect();
        listed.sort_by_key(|entry| !entry.addresses.is_empty());
        for entry in listed {
            wiring.pods.entry(entry.pod_key()).or_default().listed.push(entry);
        }
        for attachment in cluster.attachments() {
            wiring.supply(attachment);
        }
        for pod in cluster.pods().filter(|pod| runs_on(pod, node)) {
            wiring.pods.entry(pod.key()).or_default();
        }

        // All numbers that are spoken for must be held before the first is given out.
        for (key, interfaces) in &mut wiring.pods {
            interfaces.reserve(cluster.pod(key), node, &mut wiring.numbers);
        }
        let mut rewiring = Rewiring::default();
        for key in Vec::from_iter(wiring.pods.keys().cloned()) {
            wiring.rewire(&key, cluster.pod(&key), &mut rewiring);
        }
        if !wiring.gateways.is_empty() {
            let own = cluster.gateways().find(|gateway| gateway.node == node);
            rewiring.changes.push(wiring.gateway(own));
        }
        for change in rewiring.changes {
            match change {
                WatchChange::Put(object) => cluster.insert(object),
                WatchChange::Delete(key) => cluster.remove(&key),
            };
        }
        (wiring, warnings)
    }

    /// Takes note of a change that is about to be made to `cluster`. No pod is ever renumbered.
    pub fn follow(&mut self, change: WatchChange, cluster: &Cluster) -> Rewiring {
        let mut rewiring = Rewiring::default();
        let (key, new) = match &change {
            WatchChange::Put(object) => (object.key(), Some(object)),
            WatchChange::Delete(key) => (key.clone(), None),
        };
        let is_own_gateway = key.kind == Kind::NodeGateway && key.name == self.node;
        if key.kind == Kind::Pod {
            rewiring.local = cluster.pod(&key).is_some_and(|old| runs_on(old, &self.node));
            self.rewire(&key, new.and_then(Object::downcast), &mut rewiring);
        } else if key.kind == Kind::PodAttachment {
            let mut pods = BTreeSet::new();
            if let Some(old) = cluster.find::<Attachment>(&key) {
                self.pods.entry(old.pod_key()).or_default().supplied.remove(&old.name);
                pods.insert(old.pod_key());
            }
            if let Some(new) = new.and_then(Object::downcast::<Attachment>) {
                self.supply(new);
                pods.insert(new.pod_key());
            }
            for pod in &pods {
                self.rewire(pod, cluster.pod(pod), &mut rewiring);
            }
        } else if is_own_gateway && !self.gateways.is_empty() {
            rewiring.changes.push(self.gateway(new.and_then(Object::downcast)));
            return rewiring;
        }
        rewiring.changes.insert(0, change);
        rewiring
    }

    /// The attachments that have an automatic port now, by namespace and then pod.
    pub fn numbered(&self) -> impl Iterator<Item = &Attachment> {
        self.pods.values().flat_map(|interfaces| interfaces.numbered.values())
    }

    fn supply(&mut self, attachment: &Attachment) {
        let supplied = &mut self.pods.entry(attachment.pod_key()).or_default().supplied;
        supplied.insert(attachment.name.clone(), attachment.clone());
    }

    /// The cluster's `own` NodeGateway of this node, with the addresses from the ports file added.
    fn gateway(&self, own: Option<&Gateway>) -> WatchChange {
        let mut gateway = own.cloned().unwrap_or_else(|| Gateway::new(&self.node, []));
        gateway.addresses.extend(&self.gateways);
        WatchChange::Put(gateway.into())
    }

    /// Brings our attachments of one pod up to date.
    fn rewire(&mut self, key: &ObjectKey, pod: Option<&Pod>, rewiring: &mut Rewiring) {
        let local = pod.filter(|pod| runs_on(pod, &self.node));
        rewiring.local |= local.is_some();
        let mut interfaces = self.pods.remove(key).unwrap_or_default();
        interfaces.reserve(pod, &self.node, &mut self.numbers);
        let mut derived = interfaces.listed();
        if self.automatic {
            rewiring.numbered.extend(interfaces.number(local, &mut self.numbers));
            derived.extend(interfaces.numbered.values().cloned());
        }

        // The tilde sorts last, so the pod's status addresses go to a supplied port first.
        let name = |index| format!("~{}/{index}", key.name);
        for index in derived.len()..mem::replace(&mut interfaces.derived, derived.len()) {
            let gone = ObjectKey { kind: Kind::PodAttachment, name: name(index), ..key.clone() };
            rewiring.changes.push(WatchChange::Delete(gone));
        }
        for (index, mut attachment) in derived.into_iter().enumerate() {
            attachment.name = name(index);
            rewiring.changes.push(WatchChange::Put(attachment.into()));
        }
        if interfaces.derived > 0 || !interfaces.supplied.is_empty() {
            self.pods.insert(key.clone(), interfaces);
        }
    }
}

impl Interfaces {
    /// Holds the supplied port numbers, unless they are known to be of no use on this node.
    fn reserve(&mut self, pod: Option<&Pod>, node: &str, numbers: &mut PortNumbers) {
        numbers.release(self.reserved.drain(..));
        if pod.is_none_or(|pod| runs_on(pod, node)) {
            let ports = self.supplied.values().filter_map(|attachment| attachment.port);
            self.reserved.extend(ports.map(|port| port.ofport));
            numbers.hold(self.reserved.iter().copied());
        }
    }

    fn supplied_on(&self, network: &str) -> impl Iterator<Item = &Attachment> {
        self.supplied.values().filter(move |attachment| attachment.network == network)
    }

    fn supplied_port(&self, network: &str) -> Option<SwitchPort> {
        self.supplied_on(network).find_map(|attachment| attachment.port)
    }

    /// The supplied addresses that are behind no port.
    fn loose_addresses(&self, network: &str) -> impl Iterator<Item = IpAddr> {
        let loose = self.supplied_on(network).filter(|attachment| attachment.port.is_none());
        loose.flat_map(|attachment| attachment.addresses.iter().copied())
    }

    /// The attachments that the ports file stands for.
    fn listed(&self) -> Vec<Attachment> {
        let mut attachments = self.listed.clone();
        let mut networks = BTreeSet::new();
        for Attachment { network, port, addresses, .. } in &mut attachments {
            if networks.insert(network.clone()) {
                *port = self.supplied_port(network).or(*port);
                let entries = self.listed.iter().filter(|entry| entry.network == *network);
                let listed = BTreeSet::from_iter(entries.flat_map(|entry| &entry.addresses));
                addresses.extend(self.loose_addresses(network).filter(|ip| !listed.contains(ip)));
            }
        }
        attachments
    }

    /// Gives a local pod a port on each network where it has none, and takes back any others.
    /// Returns the attachments whose port or MAC address is new.
    fn number(&mut self, local: Option<&Pod>, numbers: &mut PortNumbers) -> Vec<Attachment> {
        let mut announced = Vec::new();
        let mut old = mem::take(&mut self.numbered);
        let supplied = self.supplied.values().map(|attachment| attachment.network.clone());
        let others = BTreeSet::from_iter(supplied.filter(|network| network != DEFAULT_NETWORK));
        for network in [DEFAULT_NETWORK.to_owned()].into_iter().chain(others) {
            let has_port = self.supplied_port(&network).is_some();
            let Some(pod) = local.filter(|_| !has_port) else { continue };
            let addresses = Vec::from_iter(self.loose_addresses(&network));
            let status = if network == DEFAULT_NETWORK { &pod.addresses[..] } else { &[] };
            let all = [status, &addresses].concat();
            let before = old.remove(&network).and_then(|old| old.port);
            let mac = numbers::mac(pod, &network, &all);
            // A pod gets its number with its first address, and keeps it between addresses.
            let port = match before {
                _ if all.is_empty() => before,
                Some(port) => Some(SwitchPort { mac, ..port }),
                None => numbers.take().map(|ofport| SwitchPort { ofport, mac }),
            };
            if port.is_none() {
                continue;
            }
            let mut attachment = Attachment::new(&pod.namespace, &pod.name);
            (attachment.network, attachment.addresses, attachment.port) =
                (network, addresses, port);
            announced.extend((port != before).then(|| attachment.clone()));
            self.numbered.insert(attachment.network.clone(), attachment);
        }
        numbers.release(old.into_values().filter_map(|old| Some(old.port?.ofport)));
        announced
    }
}

/// The warning for a listed port that no pod on `node` is behind.
fn unused_port(entry: &Attachment, node: &str, cluster: &Cluster) -> Option<Diagnostic> {
    let key = entry.pod_key();
    let cause = match cluster.pod(&key) {
        None => "there is no such pod".to_owned(),
        Some(pod) if pod.host_network => "the pod is on the host's network".to_owned(),
        Some(pod) if pod.finished => "the pod has finished".to_owned(),
        Some(pod) if runs_on(pod, node) || entry.port.is_none() => return None,
        Some(_) => format!("the pod is not on the node {node:?}"),
    };
    let message = match entry.port {
        Some(port) => format!("{cause}, so port {} gets nothing in or out", port.ofport),
        None => format!("{cause}, so these addresses count for nothing"),
    };
    Some(Diagnostic::warning(Code::PortWithoutPod, message).about(key, &entry.source))
}

fn runs_on(pod: &Pod, node: &str) -> bool {
    pod.node.as_deref() == Some(node) && pod.is_live()
}
