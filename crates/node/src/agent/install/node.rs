//! Takes all that is ours from one node.
//!
//! It refuses to start while an agent runs there. Each step can be repeated, so a failed run can be too.

use std::fs;

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use backon::Retryable;
use serde_json::{Value, json};
use tenantflow::backend::Remote;
use tenantflow::backend::ovsdb::{self, Client, Vswitch};

use super::config::{self, NETWORK};
use super::files::{names, remove};
use super::plugins;
use crate::agent::handover::Lock;
use crate::agent::host;
use crate::agent::settings::Settings;
use crate::net::Netlink;
use crate::retry::{RETRY, every};
use crate::sandbox::{Records, Sandbox, host_local};
use crate::{process, state_dir};

/// Where runtimes keep what they asked of each ADD.
const RESULTS: &str = "/var/lib/cni/results";

/// A switch that is silent for longer counts as absent.
const SWITCH_RESTART: Duration = Duration::from_secs(20);

pub async fn uninstall(bin: &Path, conf: &Path, settings: &Settings, state: &Path) -> Result<()> {
    let mut lock = Lock::open(state).with_context(|| format!("cannot take {}", state.display()))?;
    ensure!(lock.try_take()?, "an agent is running on this node, and would put everything back");
    // First, so that the runtime starts no more pods with it.
    config::uninstall(conf)?;
    undo_chained_plugins(bin)?;
    delete_veths(&settings.bridge, state).await?;
    host::remove(settings).await?;

    plugins::uninstall(bin)?;
    remove(&host_local::folder(None, NETWORK))?;
    remove_state(state)?;
    tracing::info!("the node is clean");
    Ok(())
}

/// The switch and the records may each have lost a port.
async fn delete_veths(bridge: &str, state: &Path) -> Result<()> {
    let mut ports = Records::new(state).ports();
    let vswitch = Vswitch::new(Client::new(Remote::database()));
    let start = std::time::Instant::now();
    let may_come_back =
        |error: &_| matches!(error, ovsdb::Error::Connect(_)) && start.elapsed() < SWITCH_RESTART;
    match (|| vswitch.bridge(bridge)).retry(every(RETRY)).when(may_come_back).await {
        Ok(bridge) => {
            let pods = bridge.interfaces.into_iter().filter(|port| Sandbox::read(port).is_some());
            ports.extend(pods.map(|port| port.name));
        }
        Err(ovsdb::Error::NoSuchBridge { .. }) => {}
        Err(ovsdb::Error::Connect(error)) => {
            tracing::warn!("{error}; if this node has a switch, run `ovs-vsctl del-br {bridge}`");
        }
        Err(error) => return Err(error.into()),
    }
    let netlink = Netlink::open(None)?;
    for port in ports {
        netlink.delete_link(&port).await?;
    }
    Ok(())
}

/// The folder is the user's choice, so it may hold more than ours.
fn remove_state(state: &Path) -> Result<()> {
    for name in names(state)?.iter().filter(|name| state_dir::is_ours(name)) {
        remove(&state.join(name))?;
    }
    if let Err(error) = fs::remove_dir(state) {
        tracing::warn!(%error, "{} stays", state.display());
    }
    Ok(())
}

/// The runtime will never call DEL for the pods that still run, so their host ports and shaping
/// devices would stay for good.
fn undo_chained_plugins(folder: &Path) -> Result<()> {
    for name in names(Path::new(RESULTS))? {
        let file = Path::new(RESULTS).join(name);
        let added =
            fs::read(&file).ok().and_then(|bytes| serde_json::from_slice::<Value>(&bytes).ok());
        let Some(added) = added.filter(|added| added["networkName"] == NETWORK) else { continue };
        for (plugin, capability) in plugins::CHAINED {
            let program = folder.join(plugin);
            let is_used = !added["capabilityArgs"][capability].is_null();
            if is_used && program.symlink_metadata().is_ok() {
                delete(&program, &added)
                    .with_context(|| format!("cannot undo {}", file.display()))?;
            }
        }
        remove(&file)?;
    }
    Ok(())
}

/// Calls DEL among the host's files, where `portmap` finds the form of iptables that it used for ADD.
fn delete(program: &Path, added: &Value) -> Result<()> {
    let text = |key: &str| added[key].as_str().unwrap_or_default();
    let mut command = Command::new("nsenter");
    command.args(["--target", "1", "--mount"]).arg(program);
    command.env("CNI_COMMAND", "DEL").env("CNI_PATH", program.with_file_name(""));
    command.env("CNI_CONTAINERID", text("containerId")).env("CNI_IFNAME", text("ifName"));
    let input =
        json!({"cniVersion": "1.0.0", "name": NETWORK, "runtimeConfig": added["capabilityArgs"]});
    let output = process::feed(&mut command, &input.to_string()).context("cannot run nsenter")?;
    let complaint = String::from_utf8_lossy(&output.stdout);
    ensure!(output.status.success(), "{} failed: {}", program.display(), complaint.trim());
    Ok(())
}
