//! Finds out which uplinks have a carrier, so that the controller keeps routers off this node when one has none.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;

use crate::agent::input::{Inbox, Input};
use crate::net::Netlink;

/// It asks, as the kernel's notices would wake it for every pod's device too.
const INTERVAL: Duration = Duration::from_millis(500);

/// `uplinks` has each physical network with its device.
pub async fn follow_carriers(uplinks: Vec<(String, String)>, inbox: Inbox) {
    let (mut known, mut last) = (None, None);
    loop {
        match with_carrier(&uplinks).await {
            Ok(names) => {
                // A move costs the routers their connections, so a change must be seen twice.
                let is_steady = last.replace(names.clone()).is_none_or(|last| last == names);
                if is_steady && known.replace(names.clone()).as_ref() != Some(&names) {
                    let _ = inbox.send(Input::Carriers(names)).await;
                }
            }
            Err(error) => tracing::warn!("cannot read the uplinks' state: {error:#}"),
        }
        if uplinks.is_empty() && known.is_some() {
            std::future::pending::<()>().await;
        }
        tokio::time::sleep(INTERVAL).await;
    }
}

async fn with_carrier(uplinks: &[(String, String)]) -> Result<BTreeSet<String>> {
    let (netlink, mut names) = (Netlink::open(None)?, BTreeSet::new());
    for (name, device) in uplinks {
        if netlink.link(device).await?.is_some_and(|link| link.has_carrier) {
            names.insert(name.clone());
        }
    }
    Ok(names)
}
