//! Learns the addresses of `domainNames` from the resolver's answers, before their pod has them.
//!
//! ```text
//! switch ─▶ relay ─▶ queues ─▶ packet, stream ─▶ message ─▶ answers ─▶ cache ─▶ compiler
//!                                                              └─▶ recent
//! ```
//!
//! An answer counts only for the namespace of the pod that got it, and each tenant has its own
//! meter, queue and share of the room. `docs/reference/domain-names.md` has the reasons.

mod answers;
mod cache;
mod message;
mod packet;
mod queues;
mod recent;
mod relay;
mod resolver;
mod room;
mod stream;

use std::path::Path;

use serde::{Deserialize, Serialize};

pub use answers::Answers;
pub use message::Reply;
pub use relay::Relay;
pub use resolver::missing_resolvers;
pub use room::tenant_of;

use super::state::StateFile;

const RELAY_FILE: &str = "dns-streams.json";

/// All that one agent leaves to the next.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Learnt {
    pub answers: answers::Saved,
    pub relay: queues::Saved,
}

impl Learnt {
    pub fn load(state: &Path) -> Self {
        Self {
            answers: answers::Saved::load(state),
            relay: StateFile::new(state, RELAY_FILE).take(),
        }
    }

    /// For an agent that ends with no successor. [`Answers`] keeps its own files.
    pub fn save(&self, state: &Path) {
        StateFile::new(state, RELAY_FILE).save(&self.relay);
    }
}
