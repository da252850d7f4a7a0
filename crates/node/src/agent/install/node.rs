//! Takes all that is ours from a node. Each step can be repeated, so a failed run can be too.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tenantflow::backend::Remote;
use tenantflow::backend::ovsdb::{self, Client, Vswitch};

use super::config::{self, NETWORK};
use super::{Folders, names, plugins, remove};
use crate::RETRY;
use crate::agent::handover::Lock;
use crate::agent::host;
use crate::agent::settings::Settings;
use crate::net::Netlink;
use crate::sandbox::{Records, Sandbox};

/// Where runtimes keep what they asked of each ADD, and `host-local` its addresses.
const RESULTS: &str = "/var/lib/cni/results";
const ADDRESSES: &str = "/var/lib/cni/networks";

/// What the agent, the plugin and the chart's switch keep in the state folder, without endings.
const STATE_FILES: [&str; 10] = [
    "agent",
    "dns",
    "dns-recent",
    "dns-streams",
    "gateways",
    "handover",
    "lock",
    "openvswitch",
    "sandboxes",
    "shaping",
];

/// A switch that is silent for longer counts as absent.
const SWITCH_RESTART: Duration = Duration::from_secs(20);

pub async fn uninstall(folders: &Folders, settings: &Settings, state: &Path) -> Result<()> {
    let mut lock = Lock::open(state).with_context(|| format!("cannot take {}", state.display()))?;
    ensure!(lock.try_take()?, "an agent is running on this node, and would put everything back");
    // First, so that the runtime starts no more pods with it.
    config::uninstall(&folders.cni_conf_dir)?;
    undo_chained_plugins(&folders.cni_bin_dir)?;
    delete_veths(&settings.bridge, state).await?;
    host::remove(settings).await?;
    delete_masquerading()?;
    plugins::uninstall(&folders.cni_bin_dir)?;
    remove(&Path::new(ADDRESSES).join(NETWORK))?;
    remove_state(state)?;
    tracing::info!("the node is clean");
    Ok(())
}

/// Version 0.1.0's manifests made this table. It is added first, so that its absence is no error.
fn delete_masquerading() -> Result<()> {
    let commands = "add table inet tenantflow; delete table inet tenantflow";
    let status = Command::new("nft").arg(commands).status().context("cannot run nft")?;
    ensure!(status.success(), "`nft {commands}` failed");
    Ok(())
}

/// The switch and the records may each have lost a port.
async fn delete_veths(bridge: &str, state: &Path) -> Result<()> {
    let mut ports = Records::new(state).ports();
    let (vswitch, start) = (Vswitch::new(Client::new(Remote::database())), Instant::now());
    loop {
        match vswitch.bridge(bridge).await {
            Ok(bridge) => {
                let pods =
                    bridge.interfaces.into_iter().filter(|port| Sandbox::read(port).is_some());
                ports.extend(pods.map(|port| port.name));
            }
            Err(ovsdb::Error::NoSuchBridge { .. }) => {}
            Err(ovsdb::Error::Connect(_)) if start.elapsed() < SWITCH_RESTART => {
                tokio::time::sleep(RETRY).await;
                continue;
            }
            Err(ovsdb::Error::Connect(error)) => {
                tracing::warn!(
                    "{error}; if this node has a switch, run `ovs-vsctl del-br {bridge}`"
                );
            }
            Err(error) => return Err(error.into()),
        }
        break;
    }
    let netlink = Netlink::open(None)?;
    for port in ports {
        netlink.delete_link(&port).await?;
    }
    Ok(())
}

/// The folder is the user's choice, so it may hold more than ours.
fn remove_state(state: &Path) -> Result<()> {
    for name in names(state)? {
        let stem = name.trim_start_matches('.').split('.').next().unwrap_or_default();
        if STATE_FILES.contains(&stem) {
            remove(&state.join(name))?;
        }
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
    command.args(["--target", "1", "--mount"]).arg(program).envs([
        ("CNI_COMMAND", "DEL"),
        ("CNI_CONTAINERID", text("containerId")),
        ("CNI_IFNAME", text("ifName")),
    ]);
    command
        .env("CNI_PATH", program.with_file_name(""))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped());
    let mut child = command.spawn().context("cannot run nsenter")?;
    let input =
        json!({"cniVersion": "1.0.0", "name": NETWORK, "runtimeConfig": added["capabilityArgs"]});
    // A plugin that ends without reading says why.
    let _ = child.stdin.take().map(|mut stdin| stdin.write_all(input.to_string().as_bytes()));
    let output = child.wait_with_output()?;
    let complaint = String::from_utf8_lossy(&output.stdout);
    ensure!(output.status.success(), "{} failed: {}", program.display(), complaint.trim());
    Ok(())
}
