//! Lowers a cluster's policy into the flows of one node. It knows no file, socket or clock.
//!
//! [`Compiler`] is the way in.

mod address;
mod compiler;
mod config;
mod count;
mod decide;
mod digest;
mod dump;
mod encode;
mod engine;
mod error;
pub mod flow;
mod layout;
mod lower;
mod pipeline;
mod provider;
mod rule;
mod select;
mod slots;
mod store;
mod symbol;
mod tenant;

pub use compiler::{Change, Compiler, Update};
pub use config::{Config, Pipeline};
pub use error::{CompileError, Limit};
pub use layout::{Conntrack, Layout, Networks, Passage, Passages, ProviderLayout};
pub use provider::Presence;
