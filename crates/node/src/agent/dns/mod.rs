//! Learns the addresses of `domainNames` from the resolver's answers, before their pod has them.
//!
//! ```text
//! switch ─▶ relay ─▶ queues ─▶ stream ─▶ message ─▶ answers ─▶ cache ─▶ compiler
//!                                                      └─▶ recent
//! ```
//!
//! `flows` sends the answers to the agent, and `relay` is the task that watches for them.
//! An answer counts only for the namespace of the pod that got it, and each tenant has its own
//! meter, queue and quota of entries. `docs/reference/domain-names.md` has the reasons.

mod answers;
mod cache;
pub mod flows;
mod message;
mod queues;
mod quota;
mod recent;
mod relay;
mod resolver;

mod stream;

use std::path::Path;

use serde::{Deserialize, Serialize};

pub use answers::Answers;
pub use message::Reply;
pub use quota::tenant_of;
pub use relay::Relay;
pub use resolver::missing_resolvers;

use super::state_file::StateFile;
use crate::state_dir::DNS_STREAMS;

/// All that one agent leaves to the next.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Saved {
    pub answers: answers::Saved,
    pub relay: queues::Saved,
}

impl Saved {
    pub fn load(state: &Path) -> Self {
        let relay = StateFile::new(state, DNS_STREAMS).take();
        Self { answers: answers::Saved::load(state), relay }
    }

    /// For an agent that ends with no successor. [`Answers`] keeps its own files.
    pub fn save(&self, state: &Path) {
        StateFile::new(state, DNS_STREAMS).save(&self.relay);
    }
}
