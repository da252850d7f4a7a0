//! The `learn` action, by which a flow adds another.

use crate::Subfield;

/// What [`Action::Learn`](crate::Action::Learn) adds.
///
/// ```
/// use tenantflow_openflow::{Action, Field, Learn, LearnSource, LearnSpec};
///
/// // A learning switch: later frames for this sender leave by the port that this one came in by.
/// let to_sender = LearnSpec::Match(Field::EthDst.into(), LearnSource::Field(Field::EthSrc.into()));
/// let mut learn = Learn::new(5, [to_sender, LearnSpec::Output(Field::InPort.into())]);
/// learn.idle_timeout = 60;
/// let text = "learn(table=5,idle_timeout=60,eth_dst[]=eth_src[],output:in_port[])";
/// assert_eq!(Action::from(learn).to_string(), text);
/// ```
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Learn {
    /// The flow's table. No [`FlowTable`](crate::FlowTable) has such flows, so tell the backend that it is one of its
    /// `learned_tables`.
    pub table: u8,
    /// Its priority.
    pub priority: u16,
    /// Its cookie, which must not be one of the backend's.
    pub cookie: u64,
    /// How many seconds it stays without a packet, or 0 for no limit.
    pub idle_timeout: u16,
    /// How many seconds it stays after it was last learnt, or 0 for no limit.
    pub hard_timeout: u16,
    /// No flow is added while the table has so many with that cookie. With 0 there is no limit.
    pub limit: u32,
    /// Whether the learnt flows go with the last flow that learns into this table with this cookie.
    pub delete_learned: bool,
    /// Its match and its actions. A field's prerequisites must come before it.
    pub specs: Vec<LearnSpec>,
}

impl Learn {
    /// The priority of a flow for which `ovs-ofctl` is given none.
    pub(crate) const PRIORITY: u16 = 0x8000;

    /// Learns flows with the usual priority and the cookie 0, with no limit and no timeout.
    pub fn new(table: u8, specs: impl Into<Vec<LearnSpec>>) -> Self {
        let (cookie, idle_timeout, hard_timeout, limit, delete_learned) = Default::default();
        Self {
            table,
            priority: Self::PRIORITY,
            cookie,
            idle_timeout,
            hard_timeout,
            limit,
            delete_learned,
            specs: specs.into(),
        }
    }
}

/// One part of a learnt flow.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum LearnSpec {
    /// It matches these bits.
    Match(Subfield, LearnSource),
    /// It writes these bits.
    Load(Subfield, LearnSource),
    /// It sends packets out of the port that these bits have now.
    Output(Subfield),
}

/// Where a learnt flow gets a value from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum LearnSource {
    /// From as many bits of the packet that it is learnt from.
    Field(Subfield),
    /// It is this one.
    Value(u128),
}
