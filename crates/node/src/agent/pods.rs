//! Which of the bridge's ports belong to a pod that policy knows.
//!
//! The stage judges a side only for an address that it knows to be a local pod's. So a port gets
//! flows only while the compiler gives each of its addresses to its very pod.

use std::collections::BTreeMap;
use std::net::IpAddr;

use tenantflow::backend::ovsdb;
use tenantflow::compile::{Change, Compiler};
use tenantflow::model::{Attachment, DEFAULT_NETWORK, Kind, Object, ObjectKey, SwitchPort};

use super::cluster::Objects;
use super::dns::tenant_of;
use super::pipeline::LocalPod;
use crate::sandbox::Sandbox;

#[derive(Default)]
pub struct Pods {
    /// By the port's name.
    sandboxes: BTreeMap<String, (Sandbox, Option<u16>)>,
}

impl Pods {
    /// Returns the addresses that no port has any more.
    pub fn set_ports(&mut self, bridge: &ovsdb::Bridge) -> Vec<IpAddr> {
        let read = |it: &ovsdb::Interface| Some((it.name.clone(), (Sandbox::read(it)?, it.ofport)));
        let old = std::mem::replace(
            &mut self.sandboxes,
            bridge.interfaces.iter().filter_map(read).collect(),
        );
        let gone = old.into_iter().filter(|(port, _)| !self.sandboxes.contains_key(port));
        gone.flat_map(|(_, (sandbox, _))| sandbox.addresses).filter(|it| !self.has(it)).collect()
    }

    /// Whether a port has this address.
    pub fn has(&self, address: &IpAddr) -> bool {
        self.sandboxes.values().any(|(sandbox, _)| sandbox.addresses.contains(address))
    }

    /// The namespace of the port that has this address.
    pub fn namespace_at(&self, address: &IpAddr) -> Option<&str> {
        let sandboxes = self.sandboxes.values().map(|(sandbox, _)| sandbox);
        let mut routed =
            sandboxes.filter(|sandbox| sandbox.provider.as_ref().is_none_or(|it| it.1));
        routed
            .find(|sandbox| sandbox.addresses.contains(address))
            .map(|sandbox| &*sandbox.namespace)
    }

    /// What gives the compiler an attachment for each port whose pod is on this node, and no other.
    pub fn attachments(&self, compiler: &Compiler, objects: &Objects) -> Vec<Change> {
        let present = compiler.cluster().attachments().map(|it| Object::from(it.clone()));
        let mut stale = BTreeMap::from_iter(present.map(|it| (it.key(), it)));
        let mut changes = Vec::new();
        for port in self.sandboxes.keys() {
            let Ok((sandbox, ofport)) = self.claim(port, objects) else { continue };
            let mut attachment = Attachment::new(&sandbox.namespace, &sandbox.pod);
            (attachment.name, attachment.addresses) = (port.clone(), sandbox.addresses.clone());
            if let Some((network, false)) = &sandbox.provider {
                attachment.network.clone_from(network);
            }
            attachment.port = Some(SwitchPort { ofport, mac: sandbox.mac });
            let attachment = Object::from(attachment);
            if stale.remove(&attachment.key()).is_none_or(|old| old != attachment) {
                changes.push(attachment.into());
            }
        }
        changes.extend(stale.into_keys().map(Change::Remove));
        changes
    }

    /// The ports that may send on the pod network.
    pub fn admitted(&self, compiler: &Compiler, objects: &Objects) -> Vec<LocalPod> {
        let resolving = compiler.pods_with_domain_rules();
        let admitted =
            self.sandboxes.keys().filter_map(|port| self.admission(port, compiler, objects).ok());
        let admitted =
            admitted.filter(|(sandbox, _)| sandbox.provider.as_ref().is_none_or(|it| it.1));
        Vec::from_iter(admitted.map(|(sandbox, ofport)| LocalPod {
            port: SwitchPort { ofport, mac: sandbox.mac },
            addresses: sandbox.addresses.clone(),
            tenant: tenant_of(compiler.cluster(), &sandbox.namespace),
            has_domain_rules: resolving.contains(&sandbox.key()),
        }))
    }

    /// A port's record and number if it may send, or why not.
    pub fn admission(
        &self,
        port: &str,
        compiler: &Compiler,
        objects: &Objects,
    ) -> Result<(&Sandbox, u16), String> {
        let (sandbox, ofport) = self.claim(port, objects)?;
        let (pod, cluster) = (sandbox.key(), compiler.cluster());
        for needed in [
            ObjectKey::new(Kind::Namespace, &sandbox.namespace),
            ObjectKey::namespaced(Kind::PodAttachment, &sandbox.namespace, port),
        ] {
            cluster.get(&needed).ok_or_else(|| format!("the compiler has not taken {needed}"))?;
        }
        let mut network = DEFAULT_NETWORK;
        if let Some((name, is_routed)) = &sandbox.provider {
            let mut ports =
                compiler.topology().ports().filter(|(it, _)| it.network == *name).map(|it| it.1);
            if !ports.any(|it| {
                it.pod == pod && it.interface == sandbox.ifname && it.addresses == sandbox.addresses
            }) {
                let refusal = compiler.topology().refusal(&pod, &sandbox.ifname);
                return Err(refusal.unwrap_or("its addresses are not allocated to it").to_owned());
            }
            network = if *is_routed { network } else { name };
        }
        for &address in &sandbox.addresses {
            match compiler.pod_at(network, address) {
                Some(holder) if holder == pod => {}
                Some(holder) => return Err(format!("{holder} has the address {address}")),
                None => return Err(format!("{pod} has finished, or is on the host's network")),
            }
        }
        Ok((sandbox, ofport))
    }

    fn claim(&self, port: &str, objects: &Objects) -> Result<(&Sandbox, u16), String> {
        let (sandbox, ofport) =
            self.sandboxes.get(port).ok_or_else(|| format!("the bridge has no port {port}"))?;
        let pod = sandbox.key();
        match objects.local_uid(&pod) {
            None => Err(format!("the API server has shown no {pod} on this node")),
            // A sandbox must not take on the identity of a later pod with its name.
            Some(uid) if !sandbox.uid.is_empty() && uid != sandbox.uid => {
                Err(format!("{pod} has the UID {uid}, not {}", sandbox.uid))
            }
            Some(_) => {
                Ok((sandbox, ofport.ok_or_else(|| format!("the port {port} does not work"))?))
            }
        }
    }
}
