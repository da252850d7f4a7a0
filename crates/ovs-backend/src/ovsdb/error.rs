//! The errors of the OVSDB client.
//!
//! Each message says what went wrong and, where there is a cure, what to do. A transaction that may
//! have been committed is always [`Error::OutcomeUnknown`].

use std::fmt;
use std::time::Duration;

use serde_json::Value;

use crate::{ConnectError, Remote};

/// Why a call to a database failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The server could not be reached.
    #[error(transparent)]
    Connect(#[from] ConnectError),
    /// The server did not answer in time.
    #[error(
        "{remote} did not answer within {limit:?}; check for a stalled or overloaded ovsdb-server"
    )]
    #[non_exhaustive]
    Timeout {
        /// The server.
        remote: Remote,
        /// How long it had.
        limit: Duration,
    },
    /// The connection ended.
    #[error("lost the connection to {remote}: {reason}; see ovsdb-server's log")]
    #[non_exhaustive]
    Disconnected {
        /// The server.
        remote: Remote,
        /// How it ended.
        reason: String,
    },
    /// The peer sent something that is not OVSDB.
    #[error("cannot understand {remote}: {reason}; check that this is a database's address")]
    #[non_exhaustive]
    Protocol {
        /// The peer.
        remote: Remote,
        /// What it sent.
        reason: String,
    },
    /// The switch's database runs, and ovs-vswitchd has not written to it yet.
    #[error("ovs-vswitchd has not started yet; if this lasts, see its log")]
    NotStarted,
    /// A change was sent, and for the enclosed reason it may or may not be in the database.
    #[error(
        "the outcome of a transaction is unknown, so read the database before repeating it: {0}"
    )]
    OutcomeUnknown(Box<Error>),
    /// The server refused a whole request, such as one for a database that it lacks.
    #[error("the database server refused the request: {0}")]
    Refused(ServerError),
    /// One operation failed, so its transaction changed nothing.
    #[error("operation {index} ({operation}) failed: {error}")]
    #[non_exhaustive]
    Operation {
        /// Its place in the transaction, from 0.
        index: usize,
        /// Its kind and table, such as `insert on Port`.
        operation: String,
        /// What the server said.
        error: ServerError,
    },
    /// The operations succeeded but could not be committed, so they changed nothing.
    #[error("the transaction could not be committed: {0}")]
    Commit(ServerError),
    /// The switch has no bridge of this name.
    #[error(
        "there is no bridge {name} ({}); create it with \
         `ovs-vsctl add-br {name} -- set Bridge {name} fail_mode=secure`",
        listing(existing)
    )]
    #[non_exhaustive]
    NoSuchBridge {
        /// The name asked for.
        name: String,
        /// The bridges that do exist, in order.
        existing: Vec<String>,
    },
    /// The name belongs to something other than the port that was meant, which stays as it is.
    #[error("{name} is {actual}; check the name against `ovs-vsctl show`")]
    #[non_exhaustive]
    PortConflict {
        /// The name asked for.
        name: String,
        /// What has that name.
        actual: String,
    },
    /// ovs-vswitchd could not bring a port into service.
    #[error("ovs-vswitchd cannot use port {name}: {reason}")]
    #[non_exhaustive]
    PortFailed {
        /// The port.
        name: String,
        /// What ovs-vswitchd said.
        reason: String,
    },
    /// The database took a change, but ovs-vswitchd did not act on it in time.
    #[error("ovs-vswitchd did not apply the change within {limit:?}; check that it is running")]
    #[non_exhaustive]
    NotApplied {
        /// How long it had.
        limit: Duration,
    },
}

fn listing(bridges: &[String]) -> String {
    match bridges {
        [] => "the switch has none".to_owned(),
        _ => format!("the switch has {}", bridges.join(", ")),
    }
}

/// An error in the server's own words.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ServerError {
    /// A fixed phrase for programs, such as `constraint violation` or `timed out`.
    pub kind: String,
    /// An explanation for people.
    pub details: Option<String>,
}

impl ServerError {
    /// Whether the condition of a `wait` operation did not hold in time.
    pub(crate) fn is_unmet_wait(&self) -> bool {
        self.kind == "timed out"
    }

    /// Reads an `<error>` object, or the bare string that some requests get.
    pub(super) fn read(error: &Value) -> Self {
        let kind = error.as_str().or(error["error"].as_str());
        Self {
            kind: kind.map_or_else(|| error.to_string(), str::to_owned),
            details: error["details"].as_str().map(str::to_owned),
        }
    }
}

impl fmt::Display for ServerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.details {
            Some(details) => write!(f, "{}: {details}", self.kind),
            None => f.write_str(&self.kind),
        }
    }
}
