//! Tells a bridge which Geneve options its `tun_metadata` fields hold.
//!
//! A switch forgets this when it restarts, and until it knows, it refuses every flow with such a field.

use tenantflow_openflow::wire::{Reply, Request};

use super::connection::Connection;
use super::{Error, Options};

/// Adds those of [`Options::tunnel_options`] that the bridge lacks.
pub(super) async fn add(connection: &mut Connection, options: &Options) -> Result<(), Error> {
    if options.tunnel_options.is_empty() {
        return Ok(());
    }
    let mut present = Vec::new();
    for reply in connection.ask("to list its tunnel options", &[Request::TunnelOptions]).await? {
        if let Reply::TunnelOptions(found) = reply {
            present.extend(found);
        }
    }
    for &wanted in options.tunnel_options.iter().filter(|&&wanted| !present.contains(&(wanted, 4)))
    {
        let added = connection.ask("a tunnel option", &[Request::AddTunnelOption(wanted)]).await;
        added
            .map_err(|error| if error.is_fatal() { error } else { Error::TunnelOption(wanted) })?;
    }
    Ok(())
}
