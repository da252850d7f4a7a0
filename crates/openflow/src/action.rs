//! The actions of a flow, as ovs-actions(7) has them.

use std::fmt;
use std::net::{IpAddr, SocketAddr};

use tenantflow_net::Family;

use super::field::Needs;
use super::{Field, Flow, FlowError, Match, Register, Subfield, Term};

/// A conntrack zone.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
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
    /// The highest number that a meter can have.
    pub const MAX_ID: u32 = 0xffff_0000;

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

/// What [`Action::Translate`] does with a connection that conntrack does not know yet.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Nat {
    /// Nothing.
    Known,
    /// Commits it as it is, but for a source port that a translated connection has taken.
    ///
    /// This is `nat(src)`. With a bare `nat`, OVS 3.5's userspace tracker keeps a pointer to the
    /// entry after freeing it, and crashes.
    Commit,
    /// Commits it with this source address.
    Source(IpAddr),
    /// Commits it with this destination address and port.
    Destination(IpAddr, u16),
    /// Commits it with this destination address, and the port that it has.
    DestinationAddress(IpAddr),
}

/// What [`Action::Learn`] adds: a flow that matches some of the packet's fields, and loads another
/// with the value that it has now.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Learn {
    /// The flow's table. No [`FlowTable`](super::FlowTable) has such flows, so tell the backend that it is
    /// one of its `learned_tables`.
    pub table: u8,
    /// Its cookie.
    pub cookie: u64,
    /// No flow is added while the table has so many with that cookie. It is at least 1.
    pub limit: u32,
    /// How many seconds the flow stays after it was last learnt. It is at least 1.
    pub hard_timeout: u16,
    /// The IP version that it matches.
    pub family: Family,
    /// The other fields that it matches, first in the array.
    pub matches: [Option<Field>; 7],
    /// The register that it loads.
    pub load: Register,
}

impl Learn {
    /// The `eth_type` that the flow matches.
    pub fn eth_type(&self) -> u128 {
        if self.family == Family::V4 { Field::IPV4 } else { Field::IPV6 }
    }
}

/// One action.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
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
    /// Is [`Action::Track`] with address translation. Packets of a known connection are translated
    /// as its first one was, and replies back.
    Translate {
        /// The zone.
        zone: Zone,
        /// The table.
        table: u8,
        /// What becomes of a new connection.
        nat: Nat,
    },
    /// Is [`Action::Commit`], and sets a bit of the connection's `ct_mark`.
    Mark {
        /// The zone.
        zone: Zone,
        /// The bit, from 0 to 31.
        bit: u8,
    },
    /// Is [`Action::Commit`], and copies bits into the connection's `ct_label`.
    Label {
        /// The zone.
        zone: Zone,
        /// The bits to read.
        from: Subfield,
        /// As many bits of [`Field::CtLabel`].
        to: Subfield,
    },
    /// Forgets what the connection tracker said, so that it looks the packet up afresh.
    Untrack,
    /// Picks one of some choices by a hash of both addresses and both ports. Few packets get
    /// another when a last choice is added.
    Multipath {
        /// How many there are, from 1.
        choices: u16,
        /// Where the choice goes, numbered from 0.
        to: Subfield,
    },
    /// Adds a flow, or renews it.
    Learn(Learn),
    /// Sends a copy of the packet to the OpenFlow connections that have this controller id.
    Controller(u16),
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
    /// Drops the packet if it is over the meter's rate. It must be its flow's first action.
    ///
    /// The switch refuses the flow unless it has the meter. A `note` after the `meter` holds the
    /// rate, so that the flows alone say which meters they need.
    Meter(Meter),
}

impl Action {
    /// The controller id of [`Action::Log`], which keeps its packets from other controllers.
    pub const LOG_CONTROLLER: u16 = 0x7466;

    /// The port for [`Action::Output`] that is the one by which the packet came in.
    pub const IN_PORT: u16 = 0xfff8;

    /// Writes `value` to `subfield`.
    pub fn set(subfield: impl Into<Subfield>, value: u128) -> Self {
        Self::SetField(Term::new(subfield, value))
    }

