//! Finds the server of an OVN database that may speak for it: a cluster's leader, or the active one of a pair.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::task::JoinSet;

use super::Error;
use super::replica::GLOBAL;
use crate::Remote;
use crate::ovsdb::transaction::mutate;
use crate::ovsdb::{Client, Monitor, Update};

pub(super) const NORTHBOUND: &str = "OVN_Northbound";
pub(super) const SOUTHBOUND: &str = "OVN_Southbound";

/// A server that was fit to serve when last heard of.
pub(super) struct Server {
    database: &'static str,
    pub remote: Remote,
    pub client: Client,
    /// Follows whether it is connected to its cluster, and leads it.
    pub status: Monitor,
    /// A lone remote may be a load balancer, and a follower hands transactions on.
    must_lead: bool,
    pub timeout: Duration,
    /// Whether it is a cluster's member or a relay, and so may not know the last transactions.
    pub may_lag: bool,
    pub leads: bool,
}

impl Server {
    async fn open(
        database: &'static str,
        remote: Remote,
        timeout: Duration,
        must_lead: bool,
    ) -> Result<Self, Error> {
        let client = Client::new(remote.clone()).with_timeout(timeout);
        let requests = json!({"Database": {"columns": ["name", "connected", "leader", "model"]}});
        let status = client.monitor("_Server", requests).await?;
        let mut server = Self {
            database,
            remote,
            client,
            status,
            must_lead,
            timeout,
            may_lag: false,
            leads: true,
        };
        let snapshot = server.status.next().await?;
        server.check(&snapshot)?;
        if must_lead && !server.may_lag {
            server.check_active().await?;
        }
        Ok(server)
    }

    /// Both of an active and a backup server say that they lead. Only the first takes a write.
    pub async fn check_active(&mut self) -> Result<(), Error> {
        let table = if self.database == NORTHBOUND { GLOBAL } else { "SB_Global" };
        let nothing = json!({"op": "delete", "table": table, "where": [false]});
        self.client.transact(self.database, [nothing]).await?;
        Ok(())
    }

    pub fn check(&mut self, update: &Update) -> Result<(), Error> {
        let row = update
            .rows
            .iter()
            .flat_map(|change| &change.new)
            .find(|row| row["name"] == self.database);
        if let Some(row) = row {
            (self.may_lag, self.leads) = (row["model"] != "standalone", row["leader"] == true);
        }
        let fault = match row {
            Some(row) if row["connected"] != true => "is cut off from its cluster",
            Some(row) if row["leader"] != true && self.must_lead => "is a follower",
            _ => return Ok(()),
        };
        Err(Error::NoLeader(vec![format!("{} {fault}", self.remote)]))
    }

    /// Asks all at once, so that one that has stalled delays nothing.
    pub async fn find(
        database: &'static str,
        remotes: &[Remote],
        timeout: Duration,
    ) -> Result<Self, Error> {
        if let [only] = remotes {
            return Self::open(database, only.clone(), timeout, false).await;
        }
        let attempts =
            remotes.iter().map(|remote| Self::open(database, remote.clone(), timeout, true));
        let mut attempts = JoinSet::from_iter(attempts);
        let mut reasons = Vec::new();
        while let Some(attempt) = attempts.join_next().await {
            match attempt.unwrap_or(Err(Error::Stopped)) {
                Ok(server) => return Ok(server),
                Err(Error::NoLeader(reason)) => reasons.extend(reason),
                Err(error) => reasons.push(error.to_string()),
            }
        }
        reasons.sort();
        Err(Error::NoLeader(reasons))
    }
}

pub(super) fn raise_nb_cfg() -> Value {
    mutate(GLOBAL, json!([]), json!([["nb_cfg", "+=", 1]]))
}
