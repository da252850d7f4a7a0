//! This module runs a private Open vSwitch, and makes frames to send through it. Everything here
//! serves tests, so it panics when it fails, and says why.
//!
//! Programs come from `PATH` and `/usr/sbin`. `OVS_ROOT` selects another version, unpacked in a
//! folder with its programs in `wrappers` and its schemas in `usr/share`.

mod capture;
mod control;
mod daemon;
mod datapath;
mod frame;
mod sandbox;
mod switch;

pub use control::Control;
pub use datapath::Datapath;
pub use frame::{Endpoint, Frame, IcmpError, Segment};
pub use sandbox::Sandbox;
pub use sandbox::succeed;
pub use switch::{BRIDGE, DATABASE, Switch, VSWITCHD};
