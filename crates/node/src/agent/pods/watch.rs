//! Takes the events of Pods, and follows the bridge's ports in the switch's database.
//!
//! A local pod's addresses come from its port, never from its status. The status lags, and may list an
//! address that another pod has by now.

use std::net::IpAddr;

use tenantflow::backend::ovsdb::{Bridge, Interface, Vswitch};
use tenantflow::model::{ObjectKey, Pod};

use super::state::Pods;
use super::unpoliced::Status;
use crate::agent::input::{Inbox, Input};
use crate::retry::{RETRY, until_ok};
use crate::sandbox::Sandbox;
use tenantflow::kube::Manifest;

/// While the database is away, the last ports stand.
pub async fn watch_ports(bridge: String, vswitch: Vswitch, inbox: Inbox) {
    let mut watch = until_ok("watch the bridge", RETRY, || vswitch.watch(&bridge)).await;
    loop {
        match watch.next().await {
            Ok(bridge) => drop(inbox.send(Input::Ports(bridge)).await),
            Err(error) => tracing::debug!(%error, "cannot watch the bridge"),
        }
    }
}

impl Pods {
    /// Takes a Pod of this node, and clears the addresses that its status gives.
    pub fn put_local(&mut self, pod: &mut Pod, manifest: &Manifest) {
        let status = Status::of(pod, manifest).filter(|_| self.is_policy_only);
        self.statuses.extend(status.map(|status| (pod.key(), status)));
        pod.addresses.clear();
        let mirror = manifest.metadata.annotations.mirror.as_ref();
        self.uids.insert(pod.key(), mirror.unwrap_or(&manifest.metadata.uid).clone());
    }

    pub fn remove(&mut self, key: &ObjectKey) {
        self.uids.remove(key);
        self.statuses.remove(key);
    }

    /// Returns the addresses that no port has any more.
    pub fn set_ports(&mut self, bridge: &Bridge) -> Vec<IpAddr> {
        let ports = bridge.interfaces.iter().filter(|_| self.is_policy_only);
        self.ofports = ports.filter_map(|port| Some((port.name.clone(), port.ofport?))).collect();
        let read =
            |port: &Interface| Some((port.name.clone(), (Sandbox::read(port)?, port.ofport)));
        let new = bridge.interfaces.iter().filter_map(read).collect();
        let old = std::mem::replace(&mut self.sandboxes, new);
        let gone = old.into_iter().filter(|(port, _)| !self.sandboxes.contains_key(port));
        let addresses = gone.flat_map(|(_, (sandbox, _))| sandbox.addresses);
        addresses.filter(|address| !self.has(address)).collect()
    }
}
