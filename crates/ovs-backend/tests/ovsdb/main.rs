//! The OVSDB client against a real ovsdb-server and ovs-vswitchd.

mod bridge;
mod client;
mod faults;
mod monitor;
mod port;
mod remote;
mod support;
#[cfg(feature = "tls")]
mod tls;
