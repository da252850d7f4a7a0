//! Works out the names of the pods' logical ports. A name that two pods would share belongs to
//! neither, and that port is closed, so no pod gets another's policy.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use tenantflow_cluster::provider::Topology;
use tenantflow_cluster::{Code, DEFAULT_NETWORK, Diagnostic, Kind, ObjectKey, Pod};

use super::Settings;
use super::index::ClusterIndex;
use super::members::has_addresses;
use super::settings::fill;
use crate::rules::select::PodId;

/// A port that a pod of the zone may have.
#[derive(Debug, Clone)]
pub(super) struct Port {
    pub pod: ObjectKey,
    pub network: String,
    /// Otherwise the pod is cut off there: it holds no address, or another has the same port.
    pub is_open: bool,
    /// The pod of an open port, in the index from which the ports were made.
    pub member: Option<PodId>,
    /// Whether the plan has the port's row. Otherwise it is the integrator's.
    pub is_ours: bool,
}

#[derive(Debug, Clone, Default)]
pub(super) struct Ports {
    pub by_name: BTreeMap<String, Port>,
    by_member: HashMap<PodId, Vec<String>>,
    /// The names that two pods would have.
    shared: BTreeSet<String>,
}

pub(super) fn primary_name(settings: &Settings, namespace: &str, pod: &str) -> String {
    fill(&settings.port_name, &[("namespace", namespace), ("pod", pod)])
}

pub(super) fn further_name(
    settings: &Settings,
    pod: &ObjectKey,
    network: &str,
    attachment: &str,
) -> String {
    let namespace = pod.namespace.as_deref().expect("a pod has a namespace");
    let of_pod = [("namespace", namespace), ("pod", &pod.name)];
    let of_interface = [("network", network), ("attachment", attachment)];
    fill(&settings.attachment_name, &[of_pod, of_interface].concat())
}

impl Ports {
    pub fn new(
        index: &ClusterIndex,
        topology: &Topology,
        settings: &Settings,
        faults: &mut Vec<Diagnostic>,
    ) -> Self {
        let _span = tracing::debug_span!("name_ports").entered();
        // Each is a network, an attachment's name, and whether the port is ours.
        let mut further = HashMap::<_, Vec<_>>::default();
        for supplied in index.cluster.attachments().filter(|supplied| !topology.governs(supplied)) {
            let attachment = (&*supplied.network, &*supplied.name, false);
            further.entry(supplied.pod_key()).or_default().push(attachment);
        }
        for attachments in further.values_mut() {
            let primary = attachments.iter().position(|&(network, ..)| network == DEFAULT_NETWORK);
            primary.map(|at| attachments.remove(at));
        }
        for (segment, port) in topology.ports() {
            let network = if port.is_routed { DEFAULT_NETWORK } else { &segment.network };
            let attachment = (network, &*port.interface, !port.is_routed);
            further.entry(port.pod.clone()).or_default().push(attachment);
        }

        let mut ports = Self::default();
        let mut members = index.members.iter().map(|member| member.pod).zip(0..).peekable();
        for pod in index.cluster.pods() {
            let member = members.next_if(|&(next, _)| std::ptr::eq(next, pod)).map(|(_, id)| id);
            if !settings.has_port_for(pod) {
                continue;
            }
            let key = ObjectKey::namespaced(Kind::Pod, &pod.namespace, &pod.name);
            let further = further.remove(&key).unwrap_or_default().into_iter();
            let further = further.map(|(network, attachment, ours)| {
                (further_name(settings, &key, network, attachment), network, ours)
            });
            let primary =
                (primary_name(settings, &pod.namespace, &pod.name), DEFAULT_NETWORK, false);
            for (name, network, is_ours) in [primary].into_iter().chain(further) {
                let member = member.filter(|&id| index.claims(id, network, true).next().is_some());
                let port = Port {
                    pod: key.clone(),
                    network: network.to_owned(),
                    is_open: member.is_some(),
                    member,
                    is_ours,
                };
                faults.extend(ports.add(name, port, pod));
            }
        }
        for (name, port) in &ports.by_name {
            if let Some(pod) = port.member {
                ports.by_member.entry(pod).or_default().push(name.clone());
            }
        }
        ports
    }

