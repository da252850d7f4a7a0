//! The network configuration, and the runtime's arguments.
//!
//! Both are checked here, before a command changes anything on the node.

use std::path::{Path, PathBuf};

use rscni_plugin::error::Error;
use rscni_plugin::types::{Args, NetConf};
use serde::Deserialize;
use serde::de::{DeserializeOwned, value::MapDeserializer};
use tenantflow::backend::Remote;
use tenantflow::backend::ovsdb::{Client, Vswitch};

use crate::protocol::{self, BRIDGE, Mode, Request};
use crate::sandbox::{Records, host_local};
use crate::state_dir;

pub struct Config<'a> {
    pub network: &'a NetConf,
    /// These four are empty for a command that names no container.
    pub container: &'a str,
    pub ifname: &'a str,
    pub netns: &'a Path,
    arguments: &'a str,
    pub records: Records,
    pub bridge: String,
    /// The agent's socket.
    pub agent: PathBuf,
    /// How long ADD waits for the agent to learn of the pod.
    pub seconds: u32,
    /// What a secondary interface is for. The pod's first has `None`.
    pub target: Option<Target>,
    pub mode: Mode,
    database: Remote,
}

pub enum Target {
    Network(String),
    Pool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Fields {
    #[serde(default)]
    mode: Mode,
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
        let fields = network.custom.iter().map(|(key, value)| (key.as_str(), value));
        let fields = Fields::deserialize(MapDeserializer::new(fields));
        let fields = fields.map_err(|cause| invalid(cause.to_string()))?;
        let database = fields.ovsdb.map_or(Ok(Remote::database()), |remote| remote.parse());
        let state = fields.state_dir.as_deref().unwrap_or(Path::new(state_dir::DEFAULT));
        let pool = fields.subnet_pool.map(|_| Target::Pool);
        Ok(Self {
            network,
            container: "",
            ifname: "",
            netns: Path::new(""),
            arguments: "",
            records: Records::new(state),
            bridge: fields.bridge.unwrap_or(BRIDGE.to_owned()),
            agent: state_dir::AGENT_SOCKET.path(state),
            seconds: fields.timeout_seconds.unwrap_or(30),
            target: fields.provider_network.map(Target::Network).or(pool),
            mode: fields.mode,
            database: database.map_err(|cause| invalid(format!("ovsdb: {cause}")))?,
        })
    }

    /// Whether the agent's state folder is gone. It is after an uninstall, and after a reboot, which no sandbox outlives.
    pub fn is_uninstalled(&self) -> bool {
        self.agent.parent().is_some_and(|state| !state.exists())
    }

    /// Calls the agent.
    pub fn ask<T: DeserializeOwned>(&self, request: &Request) -> anyhow::Result<T> {
        protocol::call(&self.agent, request)
    }

    pub fn vswitch(&self) -> Vswitch {
        Vswitch::new(Client::new(self.database.clone()))
    }

    /// The platform allocates for a secondary interface, and in policy-only mode the other plugin does.
    pub fn has_ipam(&self) -> bool {
        self.target.is_none() && self.mode == Mode::Full
    }

    /// The network's folder, if its addresses are from `host-local`.
    pub fn host_local(&self) -> Option<PathBuf> {
        let ipam = self.network.ipam.as_ref().filter(|_| self.has_ipam())?;
        let data_dir = ipam.custom.get("dataDir").and_then(|path| path.as_str());
        let folder = (ipam.r#type == "host-local")
            .then(|| host_local::folder(data_dir, &self.network.name))?;
        std::path::absolute(folder).ok()
    }

    /// One of `CNI_ARGS`.
    pub fn argument(&self, key: &str) -> Option<&'a str> {
        let mut pairs = self.arguments.split(';').filter_map(|pair| pair.split_once('='));
        pairs.find(|&(name, value)| name == key && !value.is_empty()).map(|(_, value)| value)
    }
}
