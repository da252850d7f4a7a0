//! The API server: what the agent watches there, and what it reports.

mod faults;
mod nodes;
mod objects;
mod report;
mod resource;
mod services;
mod watch;

use std::time::Duration;

pub use nodes::Member;
pub use objects::{Objects, Snapshot};
pub use report::{Report, report};
pub use resource::Resource;
pub use services::{Balancer, Route};
pub use watch::{Event, Name, watch};

pub async fn client() -> anyhow::Result<kube::Client> {
    let mut config = kube::Config::infer().await?;
    config.connect_timeout = Some(Duration::from_secs(5));
    // The server ends each watch sooner, so this much silence is a dead connection.
    config.read_timeout = Some(Duration::from_secs(u64::from(watch::SECONDS) + 15));
    // The agent must hear of a failure, to say that it is not current.
    config.default_retry = false;
    Ok(config.try_into()?)
}
