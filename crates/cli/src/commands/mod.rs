//! Each command has a module here. Its entry point takes the parsed flags and the reporter, prints
//! the result, and returns the answer that decides the exit status.

pub mod allocate;
pub mod apply;
pub mod apply_ovn;
pub mod check;
pub mod compile;
pub mod cookie;
pub mod diff;
pub mod envoy;
pub mod explain;
pub mod graph;
pub mod log;
pub mod manual;
pub mod routes;
pub mod stats;
pub mod stream;
pub mod suggest;
pub mod test;
pub mod verify;
pub mod verify_agents;
pub mod wait;
