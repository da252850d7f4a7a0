//! Declares the pipeline's tables, each with its purpose. The comments in a dump and the manual's
//! list of tables are both made from this, so neither can fall behind.

use std::fmt;

use tenantflow_cluster::{Side, Tier};

/// The tables of one tier of one side. The Deny tier has the top of the Namespace tier's.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Chain {
    pub side: Side,
    pub tier: Tier,
}

impl Chain {
    pub fn new(side: Side, tier: Tier) -> Self {
        let tier = match tier {
            Tier::Deny => Tier::Namespace,
            Tier::Admin | Tier::Namespace | Tier::Baseline => tier,
        };
        Self { side, tier }
    }

    /// The chains of a side, in the order of evaluation.
    pub fn of(side: Side) -> [Self; 3] {
        [Tier::Admin, Tier::Namespace, Tier::Baseline].map(|tier| Self { side, tier })
    }

    /// Its tables, in order, where an ordered tier has `length` of them.
    pub fn tables(self, length: usize) -> impl ExactSizeIterator<Item = Table> {
        (0..if self.is_ordered() { length } else { 1 }).map(move |at| Table::Rules(self, at))
    }

    /// Whether each rule has a priority of its own, and so may need more than one table.
    pub fn is_ordered(self) -> bool {
        match self.tier {
            Tier::Admin | Tier::Baseline => true,
            Tier::Deny | Tier::Namespace => false,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Table {
    PortSecurity,
    UplinkGuard,
    NeighborGuard,
    /// By direction.
    Entry(usize),
    Admit,
    Orient,
    /// Apart from `Orient`, because a megaflow that matches `ct_nw_proto` cannot be offloaded.
    Reorient,
    SourceRange,
    DestinationRange,
    Lookup,
    Compare,
    SameAddress,
    Dispatch(Side),
    /// By place in the chain, the first at 0.
    Rules(Chain, usize),
    Verdict,
    Log,
    Count,
    Deliver,
    Local,
    Provider(crate::ovs::provider::Table),
}

impl Table {
    /// The stage's tables before the first tier.
    pub const PRELUDE: [Self; 8] = [
        Self::Admit,
        Self::Orient,
        Self::Reorient,
        Self::SourceRange,
        Self::DestinationRange,
        Self::Lookup,
        Self::Compare,
        Self::SameAddress,
    ];

    pub fn purpose(self) -> &'static str {
        match self {
            Self::PortSecurity => "lets a known port send, and a pod only as itself",
            Self::UplinkGuard => "drops what comes from the uplink and claims a local address",
            Self::NeighborGuard => "lets a pod's neighbour discovery speak only for itself",
            Self::Entry(_) => "lets ARP and neighbour discovery by, and tracks IP",
            Self::Admit => "denies what conntrack cannot place, and saves borrowed registers",
            Self::Orient => "loads the client's identity, the server's identity and the protocol",
            Self::Reorient => "does the same for ICMP errors, SCTP and TCP of unknown direction",
            Self::SourceRange => "looks the source up if it is in a range of known addresses",
            Self::DestinationRange => "looks the destination up likewise",
            Self::Lookup => "sets all that policy can tell about an address",
            Self::Compare => "sets a bit if both ends have the same tenant",
            Self::SameAddress => {
                "notes a hairpin: a packet from a local pod's address to that address"
            }
            Self::Dispatch(Side::Egress) => {
                "loads the class of the server's port, and then enters the side's first tier that has rules, if its pod is local"
            }
            Self::Dispatch(Side::Ingress) => {
                "enters the side's first tier that has rules, if its pod is local"
            }
            Self::Rules(..) => "decides by the first rule that matches",
            Self::Verdict => "commits what was accepted, clears the registers and leaves the stage",
            Self::Log => {
                "goes by the local pod's address, to meter a denial's log and its answer, and to pick the pod's conntrack zone"
            }
            Self::Count => "counts the packets that each rule decides",
            Self::Deliver => "sends what is for no local address to the uplink",
            Self::Local => "sends to the pod or host port that has the address",
            Self::Provider(table) => table.purpose(),
        }
    }
}

impl fmt::Display for Table {
    #[expect(clippy::wildcard_enum_match_arm, reason = "the others go by their own names")]
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Entry(_) => f.write_str("Entry"),
            Self::Dispatch(side) => write!(f, "{side:?}"),
            Self::Rules(Chain { side, tier }, _) => write!(f, "{side:?}{tier:?}"),
            Self::Provider(table) => write!(f, "Provider{table:?}"),
            _ => write!(f, "{self:?}"),
        }
    }
}
