//! The text form of flows, which is that of `ovs-ofctl`.
//!
//! This file has the names that the printer and the parser share, so that the two cannot disagree.

mod parse;
mod parse_action;
mod print;

pub use parse::FlowText;

use crate::{GroupType, Term};

const GROUP_TYPES: [(&str, GroupType); 3] =
    [("all", GroupType::All), ("select", GroupType::Select), ("indirect", GroupType::Indirect)];

/// The flags of `ct_state`, from the lowest bit up.
const CT_STATES: [&str; 8] = ["new", "est", "rel", "rpl", "inv", "trk", "snat", "dnat"];

/// The only matches on `ip_frag` that `ovs-ofctl` can name, each with its value and mask.
const FRAGMENTS: [(&str, (u128, u128)); 5] =
    [("no", (0, 3)), ("yes", (1, 1)), ("first", (1, 3)), ("later", (3, 3)), ("not_later", (0, 2))];

pub(crate) fn fragment_name(term: Term) -> Option<&'static str> {
    FRAGMENTS.iter().find(|(_, bits)| *bits == (term.value, term.mask)).map(|&(name, _)| name)
}
