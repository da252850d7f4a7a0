//! `tenantflow-cni`. It wires a pod to the bridge, and the agent then lets it send.

mod attachment;
mod config;
mod delegate;
mod gc;
mod ipam;

use std::process::ExitCode;
use std::{env, io};

use rscni_plugin::cni::{Cni, Plugin};
use rscni_plugin::error::Error;
use rscni_plugin::types::{Args, CNIResult, Cmd, ErrorResult, NetConf};
use rscni_plugin::version::{PluginInfo, SpecVersion};
use serde::Deserialize;
use serde_json::Value;
use tokio::runtime::{Builder, Runtime};

use crate::protocol::{self, Network, Request};
use attachment::Attachment;
use config::Config;

/// The plugin's own error code, for a failure of the host or the switch.
const FAILED: u32 = 100;

const NEWEST: SpecVersion = SpecVersion::new(1, 1, 0);
const VERSIONS: [SpecVersion; 5] = [
    SpecVersion::new(0, 3, 0),
    SpecVersion::new(0, 3, 1),
    SpecVersion::new(0, 4, 0),
    SpecVersion::new(1, 0, 0),
    NEWEST,
];

pub fn main() -> ExitCode {
    let about = concat!("tenantflow-cni ", env!("CARGO_PKG_VERSION"));
    let outcome = if env::var_os("CNI_COMMAND").is_some_and(|command| command == "GC") {
        gc().inspect_err(|error| {
            // The status tells of the failure even if this does not get out.
            let _ = serde_json::to_writer(io::stdout(), &ErrorResult::new(NEWEST, error));
        })
    } else {
        Plugin::new(NEWEST, VERSIONS.into()).msg(about).run(&Commands)
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        // The runtime has the error, on standard output.
        Err(_) => ExitCode::FAILURE,
    }
}

fn failed(cause: impl Into<anyhow::Error>) -> Error {
    Error::Custom(FAILED, "Cannot set up the network".to_owned(), format!("{:#}", cause.into()))
}

fn runtime() -> Result<Runtime, Error> {
    Builder::new_current_thread().enable_all().build().map_err(failed)
}

struct Commands;

impl Cni for Commands {
    fn add(&self, args: Args) -> Result<CNIResult, Error> {
        runtime()?.block_on(Attachment::of(&Config::new(&args)?).add())
    }

    fn del(&self, args: Args) -> Result<(), Error> {
        runtime()?.block_on(Attachment::of(&Config::new(&args)?).delete())
    }

    fn check(&self, args: Args) -> Result<(), Error> {
        runtime()?.block_on(Attachment::of(&Config::new(&args)?).check())
    }

    fn status(&self, args: Args) -> Result<(), Error> {
        let config = Config::new(&args)?;
        let network = protocol::call::<Network>(&config.agent, &Request::Network);
        network.map_err(|cause| Error::PluginNotAvailable(format!("{cause:#}")))?;
        ipam::forward(&config, "STATUS")
    }

    fn gc(&self, _: Args) -> Result<(), Error> {
        Err(failed(anyhow::anyhow!("GC has its own way in")))
    }
}

/// A runtime in Go sends null for an empty list, which `rscni` cannot tell from no list. Without a
/// list, every sandbox would seem stale.
fn gc() -> Result<(), Error> {
    const VALID: &str = "cni.dev/valid-attachments";
    let undecodable = |cause: serde_json::Error| Error::FailedToDecode(cause.to_string());
    let input: Value = serde_json::from_reader(io::stdin().lock()).map_err(undecodable)?;
    let mut network = NetConf::deserialize(&input).map_err(undecodable)?;
    network.validate_name()?;
    PluginInfo::new(NEWEST, VERSIONS.into()).negotiate(&network, Cmd::Gc)?;
    input.get(VALID).ok_or_else(|| Error::InvalidNetworkConfig(format!("GC needs {VALID}")))?;
    let valid = network.valid_attachments.get_or_insert_default().clone();
    runtime()?.block_on(gc::collect(&Config::of_network(&network)?, &valid))
}
