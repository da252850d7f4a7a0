//! Remembers each pod's bandwidth limits, and sets them again when the switch has deleted them.
//!
//! The limits are kept in a file, so they also come back if the switch restarts while no agent runs.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;

use crate::net::{Link, Netlink, Shaping};
use crate::sandbox::Records;
use tenantflow::kube::StateFile;

/// The limits are polled, as no event tells when they come or go: the `bandwidth` plugin runs after ours, and the switch just restarts.
const INSPECTION: Duration = Duration::from_secs(3);

/// By the port, with the index of the device that had them.
type Known = BTreeMap<String, (u32, Shaping)>;

pub async fn restore_shaping(state: PathBuf) {
    let records = Records::new(&state);
    let mut file = StateFile::new(crate::state_dir::SHAPING.path(&state));
    let mut known: Known = file.load();
    loop {
        match inspect(&records, &known).await {
            Ok(found) if found == known && !file.is_stale() => {}
            Ok(found) => {
                file.save(&found);
                known = found;
            }
            Err(error) => tracing::warn!("cannot look at the pods' bandwidth limits: {error:#}"),
        }
        tokio::time::sleep(INSPECTION).await;
    }
}

async fn inspect(records: &Records, known: &Known) -> Result<Known> {
    let netlink = Netlink::open(None)?;
    let qdiscs = netlink.qdiscs().await?;
    let mut found = Known::new();
    for port in records.ports() {
        let Some(Link { index: link, .. }) = netlink.link(&port).await? else { continue };
        let same_device = known.get(&port).filter(|(index, _)| *index == link);
        let mut shaping = same_device.map(|(_, shaping)| shaping.clone()).unwrap_or_default();
        if let Err(error) = netlink.keep_shaping(link, &qdiscs, &mut shaping).await {
            tracing::warn!("cannot restore the bandwidth limits of {port}: {error:#}");
        }
        if shaping != Shaping::default() {
            found.insert(port, (link, shaping));
        }
    }
    Ok(found)
}
