//! The API server, as the agent and the controller both use it.

pub mod crd;
mod report;
mod resource;
mod watch;
mod watched;

use std::time::Duration;

pub use report::{CONDITION, Report, placeless, report};
pub use resource::Resource;
pub use watch::{Event, Metadata, Name, watch, watch_in};
pub use watched::{Watched, key, read};

pub async fn client() -> anyhow::Result<kube::Client> {
    let mut config = kube::Config::infer().await?;
    config.connect_timeout = Some(Duration::from_secs(5));
    // The server ends each watch sooner, so this much silence is a dead connection.
    config.read_timeout = Some(Duration::from_secs(u64::from(watch::SECONDS) + 15));
    // A failure must be heard of, to say that what is known is not current.
    config.default_retry = false;
    Ok(config.try_into()?)
}

/// The addresses at which [`client`] reaches the API server.
pub async fn addresses() -> Vec<std::net::IpAddr> {
    let Ok(config) = kube::Config::infer().await else { return Vec::new() };
    let host = config.cluster_url.host().unwrap_or_default().trim_matches(['[', ']']);
    let found = tokio::net::lookup_host((host, 0)).await;
    found.into_iter().flatten().map(|address| address.ip()).collect()
}