    /// The action that is `ct(commit,zone=ZONE,exec(NESTED))`, if there is one. `nested` must set
    /// one bit of `ct_mark`, or copy into `ct_label`.
    pub(crate) fn commit_with(zone: Zone, nested: Self) -> Option<Self> {
        if let Self::SetField(Term { field: Field::CtMark, value, mask }) = nested {
            let is_one_bit = value == mask && mask.is_power_of_two();
            return is_one_bit.then_some(Self::Mark { zone, bit: mask.trailing_zeros() as u8 });
        }
        let Self::Move { from, to } = nested else { return None };
        (to.field() == Field::CtLabel).then_some(Self::Label { zone, from, to })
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
            Self::Translate { zone, table: next, nat } => {
                if let Nat::Source(address)
                | Nat::Destination(address, _)
                | Nat::DestinationAddress(address) = nat
                {
                    let is_whole = !address.is_unspecified() && nat != Nat::Destination(address, 0);
                    require(is_whole, "the address or port is zero")?;
                    Field::source(Family::of(address)).check(matches)?;
                }
                table(next).and_then(|()| conntrack(zone))
            }
            Self::Mark { zone, bit } => {
                require(bit < 32, "there is no such bit").and(conntrack(zone))
            }
            Self::Label { zone, from, to } => {
                let fits = from.bits() == to.bits() && to.field() == Field::CtLabel;
                require(fits, "those are not as many bits of ct_label")?;
                from.field().check(matches).and(conntrack(zone))
            }
            Self::Multipath { choices, to, .. } => {
                let bits = to.bits().min(16);
                let fits = choices != 0 && u32::from(choices) <= 1 << bits && to.bits() <= 64;
                require(fits && to.offset() < 64, "the choices do not fit").and(write(to.field()))
            }
            Self::Learn(learn) => {
                require(learn.limit != 0 && learn.hard_timeout != 0, "its flows have no bound")?;
                require(learn.matches.is_sorted_by_key(Option::is_none), "its fields have a gap")?;
                for field in learn.matches.into_iter().flatten() {
                    field.check(matches).and(field.check(&Match::ip(learn.family)))?;
                }
                table(learn.table)
            }
            Self::Controller(_) | Self::Untrack => Ok(()),
            Self::Conjunction { clause, clauses, .. } => require(
                (2..=64).contains(&clauses) && (1..=clauses).contains(&clause),
                "there is no such clause",
            ),
            Self::Log(Meter { id, rate }) | Self::Meter(Meter { id, rate }) => {
                require((1..=Meter::MAX_ID).contains(&id) && rate != 0, "there is no such meter")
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
            Self::Translate { zone, table, nat } => {
                let commit = if nat == Nat::Known { "" } else { "commit," };
                write!(f, "ct({commit}table={table},zone={zone},nat")?;
                match nat {
                    Nat::Known => f.write_str(")"),
                    Nat::Commit => f.write_str("(src))"),
                    Nat::Source(address) => write!(f, "(src={address}))"),
                    Nat::DestinationAddress(address) => write!(f, "(dst={address}))"),
                    Nat::Destination(ip, port) => write!(f, "(dst={}))", SocketAddr::new(ip, port)),
                }
            }
            Self::Mark { zone, bit } => {
                let mark = 1_u32 << (bit % 32);
                write!(f, "ct(commit,zone={zone},exec(set_field:{mark:#x}/{mark:#x}->ct_mark))")
            }
            Self::Label { zone, from, to } => {
                write!(f, "ct(commit,zone={zone},exec({}))", Self::Move { from, to })
            }
            Self::Multipath { choices, to } => {
                write!(f, "multipath(symmetric_l3l4+udp,0,hrw,{choices},0,{to})")
            }
            Self::Learn(learn @ Learn { table, cookie, limit, hard_timeout, load, .. }) => {
                write!(f, "learn(table={table},hard_timeout={hard_timeout},cookie={cookie:#x},")?;
                write!(f, "limit={limit},eth_type={:#x},", learn.eth_type())?;
                learn.matches.iter().flatten().try_for_each(|field| write!(f, "{field}[],"))?;
                write!(f, "load:{load}[]->{load}[])")
            }
            Self::Untrack => f.write_str("ct_clear"),
            Self::Controller(id) => write!(f, "controller(id={id})"),
            Self::Conjunction { id, clause, clauses } => {
                write!(f, "conjunction({id},{clause}/{clauses})")
            }
            Self::Log(Meter { id, rate }) => {
                let ([a, b, c, d], controller) = (rate.to_be_bytes(), Self::LOG_CONTROLLER);
                let rate = format_args!("{a:02x}.{b:02x}.{c:02x}.{d:02x}");
                write!(f, "controller(id={controller},userdata={rate},meter_id={id})")
            }
            Self::Meter(Meter { id, rate }) => {
                // The switch pads a note to six bytes.
                let [a, b, c, d] = rate.to_be_bytes();
                write!(f, "meter:{id},note:{a:02x}.{b:02x}.{c:02x}.{d:02x}.00.00")
            }
        }
    }
}
