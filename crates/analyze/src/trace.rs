//! A trace is the interpreter's record of one packet: the flows that it hit, and where it went.
//!
//! Where a switch could treat the packet in two ways, there is an error in place of a trace.

use std::fmt;

use tenantflow_compile::flow::Flow;

use crate::Packet;

/// All that a packet caused, in order. It displays as the flows hit, one a line.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Trace<'a> {
    /// The flows that ran.
    pub hits: Vec<Hit<'a>>,
    /// The copies that left the switch.
    pub outputs: Vec<Output>,
    /// The arrivals at exit tables.
    pub exits: Vec<Exit>,
    /// The zones in which the packet was tracked.
    pub tracked: Vec<u16>,
    /// The zones in which its connection was committed.
    pub commits: Vec<u16>,
}

/// A flow that ran.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Hit<'a> {
    /// The flow.
    pub flow: &'a Flow,
    /// The flows that a switch may run in its place. They act alike, but may name another rule.
    pub ties: Vec<&'a Flow>,
}

/// A packet that leaves by a port.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Output {
    /// The port.
    pub port: u16,
    /// The packet as it leaves.
    pub packet: Packet,
}

/// A packet that reaches an exit table.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Exit {
    /// The table.
    pub table: u8,
    /// The packet as it arrives.
    pub packet: Packet,
    /// How many values are on the stack.
    pub stack: usize,
}

/// Why a switch would drop a packet whatever the flows say, or could treat it in two ways.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RunError {
    /// Flows that act differently match at one priority.
    #[error("a switch may run either of two flows that act differently: {0} or {1}")]
    Ambiguous(Box<Flow>, Box<Flow>),
    /// The packet exceeds one of Open vSwitch's limits.
    #[error("the packet exceeds the limit of {limit} {what} at table {table}")]
    Limit {
        /// What is limited.
        what: &'static str,
        /// The limit.
        limit: usize,
        /// The table that the packet was on its way to.
        table: u8,
    },
    /// A flow pops more than was pushed.
    #[error("the stack is empty at {0}")]
    StackUnderflow(Box<Flow>),
    /// A flow has an action that the interpreter does not know.
    #[error("an action cannot be interpreted in {0}")]
    Unsupported(Box<Flow>),
}

impl fmt::Display for Trace<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for hit in &self.hits {
            writeln!(f, "{}", hit.flow)?;
            hit.ties.iter().try_for_each(|tie| writeln!(f, "  or {tie}"))?;
        }
        Ok(())
    }
}
