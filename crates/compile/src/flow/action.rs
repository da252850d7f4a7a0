//! The actions of a flow, as ovs-actions(7) has them.

use std::fmt;

use super::field::Needs;
use super::{Field, Flow, FlowError, Match, Subfield, Term};

/// A conntrack zone.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Zone {
    /// This zone.
    Fixed(u16),
    /// The zone in these 16 bits.
    Field(Subfield),
}

/// An OpenFlow meter that lets so many packets a second through, in bursts of as many.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct Meter {
    /// Its number on the bridge, from 1.
    pub id: u32,
    /// Packets a second.
    pub rate: u32,
}

impl Meter {
    /// A meter.
    pub const fn new(id: u32, rate: u32) -> Self {
        Self { id, rate }
    }
}

impl Default for Meter {
    fn default() -> Self {
        Self::new(0x7400, 100)
    }
}

/// As `ovs-ofctl add-meter` reads it.
impl fmt::Display for Meter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { id, rate } = self;
        write!(f, "meter={id},pktps,burst,stats,band=type=drop,rate={rate},burst_size={rate}")
    }
}

/// One action.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Action {
    /// Sends the packet out of a port, unless it came in by that port.
    Output(u16),
    /// Runs the best flow of a table, if one matches, and then goes on.
    Resubmit(u8),
    /// Writes the term's bits.
    SetField(Term),
    /// Copies bits.
    Move {
        /// The bits to read.
        from: Subfield,
        /// As many bits to write.
        to: Subfield,
    },
    /// Saves bits on the stack.
    Push(Subfield),
    /// Writes bits from the stack.
    Pop(Subfield),
    /// Sends the packet through the connection tracker, and then afresh to a table.
    Track {
        /// The zone.
        zone: Zone,
        /// The table.
        table: u8,
    },
    /// Commits the packet's connection. The actions after it see an untracked packet.
    Commit {
        /// The zone.
        zone: Zone,
    },
    /// Makes the flow's match one alternative of one clause of a conjunctive match.
    Conjunction {
        /// The `conj_id` that a packet has when all clauses hold.
        id: u32,
        /// The clause, from 1.
        clause: u8,
        /// How many clauses there are, from 2 to 64.
        clauses: u8,
    },
    /// Sends a copy of the packet, if the meter lets it through, to the OpenFlow connections that
    /// have the controller id [`Action::LOG_CONTROLLER`].
    ///
    /// The meter must be there before the flow, or nothing limits the copies. Its rate is the
    /// action's `userdata`, so that the flows alone say which meters they need.
    Log(Meter),
}

impl Action {
    /// The controller id of [`Action::Log`], which keeps its packets from other controllers.
    pub const LOG_CONTROLLER: u16 = 0x7466;

    /// Writes `value` to `subfield`.
    pub fn set(subfield: impl Into<Subfield>, value: u128) -> Self {
        Self::SetField(Term::new(subfield, value))
    }

    pub(super) fn check(&self, matches: &Match) -> Result<(), FlowError> {
        let require = |holds: bool, cause: &str| {
            if holds { Ok(()) } else { Err(FlowError::Invalid(format!("{self}: {cause}"))) }
        };
        let write = |field: Field| {
            require(field.spec().writable, "the field is read-only")?;
            field.check(matches)
        };
        let table = |table: u8| require(table <= Flow::MAX_TABLE, "there is no such table");
        let conntrack = |zone: Zone| {
            if let Zone::Field(subfield) = zone {
                require(subfield.bits() == 16, "a zone has 16 bits")?;
                subfield.field().check(matches)?;
            }
            Needs::Ip.check(matches, "ct")
        };
        match *self {
            Self::Output(port) => require(port != 0, "there is no port 0"),
            Self::Resubmit(next) => table(next),
            Self::SetField(term) => {
                require(term.fits() && term.mask != 0, "the value does not fit")?;
                term.check_mask().and_then(|()| write(term.field))
            }
            Self::Move { from, to } => {
                require(from.bits() == to.bits(), "the widths differ")?;
                from.field().check(matches).and_then(|()| write(to.field()))
            }
            Self::Push(from) => from.field().check(matches),
            Self::Pop(to) => write(to.field()),
            Self::Track { zone, table: next } => table(next).and_then(|()| conntrack(zone)),
            Self::Commit { zone } => conntrack(zone),
            Self::Conjunction { clause, clauses, .. } => require(
                (2..=64).contains(&clauses) && (1..=clauses).contains(&clause),
                "there is no such clause",
            ),
            Self::Log(Meter { id, rate }) => {
                require((1..=0xffff_0000).contains(&id) && rate != 0, "there is no such meter")
            }
        }
    }
}

impl fmt::Display for Zone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(zone) => zone.fmt(f),
            Self::Field(subfield) => subfield.fmt(f),
        }
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Output(port) => write!(f, "output:{port}"),
            Self::Resubmit(table) => write!(f, "resubmit(,{table})"),
            Self::SetField(term) => {
                f.write_str("set_field:")?;
                term.write_value(f)?;
                f.write_str("->")?;
                term.field.fmt(f)
            }
            Self::Move { from, to } => write!(f, "move:{from}->{to}"),
            Self::Push(from) => write!(f, "push:{from}"),
            Self::Pop(to) => write!(f, "pop:{to}"),
            Self::Track { zone, table } => write!(f, "ct(table={table},zone={zone})"),
            Self::Commit { zone } => write!(f, "ct(commit,zone={zone})"),
            Self::Conjunction { id, clause, clauses } => {
                write!(f, "conjunction({id},{clause}/{clauses})")
            }
            Self::Log(Meter { id, rate }) => {
                let ([a, b, c, d], controller) = (rate.to_be_bytes(), Self::LOG_CONTROLLER);
                let rate = format_args!("{a:02x}.{b:02x}.{c:02x}.{d:02x}");
                write!(f, "controller(id={controller},userdata={rate},meter_id={id})")
            }
        }
    }
}
