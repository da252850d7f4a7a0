//! The agent's own flows, in parts that change apart.

use std::collections::HashMap;
use std::net::IpAddr;

use tenantflow::compile::flow::{Delta, Flow, FlowTable};

use super::cluster::Listener;

/// No two parts have a flow with the same key.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Part {
    Frame,
    Nodes,
    Pods,
    ServiceRanges,
    Listener(Listener),
    Answer(IpAddr),
}

#[derive(Default)]
pub struct Parts(HashMap<Part, FlowTable>);

impl Parts {
    /// Replaces a part, and adds what that changes to `delta`. Call it once for a part and a delta.
    pub fn set(&mut self, part: Part, flows: FlowTable, delta: &mut Delta) {
        let mut change = self.0.remove(&part).unwrap_or_default().delta_to(&flows);
        delta.add.append(&mut change.add);
        delta.delete.append(&mut change.delete);
        if !flows.is_empty() {
            self.0.insert(part, flows);
        }
    }

    pub fn flows(&self) -> impl Iterator<Item = &Flow> {
        self.0.values().flat_map(FlowTable::unordered)
    }

    pub fn len(&self) -> usize {
        self.0.values().map(FlowTable::len).sum()
    }
}
