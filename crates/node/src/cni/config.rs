//! The network configuration, and the runtime's arguments.

use std::path::{Path, PathBuf};

use rscni_plugin::error::Error;
use rscni_plugin::types::Args;
use serde::Deserialize;
use serde_json::json;
use tenantflow::backend::Remote;
use tenantflow::backend::ovsdb::{Client, Vswitch};

use crate::protocol::{BRIDGE, SOCKET, STATE_DIRECTORY};

pub struct Config<'a> {
    pub args: &'a Args,
    pub bridge: String,
    pub agent: PathBuf,
    /// How long ADD waits for the agent to learn of the pod.
    pub seconds: u32,
    /// What a further interface is for. The pod's first has `None`.
    pub target: Option<Target>,
    database: Remote,
}

pub enum Target {
    Network(String),
    Pool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Fields {
    bridge: Option<String>,
    ovsdb: Option<String>,
    state_dir: Option<PathBuf>,
    timeout_seconds: Option<u32>,
    provider_network: Option<String>,
    subnet_pool: Option<String>,
}

impl<'a> Config<'a> {
    pub fn new(args: &'a Args) -> Result<Self, Error> {
        let invalid = |cause: String| Error::InvalidNetworkConfig(cause);
        let fields = Fields::deserialize(json!(args.config().custom));
        let fields = fields.map_err(|cause| invalid(cause.to_string()))?;
        let database = fields.ovsdb.map(|remote| remote.parse()).transpose();
        Ok(Self {
            args,
            bridge: fields.bridge.unwrap_or(BRIDGE.to_owned()),
            agent: fields.state_dir.as_deref().unwrap_or(Path::new(STATE_DIRECTORY)).join(SOCKET),
            seconds: fields.timeout_seconds.unwrap_or(30),
            target: fields
                .provider_network
                .map(Target::Network)
                .or(fields.subnet_pool.map(|_| Target::Pool)),
            database: database
                .map_err(|cause| invalid(format!("ovsdb: {cause}")))?
                .unwrap_or_else(Remote::database),
        })
    }

    pub fn vswitch(&self) -> Vswitch {
        Vswitch::new(Client::new(self.database.clone()))
    }

    /// One of `CNI_ARGS`.
    pub fn argument(&self, key: &str) -> Option<&'a str> {
        let pairs = self.args.args()?.split(';').filter_map(|pair| pair.split_once('='));
        pairs.filter(|&(name, value)| name == key && !value.is_empty()).map(|pair| pair.1).next()
    }
}
