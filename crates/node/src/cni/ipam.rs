//! The delegated plugin that allocates addresses.

use std::io::Write;
use std::net::IpAddr;
use std::process::{Command, Stdio};

use rscni_plugin::error::Error;
use rscni_plugin::types::ErrorResult;
use serde_json::{Value, json};

use super::config::Config;
use super::failed;
use crate::protocol::Network;

/// Debian's `host-local` knows no later version, and for these commands none differs.
const VERSION: &str = "1.0.0";

pub fn allocate(
    config: &Config<'_>,
    owner: [&str; 2],
    network: &Network,
) -> Result<Vec<IpAddr>, Error> {
    let range =
        |(subnet, gateway): &(String, IpAddr)| json!([{"subnet": subnet, "gateway": gateway}]);
    let result = run(config, "ADD", owner, network.ranges.iter().map(range).collect())?;
    let address = |ip: &Value| ip["address"].as_str()?.split('/').next()?.parse().ok();
    let addresses = result["ips"]
        .as_array()
        .and_then(|ips| ips.iter().map(address).collect::<Option<Vec<_>>>());
    let bad = || Error::FailedToDecode(format!("the IPAM plugin gave no addresses: {result}"));
    addresses.filter(|addresses| !addresses.is_empty()).ok_or_else(bad)
}

/// DEL or CHECK. `host-local` wants some range for them, but looks only at the owner. So a pod can
/// be deleted while the agent, which knows the real ones, is away.
pub fn call(config: &Config<'_>, command: &str, owner: [&str; 2]) -> Result<(), Error> {
    run(config, command, owner, json!([[{"subnet": "192.0.2.0/24"}]])).map(drop)
}

/// GC or STATUS, if the plugin is new enough to have them.
pub fn forward(config: &Config<'_>, command: &str) -> Result<(), Error> {
    let versions = run(config, "VERSION", [""; 2], Value::Null)?;
    let has_them =
        versions["supportedVersions"].as_array().is_some_and(|it| it.contains(&json!("1.1.0")));
    if has_them { call(config, command, [""; 2]) } else { Ok(()) }
}

/// `ranges` stand in for those that a configuration of `host-local` leaves out.
fn run(
    config: &Config<'_>,
    command: &str,
    [container, ifname]: [&str; 2],
    ranges: Value,
) -> Result<Value, Error> {
    // The platform allocates for a further interface.
    if config.target.is_some() {
        return Ok(Value::Null);
    }
    let (invalid, own) = (Error::InvalidNetworkConfig, config.args.config());
    let name = own.ipam.as_ref().map(|ipam| &ipam.r#type).filter(|name| !name.contains('/'));
    let name =
        name.ok_or_else(|| invalid("ipam.type must name a plugin, such as host-local".into()))?;
    let program = config.args.path().iter().map(|folder| folder.join(name)).find(|it| it.is_file());
    let program =
        program.ok_or_else(|| invalid(format!("CNI_PATH has no IPAM plugin {name:?}")))?;

    let mut input = json!(own);
    if input["cniVersion"] == "1.1.0" && !matches!(command, "GC" | "STATUS") {
        input["cniVersion"] = VERSION.into();
    }
    if input["prevResult"].is_object() {
        input["prevResult"]["cniVersion"] = input["cniVersion"].clone();
    }
    if name == "host-local" && ["ranges", "subnet"].iter().all(|key| input["ipam"][key].is_null()) {
        input["ipam"]["ranges"] = ranges;
    }

    let mut process = Command::new(program);
    process.envs([
        ("CNI_COMMAND", command),
        ("CNI_CONTAINERID", container),
        ("CNI_IFNAME", ifname),
    ]);
    let mut child = process.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().map_err(failed)?;
    // A plugin that ends without reading says why.
    let _ = child.stdin.take().map(|mut stdin| stdin.write_all(input.to_string().as_bytes()));
    let output = child.wait_with_output().map_err(failed)?;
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
