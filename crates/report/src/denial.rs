//! One line of the log of denied packets, with its pods and its rule named.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::time::SystemTime;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tenantflow::backend;
use tenantflow::compile::Compiler;
use tenantflow::model::{DEFAULT_NETWORK, Mode, Side};

use crate::text::Escaped;
use crate::{ObjectName, Rule};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Denial {
    pub time: String,
    pub node: String,
    /// The namespace of the pod on whose side the packet was denied. Its readers may see this line.
    pub namespace: Option<String>,
    pub network: Option<String>,
    pub client: IpAddr,
    pub client_port: Option<u16>,
    pub client_pod: Option<ObjectName>,
    pub server: IpAddr,
    pub server_pod: Option<ObjectName>,
    pub service: String,
    pub established: bool,
    pub audit: bool,
    pub cookie: String,
    pub rule: Option<Rule>,
}

impl Denial {
    /// `compiler` is that of the `node` whose bridge logged the packet at this `time`.
    pub fn new(
        packet: &backend::Denial,
        time: SystemTime,
        node: &str,
        compiler: &Compiler,
    ) -> Self {
        let rule = compiler.rule(packet.cookie);
        let [client_pod, server_pod] = packet.pods(compiler);
        let namespace = rule.as_ref().and_then(|rule| {
            let pod = match rule.side {
                Side::Egress => &client_pod,
                Side::Ingress => &server_pod,
            };
            // The address may be another tenant's by now, who must not see this one's rule.
            rule.policy.namespace.clone().or_else(|| pod.as_ref()?.namespace.clone())
        });
        Self {
            time: format!("{:.3}", Timestamp::try_from(time).unwrap_or(Timestamp::MAX)),
            node: node.to_owned(),
            namespace,
            network: packet.network(compiler).map(str::to_owned),
            client: packet.client,
            client_port: packet.client_port,
            client_pod: client_pod.as_ref().map(ObjectName::from),
            server: packet.server,
            server_pod: server_pod.as_ref().map(ObjectName::from),
            service: packet.service.to_string(),
            established: packet.established,
            audit: packet.mode == Mode::Audit,
            cookie: format!("{:#x}", packet.cookie),
            rule: rule.as_ref().map(Rule::from),
        }
    }
}

impl fmt::Display for Denial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = match (self.audit, self.established) {
            (true, _) => "would deny",
            (false, true) => "cut",
            (false, false) => "denied",
        };
        let client = end(self.client_pod.as_ref(), self.client, self.client_port);
        let server = end(self.server_pod.as_ref(), self.server, None);
        write!(
            f,
            "{} {what} {client} -> {server} {}",
            Escaped(&self.time),
            Escaped(&self.service)
        )?;
        if let Some(network) = self.network.as_ref().filter(|&network| network != DEFAULT_NETWORK) {
            write!(f, " on network {network:?}")?;
        }
        match &self.rule {
            Some(rule) => write!(f, " by {rule}"),
            None => {
                write!(f, " by a rule that is not in the input (cookie {})", Escaped(&self.cookie))
            }
        }
    }
}

fn end(pod: Option<&ObjectName>, address: IpAddr, port: Option<u16>) -> String {
    let address =
        port.map_or(address.to_string(), |port| SocketAddr::new(address, port).to_string());
    let Some(pod) = pod else { return address };
    format!("{} ({address})", pod.path().escape_debug())
}
