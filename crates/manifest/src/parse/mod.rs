//! These parsers turn text into trees of values. All of them feed one [`Builder`], so the same
//! manifest gives the same tree in YAML, in JSON and through serde.

mod builder;
pub mod json;
mod line_ends;
mod visitor;
pub mod yaml;

pub use builder::{Builder, ParseError, ParseResult, Sink};
pub use visitor::{deserialize, refuse_errors};
