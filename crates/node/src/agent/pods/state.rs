//! Decides which of the bridge's ports belong to a pod that policy knows.
//!
//! The stage judges a side only for an address that it knows to be a local pod's. So a port gets
//! flows only while the compiler gives each of its addresses to its very pod.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;

use tenantflow::compile::{Change, Compiler};
use tenantflow::model::{Attachment, DEFAULT_NETWORK, Kind, Object, ObjectKey, SwitchPort};

use super::unpoliced::Status;
use crate::sandbox::{Sandbox, network_port};

/// An interface that may send on the pod network.
#[derive(PartialEq)]
pub struct LocalPod {
    pub port: SwitchPort,
    pub addresses: Vec<IpAddr>,
    /// Its network port, in policy-only mode.
    pub network: Option<u16>,
}

#[derive(Default)]
pub struct Pods {
    /// Each port's record and its number if it works, by the port's name.
    pub(super) sandboxes: BTreeMap<String, (Sandbox, Option<u16>)>,
    /// The UIDs of this node's pods, as the kubelet has them.
    pub(super) uids: HashMap<ObjectKey, Box<str>>,
    pub(super) is_policy_only: bool,
    /// In that mode, the number of each working port by its name, and the statuses of this node's running pods.
    pub(super) ofports: HashMap<String, u16>,
    pub(super) statuses: BTreeMap<ObjectKey, Status>,
}

impl Pods {
    pub fn new(is_policy_only: bool) -> Self {
        Self { is_policy_only, ..Self::default() }
    }

    /// The addresses of all ports.
    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.sandboxes.values().flat_map(|(sandbox, _)| &sandbox.addresses).copied()
    }

    /// Whether a port has this address.
    pub fn has(&self, address: &IpAddr) -> bool {
        self.sandboxes.values().any(|(sandbox, _)| sandbox.addresses.contains(address))
    }

    /// The namespace of the port that has this address.
    pub fn namespace_at(&self, address: &IpAddr) -> Option<&str> {
        let sandboxes = self.sandboxes.values().map(|(sandbox, _)| sandbox);
        let mut routed = sandboxes.filter(|sandbox| sandbox.shared_network().is_none());
        Some(&routed.find(|sandbox| sandbox.addresses.contains(address))?.namespace)
    }

    /// The namespace of each port.
    pub fn namespaces(&self) -> impl Iterator<Item = &str> {
        self.sandboxes.values().map(|(sandbox, _)| sandbox.namespace.as_str())
    }

    /// The changes that give the compiler an attachment for each port whose pod is on this node, and
    /// for each pod that is not policed.
    pub fn attachments(&self, compiler: &Compiler) -> Vec<Change> {
        let present = compiler.cluster().attachments().cloned().map(Object::from);
        let mut stale = BTreeMap::from_iter(present.map(|object| (object.key(), object)));
        let mut changes = Vec::new();
        let of_ports = self.sandboxes.keys().filter_map(|port| {
            let (sandbox, ofport) = self.claim(port).ok()?;
            let mut attachment = Attachment::new(&sandbox.namespace, &sandbox.pod);
            attachment.name = port.clone();
            attachment.addresses = sandbox.addresses.clone();
            attachment.network = sandbox.shared_network().unwrap_or(DEFAULT_NETWORK).to_owned();
            attachment.port = Some(SwitchPort { ofport, mac: sandbox.mac });
            Some(attachment)
        });
        for attachment in of_ports.chain(self.unpoliced_attachments()).map(Object::from) {
            if stale.remove(&attachment.key()).is_none_or(|old| old != attachment) {
                changes.push(attachment.into());
            }
        }
        changes.extend(stale.into_keys().map(Change::Remove));
        changes
    }

    /// The ports that may send on the pod network.
    pub fn admitted(&self, compiler: &Compiler) -> Vec<LocalPod> {
        let admitted = self
            .sandboxes
            .keys()
            .filter_map(|port| Some((port, self.admission(port, compiler).ok()?)));
        let admitted = admitted.filter(|(_, (sandbox, _))| sandbox.shared_network().is_none());
        Vec::from_iter(admitted.map(|(port, (sandbox, ofport))| LocalPod {
            network: self.ofports.get(&network_port(port)).copied(),
            port: SwitchPort { ofport, mac: sandbox.mac },
            addresses: sandbox.addresses.clone(),
        }))
    }

    /// A port's record and number if it may send, or why not.
    pub fn admission(&self, port: &str, compiler: &Compiler) -> Result<(&Sandbox, u16), String> {
        let (sandbox, ofport) = self.claim(port)?;
        let pod = sandbox.key();
        for needed in [
            ObjectKey::new(Kind::Namespace, &sandbox.namespace),
            ObjectKey::namespaced(Kind::PodAttachment, &sandbox.namespace, port),
        ] {
            let taken = compiler.cluster().get(&needed);
            taken.ok_or_else(|| format!("the compiler has not taken {needed}"))?;
        }
        if let Some((network, _)) = &sandbox.provider {
            let is_allocated = compiler.topology().ports().any(|(segment, port)| {
                (&segment.network, &port.pod, &port.interface) == (network, &pod, &sandbox.ifname)
                    && port.addresses == sandbox.addresses
            });
            if !is_allocated {
                let refusal = compiler.topology().refusal(&pod, &sandbox.ifname);
                return Err(refusal.unwrap_or("its addresses are not allocated to it").to_owned());
            }
        }
        let network = sandbox.shared_network().unwrap_or(DEFAULT_NETWORK);
        for &address in &sandbox.addresses {
            match compiler.pod_at(network, address) {
                Some(holder) if holder == pod => {}
                Some(holder) => return Err(format!("{holder} has the address {address}")),
                None => return Err(format!("{pod} has finished, or is on the host's network")),
            }
        }
        Ok((sandbox, ofport))
    }

    /// A port's record and number if it works and its very pod is on this node, or why not.
    fn claim(&self, port: &str) -> Result<(&Sandbox, u16), String> {
        let (sandbox, ofport) =
            self.sandboxes.get(port).ok_or_else(|| format!("the bridge has no port {port}"))?;
        let pod = sandbox.key();
        let unknown = || format!("the API server has shown no {pod} on this node");
        let uid = self.uids.get(&pod).ok_or_else(unknown)?;
        // A sandbox must not take on the identity of a later pod with its name.
        if !sandbox.uid.is_empty() && **uid != sandbox.uid {
            return Err(format!("{pod} has the UID {uid}, not {}", sandbox.uid));
        }
        if sandbox.netns.is_some() != self.is_policy_only {
            return Err(format!("{pod} was started in the agent's other --mode"));
        }
        if self.is_policy_only && !self.ofports.contains_key(&network_port(port)) {
            return Err(format!("the port {} does not work", network_port(port)));
        }
        Ok((sandbox, ofport.ok_or_else(|| format!("the port {port} does not work"))?))
    }
}
