//! Follows a Kubernetes API server for tenantflow, and reports back to it. This crate knows no flows.
//!
//! A [`Watch`] turns every kind that tenantflow reads into changes. Its [`Barrier`] holds a new pod back until the pod's
//! policy has arrived. [`Faults`] works out what each object's owner must be told, and a [`Reporter`] writes that as
//! events and status conditions.

mod backoff;
mod barrier;
mod client;
mod definition;
mod error;
mod faults;
mod manifest;
mod report;
mod resource;
mod stream;
mod watch;
mod watched;
mod watcher;

#[doc(hidden)]
pub use backoff::jitter;
pub use barrier::Barrier;
pub use client::{connect, server_addresses};
#[doc(hidden)]
pub use error::tolerate;
pub use faults::Faults;
pub use kube::Client;
pub use manifest::{Annotations, Manifest, Metadata, Name};
#[doc(hidden)]
pub use report::reason_of;
pub use report::{CONDITION, Report, Reporter};
pub use resource::{Resource, Selection};
pub use watch::{Event, Watch};
