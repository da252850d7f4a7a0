//! Takes all that is ours from a node. Each step can be repeated, so a failed run can be too.

use std::fs;
use std::io::Write;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tenantflow::backend::Remote;
use tenantflow::backend::ovsdb::{self, Client, Vswitch};

use super::config::{self, NETWORK};
use super::{Folders, names, plugins, remove};
use crate::agent::host;
use crate::agent::settings::Settings;
use crate::net::Netlink;
use crate::protocol::SOCKET;
use crate::sandbox::Sandbox;

/// Where runtimes keep what they asked of each ADD, and `host-local` its addresses.
const RESULTS: &str = "/var/lib/cni/results";
const ADDRESSES: &str = "/var/lib/cni/networks";

pub async fn uninstall(folders: &Folders, settings: &Settings, state: &Path) -> Result<()> {
    ensure!(
        UnixStream::connect(state.join(SOCKET)).is_err(),
        "an agent is running on this node, and would put everything back"
    );
    // First, so that the runtime starts no more pods with it.
    config::uninstall(&folders.cni_conf_dir)?;
    undo_chained_plugins(&folders.cni_bin_dir)?;
    delete_veths(&settings.bridge).await?;
    host::remove(settings).await?;
    delete_masquerading()?;
    plugins::uninstall(&folders.cni_bin_dir)?;
    remove(&Path::new(ADDRESSES).join(NETWORK))?;
    remove(state)?;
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

async fn delete_veths(bridge: &str) -> Result<()> {
    let interfaces = match Vswitch::new(Client::new(Remote::database())).bridge(bridge).await {
        Ok(bridge) => bridge.interfaces,
        Err(ovsdb::Error::NoSuchBridge { .. }) => Vec::new(),
        Err(error) => return Err(error.into()),
    };
    let netlink = Netlink::open(None)?;
    for port in interfaces.iter().filter(|port| Sandbox::read(port).is_some()) {
        netlink.delete_link(&port.name).await?;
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
