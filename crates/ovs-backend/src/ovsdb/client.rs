//! The OVSDB client: calls with time limits, over a connection that is opened when it is needed.
//!
//! A request is repeated only if it certainly never left, so no transaction reaches the server
//! twice.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::{Instant, timeout_at};

use super::connection::{Connection, FOREVER, Failure};
use super::{Error, Monitor, transaction};
use crate::Remote;

/// A client of one OVSDB server.
///
/// It connects on the first call, and again on the first call after a loss. Clones share the
/// connection, and their calls run side by side.
#[derive(Debug, Clone)]
pub struct Client {
    pub(super) remote: Remote,
    pub(super) timeout: Duration,
    shared: Arc<Shared>,
}

#[derive(Debug, Default)]
struct Shared {
    current: Mutex<Option<Arc<Connection>>>,
    /// Held while connecting, so that many calls at once open one connection.
    opening: tokio::sync::Mutex<()>,
}

impl Client {
    /// A client with a time limit of 30 seconds. It does not connect yet.
    pub fn new(remote: Remote) -> Self {
        Self { remote, timeout: Duration::from_secs(30), shared: Arc::default() }
    }

    /// Sets how long a call may take, connecting included, and how long a silent server has to
    /// answer a probe. The result has a connection of its own.
    #[must_use]
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { remote: self.remote, timeout: timeout.min(FOREVER / 2), shared: Arc::default() }
    }

    /// Checks that the server answers.
    pub async fn echo(&self) -> Result<(), Error> {
        let reply = self.call::<Value>("echo", &[], self.timeout).await;
        reply.map(drop).map_err(|failure| failure.error)
    }

    /// A database's `<database-schema>`.
    pub async fn get_schema(&self, database: &str) -> Result<Value, Error> {
        let reply = self.call("get_schema", &[database.into()], self.timeout).await;
        reply.map_err(|failure| failure.error)
    }

    /// Runs operations (RFC 7047, section 5.2) as one transaction, and returns a result for each.
    ///
    /// A transaction never reaches the server twice. After [`Error::OutcomeUnknown`], or if this
    /// future is dropped, it may have been committed or may yet be. After any other error, it has
    /// changed nothing.
    pub async fn transact(
        &self,
        database: &str,
        operations: impl IntoIterator<Item = Value>,
    ) -> Result<Vec<Value>, Error> {
        self.transact_within(self.timeout, database, operations).await
    }

    /// Follows some tables, over a connection of its own.
    ///
    /// `requests` is a `<monitor-requests>` object, such as `{"Port": {"columns": ["name"]}}`.
    /// This fails if the first attempt does. From then on, the monitor reconnects by itself.
    pub async fn monitor(&self, database: &str, requests: Value) -> Result<Monitor, Error> {
        Monitor::start(self.clone(), "monitor", database, requests).await
    }

    /// The same by `monitor_cond`, for which a new member of a large set costs no more than that member. A new
    /// row lacks the columns that are empty.
    pub(crate) async fn monitor_cond(
        &self,
        database: &str,
        requests: Value,
    ) -> Result<Monitor, Error> {
        Monitor::start(self.clone(), "monitor_cond", database, requests).await
    }

    #[tracing::instrument(name = "transaction", level = "debug", skip(self, limit, operations))]
    pub(super) async fn transact_within(
        &self,
        limit: Duration,
        database: &str,
        operations: impl IntoIterator<Item = Value>,
    ) -> Result<Vec<Value>, Error> {
        let params: Vec<Value> = [database.into()].into_iter().chain(operations).collect();
        let operations = &params[1..];
        let error = match self.call::<Vec<Value>>("transact", &params, limit).await {
            Ok(results) => {
                transaction::check(operations, &results)?;
                if results.len() == operations.len() {
                    return Ok(results);
                }
                let reason =
                    format!("{} results for {} operations", results.len(), operations.len());
                Error::Protocol { remote: self.remote.clone(), reason }
            }
            Err(Failure { error, sent }) if !sent || matches!(error, Error::Refused(_)) => {
                return Err(error);
            }
            Err(failure) => failure.error,
        };
        let is_in_doubt = transaction::writes(operations);
        Err(if is_in_doubt { Error::OutcomeUnknown(error.into()) } else { error })
    }

    async fn call<T: DeserializeOwned>(
        &self,
        method: &str,
        params: &[Value],
        limit: Duration,
    ) -> Result<T, Failure> {
        let deadline = Instant::now() + limit;
        let late =
            |sent| Failure { error: Error::Timeout { remote: self.remote.clone(), limit }, sent };
        let mut may_retry = true;
        loop {
            let connection =
                timeout_at(deadline, self.connection()).await.map_err(|_| late(false))?;
            let connection = connection.map_err(|error| Failure { error, sent: false })?;
            match timeout_at(deadline, connection.call(method, params)).await {
                // The connection had died unnoticed, and the request never left.
                Ok(Err(Failure { sent: false, .. })) if may_retry => may_retry = false,
                Ok(outcome) => return outcome,
                Err(_) => {
                    // It closes when its other calls end, and the server then drops what waits.
                    self.current().take_if(|current| Arc::ptr_eq(current, &connection));
                    return Err(late(true));
                }
            }
        }
    }

    async fn connection(&self) -> Result<Arc<Connection>, Error> {
        let _opening = self.shared.opening.lock().await;
        if let Some(connection) = self.current().clone().filter(|current| current.is_open()) {
            return Ok(connection);
        }
        let connection = Arc::new(Connection::open(&self.remote, self.timeout, None).await?);
        *self.current() = Some(Arc::clone(&connection));
        Ok(connection)
    }

    fn current(&self) -> MutexGuard<'_, Option<Arc<Connection>>> {
        self.shared.current.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
