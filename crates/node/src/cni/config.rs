//! The network configuration, and the runtime's arguments.

use std::path::{Path, PathBuf};

use rscni_plugin::error::Error;
use rscni_plugin::types::{Args, NetConf};
use serde::Deserialize;
use serde_json::json;
use tenantflow::backend::Remote;
use tenantflow::backend::ovsdb::{Client, Vswitch};

use crate::protocol::{BRIDGE, SOCKET, STATE_DIRECTORY};
use crate::sandbox::{Records, host_local};

pub struct Config<'a> {
    pub network: &'a NetConf,
    /// These four are empty for a command that names no container.
    pub container: &'a str,
    pub ifname: &'a str,
    pub netns: &'a Path,
    arguments: &'a str,
    pub records: Records,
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
        Ok(Self {
            container: args.container_id().map_or("", |id| id),
            ifname: args.ifname().map_or("", |name| name),
            netns: args.netns().map_or(Path::new(""), |path| path),
            arguments: args.args().unwrap_or_default(),
            ..Self::of_network(args.config())?
        })
    }

    pub fn of_network(network: &'a NetConf) -> Result<Self, Error> {
        let invalid = |cause: String| Error::InvalidNetworkConfig(cause);
        let fields = Fields::deserialize(json!(network.custom));
        let fields = fields.map_err(|cause| invalid(cause.to_string()))?;
        let database = fields.ovsdb.map(|remote| remote.parse()).transpose();
        let state = fields.state_dir.as_deref().unwrap_or(Path::new(STATE_DIRECTORY));
        Ok(Self {
            network,
            container: "",
            ifname: "",
            netns: Path::new(""),
            arguments: "",
            records: Records::new(state),
            bridge: fields.bridge.unwrap_or(BRIDGE.to_owned()),
            agent: state.join(SOCKET),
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

    /// The network's folder, if its addresses are from `host-local`.
    pub fn host_local(&self) -> Option<PathBuf> {
        let ipam = self.network.ipam.as_ref().filter(|_| self.target.is_none())?;
        let data_dir = ipam.custom.get("dataDir").and_then(|path| path.as_str());
        let folder = (ipam.r#type == "host-local")
            .then(|| host_local::folder(data_dir, &self.network.name))?;
        std::path::absolute(folder).ok()
    }

    /// One of `CNI_ARGS`.
    pub fn argument(&self, key: &str) -> Option<&'a str> {
        let pairs = self.arguments.split(';').filter_map(|pair| pair.split_once('='));
        pairs.filter(|&(name, value)| name == key && !value.is_empty()).map(|pair| pair.1).next()
    }
}