    fn add(&mut self, name: String, port: Port, pod: &Pod) -> Option<Diagnostic> {
        if name.contains('\0') {
            let message = format!("the database cannot hold the name of its logical port {name:?}");
            return Some(
                Diagnostic::error(Code::InvalidValue, message).about(port.pod, &pod.source),
            );
        }
        let Some(rival) = self.by_name.get_mut(&name) else {
            self.by_name.insert(name, port);
            return None;
        };
        if (&rival.pod, &rival.network, rival.is_ours, port.is_ours)
            == (&port.pod, &port.network, false, false)
        {
            return None;
        }
        (rival.is_open, rival.member, rival.is_ours) = (false, None, false);
        self.shared.insert(name.clone());
        let message =
            format!("its logical port {name:?} is also one of {}, so it is cut off", rival.pod);
        let error = Diagnostic::error(Code::PortConflict, message).about(port.pod, &pod.source);
        Some(error.with_help("choose a pattern for the ports' names that tells them apart"))
    }

    /// Takes pods without attachments, each as it was and as it is. If a name is shared or cannot be had, it
    /// changes nothing and returns `None`.
    pub fn follow<'a>(
        &mut self,
        pods: impl Iterator<Item = [Option<&'a Pod>; 2]>,
        settings: &Settings,
    ) -> Option<()> {
        let mut changes = BTreeMap::new();
        for versions in pods {
            let [old, new] = versions.map(|pod| pod.filter(|pod| settings.has_port_for(pod)));
            let Some(pod) = new.or(old) else { continue };
            let name = primary_name(settings, &pod.namespace, &pod.name);
            let is_taken =
                old.is_none() && self.by_name.contains_key(&name) || self.shared.contains(&name);
            let port = new.map(|pod| {
                let network = DEFAULT_NETWORK.to_owned();
                Port {
                    pod: pod.key(),
                    network,
                    is_open: has_addresses(pod),
                    member: None,
                    is_ours: false,
                }
            });
            if is_taken || name.contains('\0') || changes.insert(name, port).is_some() {
                return None;
            }
        }
        for (name, port) in changes {
            match port {
                Some(port) => self.by_name.insert(name, port),
                None => self.by_name.remove(&name),
            };
        }
        Some(())
    }

    pub fn of<'a>(&'a self, pod: PodId, network: &str) -> impl Iterator<Item = &'a str> {
        let names = self.by_member.get(&pod).into_iter().flatten();
        names.filter(move |&name| self.by_name[name].network == network).map(String::as_str)
    }

    pub fn networks(&self) -> BTreeSet<&str> {
        self.by_name.values().map(|port| port.network.as_str()).chain([DEFAULT_NETWORK]).collect()
    }

    /// Finds each pod without a port, each port without a pod, and each that is in the way of ours.
    pub fn check(&self, existing: &BTreeSet<String>) -> Vec<Diagnostic> {
        let expected = self.by_name.iter().filter(|(_, port)| port.is_open && !port.is_ours);
        let missing = expected.filter(|&(name, _)| !existing.contains(name)).map(|(name, port)| {
            let message = format!("there is no logical port {name:?}, so no ACL governs it");
            Diagnostic::warning(Code::PodWithoutPort, message)
                .about(port.pod.clone(), &Default::default())
        });
        let unknown = existing.iter().filter(|name| !self.by_name.contains_key(*name));
        let unknown = unknown.map(|name| {
            let message = format!(
                "the logical port {name:?} is no pod's in this zone, so no policy governs it"
            );
            let help = "it is closed if it once was a pod's, or has a pod's kind of name and an \
                        address in the pod ranges";
            Diagnostic::warning(Code::PortWithoutPod, message).with_help(help)
        });
        let taken =
            self.by_name.iter().filter(|&(name, port)| port.is_ours && existing.contains(name));
        let taken = taken.map(|(name, port)| {
            let message =
                format!("another owner has a logical port {name:?}, so it is not attached");
            Diagnostic::error(Code::PortConflict, message)
                .about(port.pod.clone(), &Default::default())
        });
        missing.chain(unknown).chain(taken).collect()
    }
}
