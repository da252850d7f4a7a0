//! Answers questions about policy and flows: whether a table [is the policy](verify), what a change
//! [opens and closes](diff), [who reaches whom](graph), what [looks wrong](lint), and whether a cluster
//! meets a [standard](scs).

mod classifier;
pub mod diff;
pub mod graph;
mod interpreter;
pub mod lint;
mod packet;
mod reach;
mod services;
mod trace;
pub mod verify;

#[doc(hidden)]
pub use interpreter::Interpreter;
pub use packet::Packet;
#[doc(hidden)]
pub use packet::Tracking;
pub use reach::End;
pub use services::Services;
pub use tenantflow_model::provider::scs;
#[doc(hidden)]
pub use trace::{Exit, Hit, Output, RunError, Trace};
