//! This module works out what policy does with whole sets of connections, for `verify` and the reports.
//!
//! The evaluator lists each pod's rules, and says which peers and ports they match. [`Endpoints`] keeps
//! its answers as sets, and [`Decisions`] applies "the first match decides" to all members at once. No
//! peer or port gets a meaning of its own here. [`CoarseClasses`] keeps those sets small, and the
//! [`Matrix`] has the outcome for all pairs.

mod classes;
mod coarse;
mod decisions;
mod endpoints;
mod matrix;
mod referenced;
mod regions;

pub use classes::End;
pub(crate) use classes::{AddressSpace, Class, address_spaces};
pub(crate) use coarse::{CoarseClasses, Representatives};
pub(crate) use decisions::{Decisions, SideRules, Term};
pub(crate) use endpoints::Endpoints;
pub(crate) use matrix::{Matrix, Sides};
pub(crate) use referenced::Referenced;
pub(crate) use regions::Regions;
