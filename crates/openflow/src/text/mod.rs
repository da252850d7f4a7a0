//! The text form.

mod parse;

pub use parse::FlowText;
