//! The agent's part in provider networks: the node's uplinks, and the gateways found on them.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::Path;

use tenantflow::backend::{Bridge, Neighbor, ovsdb};
use tenantflow::compile::{Change, Compiler, Presence};
use tenantflow::model::provider::{Fabric, Peer, Topology};
use tenantflow::model::{Cidr, Diagnostic, Family, Mac, ObjectKey};
use tokio::sync::watch;

use super::cluster::Nodes;
use super::host::Virtual;
use super::settings::Settings;
use super::state::StateFile;
use super::{Inbox, Input, RETRY};
use crate::protocol::{Assignment, Interface};
use crate::retry;

/// The node's addresses, and whether they may be out of date.
pub type Presences = (Vec<Presence>, bool);

pub struct Provider {
    file: StateFile,
    /// They are saved, so that a restart does not take their flows away until they answer again.
    gateways: BTreeMap<(String, IpAddr), Mac>,
    is_stale: bool,

    reported: Vec<Diagnostic>,
    presences: watch::Sender<Presences>,
}

impl Provider {
    pub fn load(folder: &Path, presences: watch::Sender<Presences>) -> Self {
        let file = StateFile::new(folder, "gateways.json");
        let saved: Vec<((String, IpAddr), [u8; 6])> = file.load();
        let gateways = saved.into_iter().map(|(key, mac)| (key, Mac(mac))).collect();
        Self { file, gateways, is_stale: true, reported: Vec::new(), presences }
    }

    /// Takes note that the nodes or the bridge's ports have changed.
    pub fn touch(&mut self) {
        self.is_stale = true;
    }

    pub fn learn(&mut self, Neighbor { network, address, mac, .. }: Neighbor) {
        if self.gateways.insert((network, address), mac) != Some(mac) {
            self.save();
            self.is_stale = true;
        }
    }

    fn save(&mut self) {
        self.file.save(&Vec::from_iter(self.gateways.iter().map(|(key, mac)| (key, mac.0))));
    }

    /// The node's fabric, if it may have changed.
    pub fn take_change(
        &mut self,
        settings: &Settings,
        nodes: &Nodes,
        service_ranges: &[Cidr],
        bridge: Option<&ovsdb::Bridge>,
    ) -> Option<Change> {
        let (own, bridge) = (nodes.own().ok()?, bridge?);
        if !std::mem::take(&mut self.is_stale) {
            return None;
        }
        let mut fabric = Fabric::new(&settings.node);
        fabric.uplinks.extend(
            settings
                .uplinks
                .iter()
                .filter_map(|(name, device)| Some((name.clone(), bridge.ofport(device)?))),
        );
        fabric.tunnel = bridge.ofport(&settings.tunnel_name());
        for (name, member) in nodes.named().filter(|it| !it.1.ranges.is_empty()) {
            let ranges =
                Vec::from_iter(member.ranges.iter().map(|it| it.0).filter(|&it| !own.overlaps(it)));
            fabric.peers.extend(
                own.tunnel_to(member)
                    .map(|[near, far]| (name.clone(), Peer::new(near, far, ranges))),
            );
        }
        let hairpin = Cidr::from(Virtual::Hairpin.address(Family::V6));
        fabric.internal = [service_ranges, &settings.internal_cidrs, &[hairpin]].concat();
        fabric.gateways = self.gateways.clone();
        Some(fabric.into())
    }

    /// Call it once the compiler's flows are in force.
    pub fn follow(&mut self, compiler: &Compiler, is_stale: bool) {
        self.presences.send_if_modified(|old| {
            let is_new = (&old.0[..], old.1) != (compiler.presences(), is_stale);
            if is_new {
                *old = (compiler.presences().to_vec(), is_stale);
            }
            is_new
        });
    }

    /// Logs what is newly amiss on this node. The controller reports what is amiss on all.
    pub fn report(&mut self, compiler: &Compiler) {
        if self.file.is_stale() {
            self.save();
        }
        let known = std::mem::replace(&mut self.reported, compiler.diagnostics());
        // Every attachment is without a port for a moment.
        let news =
            self.reported.iter().filter(|it| it.code != "pod-without-port" && !known.contains(it));
        news.for_each(|it| tracing::warn!("{it}"));
    }
}

/// What the plugin is to give a pod's interface, or why there is no telling yet.
pub fn assignment(
    topology: &Topology,
    settings: &Settings,
    pod_mtu: u32,
    pod: &ObjectKey,
    interface: &str,
) -> Result<Assignment, String> {
    let Some((segment, port)) =
        topology.ports().find(|(_, it)| it.pod == *pod && it.interface == interface)
    else {
        let waiting = || {
            format!(
                "nothing is allocated to {interface} of {pod}; is tenantflow-controller running?"
            )
        };
        return topology
            .refusal(pod, interface)
            .map(|it| Assignment::Refused(it.to_owned()))
            .ok_or_else(waiting);
    };
    if !port.is_routed && settings.uplinks.iter().all(|it| it.0 != segment.physical_network) {
        return Err(format!("this node has no --uplink for {:?}", segment.physical_network));
    }
    let place = |&address: &IpAddr| match segment.subnet_of(address).filter(|_| !port.is_routed) {
        Some(subnet) => (address, subnet.cidr.length(), subnet.gateway),
        None => (
            address,
            Family::of(address).bits(),
            Some(Virtual::ForwardingHop.address(Family::of(address))),
        ),
    };
    Ok(Assignment::Granted(Interface {
        network: segment.network.clone(),
        is_routed: port.is_routed,
        mac: port.mac.0,
        mtu: if port.is_routed { pod_mtu } else { segment.mtu.into() },
        addresses: port.addresses.iter().map(place).collect(),
        pairs: port.pairs.clone(),
        on_link: segment
            .subnets
            .iter()
            .filter(|_| !port.is_routed)
            .map(|it| it.cidr.to_string())
            .collect(),
    }))
}

pub async fn speak(bridge: Bridge, mut presences: watch::Receiver<Presences>, inbox: Inbox) {
    let mut neighbors = retry("listen for neighbours", RETRY / 10, || bridge.neighbors()).await;
    presences.mark_changed();
    loop {
        tokio::select! {
            changed = presences.changed() => match changed {
                Ok(()) => {
                    let (all, is_stale) = &*presences.borrow_and_update();
                    neighbors.set(all);
                    neighbors.set_quiet(*is_stale);
                }
                Err(_) => return,
            },
            found = neighbors.next() => match found {
                Ok(neighbor) => drop(inbox.send(Input::Gateway(neighbor)).await),
                Err(error) => tracing::debug!(%error, "cannot listen for neighbours"),
            },
        }
    }
}
