//! The bits of the control register, as (offset, width).

use tenantflow_model::Protocol;

pub(crate) type Bits = (u8, u8);

/// The server's port.
pub(crate) const PORT: Bits = (0, 16);
/// Which comparison the compare table makes. It is done before the port is loaded.
pub(crate) const STEP: Bits = (0, 3);
/// See [`protocol`].
pub(crate) const PROTOCOL: Bits = (16, 2);
/// How many tenant comparisons have a [`same`] bit.
pub(crate) const COMPARISONS: usize = 8;
/// Which of the layout's passages the packet is in.
pub(crate) const PASSAGE: Bits = (26, 1);
/// The ingress passage is still to judge this packet, so it is not committed yet.
pub(crate) const PROVISIONAL: Bits = (27, 1);
/// The verdict. A packet that comes back from the tiers without it is denied.
pub(crate) const ACCEPTED: Bits = (31, 1);
/// Bits that are all zero while rules are matched.
pub(crate) const ZERO_IN_TIERS: Bits = (27, 5);

/// Whether both ends have the same tenant under a comparison.
pub(crate) const fn same(comparison: u8) -> Bits {
    (18 + comparison, 1)
}

/// The code of a protocol. Those without ports have 0.
pub(crate) fn protocol(protocol: Protocol) -> u128 {
    protocol as u128 + 1
}
