//! The errors of a bridge.
//!
//! Each message says what went wrong and, where there is a cure, what to do. Some errors end the
//! connection, and the reconciler then opens a new one.

use std::sync::Arc;
use std::time::Duration;

use tenantflow_openflow::{Flow, TunnelOption};

use crate::{ConnectError, Entry, ErrorCode, Remote, ovsdb};

/// Why a call to a [`Bridge`](super::Bridge) failed. The switch never has a part of a bundle.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The bridge cannot be reached.
    #[error("{0}{advice}", advice = socket_advice(.0))]
    Connect(Arc<ConnectError>),
    /// The bridge does not allow OpenFlow 1.5.
    #[error("{0} does not allow OpenFlow 1.5; add OpenFlow15 to the bridge's protocols")]
    Version(Remote),
    /// The connection broke. A change that was under way may or may not have been made.
    #[error("lost the connection to {0}: {1}; check that ovs-vswitchd is running, and see its log")]
    Lost(Remote, String),
    /// The switch fell silent. A change that was under way may or may not have been made.
    #[error(
        "{0} has not answered for {1:.1?}; check whether ovs-vswitchd is stopped or overloaded, \
         and that ovsdb-server runs, without which it does not answer"
    )]
    Timeout(Remote, Duration),
    /// The peer sent something that is not OpenFlow.
    #[error("{0} does not speak OpenFlow: {1}; check that it is a bridge's socket")]
    Protocol(Remote, String),
    /// The switch refused a flow. [`Compiler::rule`](tenantflow_compile::Compiler::rule) tells
    /// from its cookie whose it is.
    #[error("the switch refused a flow, so none was changed: {1}; the flow is {text:.500}", text = .0.to_string())]
    Refused(Box<Flow>, ErrorCode),
    /// The switch refused something other than a flow.
    #[error("the switch refused {0}: {1}")]
    Request(&'static str, ErrorCode),
    /// A flow cannot be sent.
    #[error("a flow {1}, so it cannot be sent; the flow is {text:.500}", text = .0.to_string())]
    Unfit(Box<Flow>, &'static str),
    /// The group with this id cannot be sent.
    #[error("group {0} {1}, so it cannot be sent")]
    UnfitGroup(u32, &'static str),
    /// The bridge has another use for this field or option.
    #[error(
        "the switch refused the tunnel option {0}; see `ovs-ofctl dump-tlv-map` for one in its way"
    )]
    TunnelOption(TunnelOption),
    /// The bridge has this flow, which is no [`Flow`].
    #[error("a flow has a field or an action that cannot be followed: {0}")]
    Unreadable(String),
    /// Another owner's flows are in the way, and [`Options::take_over`](super::Options) is not set.
    #[error("{}", in_the_way(.0))]
    Foreign(Vec<Entry>),
    /// Another owner has the meter with this id.
    #[error("another owner has meter {0}; choose another in the layout's `log`")]
    ForeignMeter(u32),
    /// The new flows would deliver the packets that the old ones have yet to judge.
    #[error(
        "table {0} is where packets now return from conntrack, and the new layout delivers from \
         it, which would let some through unjudged; change to a layout without table {0} first"
    )]
    Unguarded(u8),
    /// The bridge with this name is not `fail_mode=secure`, and has flows that setting it would
    /// delete. Unlike the errors above, this and the next two do not keep the flows from the bridge.
    #[error(
        "bridge {0} is not fail_mode=secure, so it would forward everything after a restart; run \
         `ovs-vsctl set-fail-mode {0} secure`, which deletes all its flows, and install them again"
    )]
    FailOpen(String),
    /// The switch's database cannot be read or changed.
    #[error("cannot check that the bridge is fail_mode=secure, or set its prefix tries: {0}")]
    Database(Arc<ovsdb::Error>),
    /// No database is known to have the bridge at this remote.
    #[error(
        "cannot check that the bridge at {0} is fail_mode=secure; set `Options::database` to the \
         database of its switch"
    )]
    NoDatabase(Remote),
    /// There is no table yet for the delta to change.
    #[error("a delta needs a table before it; call `sync` first")]
    NoTable,
    /// The task that keeps the bridge has ended, as it does with its runtime.
    #[error("the bridge's task has ended")]
    Stopped,
}

impl From<ovsdb::Error> for Error {
    fn from(error: ovsdb::Error) -> Self {
        Self::Database(Arc::new(error))
    }
}

impl Error {
    /// The flow at fault, if one of ours is.
    pub fn flow(&self) -> Option<&Flow> {
        if let Self::Refused(flow, _) | Self::Unfit(flow, _) = self { Some(flow) } else { None }
    }

    /// Whether the connection is of no more use.
    pub(super) fn is_fatal(&self) -> bool {
        use Error::{Connect, Lost, Protocol, Timeout, Version};
        matches!(self, Connect(_) | Version(_) | Lost(..) | Timeout(..) | Protocol(..))
    }
}

fn socket_advice(error: &ConnectError) -> &'static str {
    let is_missing = matches!(error, ConnectError::NoSocket(_));
    if is_missing { "; ovs-vswitchd makes a socket for each bridge that exists" } else { "" }
}

fn in_the_way(flows: &[Entry]) -> String {
    match flows {
        [only] => format!("a flow of another owner is in the way: {only}"),
        [first, ..] => {
            format!("{} flows of other owners are in the way, such as {first}", flows.len())
        }
        [] => "flows of other owners are in the way".to_owned(),
    }
}
