//! Typed Open vSwitch flows, with their text form and their OpenFlow 1.5 encoding.
//!
//! The crate knows no policy and does no I/O. A [`Flow`] is valid once it exists: it cannot lack a
//! prerequisite, which `ovs-ofctl` would forgive by dropping the field. A [`FlowTable`] cannot hold
//! two flows of one match and priority, of which Open vSwitch would keep the last. Everything
//! displays as `ovs-ofctl -O OpenFlow15` reads it, and [`wire`] turns it into messages.
//!
//! ```
//! use tenantflow_openflow::wire::{FlowMod, Request};
//! use tenantflow_openflow::{Action, Cidr, Flow, FlowTable, Match};
//!
//! // Build a flow.
//! let pods: Cidr = "10.244.0.0/16".parse()?;
//! let flow = Flow::new(0, 100, Match::in_port(1).and(&Match::source(pods)), [Action::Resubmit(10)])?;
//!
//! // Print it, and parse it back.
//! let text = flow.to_string();
//! assert_eq!(text, "cookie=0x0,table=0,priority=100,in_port=1,ip,nw_src=10.244.0.0/16,actions=resubmit(,10)");
//! assert_eq!(text.parse::<Flow>()?, flow);
//!
//! // Encode the message that adds it to an open bundle.
//! let mut message = Vec::new();
//! Request::Bundled(FlowMod::Add(&flow)).encode(1, &mut message)?;
//! assert_eq!(message[..2], [6, 34]); // OpenFlow 1.5, OFPT_BUNDLE_ADD_MESSAGE
//!
//! // Find what turns one table into another.
//! let mut table = FlowTable::default();
//! table.insert(flow)?;
//! assert_eq!(FlowTable::default().delta_to(&table).add.len(), 1);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod action;
mod check;
mod error;
mod field;
mod flow;
mod group;
mod learn;
mod matching;
mod table;
mod text;
pub mod wire;

pub use action::{Action, Meter, Nat, Zone};
pub use error::FlowError;
pub use field::{CtState, Field, Register, Subfield, TunnelOption};
pub use flow::Flow;
pub use group::{Bucket, Group, GroupType};
pub use learn::{Learn, LearnSource, LearnSpec};
pub use matching::{FlowKey, Match, Term};
pub use table::{Delta, FlowTable};
pub use tenantflow_net::{Cidr, Family, Mac, Protocol};
pub use text::FlowText;
