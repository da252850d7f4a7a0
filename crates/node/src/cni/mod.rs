//! `tenantflow-cni`, the plugin that the container runtime calls for each interface of a pod.
//!
//! The plugin wires the interface to the bridge, and writes no flows. The pod can send only once the agent has
//! put its policy in force, and ADD returns only then. A failed ADD leaves nothing behind.

mod attachment;
mod chained;
mod config;
mod error;
mod gc;
mod ipam;
mod secondary;

use std::process::ExitCode;
use std::{env, io};

use rscni_plugin::cni::{Cni, Plugin};
use rscni_plugin::error::Error;
use rscni_plugin::types::{Args, CNIResult, Cmd, ErrorResult, NetConf};
use rscni_plugin::version::{PluginInfo, SpecVersion};
use serde::Deserialize;
use serde_json::Value;

use crate::protocol::{Mode, Network, Request};
use attachment::Attachment;
use config::Config;
use error::{failed, later, warn};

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
    let outcome =
        if env::var("CNI_COMMAND").is_ok_and(|command| matches!(command.parse(), Ok(Cmd::Gc))) {
            gc().inspect_err(|error| {
                // The status tells of the failure even if this does not get out.
                let _ = serde_json::to_writer(io::stdout(), &ErrorResult::new(NEWEST, error));
            })
        } else {
            Plugin::new(NEWEST, VERSIONS.into()).msg(about).run(&Commands)
        };
    // The runtime has been given any error, on standard output.
    if outcome.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn block_on<T>(command: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    crate::process::runtime().map_err(failed)?.block_on(command)
}

struct Commands;

impl Cni for Commands {
    fn add(&self, args: Args) -> Result<CNIResult, Error> {
        let config = Config::new(&args)?;
        block_on(async {
            let attachment = Attachment::of(&config);
            let sandbox = attachment.sandbox()?;
            attachment.namespace()?;
            let network: Network = config.ask(&Request::Network).map_err(later)?;
            if network.mode != config.mode {
                return Err(Error::InvalidNetworkConfig(
                    "its `mode` is not the agent's --mode".to_owned(),
                ));
            }
            if let Err(error) = gc::free_lost(&config).await {
                warn(format_args!("cannot free what a lost sandbox held: {error}"));
            }
            match &config.target {
                _ if config.mode == Mode::PolicyOnly => {
                    attachment.add_chained(sandbox, &network).await
                }
                Some(target) => attachment.add_secondary(target, sandbox, &network).await,
                None => attachment.add_primary(sandbox, &network).await,
            }
        })
    }

    fn del(&self, args: Args) -> Result<(), Error> {
        let config = Config::new(&args)?;
        if config.mode == Mode::PolicyOnly && config.is_uninstalled() {
            return Ok(());
        }
        block_on(Attachment::of(&config).delete())
    }

    fn check(&self, args: Args) -> Result<(), Error> {
        block_on(Attachment::of(&Config::new(&args)?).check())
    }

    fn status(&self, args: Args) -> Result<(), Error> {
        let config = Config::new(&args)?;
        let network = config.ask::<Network>(&Request::Network);
        network.map_err(|cause| Error::PluginNotAvailable(format!("{cause:#}")))?;
        ipam::forward(&config, Cmd::Status)
    }

    fn gc(&self, _: Args) -> Result<(), Error> {
        Err(failed(anyhow::anyhow!("GC has its own way in")))
    }
}

/// Handles GC apart from `rscni`.
///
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
    block_on(gc::collect(&Config::of_network(&network)?, &valid))
}
