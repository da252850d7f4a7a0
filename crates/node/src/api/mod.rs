//! The API server, as the agent and the controller both use it.

mod backoff;
mod barrier;
mod client;
mod definition;
mod error;
mod event;
mod report;
mod resource;
mod stream;
mod watch;
mod watched;

pub use backoff::jitter;
pub use barrier::Barrier;
pub use client::{addresses, client};
pub use event::{Event, Metadata, Name};
pub use report::{CONDITION, Report, placeless, report};
pub use resource::Resource;
pub use watch::watch;
pub use watched::{Watched, key, read};
