//! A flow, which is valid once it exists.

use std::fmt;

use crate::{Action, Match, Meter};

/// Why a flow or a part of one is not valid.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum FlowError {
    /// The match does not establish the protocol that a field or action needs.
    #[error("{what} needs a match on {needs}")]
    #[non_exhaustive]
    Prerequisite {
        /// The field or action.
        what: String,
        /// What the match must establish.
        needs: &'static str,
    },
    /// The match asks for two values of one bit, or for a value that its field cannot hold.
    #[error("the match can hold for no packet")]
    Unsatisfiable,
    /// Open vSwitch would refuse a field or action.
    #[error("{0}")]
    Invalid(String),
    /// The table has a flow with this table number, priority and match.
    #[error("there is already a flow at {0}")]
    Collision(FlowKey),
}

/// What identifies a flow in a switch. It displays as `ovs-ofctl --strict del-flows` reads it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FlowKey {
    pub(crate) table: u8,
    pub(crate) priority: u16,
    pub(crate) matches: Match,
}

impl FlowKey {
    /// A key that is not checked, for a generator whose matches are right by construction.
    #[doc(hidden)]
    pub fn trusted(table: u8, priority: u16, matches: Match) -> Self {
        Self { table, priority, matches }
    }

    /// The table number.
    pub fn table(&self) -> u8 {
        self.table
    }

    /// The priority. The highest wins.
    pub fn priority(&self) -> u16 {
        self.priority
    }

    /// The match.
    pub fn matches(&self) -> &Match {
        &self.matches
    }
}

impl fmt::Display for FlowKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "table={},priority={}", self.table, self.priority)?;
        self.matches.terms().iter().try_for_each(|term| write!(f, ",{term}"))
    }
}

/// One flow.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Flow {
    pub(crate) key: FlowKey,
    cookie: u64,
    actions: Box<[Action]>,
}

impl Flow {
    /// The highest table that takes flows.
    pub const MAX_TABLE: u8 = 253;
    /// The most actions in a flow. A few more conjunctions overflow a 64 KB OpenFlow message.
    pub const MAX_ACTIONS: usize = 4000;

    /// A flow with the cookie 0. With no actions it drops, or returns to the flow that resubmitted.
    pub fn new(
        table: u8,
        priority: u16,
        matches: Match,
        actions: impl Into<Box<[Action]>>,
    ) -> Result<Self, FlowError> {
        let flow = Self::unchecked(FlowKey { table, priority, matches }, 0, actions.into());
        flow.check().map(|()| flow)
    }

    /// For the compiler's own flows, whose shapes are fixed and checked in every debug build.
    #[doc(hidden)]
    pub fn trusted(key: FlowKey, cookie: u64, actions: impl Into<Box<[Action]>>) -> Self {
        let flow = Self::unchecked(key, cookie, actions.into());
        debug_assert_eq!(flow.check(), Ok(()), "{flow}");
        flow
    }

    fn unchecked(key: FlowKey, cookie: u64, actions: Box<[Action]>) -> Self {
        Self { key, cookie, actions }
    }

    fn check(&self) -> Result<(), FlowError> {
        let invalid = |cause: String| Err(FlowError::Invalid(cause));
        if self.key.table > Self::MAX_TABLE {
            return invalid(format!("table {} is over {}", self.key.table, Self::MAX_TABLE));
        }
        if self.actions.len() > Self::MAX_ACTIONS {
            return invalid(format!("a flow has at most {} actions", Self::MAX_ACTIONS));
        }
        let clauses = self.actions.iter().filter(|a| matches!(a, Action::Conjunction { .. }));
        if ![0, self.actions.len()].contains(&clauses.count()) {
            return invalid("no other action may accompany a conjunction".to_owned());
        }
        if self.actions.iter().skip(1).any(|action| matches!(action, Action::Meter(_))) {
            return invalid("a meter must be its flow's first action".to_owned());
        }
        self.key.matches.check()?;
        self.actions.iter().try_for_each(|action| action.check(&self.key.matches))
    }

    /// Sets the cookie.
    #[must_use]
    pub fn with_cookie(self, cookie: u64) -> Self {
        Self { cookie, ..self }
    }

    /// The table number, priority and match.
    pub fn key(&self) -> &FlowKey {
        &self.key
    }

    /// The cookie.
    pub fn cookie(&self) -> u64 {
        self.cookie
    }

    /// Whether it is a clause of conjunctions.
    pub fn is_clause(&self) -> bool {
        matches!(self.actions().first(), Some(Action::Conjunction { .. }))
    }

    /// The actions, in order.
    pub fn actions(&self) -> &[Action] {
        &self.actions
    }

    /// The meters that the bridge must have before it gets this flow.
    pub fn meters(&self) -> impl Iterator<Item = Meter> {
        self.actions.iter().filter_map(|action| match action {
            Action::Log(meter) | Action::Meter(meter) => Some(*meter),
            _ => None,
        })
    }
}

impl fmt::Display for Flow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cookie={:#x},{},actions=", self.cookie, self.key)?;
        let Some((first, rest)) = self.actions.split_first() else {
            return f.write_str("drop");
        };
        first.fmt(f)?;
        rest.iter().try_for_each(|action| write!(f, ",{action}"))
    }
}

#[cfg(test)]
mod tests {
    use tenantflow_net::{Family, Protocol};

    use crate::*;

    #[test]
    fn a_port_needs_its_protocol() {
        let port = |matches: Match| Flow::new(0, 1, matches.exact(Field::TcpDst, 80), []);
        assert_eq!(port(Match::any()).unwrap_err().to_string(), "tcp_dst needs a match on tcp");
        assert!(port(Match::protocol(Family::V4, Protocol::Udp.number())).is_err());
        assert_eq!(
            port(Match::protocol(Family::V6, Protocol::Tcp.number())).unwrap().to_string(),
            "cookie=0x0,table=0,priority=1,ipv6,nw_proto=6,tcp_dst=80,actions=drop"
        );
    }

    #[test]
    fn an_action_needs_its_protocol() {
        let copy = [Action::Move { from: Field::Ipv4Src.into(), to: Register::ALL[0].into() }];
        assert!(Flow::new(0, 1, Match::ip(Family::V6), copy).is_err());
        assert!(Flow::new(0, 1, Match::ip(Family::V4), copy).is_ok());
    }

    #[test]
    fn a_match_that_nothing_meets_is_refused() {
        for matches in [
            Match::ip(Family::V4).and(&Match::ip(Family::V6)),
            Match::any().exact(Field::InPort, 1 << 16),
        ] {
            assert_eq!(Flow::new(0, 1, matches, []), Err(FlowError::Unsatisfiable));
        }
    }

    #[test]
    fn a_table_refuses_a_second_flow_in_one_place() {
        let flow = |port| Flow::new(0, 1, Match::any(), [Action::Output(port)]).unwrap();
        let mut table = FlowTable::default();
        table.insert(flow(1)).unwrap();
        assert_eq!(table.insert(flow(2)), Err(FlowError::Collision(flow(1).key().clone())));
        assert_eq!(table.iter().collect::<Vec<_>>(), [&flow(1)]);
    }
}
