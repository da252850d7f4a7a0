//! The tables and registers, and the flows that do not come from rules or addresses.

pub(crate) mod control;
mod frame;
#[cfg(test)]
mod manual;
mod packets;
mod plan;
mod standalone;
mod table;

pub(crate) use frame::{Frame, HAIRPIN_PRIORITY, accept_side};
pub(crate) use packets::{
    ADVERTISEMENT, NEIGHBOR_DISCOVERY, SOLICITATION, arp, icmp, icmpv6, neighbor,
};
pub(crate) use plan::Plan;
pub(crate) use standalone::{Piece, Target};
pub(crate) use table::{Lane, Table};
