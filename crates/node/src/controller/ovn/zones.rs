//! Tells every replica what is in force on OVN, since only a zone's leader knows.
//!
//! The leader writes it into an annotation of the zone's Lease, once every chassis has the change. All of a zone's nodes
//! thus count as having a version at the same moment.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use tenantflow::kube::{Client, Manifest, Watch};
use tokio::sync::{RwLock, watch};
use tokio::time::timeout;

use crate::agent_api::{self, InForce};
use crate::controller::lease::NOTE;
use crate::controller::rollout::Nodes;
use crate::controller::state::State;
use crate::retry::RETRY;

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Zone {
    /// Empty for all nodes.
    pub nodes: Vec<String>,
    pub in_force: InForce,
}

/// A zone, and since when its leader has led.
fn read(manifest: &Manifest) -> Option<(Option<MicroTime>, Zone)> {
    let lease: Lease = serde_json::from_str(&manifest.json).ok()?;
    let zone = serde_json::from_str(lease.annotations().get(NOTE)?).ok()?;
    Some((lease.spec?.acquire_time, zone))
}

/// Keeps `nodes` current. A node that is in no zone counts as behind.
pub async fn follow(
    client: &Client,
    namespace: &str,
    state: &RwLock<State>,
    nodes: watch::Sender<Nodes>,
) {
    let mut watch = Watch::of(client, [agent_api::leases(namespace)]);
    let mut zones = BTreeMap::new();
    let mut names = Vec::new();
    loop {
        let mut has_changed = false;
        for event in timeout(RETRY / 4, watch.events()).await.unwrap_or_default() {
            let new = event.manifest.as_ref().and_then(read);
            has_changed |= zones.remove(&event.name) != new;
            zones.extend(new.map(|zone| (event.name, zone)));
        }
        let state = state.read().await;
        let listed = || state.cluster.nodes().map(|node| &node.name);
        if !state.is_whole || !has_changed && listed().eq(&names) {
            continue;
        }
        names = listed().cloned().collect();
        // The Lease of a zone that has been drawn anew may still be there, so the latest leader counts.
        let mut by_age = Vec::from_iter(zones.values());
        by_age.sort_by_key(|(since, _)| since);
        let mut all = BTreeMap::from_iter(names.iter().map(|name| (name.clone(), Arc::default())));
        for (_, zone) in by_age {
            let enforced = Arc::new(zone.in_force.clone().into());
            for name in if zone.nodes.is_empty() { &names } else { &zone.nodes } {
                all.entry(name.clone()).and_modify(|node| *node = Arc::clone(&enforced));
            }
        }
        nodes.send_replace(Nodes(all));
    }
}
