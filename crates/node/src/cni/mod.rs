//! `tenantflow-cni`. It wires a pod to the bridge, and the agent then lets it send.

mod attachment;
mod config;
mod delegate;
mod ipam;

use std::process::ExitCode;

use rscni_plugin::cni::{Cni, Plugin};
use rscni_plugin::error::Error;
use rscni_plugin::types::{Args, CNIResult};
use rscni_plugin::version::SpecVersion;
use tokio::runtime::{Builder, Runtime};

use crate::protocol::{self, Network, Request};
use crate::sandbox::Sandbox;
use attachment::Attachment;
use config::Config;

/// The plugin's own error code, for a failure of the host or the switch.
const FAILED: u32 = 100;

pub fn main() -> ExitCode {
    let versions = [(0, 4), (1, 0), (1, 1)].map(|(major, minor)| SpecVersion::new(major, minor, 0));
    let about = concat!("tenantflow-cni ", env!("CARGO_PKG_VERSION"));
    let plugin = Plugin::new(SpecVersion::new(1, 1, 0), versions.into()).msg(about);
    match plugin.run(&Commands) {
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

    /// Goes on past an error, and returns the first.
    fn gc(&self, args: Args) -> Result<(), Error> {
        let (config, own) = (Config::new(&args)?, args.config());
        // Without the list, all would seem stale.
        let missing = || Error::InvalidNetworkConfig("GC needs cni.dev/valid-attachments".into());
        let valid = own.valid_attachments.as_ref().ok_or_else(missing)?;
        let is_stale = |sandbox: &Sandbox| {
            let is_this = |it: &rscni_plugin::types::GcAttachment| {
                (&it.container_id, &it.ifname) == (&sandbox.container, &sandbox.ifname)
            };
            sandbox.network == own.name && !valid.iter().any(is_this)
        };
        runtime()?.block_on(async {
            let bridge = config.vswitch().bridge(&config.bridge).await.map_err(failed)?;
            let mut outcome = Ok(());
            for stale in bridge.interfaces.iter().filter_map(Sandbox::read).filter(is_stale) {
                let attachment = Attachment::new(&config, &stale.container, &stale.ifname);
                outcome = outcome.and(attachment.delete().await);
            }
            outcome.and(ipam::forward(&config, "GC"))
        })
    }
}
