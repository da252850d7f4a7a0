//! Talks to Open vSwitch over its own protocols.

mod backoff;
pub mod ovsdb;
mod remote;

pub use remote::{ConnectError, ParseRemoteError, Remote, TlsFiles};
