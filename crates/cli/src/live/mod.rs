//! Everything that a command asks of a running cluster, under the caller's own rights.
//!
//! All of it goes through the user's `kubectl`, so every way of logging in that works there works here.

pub mod agents;
pub mod kubectl;
pub mod objects;
