//! The parts that read a server's bytes, for the fuzz target.

pub use super::frame::{FrameError, Framer};
pub use super::wire::{Inbound, inbound};
