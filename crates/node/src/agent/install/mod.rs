//! Puts the plugin and its configuration on a node, and takes everything away again.

mod cluster;
mod config;
mod node;
mod plugins;

use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{Args, Subcommand};
use k8s_openapi::api::events::v1::Event;
use kube::Api;
use kube::api::PostParams;
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};

use super::probe::{self, Probe};
use super::settings::Settings;
use crate::{RETRY, api};
use config::Rival;

/// How long one request to the API server may take.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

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
        /// The DaemonSet that runs `uninstall node`, in JSON
        daemon_set: String,
    },
}

impl Install {
    /// Goes on until it is told to end, since another plugin may write its configuration at any time.
    ///
    /// With the name of an agent, it installs each time that this agent starts to serve the node. So the
    /// plugin is always that agent's, also after a rollback, and one that cannot work displaces nothing.
    pub async fn run(self, agent: Option<String>) -> Result<()> {
        let mut terminate = signal(SignalKind::terminate())?;
        let Folders { cni_bin_dir, cni_conf_dir } = &self.folders;
        let (mut installed, mut was_serving, mut reported) = (None, false, BTreeSet::new());
        loop {
            let is_serving = is_serving(agent.clone()).await;
            if is_serving && !was_serving {
                let chained = plugins::install(cni_bin_dir)?;
                config::write(cni_conf_dir, &chained)?;
                tracing::info!("the plugin is installed");
                installed = Some(chained);
            }
            was_serving = is_serving;
            if let Some(chained) = &installed {
                for rival in config::keep_first(cni_conf_dir, chained)? {
                    if reported.insert(rival.clone()) {
                        tracing::warn!("{rival}");
                        tokio::spawn(report(self.node.clone(), rival));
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
            Self::Node { folders, settings } => node::uninstall(&folders, &settings, state).await,
            Self::Cluster { namespace, daemon_set } => {
                cluster::uninstall(&namespace, &daemon_set).await
            }
        }
    }
}

/// Runs either command, with its log on standard error.
pub fn block_on(command: impl Future<Output = Result<()>>) -> Result<()> {
    tracing_subscriber::fmt().with_writer(io::stderr).log_internal_errors(false).init();
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(command)
}

/// Gives the Node an event, once the API server can be reached.
async fn report(node: String, rival: Rival) {
    let create = || async {
        // A kubelet gives its Node's name as the UID too, and `kubectl describe` looks for that.
        let event: Event = serde_json::from_value(json!({
            "metadata": {"generateName": "tenantflow-"},
            "type": "Warning",
            "action": "Install",
            "reason": "OtherNetworkPlugin",
            "note": rival.to_string(),
            "eventTime": format!("{:.6}", jiff::Timestamp::now()),
            "reportingController": "tenantflow.dev/tenantflow-agent",
            "reportingInstance": &node[..node.floor_char_boundary(128)],
            "regarding": {"apiVersion": "v1", "kind": "Node", "name": node, "uid": node},
        }))?;
        let events = Api::namespaced(api::client().await?, "default");
        let parameters = PostParams::default();
        anyhow::Ok(
            tokio::time::timeout(REQUEST_TIMEOUT, events.create(&parameters, &event)).await??,
        )
    };
    while let Err(error) = create().await {
        tracing::warn!("cannot create an event: {error:#}");
        tokio::time::sleep(10 * RETRY).await;
    }
}

/// Writes by a rename, so that the runtime never reads or runs half a file.
fn replace(file: &Path, content: &[u8], mode: u32) -> Result<()> {
    if fs::read(file).is_ok_and(|present| present == content) {
        return Ok(());
    }
    let write = || {
        let new = file.with_added_extension("new");
        file.parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::write(&new, content)?;
        fs::set_permissions(&new, Permissions::from_mode(mode))?;
        // A crash of the node must not leave an empty file under the real name.
        fs::File::open(&new)?.sync_all()?;
        fs::rename(&new, file)
    };
    write().with_context(|| format!("cannot write {}", file.display()))
}

/// Removes a file, or a folder with all in it. It is no error if that is gone already.
fn remove(path: &Path) -> Result<()> {
    let is_folder = path.symlink_metadata().is_ok_and(|metadata| metadata.is_dir());
    let removed = if is_folder { fs::remove_dir_all(path) } else { fs::remove_file(path) };
    unless_absent(removed).with_context(|| format!("cannot remove {}", path.display()))
}

/// The names in a folder, in order. One that is absent has none.
fn names(folder: &Path) -> Result<BTreeSet<String>> {
    let list = || {
        let entries = fs::read_dir(folder)?;
        entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    };
    unless_absent(list()).with_context(|| format!("cannot list {}", folder.display()))
}

fn unless_absent<T: Default>(outcome: io::Result<T>) -> io::Result<T> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(T::default()),
        outcome => outcome,
    }
}
