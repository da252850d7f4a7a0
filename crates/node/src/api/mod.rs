//! The API server, as the agent and the controller both use it.
//!
//! `watch` follows one resource and turns it into [`Event`]s, and [`Watched`] says whether all watches are
//! current. The [`Barrier`] holds a new pod back until its policy has arrived. `report` writes events and
//! status conditions back.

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

pub use barrier::Barrier;
pub use client::{addresses, connect};
pub use error::tolerate;
pub use event::{Event, Manifest, Name, key};
pub use report::{CONDITION, Report, Reporter, reason_of};
pub use resource::Resource;
pub use watch::Watcher;
pub use watched::Watched;
