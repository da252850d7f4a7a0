//! Decides which flows with a timeout the bridge must be sent.
//!
//! Sending such a flow starts its time again, so one that is there is left alone. One that is missing is put back only
//! while it cannot have expired yet.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use tenantflow_openflow::{Flow, FlowKey};

#[derive(Default)]
pub(super) struct Timeouts {
    /// The flows that the bridge has yet to get.
    unsent: HashSet<FlowKey>,
    /// The earliest time at which each flow may expire.
    unexpired: HashMap<FlowKey, Instant>,
}

impl Timeouts {
    /// Takes note of flows that the caller has given.
    pub fn give<'a>(&mut self, flows: impl Iterator<Item = &'a Flow>) {
        for flow in flows {
            let timeouts = [flow.idle_timeout(), flow.hard_timeout()];
            let Some(seconds) = timeouts.into_iter().filter(|&seconds| seconds > 0).min() else {
                continue;
            };
            let now = Instant::now();
            if self.unexpired.len() == self.unexpired.capacity() {
                self.unexpired.retain(|_, end| now < *end);
            }
            self.unexpired.insert(flow.key().clone(), now + Duration::from_secs(seconds.into()));
            self.unsent.insert(flow.key().clone());
        }
    }

    /// The bridge has been sent all.
    pub fn sent(&mut self) {
        self.unsent.clear();
    }

    /// The flows to send to a bridge that has those with these keys.
    pub fn due<'a>(&'a self, installed: impl Iterator<Item = &'a FlowKey>) -> HashSet<&'a FlowKey> {
        let now = Instant::now();
        let mut due = HashSet::from_iter(
            self.unexpired.iter().filter(|&(_, &end)| now < end).map(|(key, _)| key),
        );
        if !due.is_empty() {
            installed.for_each(|key| _ = due.remove(key));
        }
        due.extend(&self.unsent);
        due
    }
}
