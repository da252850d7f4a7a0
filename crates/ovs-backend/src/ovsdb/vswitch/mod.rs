//! Reads and changes a switch's bridges and ports, in the `Open_vSwitch` database.
//!
//! A change returns only once ovs-vswitchd has applied it, as with `ovs-vsctl`. So a port that was
//! added has its OpenFlow number, or the error says why it has none.

mod attachments;
mod bridge;
mod port;
mod settings;
mod tables;
mod watch;

use serde_json::{Value, json};

pub use bridge::{Bridge, FailMode, Interface};
pub use port::PortSpec;
pub(crate) use settings::Settings;
pub use watch::Watch;

use super::transaction::{mutate, named, select, update};
use super::{Client, Error, datum};
use tables::Tables;

const DATABASE: &str = "Open_vSwitch";

/// A switch's configuration.
///
/// A method that changes it returns once ovs-vswitchd has applied the change, for which that has
/// the client's time limit.
#[derive(Debug, Clone)]
pub struct Vswitch {
    client: Client,
}

impl Vswitch {
    /// The switch whose database this client reaches.
    pub fn new(client: Client) -> Self {
        Self { client }
    }

    /// Reads a bridge and its interfaces.
    pub async fn bridge(&self, name: &str) -> Result<Bridge, Error> {
        self.read().await?.bridge(name)
    }

    /// The datapath that a new bridge should be on: that of the switch's other bridges, since it can
    /// list and flush the connections of one datapath only, or else the kernel's if it has that.
    ///
    /// It fails until ovs-vswitchd has said which datapaths it has, since a wrong guess would last.
    pub async fn usual_datapath(&self) -> Result<String, Error> {
        let columns = [("Bridge", "datapath_type"), (DATABASE, "datapath_types")];
        let selections = columns.map(|(table, column)| select(table, json!([]), &[column]));
        let results = Value::from(self.client.transact(DATABASE, selections).await?);
        let bridges = results[0]["rows"].as_array().map_or(&[][..], Vec::as_slice);
        let known = Vec::from_iter(datum::strings(&results[1]["rows"][0]["datapath_types"]));
        if known.is_empty() {
            return Err(Error::NotStarted);
        }
        let is_userspace = bridges.iter().any(|row| row["datapath_type"] == "netdev")
            || !known.iter().any(|kind| kind == "system");
        Ok(if is_userspace { "netdev" } else { "system" }.to_owned())
    }

    /// Follows a bridge, which need not exist yet.
    pub async fn watch(&self, bridge: &str) -> Result<Watch, Error> {
        Ok(Watch::new(self.client.monitor(DATABASE, Tables::monitor_requests()).await?, bridge))
    }

    /// Makes a bridge drop what no flow handles, even after a restart.
    ///
    /// Unless the bridge is secure already, **the switch deletes all its flows**.
    pub async fn set_fail_mode_secure(&self, bridge: &str) -> Result<(), Error> {
        let secure = update("Bridge", named(bridge), json!({"fail_mode": "secure"}));
        let (results, change) = self.change(vec![secure]).await?;
        if results.first().is_none_or(|result| result["count"] == 0) {
            return Err(self.read().await?.no_such_bridge(bridge));
        }
        self.applied(change).await
    }

    async fn read(&self) -> Result<Tables, Error> {
        Ok(Tables::from_selections(self.client.transact(DATABASE, Tables::selections()).await?))
    }

    /// Runs a transaction. Its results come with the number for [`applied`](Self::applied).
    async fn change(&self, mut operations: Vec<Value>) -> Result<(Vec<Value>, i64), Error> {
        operations.push(mutate(DATABASE, json!([]), json!([["next_cfg", "+=", 1]])));
        operations.push(select(DATABASE, json!([]), &["next_cfg"]));
        let results = self.client.transact(DATABASE, operations).await?;
        // Only a database without bridges lacks this row.
        let change = results.last().and_then(|result| result["rows"][0]["next_cfg"].as_i64());
        Ok((results, change.unwrap_or(0)))
    }

    /// Runs a transaction, and waits until ovs-vswitchd has applied it.
    async fn apply(&self, operations: Vec<Value>) -> Result<(), Error> {
        self.applied(self.change(operations).await?.1).await
    }

    /// Waits until ovs-vswitchd, which copies `next_cfg` to `cur_cfg`, has dealt with a change.
    #[tracing::instrument(name = "await_vswitchd", level = "debug", skip(self))]
    async fn applied(&self, change: i64) -> Result<(), Error> {
        let limit = self.client.timeout;
        let wait = json!({
            "op": "wait", "table": DATABASE, "where": [["cur_cfg", ">=", change]],
            "columns": ["cur_cfg"], "until": "!=", "rows": [],
            "timeout": i32::try_from(limit.as_millis()).unwrap_or(i32::MAX),
        });
        // The server gives up first, which tells a stalled switch from a stalled database.
        match self.client.transact_within(limit * 2, DATABASE, [wait]).await {
            Err(error) if is_unmet_wait(&error) => Err(Error::NotApplied { limit }),
            outcome => outcome.map(drop),
        }
    }
}

fn is_unmet_wait(error: &Error) -> bool {
    matches!(error, Error::Operation { error, .. } if error.is_unmet_wait())
}
