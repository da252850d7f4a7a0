//! Does ARP and neighbour discovery on the uplinks.
//!
//! The backend announces the addresses that this node holds, and finds the gateways' MACs. While the watches
//! are broken it stays quiet, since another node may hold those addresses by then.

use tenantflow::backend::Bridge;
use tenantflow::compile::{Compiler, Presence};
use tokio::sync::watch;

use crate::agent::input::{Inbox, Input};
use crate::retry::{RETRY, until_ok};

/// The node's addresses, and whether they may be out of date.
pub type Presences = (Vec<Presence>, bool);

/// Gives the task the compiler's addresses. Call it once their flows are in force.
pub fn announce(task: &watch::Sender<Presences>, compiler: &Compiler, is_stale: bool) {
    let is_known =
        |(all, was_stale): &Presences| all == compiler.presences() && *was_stale == is_stale;
    if !is_known(&task.borrow()) {
        task.send_replace((compiler.presences().to_vec(), is_stale));
    }
}

pub async fn serve_neighbors(
    bridge: Bridge,
    mut presences: watch::Receiver<Presences>,
    inbox: Inbox,
) {
    let mut neighbors = until_ok("listen for neighbours", RETRY / 10, || bridge.neighbors()).await;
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
