//! An OpenFlow group: lists of actions, called buckets, that flows share.
//!
//! A switch runs a bucket as an action set. It drops most kinds of action from that in silence, and reorders the rest. So
//! [`Group::new`] takes only buckets that mean what they say.

use crate::check::check_group;
use crate::{Action, FlowError};

/// Which of its buckets a group runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum GroupType {
    /// Each, on a copy of the packet.
    All,
    /// One, by the datapath's hash of the packet's addresses and ports: `selection_method=dp_hash`.
    Select,
    /// The only one.
    Indirect,
}

/// The actions of one bucket: any `dec_ttl`, then `set_field` and `move`, and last one `output`, `resubmit` or `ct`.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Bucket {
    /// Its share of a select group's connections. In other groups it is 1.
    pub weight: u16,
    /// The actions.
    pub actions: Vec<Action>,
}

impl Bucket {
    /// A bucket with the weight 1.
    pub fn new(actions: impl Into<Vec<Action>>) -> Self {
        Self { weight: 1, actions: actions.into() }
    }

    /// Sets the weight.
    #[must_use]
    pub fn with_weight(self, weight: u16) -> Self {
        Self { weight, ..self }
    }
}

/// One group. It displays as `ovs-ofctl add-group` reads it, and parses from that and from `dump-groups`.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Group {
    id: u32,
    group_type: GroupType,
    buckets: Vec<Bucket>,
}

impl Group {
    /// The highest number that a group can have.
    pub const MAX_ID: u32 = 0xffff_ff00;

    /// A group. With no bucket it drops.
    pub fn new(
        id: u32,
        group_type: GroupType,
        buckets: impl Into<Vec<Bucket>>,
    ) -> Result<Self, FlowError> {
        let group = Self { id, group_type, buckets: buckets.into() };
        check_group(&group).map(|()| group)
    }

    /// Its number on the bridge.
    pub fn id(&self) -> u32 {
        self.id
    }

    /// Its type.
    pub fn group_type(&self) -> GroupType {
        self.group_type
    }

    /// Its buckets.
    pub fn buckets(&self) -> &[Bucket] {
        &self.buckets
    }
}
