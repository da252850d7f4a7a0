//! Talks to Open vSwitch over its own protocols.

mod backoff;
mod remote;

pub use remote::{ConnectError, ParseRemoteError, Remote, TlsFiles};
