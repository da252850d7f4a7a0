//! The agent's side of network policy.
//!
//! The library's compiler makes policy's flows, so this module has none. It gives the compiler its changes,
//! offers again those that went past a limit, and works out what each object's owner must be told.

mod faults;
mod refused;

pub use faults::Faults;
pub use refused::Refused;
