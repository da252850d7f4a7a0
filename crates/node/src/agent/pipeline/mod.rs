//! The agent's OpenFlow pipeline, around the library's policy and provider stages.
//!
//! ```text
//! PROVIDER ─▶ admit ─▶ undo SNAT ─▶ Service ─▶ route ─▶ POLICY ─▶ undo DNAT, or SNAT ─▶ DNS ─▶ PROVIDER ─▶ output
//! ```
//!
//! Policy is about real addresses. So whatever reveals one comes before it, and whatever hides one
//! after it, for replies as for requests. A packet that no flow of a table matches is dropped.
//!
//! Each pod has a conntrack zone for translations, and the host has one. A packet passes its
//! sender's before policy and its receiver's after it, so policy sees the same ports both ways.
//!
//! This module has what all features share: the `layout` of tables and registers, the `frame` of fixed
//! flows, and the `responder` for packets that no flow can answer. Each feature adds its own `flows`.

mod builder;
mod frame;
mod layout;
mod punt;
mod reject;
mod responder;
mod untranslated;

pub use builder::{Flows, deliver, each_family, next, translate};
pub use frame::Pipeline;
pub use layout::*;
pub use punt::Punt;
pub use reject::deliver_answer;
pub use responder::respond;
pub use untranslated::has_sound_nat;
