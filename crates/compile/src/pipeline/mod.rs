//! The tables and registers, and the flows that do not come from rules or addresses.

pub(crate) mod control;
mod frame;
mod plan;
mod standalone;
mod table;

pub(crate) use frame::Frame;
pub(crate) use plan::{AddressFields, Plan};
pub(crate) use standalone::{Piece, Target, link_local};
pub(crate) use table::{Lane, Table};
