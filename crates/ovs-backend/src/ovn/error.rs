//! The errors of the backend for OVN.
//!
//! Some of them mean only that a server was lost. The reconciler then tries again, with another
//! member of the cluster if there is one, before it reports the error.

use tenantflow_compile::ovn::Key;

use crate::ovsdb;

/// The errors by which a server says that it cannot speak for its cluster. OVSDB has no codes, only
/// these fixed phrases.
const LOST_CLUSTER: [&str; 4] =
    ["cluster error", "not leader", "canceled", "database not available"];

/// Why a plan is not in force. The database has all of a change, or none of it.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The database failed, or refused.
    #[error(transparent)]
    Database(Box<ovsdb::Error>),
    /// None of the remotes can serve, each for its own reason.
    #[error("found no leader of the OVN database: {}", .0.join("; "))]
    NoLeader(Vec<String>),
    /// Another writer with our owner keeps changing the rows.
    #[error("another writer keeps changing the rows of this owner; run one for each owner")]
    Contended,
    /// The plan needs a column that the schema lacks.
    #[error(
        "{0} needs the column `{1}`, which this version of OVN lacks; \
         fit the settings to the database's description"
    )]
    NoSuchColumn(Key, &'static str),
    /// A row that is not ours has a name that the plan needs.
    #[error("{0} is there already and is not ours, so it stays as it is; rename or delete it")]
    Taken(Key),
    /// The plan names a row of the integrator's that is missing, or is not the only one.
    #[error("{0} must name one row of the database, and it names {1}")]
    NoSuchRow(Key, usize),
    /// A later release wrote our rows.
    #[error("the rows of this owner have the format {0:?}, which a later tenantflow wrote")]
    Format(String),
    /// The database has the plan, and also something of the integrator's that defeats it.
    #[error("the database has the change, but denied traffic can pass: {}", .0.join("; "))]
    Bypassed(Vec<String>),
    /// Nothing would pass a change on to the chassis.
    #[error("the table NB_Global is empty, so ovn-northd has not run yet")]
    NoNorthd,
    /// There was a delta before any plan.
    #[error("`update` needs a `sync` before it")]
    NotSynced,
    /// The runtime is shutting down.
    #[error("the backend's task has stopped")]
    Stopped,
}

impl From<ovsdb::Error> for Error {
    fn from(error: ovsdb::Error) -> Self {
        Self::Database(error.into())
    }
}

impl Error {
    /// Whether a new connection, to the same server or another, may do better.
    pub(super) fn is_lost_server(&self) -> bool {
        use ovsdb::Error::{Commit, Connect, Disconnected, OutcomeUnknown, Refused, Timeout};
        let Self::Database(error) = self else { return matches!(self, Self::NoLeader(_)) };
        #[expect(
            clippy::wildcard_enum_match_arm,
            reason = "the other errors are about the request"
        )]
        match &**error {
            Connect(_) | Timeout { .. } | Disconnected { .. } | OutcomeUnknown(_) => true,
            Commit(error) | Refused(error) => LOST_CLUSTER.contains(&error.kind.as_str()),
            // The server has become a backup.
            ovsdb::Error::Operation { error, .. } => error.kind == "not allowed",
            _ => false,
        }
    }

    /// Whether no server answered at all.
    pub(super) fn is_unreachable(&self) -> bool {
        use ovsdb::Error::{Connect, Timeout};
        matches!(self, Self::Database(error) if matches!(**error, Connect(_) | Timeout { .. }))
    }
}
