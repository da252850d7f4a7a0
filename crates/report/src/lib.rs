//! The text and JSON of verdicts, counters and denials, which the command and the agents share.
//!
//! A report therefore looks the same whether it comes from files or from a live node. [`api`] has the
//! queries by which the command asks the agents. This crate serves those programs, and is no API itself.

#![allow(missing_docs, reason = "the manual describes the reports' fields")]

pub mod api;
pub mod counters;
mod denial;
pub mod domain_names;
pub mod explain;
pub mod flags;
pub mod json;
mod readable;
mod rule;
pub mod text;
pub mod verdict;

pub use denial::Denial;
pub use readable::Readable;
pub use rule::{ObjectName, Rule};
