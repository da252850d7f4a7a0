//! Calls the IPAM plugin that the configuration names.
//!
//! A `host-local` without ranges of its own is given the node's, so one configuration serves every node.

use std::env;

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::process::Command;

use rscni_plugin::error::Error;
use rscni_plugin::types::{Cmd, ErrorResult};
use serde_json::{Value, json};

use super::config::Config;
use super::error::failed;
use crate::protocol::Network;
use crate::sandbox::{Sandbox, port_of};

/// Debian's `host-local` knows no later version, and for these commands none differs.
const VERSION: &str = "1.0.0";
/// Where upstream, Debian and Fedora put the plugins.
const USUAL_FOLDERS: [&str; 3] = ["/opt/cni/bin", "/usr/lib/cni", "/usr/libexec/cni"];

pub fn allocate(
    config: &Config<'_>,
    owner: [&str; 2],
    network: &Network,
) -> Result<Vec<IpAddr>, Error> {
    let range =
        |(subnet, gateway): &(String, IpAddr)| json!([{"subnet": subnet, "gateway": gateway}]);
    let result = run(config, Cmd::Add, owner, network.ranges.iter().map(range).collect())?;
    let address = |ip: &Value| ip["address"].as_str()?.split('/').next()?.parse().ok();
    let ips = result["ips"].as_array().into_iter().flatten();
    let addresses: Option<Vec<_>> = ips.map(address).collect();
    let bad = || Error::FailedToDecode(format!("the IPAM plugin gave no addresses: {result}"));
    addresses.filter(|addresses| !addresses.is_empty()).ok_or_else(bad)
}

/// DEL or CHECK. `host-local` wants some range for them, but looks only at the owner. So a pod can
/// be deleted while the agent, which knows the real ones, is away.
pub fn call(config: &Config<'_>, command: Cmd, owner: [&str; 2]) -> Result<(), Error> {
    run(config, command, owner, json!([[{"subnet": "192.0.2.0/24"}]])).map(drop)
}

/// GC or STATUS, if the plugin is new enough to have them.
pub fn forward(config: &Config<'_>, command: Cmd) -> Result<(), Error> {
    let versions = run(config, Cmd::Version, [""; 2], Value::Null)?;
    let mut supported = versions["supportedVersions"].as_array().into_iter().flatten();
    if supported.any(|version| version == "1.1.0") {
        call(config, command, [""; 2])
    } else {
        Ok(())
    }
}

/// A runtime need not give `CNI_PATH`. Plugins are then most likely beside this one.
fn search_path() -> Vec<PathBuf> {
    if let Some(path) = env::var_os("CNI_PATH").filter(|path| !path.is_empty()) {
        return env::split_paths(&path).collect();
    }
    let own = env::current_exe().ok();
    let folders = own.as_deref().and_then(Path::parent).into_iter();
    folders.chain(USUAL_FOLDERS.map(Path::new)).map(Path::to_owned).collect()
}

/// `ranges` stand in for those that a configuration of `host-local` leaves out.
fn run(
    config: &Config<'_>,
    command: Cmd,
    [container, ifname]: [&str; 2],
    ranges: Value,
) -> Result<Value, Error> {
    if !config.has_ipam() {
        return Ok(Value::Null);
    }
    let invalid = Error::InvalidNetworkConfig;
    let name =
        config.network.ipam.as_ref().map(|ipam| &ipam.r#type).filter(|name| !name.contains('/'));
    let name =
        name.ok_or_else(|| invalid("ipam.type must name a plugin, such as host-local".into()))?;
    let folders = search_path();
    let path = env::join_paths(&folders).map_err(failed)?;
    let program = folders.iter().map(|folder| folder.join(name)).find(|file| file.is_file());
    let program = program.ok_or_else(|| {
        invalid(format!("there is no IPAM plugin {name:?} in {}", path.display()))
    })?;

    let mut input = json!(config.network);
    if input["cniVersion"] == "1.1.0" && !matches!(command, Cmd::Gc | Cmd::Status) {
        input["cniVersion"] = VERSION.into();
    }
    if input["prevResult"].is_object() {
        input["prevResult"]["cniVersion"] = input["cniVersion"].clone();
    }
    if name == "host-local" && ["ranges", "subnet"].iter().all(|key| input["ipam"][key].is_null()) {
        input["ipam"]["ranges"] = ranges;
    }

    let mut process = Command::new(program);
    process.env("CNI_COMMAND", <&str>::from(command)).env("CNI_PATH", path);
    process.env("CNI_CONTAINERID", container).env("CNI_IFNAME", ifname);
    if [container, ifname] != [config.container, config.ifname] {
        // Our own environment describes another sandbox.
        process.env_remove("CNI_NETNS").env_remove("CNI_ARGS");
        let (port, _) = port_of(container, ifname);
        if let Some(Sandbox { namespace, pod, .. }) = config.records.read(&port) {
            let pod = format!("K8S_POD_NAMESPACE={namespace};K8S_POD_NAME={pod}");
            process.env("CNI_ARGS", format!("IgnoreUnknown=1;{pod}"));
        }
    }
    let output = crate::process::feed(&mut process, &input.to_string()).map_err(failed)?;
    let result: Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
    if output.status.success() {
        return Ok(result);
    }
    let text = |key: &str| result[key].as_str().unwrap_or_default();
    let details = format!("{name}: {} {}", text("msg"), text("details"));
    let error = json!({
        "cniVersion": VERSION, "code": result["code"], "msg": "The IPAM plugin failed", "details": details.trim(),
    });
    Err(match serde_json::from_value::<ErrorResult>(error) {
        Ok(error) => error.into(),
        Err(_) => failed(anyhow::anyhow!("{name} ended with {}", output.status)),
    })
}
