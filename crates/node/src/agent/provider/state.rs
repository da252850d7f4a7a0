//! Tells the compiler this node's fabric: its uplinks, its tunnels, and the gateways found on them.
//!
//! The fabric is made again only after something that it depends on has changed.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::path::Path;

use tenantflow::backend::{Neighbor, ovsdb};
use tenantflow::compile::{Change, Compiler};
use tenantflow::model::provider::{Fabric, Peer};
use tenantflow::model::{Cidr, Code, Diagnostic, Family, Mac};

use crate::agent::host::VirtualIp;
use crate::agent::settings::Settings;
use crate::agent::tunnels::Nodes;
use crate::agent_api::Uplinks;
use tenantflow::kube::StateFile;

pub struct Provider {
    file: StateFile,
    /// They are saved, so that a restart does not take their flows away until they answer again.
    gateways: BTreeMap<(String, IpAddr), Mac>,
    /// The physical networks whose uplinks have a carrier, once that has been looked at.
    pub carriers: Option<BTreeSet<String>>,
    is_stale: bool,
    /// What has been logged.
    reported: Vec<Diagnostic>,
}

impl Provider {
    pub fn load(folder: &Path) -> Self {
        let file = StateFile::new(crate::state_dir::GATEWAYS.path(folder));
        let saved: Vec<((String, IpAddr), [u8; 6])> = file.load();
        let gateways = saved.into_iter().map(|(key, mac)| (key, Mac(mac))).collect();
        Self { file, gateways, carriers: None, is_stale: true, reported: Vec::new() }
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

    /// The uplinks by which a router on this node would reach its network, once that is known.
    pub fn working_uplinks(
        &self,
        settings: &Settings,
        bridge: Option<&ovsdb::Bridge>,
    ) -> Option<Uplinks> {
        let mut uplinks = ports_of_uplinks(settings, bridge?);
        let carriers = self.carriers.as_ref()?;
        uplinks.retain(|name, _| carriers.contains(name));
        Some(uplinks)
    }

    /// The node's fabric, if it may have changed.
    pub fn take_change(
        &mut self,
        settings: &Settings,
        nodes: &Nodes,
        service_ranges: &[Cidr],
        bridge: Option<&ovsdb::Bridge>,
    ) -> Option<Change> {
        let own = nodes.own().ok()?;
        let bridge = bridge?;
        if !std::mem::take(&mut self.is_stale) {
            return None;
        }
        let mut fabric = Fabric::new(&settings.node);
        fabric.uplinks = ports_of_uplinks(settings, bridge);
        fabric.tunnel = bridge.ofport(&settings.tunnel_name());
        for (name, node) in
            nodes.named().filter(|(_, node)| !node.ranges.is_empty() && !settings.is_policy_only())
        {
            let Some([near, far]) = own.tunnel_to(node) else { continue };
            let ranges = Vec::from_iter(node.pod_cidrs().filter(|&range| !own.overlaps(range)));
            fabric.peers.insert(name.clone(), Peer::new(near, far, ranges));
        }
        let hairpin = Cidr::from(VirtualIp::Hairpin.address(Family::V6));
        fabric.internal = [service_ranges, &settings.internal_cidrs, &[hairpin]].concat();
        fabric.gateways = self.gateways.clone();
        Some(fabric.into())
    }

    /// Logs what is newly amiss on this node. The controller reports what is amiss on all.
    pub fn report(&mut self, compiler: &Compiler) {
        if self.file.is_stale() {
            self.save();
        }
        let known = std::mem::replace(&mut self.reported, compiler.diagnostics());
        for fault in self.reported.iter().filter(|fault| !known.contains(fault)) {
            // Every attachment is without a port for a moment.
            if fault.code != Code::PodWithoutPort {
                tracing::warn!("{fault}");
            }
        }
    }
}

fn ports_of_uplinks(settings: &Settings, bridge: &ovsdb::Bridge) -> Uplinks {
    let uplinks = settings.uplinks.iter();
    uplinks.filter_map(|(name, device)| Some((name.clone(), bridge.ofport(device)?))).collect()
}
