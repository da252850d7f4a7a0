//! A connection is what a verdict is about: two addresses on one network, a protocol and a server port.
//!
//! The client's port is no part of it, since no rule can name that.

use std::fmt;
use std::net::IpAddr;

use tenantflow_cluster::{DEFAULT_NETWORK, Service};

/// A connection, with its real addresses: after destination NAT and before source NAT.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct Connection {
    /// The network on which both addresses are.
    pub network: String,
    /// The address that opens it.
    pub client: IpAddr,
    /// The address that it is opened to.
    pub server: IpAddr,
    /// The protocol and server port.
    pub service: Service,
    /// Whether a Service turns it back to the address that opened it.
    pub is_hairpin: bool,
}

impl Connection {
    /// A connection on the default network.
    pub fn new(client: IpAddr, server: IpAddr, service: Service) -> Self {
        Self { network: DEFAULT_NETWORK.to_owned(), client, server, service, is_hairpin: false }
    }

    /// Says that a Service has led it to its server. If that is its client, it is a hairpin: it
    /// leaves the pod and is judged, which a direct connection to the pod's own address is not.
    #[must_use]
    pub fn through_service(self) -> Self {
        Self { is_hairpin: self.client == self.server, ..self }
    }

    /// Moves it to `network`.
    #[must_use]
    pub fn on(self, network: impl Into<String>) -> Self {
        Self { network: network.into(), ..self }
    }
}

impl fmt::Display for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} -> {} {}", self.client, self.server, self.service)?;
        if self.network != DEFAULT_NETWORK {
            write!(f, " on network {}", self.network.escape_debug())?;
        }
        Ok(())
    }
}
