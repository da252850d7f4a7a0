//! Names the bits of the control register, as (offset, width). The register holds what the stage
//! knows about the connection as a whole: its server port, whether its ends share a tenant, and the
//! verdict. Some bits have several uses, which never overlap in time.

use tenantflow_cluster::{Protocol, Side};

pub(crate) type Bits = (u8, u8);

/// The server's port, or one that no rule can tell from it.
pub(crate) const PORT: Bits = (0, 16);
/// With no [`PROTOCOL`]: the connection is ICMP, and the next two have the message that opened it.
pub(crate) const IS_ICMP: Bits = (15, 1);
/// See [`icmp_type`].
pub(crate) const ICMP_TYPE: Bits = (8, 7);
pub(crate) const ICMP_CODE: Bits = (0, 8);
/// Which comparison the compare table makes. It is done before the port is loaded.
pub(crate) const STEP: Bits = (0, 3);
/// See [`protocol`].
pub(crate) const PROTOCOL: Bits = (16, 2);
/// How many tenant comparisons have a [`same`] bit.
pub(crate) const COMPARISONS: usize = 8;
/// The entry point that the packet came by: 0 for egress and 1 for ingress, or 0 if there is one.
pub(crate) const DIRECTION: Bits = (26, 1);
/// An audit rule would have decided this side, so no other counts.
pub(crate) const AUDITED: Bits = (27, 1);
/// An audit rule would have passed out of the Admin tier, so no other there counts.
pub(crate) const AUDIT_PASSED: Bits = (28, 1);
/// Both of these.
pub(crate) const AUDIT: Bits = (27, 2);
/// The ingress direction is still to judge this packet, so it is not committed yet.
pub(crate) const PROVISIONAL: Bits = (29, 1);
/// The rule that has the packet logged only audits.
pub(crate) const DRY_RUN: Bits = (30, 1);
/// The verdict. A packet that comes back from the tiers without it is denied.
pub(crate) const ACCEPTED: Bits = (31, 1);
/// Bits that are all zero while rules are matched.
pub(crate) const ZERO_IN_TIERS: Bits = (29, 3);

// These borrow bits that are not in use at the time.

/// While an isolation's flow calls the verdict table: see [`isolated`].
pub(crate) const ISOLATED: Bits = (29, 3);
/// While a counter calls the log table: the packet is to be answered, and not logged.
pub(crate) const REJECTS: Bits = (29, 1);
/// Before the tiers: the egress side's first table is called only to load [`PORT`].
pub(crate) const LOADS_PORT: Bits = (29, 1);
/// Before the tiers: the packet comes from its second lookup in conntrack.
pub(crate) const RETRACKED: Bits = (30, 1);
/// After the tiers: the packet is accepted, and is SCTP that conntrack knows without its ports.
pub(crate) const PORTLESS: Bits = (30, 1);
/// With [`PORTLESS`]: the entry without ports has the layout's answer mark.
pub(crate) const ANSWERED: Bits = (16, 1);
/// While UDP is committed: goes into `ct_label` with the port, to say that that is there.
pub(crate) const LABELLED: Bits = (16, 1);
/// After the tiers: the client has one of the node's addresses.
pub(crate) const FROM_NODE: Bits = (17, 1);
/// Outside the tiers: the conntrack zone, since a commit clears `ct_zone`.
pub(crate) const ZONE: Bits = (0, 16);

/// The value of [`ISOLATED`] on a side. No packet leaves the tiers with either.
pub(crate) fn isolated(side: Side) -> u128 {
    0b010 | side as u128
}

/// Whether both ends have the same tenant under a comparison.
pub(crate) const fn same(comparison: u8) -> Bits {
    (18 + comparison, 1)
}

/// The value of [`ICMP_TYPE`]. All of a family's requests have the same top bit, so that is left out.
pub(crate) fn icmp_type(r#type: u8) -> u128 {
    (r#type & 0x7f).into()
}

/// The code of a protocol. Those without ports have 0.
pub(crate) fn protocol(protocol: Protocol) -> u128 {
    protocol as u128 + 1
}
