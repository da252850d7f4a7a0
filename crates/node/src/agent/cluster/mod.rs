//! What the agent keeps of the cluster's objects.

mod faults;
mod nodes;
mod objects;
mod services;

pub use nodes::{Member, Nodes};
pub use objects::{Objects, Snapshot};
pub use services::{Balancer, BalancerId, Claim, Frontend, Listener, Target};
