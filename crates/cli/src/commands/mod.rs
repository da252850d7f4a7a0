//! One module for each command.

pub mod apply;
pub mod check;
pub mod compile;
pub mod explain;
pub mod log;
pub mod stats;
pub mod stream;
pub mod test;
