//! Learns the addresses of `domainNames` from the resolver's answers, before their pod has them.
//!
//! A [`Stage`](crate::Stage) does all of this. In a loop of your own, lead accepted packets through the tables of a
//! [`Layout`], and start a [`Relay`]. Give its [`Replies`] to [`DomainNames`], whose changes go to the compiler and whose
//! flows go beside the compiler's. Drop the replies once both are in force, which lets them go on to their pods.
//!
//! An answer counts only for the namespace of the pod that got it, and each tenant has its own meter, queue and quota of
//! entries.

// switch ─▶ relay ─▶ queues ─▶ stream ─▶ message ─▶ answers ─▶ cache ─▶ compiler
//                                                      └─▶ recent
mod answers;
mod cache;
mod domain_names;
mod flows;
mod message;
mod open;
mod queues;
mod quota;
mod recent;
mod relay;
mod stream;

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use answers::Saved as SavedAnswers;
pub use domain_names::DomainNames;
pub use flows::Layout;
use message::Reply;
pub use open::Open;
pub use queues::Saved as SavedStreams;
pub use relay::{Relay, Replies};

use crate::StateFile;

/// The names of the files in [`Settings::state`].
pub const STATE_FILES: [&str; 3] = [CACHE_FILE, RECENT_FILE, STREAMS_FILE];
const CACHE_FILE: &str = "dns.json";
const RECENT_FILE: &str = "dns-recent.json";
const STREAMS_FILE: &str = "dns-streams.json";

/// What is done with answers.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Settings {
    /// How long an address counts beyond its TTL. The default is 5 seconds.
    pub grace: Duration,
    /// How many packets a second the resolver may send to one tenant's pods with `domainNames` rules. The default is 2,000.
    pub rate: u32,
    /// The domain under which the resolver has the names of Services. The default is `cluster.local`.
    pub cluster_domain: String,
    /// A folder in which answers outlast a restart. Without one, a restart cuts the connections that they allow.
    pub state: Option<PathBuf>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            grace: Duration::from_secs(5),
            rate: 2000,
            cluster_domain: "cluster.local".to_owned(),
            state: None,
        }
    }
}

/// All that one process leaves to the next.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Saved {
    /// That of [`DomainNames`].
    pub answers: SavedAnswers,
    /// That of the [`Relay`].
    pub relay: SavedStreams,
}

impl Saved {
    /// Reads it from the folder of [`Settings::state`].
    pub fn load(state: &Path) -> Self {
        let relay = StateFile::new(state.join(STREAMS_FILE)).take();
        Self { answers: SavedAnswers::load(state), relay }
    }

    /// For a process that ends with no successor. [`DomainNames`] keeps its own files.
    pub fn save(&self, state: &Path) {
        StateFile::new(state.join(STREAMS_FILE)).save(&self.relay);
    }
}
