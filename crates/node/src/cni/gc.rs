//! Frees the ports and addresses of sandboxes that went without a DEL.
//!
//! Only those of this CNI network are touched. An error does not stop the rest from being freed,
//! and the first error is returned.

use std::collections::BTreeSet;

use rscni_plugin::error::Error;
use rscni_plugin::types::{Cmd, GcAttachment};

use super::attachment::Attachment;
use super::config::Config;
use super::error::failed;
use super::ipam;
use crate::net::Netlink;
use crate::sandbox::Sandbox;
use crate::sandbox::host_local::{self, Owner};

/// GC: deletes every interface that the runtime does not list as valid.
pub async fn collect(config: &Config<'_>, valid: &[GcAttachment]) -> Result<(), Error> {
    let bridge = config.vswitch().bridge(&config.bridge).await.map_err(failed)?;
    let mut outcome = Ok(());
    for [container, ifname] in owners(config, bridge.interfaces.iter().filter_map(Sandbox::read)) {
        if !valid.iter().any(|kept| kept.container_id == container && kept.ifname == ifname) {
            outcome = outcome.and(Attachment::new(config, &container, &ifname).delete().await);
        }
    }
    outcome.and(ipam::forward(config, Cmd::Gc))
}

/// Does the DEL that sandboxes without a veth never got. Few runtimes call GC, and the agent can
/// neither run an IPAM plugin, nor find `host-local`'s folder if no sandbox is left to name it.
pub async fn free_lost(config: &Config<'_>) -> Result<(), Error> {
    let host = Netlink::open(None).map_err(failed)?;
    let mut outcome = Ok(());
    for [container, ifname] in owners(config, []) {
        let attachment = Attachment::new(config, &container, &ifname);
        let is_lost =
            async || host.link(&attachment.port).await.map(|link| link.is_none()).map_err(failed);
        if is_lost().await?
            && let Some(record) = config.records.try_lock(&attachment.port).map_err(failed)?
            // An ADD may have come and gone before we had the lock.
            && is_lost().await?
        {
            outcome = outcome.and(attachment.remove(Some(&record)).await);
        }
    }
    outcome
}

/// The interfaces on this network that have a record, an address, or one of these ports.
fn owners(config: &Config<'_>, ports: impl IntoIterator<Item = Sandbox>) -> BTreeSet<Owner> {
    let recorded = config.records.ports().into_iter().filter_map(|port| config.records.read(&port));
    let ours = recorded.chain(ports).filter(|sandbox| sandbox.network == config.network.name);
    let allocations =
        config.host_local().into_iter().flat_map(|folder| host_local::allocations(&folder));
    let owners = ours.map(|sandbox| [sandbox.container, sandbox.ifname]);
    owners.chain(allocations.map(|(_, owner)| owner)).collect()
}
