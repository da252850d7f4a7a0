//! Lowers a cluster's policy into the flows of one node. It knows no file, socket or clock.

pub mod flow;
mod layout;

pub use layout::{Conntrack, Layout, Networks, Passage, Passages};
