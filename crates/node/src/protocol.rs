//! The protocol of the agent's socket, by which the CNI plugin and `snapshot` call the agent.
//!
//! A call is one line of JSON each way. The answer is a value, or the reason why there is none. A request
//! that has `seconds` waits that long for its condition before it fails.

use std::io::{BufRead, BufReader, Write};
use std::net::IpAddr;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, anyhow};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub const BRIDGE: &str = "br-tenantflow";

/// How much of the pods' network is ours.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    /// Addresses, routes, tunnels, Services and policy
    #[default]
    Full,
    /// Policy alone, after another CNI plugin
    PolicyOnly,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "ask", rename_all = "camelCase")]
pub enum Request {
    /// Returns the [`Network`], if the node can take pods.
    Network,
    /// Returns once the agent has all policy for this namespace's pods that was written so far.
    Policy { namespace: String, seconds: u32 },
    /// Returns once this port's pod has its policy in force at these addresses.
    Admission { port: String, addresses: Vec<IpAddr>, seconds: u32 },
    /// Returns the [`Assignment`] of one of a pod's secondary interfaces, once it has one.
    Assignment { namespace: String, pod: String, interface: String, seconds: u32 },
    /// Succeeds if the port may still send from these addresses.
    Check { port: String, addresses: Vec<IpAddr> },
    /// Returns all of the agent's inputs, as a manifest.
    Snapshot,
}

/// What the plugin must know of the node.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Network {
    /// Each of the node's pod ranges, with its gateway.
    pub ranges: Vec<(String, IpAddr)>,
    /// The ranges of ClusterIPs.
    pub services: Vec<String>,
    pub mtu: u32,
    /// Whether the bridge is on the userspace datapath.
    pub userspace: bool,
    #[serde(default)]
    pub mode: Mode,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Assignment {
    Granted(Interface),
    Refused(String),
}

/// An address, the length of its subnet, and its gateway.
pub type Address = (IpAddr, u8, Option<IpAddr>);

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Interface {
    /// The provider network.
    pub network: String,
    /// Whether it is behind its tenant's router, and not on that network itself.
    pub is_routed: bool,
    pub mac: [u8; 6],
    pub mtu: u32,
    pub addresses: Vec<Address>,
    /// The addresses that the pod may add itself.
    pub pairs: Vec<IpAddr>,
    /// The subnets that need no gateway.
    pub on_link: Vec<String>,
}

pub fn call<T: DeserializeOwned>(socket: &Path, request: &Request) -> anyhow::Result<T> {
    let waiting = match *request {
        Request::Policy { seconds, .. }
        | Request::Admission { seconds, .. }
        | Request::Assignment { seconds, .. } => seconds,
        Request::Network | Request::Check { .. } | Request::Snapshot => 0,
    };
    let exchange = || {
        let mut stream = UnixStream::connect(socket)?;
        stream.set_read_timeout(Some(Duration::from_secs(u64::from(waiting) + 60)))?;
        stream.write_all(format!("{}\n", serde_json::to_string(request)?).as_bytes())?;
        let mut line = String::new();
        BufReader::new(stream).read_line(&mut line)?;
        anyhow::ensure!(!line.is_empty(), "it hung up");
        anyhow::Ok(serde_json::from_str::<Result<T, String>>(&line)?)
    };
    let reply =
        exchange().with_context(|| format!("cannot ask tenantflow-agent at {}", socket.display()));
    reply?.map_err(|reason| anyhow!(reason))
}
