//! This crate answers questions about policy and flows: whether a table [is the policy](verify), what a
//! change [opens and closes](diff), [who reaches whom](graph), what [looks wrong](lint), and which
//! policies would [admit what was denied](suggest).
//!
//! It takes policy's meaning from the evaluator, and knows none of the compiler's passes.

mod classifier;
mod contents;
pub mod diff;
mod domain_names;
pub mod graph;
mod interpreter;
pub mod lint;
mod packet;
mod reach;
mod services;
pub mod suggest;
mod trace;
pub mod verify;

#[doc(hidden)]
pub use domain_names::DomainNames;
pub use interpreter::Interpreter;
pub use packet::Packet;
#[doc(hidden)]
pub use packet::Tracking;
pub use reach::End;
pub use services::Services;
pub use tenantflow_cluster::provider::scs;
#[doc(hidden)]
pub use trace::{Exit, Hit, Output, RunError, Trace};
