//! The pipeline's tables and registers, and the flows that come from no rule or address. [`Table`]
//! declares each table once, and a [`Plan`] gives it a number within the user's layout. No other
//! module picks a table or a register, so the stage touches only what the layout gives it.

pub(crate) mod control;
mod fixed;
#[cfg(test)]
mod manual;

mod plan;
mod standalone;
mod table;

pub(crate) use fixed::{FixedFlows, HAIRPIN_PRIORITY, accept_side};

pub(crate) use plan::Plan;
pub(crate) use standalone::{FlowGroup, Target};
pub(crate) use table::{Chain, Table};
