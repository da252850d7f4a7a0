//! Opens the parts that read a server's bytes to the fuzz target. They are no part of the API.

pub use super::frame::{FrameError, Framer};
pub use super::wire::{Inbound, inbound};
