//! Runs the event loop while another agent still has the node.
//!
//! The loop then follows the cluster and compiles, but changes nothing on the host or the bridge. So it can
//! install its table as soon as it takes over.

use tokio::sync::mpsc;
use tokio::time::sleep;

use super::{BATCH, EventLoop};
use crate::agent::input::Input;
use crate::retry::RETRY;

impl EventLoop {
    /// Compiles one batch, if one comes soon.
    pub async fn follow(&mut self, inputs: &mut mpsc::Receiver<Input>) {
        let mut batch = Vec::new();
        let events = tokio::select! {
            events = self.watch.events() => events,
            _ = inputs.recv_many(&mut batch, BATCH) => self.watch.take_events(),
            () = sleep(RETRY / 20) => return,
        };
        // Its results can go: the first table is sent whole, and conntrack is swept then.
        self.take_batch(events, batch);
    }

    /// Whether it knows which pod has which address.
    pub fn knows_ports(&self) -> bool {
        self.ports.is_some()
    }

    /// Whether it knows all that it needs to take over, or why not.
    pub fn preparedness(&self) -> Result<(), String> {
        self.watch.check_current()?;
        self.nodes.own()?;
        self.knows_ports().then_some(()).ok_or_else(|| "cannot read the switch's database".into())
    }
}
