//! Follows some tables of a database, across lost connections.
//!
//! A [`Monitor`] yields a snapshot and then each change. After a lost connection it yields a new
//! snapshot, so a reader that applies all updates never misses a change.

use std::fmt;
use std::pin::Pin;

use serde_json::Value;
use tokio::sync::mpsc::{self, Receiver};
use tokio::time::{sleep, timeout};

use super::connection::Connection;
use super::{Client, Error};
use crate::retry::Backoff;

/// Updates held for a slow reader. Later ones wait in the server.
const QUEUE: usize = 64;

/// The contents of some tables, and then their changes. Dropping it closes its connection.
pub struct Monitor {
    client: Client,
    method: &'static str,
    params: [Value; 3],
    backoff: Backoff,
    state: State,
}

enum State {
    Following(Box<Subscription>),
    /// Kept here, so that a dropped call to `next` does not start the attempt over.
    Reconnecting(Pin<Box<dyn Future<Output = Result<Subscription, Error>> + Send>>),
}

struct Subscription {
    connection: Connection,
    snapshot: Option<Value>,
    updates: Receiver<Value>,
}

/// What a [`Monitor`] yields.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Update {
    /// Whether these are all the rows that there are. If so, forget those seen before.
    pub is_snapshot: bool,
    /// The rows, in no particular order.
    pub rows: Vec<RowChange>,
}

/// A row that is new, changed or gone.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct RowChange {
    /// Its table.
    pub table: String,
    /// Its UUID.
    pub uuid: String,
    /// The earlier values of the columns that changed, or `None` for a new row.
    pub old: Option<Value>,
    /// All its monitored columns, or `None` if it is gone.
    pub new: Option<Value>,
    /// From `monitor_cond`, in place of those two: how the columns that changed differ.
    pub(crate) difference: Option<Value>,
}

impl Monitor {
    pub(super) async fn start(
        client: Client,
        method: &'static str,
        database: &str,
        requests: Value,
    ) -> Result<Self, Error> {
        let params = [database.into(), Value::Null, requests];
        let state = State::Following(subscribe(&client, method, &params).await?.into());
        Ok(Self { client, method, params, backoff: Backoff::default(), state })
    }

    /// Waits for the next update. The first is a snapshot.
    ///
    /// No error is final. One reports each lost connection and each failure to reconnect; call
    /// again, and the monitor backs off, reconnects and yields a new snapshot.
    ///
    /// No change is lost, even if this future is dropped, but a slow reader may get several merged.
    pub async fn next(&mut self) -> Result<Update, Error> {
        let outcome = self.advance().await;
        if outcome.is_err() {
            self.reconnect_after_a_delay();
        }
        outcome
    }

    async fn advance(&mut self) -> Result<Update, Error> {
        let subscription = loop {
            match &mut self.state {
                State::Following(subscription) => break subscription,
                State::Reconnecting(attempt) => {
                    self.state = State::Following(attempt.await?.into())
                }
            }
        };
        let is_snapshot = subscription.snapshot.is_some();
        let tables = match subscription.snapshot.take() {
            Some(tables) => tables,
            None => {
                subscription.updates.recv().await.ok_or_else(|| subscription.connection.loss())?
            }
        };
        let update = self.client.update(tables, is_snapshot)?;
        self.backoff = Backoff::default();
        Ok(update)
    }

    /// All updates for what was committed before this call. After an error, start a new monitor.
    pub(crate) async fn catch_up(&mut self) -> Result<Vec<Update>, Error> {
        let (remote, limit) = (self.client.remote.clone(), self.client.timeout);
        let State::Following(subscription) = &mut self.state else {
            return Err(Error::Disconnected { remote, reason: "its monitor failed".to_owned() });
        };
        let Subscription { connection, snapshot, updates } = &mut **subscription;
        // The server sends what a monitor is owed before it reads the next request.
        let mut echo = std::pin::pin!(timeout(limit, connection.call::<Value>("echo", &[])));
        let mut all = Vec::from_iter(snapshot.take().map(|tables| (tables, true)));
        let answer = loop {
            tokio::select! {
                answer = &mut echo => break answer,
                Some(tables) = updates.recv() => all.push((tables, false)),
            }
        };
        answer.map_err(|_| Error::Timeout { remote, limit })?.map_err(|failure| failure.error)?;
        all.extend(std::iter::from_fn(|| updates.try_recv().ok()).map(|tables| (tables, false)));
        let update = |(tables, is_snapshot)| self.client.update(tables, is_snapshot);
        all.into_iter().map(update).collect()
    }

    fn reconnect_after_a_delay(&mut self) {
        let client = self.client.clone();
        let (method, params) = (self.method, self.params.clone());
        let delay = self.backoff.next();
        tracing::debug!(remote = %client.remote, ?delay, "a monitor will reconnect");
        self.state = State::Reconnecting(Box::pin(async move {
            sleep(delay).await;
            subscribe(&client, method, &params).await
        }));
    }
}

impl Client {
    fn update(&self, tables: Value, is_snapshot: bool) -> Result<Update, Error> {
        let rows = rows(tables).ok_or_else(|| Error::Protocol {
            remote: self.remote.clone(),
            reason: "an update is not made of tables and rows".to_owned(),
        })?;
        Ok(Update { is_snapshot, rows })
    }
}

impl fmt::Debug for Monitor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut monitor = f.debug_struct("Monitor");
        monitor.field("remote", &self.client.remote).field("params", &self.params);
        monitor.finish_non_exhaustive()
    }
}

/// With a connection to itself, a monitor can hold up the server's updates without holding up calls.
async fn subscribe(client: &Client, method: &str, params: &[Value]) -> Result<Subscription, Error> {
    let (remote, limit) = (&client.remote, client.timeout);
    let attempt = async {
        let (sender, updates) = mpsc::channel(QUEUE);
        let connection = Connection::open(remote, limit, Some(sender)).await?;
        let snapshot = connection.call(method, params).await.map_err(|failure| failure.error)?;
        Ok(Subscription { connection, snapshot: Some(snapshot), updates })
    };
    timeout(limit, attempt).await.map_err(|_| Error::Timeout { remote: remote.clone(), limit })?
}

/// Flattens a `<table-updates>` or `<table-updates2>` object.
fn rows(tables: Value) -> Option<Vec<RowChange>> {
    let object = |value| if let Value::Object(members) = value { Some(members) } else { None };
    let mut changes = Vec::new();
    for (table, rows) in object(tables)? {
        for (uuid, row) in object(rows)? {
            let mut row = object(row)?;
            let new = ["new", "initial", "insert"].into_iter().find_map(|key| row.remove(key));
            let [old, difference] = ["old", "modify"].map(|key| row.remove(key));
            changes.push(RowChange { table: table.clone(), uuid, old, new, difference });
        }
    }
    Some(changes)
}
