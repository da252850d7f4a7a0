//! The node before it takes over from another agent, and when it hands over.

use tokio::sync::mpsc;
use tokio::time::timeout;

use super::{Afterwards, BATCH, Node};
use crate::RETRY;
use crate::agent::Input;
use crate::agent::dns::Answers;

impl Node {
    /// Compiles one batch if one comes soon, and changes nothing on the host or the bridge.
    pub async fn follow(&mut self, inputs: &mut mpsc::Receiver<Input>) {
        let mut batch = Vec::new();
        let _ = timeout(RETRY / 20, inputs.recv_many(&mut batch, BATCH)).await;
        if !batch.is_empty() {
            // The first table is sent whole, and conntrack is swept then.
            let mut unused = Afterwards::default();
            let changes =
                batch.into_iter().flat_map(|input| self.take(input, &mut unused)).collect();
            self.compile(changes);
        }
    }

    /// Whether it knows which pod has which address.
    pub fn knows_ports(&self) -> bool {
        self.ports.is_some()
    }

    /// Whether it knows all that it needs to take over, or why not.
    pub fn preparedness(&self) -> Result<(), String> {
        self.objects.watched.currency()?;
        self.objects.nodes.own()?;
        self.knows_ports().then_some(()).ok_or_else(|| "cannot read the switch's database".into())
    }

    pub fn answers(&mut self) -> &mut Answers {
        &mut self.answers
    }
}
