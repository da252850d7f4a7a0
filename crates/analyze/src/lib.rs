//! Reads flow tables as a switch would, knowing nothing of how they were compiled, and holds a
//! cluster against a [standard](scs).
//!
//! ```
//! use tenantflow_analyze::{Interpreter, Packet, Tracking};
//! use tenantflow_compile::flow::{Action, Field, Flow, FlowTable, Match};
//!
//! let mut flows = FlowTable::default();
//! flows.insert(Flow::new(0, 1, Match::any().exact(Field::InPort, 1), [Action::Output(2)])?)?;
//!
//! let packet = Packet::default().with(Field::InPort, 1);
//! let trace = Interpreter::new(&flows).run(0, packet, &Tracking::New)?;
//! assert_eq!(trace.outputs[0].port, 2);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod classifier;
mod interpreter;
mod packet;
pub mod scs;
mod trace;

pub use interpreter::Interpreter;
pub use packet::{Packet, Tracking};
pub use trace::{Exit, Hit, Output, RunError, Trace};
