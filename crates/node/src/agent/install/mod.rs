//! `tenantflow-agent install` and `uninstall`.
//!
//! `install` puts the plugin and its configuration on a node, and keeps that configuration the one that the
//! runtime uses. `uninstall` takes everything away again, and gives other plugins' files their names back.

mod chain;
mod cluster;
mod config;
mod files;
mod node;
mod plugins;
mod taint;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use backon::Retryable;
use clap::{Args, Subcommand};
use serde_json::json;
use tenantflow::model::{Kind, ObjectKey};
use tokio::signal::unix::{SignalKind, signal};

use super::probe::{self, Probe};
use super::settings::{NAME, Settings};
use crate::protocol::Mode;
use crate::retry::{RETRY, every};
use cluster::REQUEST_TIMEOUT;
use tenantflow::kube::{Reporter, connect};

#[derive(Args)]
pub struct Folders {
    /// Where the container runtime looks for CNI plugins
    #[arg(long, value_name = "DIR", default_value = "/opt/cni/bin")]
    cni_bin_dir: PathBuf,
    /// Where it looks for their configuration
    #[arg(long, value_name = "DIR", default_value = "/etc/cni/net.d")]
    cni_conf_dir: PathBuf,
}

#[derive(Args)]
pub struct Install {
    /// This node's name
    #[arg(long, env = "NODE_NAME", value_name = "NAME")]
    node: String,
    /// The agent's --mode
    #[arg(long, value_enum, default_value_t)]
    mode: Mode,
    /// Remove the node's taint tenantflow.dev/agent-not-ready once new pods are policed
    #[arg(long)]
    remove_taint: bool,
    #[command(flatten)]
    folders: Folders,
}

#[derive(Subcommand)]
pub enum Uninstall {
    /// Remove all that is ours from this node, whose agent has ended. It takes the flags of `run`
    Node {
        #[command(flatten)]
        folders: Folders,
        #[command(flatten)]
        settings: Box<Settings>,
    },
    /// End the agents and the controller, have every node cleaned, and delete what they created
    Cluster {
        /// The namespace that they run in
        #[arg(long, env = "POD_NAMESPACE", value_name = "NAME")]
        namespace: String,
        /// The DaemonSet that runs `uninstall node`, in JSON. Without one, no node is cleaned
        daemon_set: Option<String>,
    },
}

impl Install {
    /// Goes on until it is told to end, since another plugin may write its configuration at any time.
    ///
    /// With the name of an agent, it installs each time that this agent starts to serve the node. So the
    /// plugin is always that agent's, also after a rollback, and one that cannot work displaces nothing.
    pub async fn run(mut self, agent: Option<String>) -> Result<()> {
        let mut terminate = signal(SignalKind::terminate())?;
        let Folders { cni_bin_dir, cni_conf_dir } = &self.folders;
        let mut installed = None;
        let mut was_serving = false;
        let mut reported = BTreeSet::new();
        loop {
            let is_serving = is_serving(agent.clone()).await;
            if is_serving && !was_serving {
                plugins::install_ours(cni_bin_dir)?;
                let mut chained = Vec::new();
                if self.mode == Mode::Full {
                    chained = plugins::install_standard(cni_bin_dir)?;
                    config::write(cni_conf_dir, &chained)?;
                }
                tracing::info!("the plugin is installed");
                installed = Some(chained);
            }
            was_serving = is_serving;
            if let Some(chained) = &installed {
                let conflicts = match self.mode {
                    Mode::Full => config::keep_first(cni_conf_dir, chained)?,
                    Mode::PolicyOnly => chain::keep(cni_conf_dir)?,
                };
                if self.remove_taint
                    && conflicts.is_empty()
                    && (self.mode == Mode::Full || chain::is_kept(cni_conf_dir)?)
                {
                    self.remove_taint = false;
                    tokio::spawn(taint::remove(self.node.clone()));
                }
                for conflict in conflicts {
                    if reported.insert(conflict.clone()) {
                        tracing::warn!("{conflict}");
                        tokio::spawn(report(self.node.clone(), conflict.to_string()));
                    }
                }
            }
            if tokio::time::timeout(RETRY, terminate.recv()).await.is_ok() {
                return Ok(());
            }
        }
    }
}

async fn is_serving(agent: Option<String>) -> bool {
    let Some(agent) = agent else { return true };
    let asking = tokio::task::spawn_blocking(move || probe::ask(&agent, Probe::Serving));
    matches!(asking.await, Ok(Ok(())))
}

impl Uninstall {
    pub async fn run(self, state: &Path) -> Result<()> {
        match self {
            Self::Node { folders: Folders { cni_bin_dir, cni_conf_dir }, settings } => {
                node::uninstall(&cni_bin_dir, &cni_conf_dir, &settings, state).await
            }
            Self::Cluster { namespace, daemon_set } => {
                cluster::uninstall(&namespace, daemon_set.as_deref()).await
            }
        }
    }
}

/// Gives the Node a warning event, once the API server can be reached.
async fn report(node: String, note: String) {
    let create = || async {
        let (client, _) = connect().await?;
        let reporter = Reporter { client, manager: NAME, instance: node.clone() };
        let metadata = json!({"generateName": "tenantflow-"});
        let key = ObjectKey::new(Kind::Node, &node);
        // A kubelet gives its Node's name as the UID too, and `kubectl describe` looks for that.
        let event = reporter.warn(&metadata, &key, &node, ["Install", "OtherNetworkPlugin", &note]);
        anyhow::Ok(tokio::time::timeout(REQUEST_TIMEOUT, event).await??)
    };
    let log = |error: &anyhow::Error, _| tracing::warn!("cannot create an event: {error:#}");
    let _ = create.retry(every(10 * RETRY)).notify(log).await;
}
