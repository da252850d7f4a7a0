//! One module for each command.

pub mod check;
pub mod compile;
pub mod explain;
pub mod stream;
pub mod test;
