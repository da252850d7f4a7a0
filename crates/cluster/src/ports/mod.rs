//! This module says which port of one node's switch leads to which pod. The ports are listed in a
//! file or numbered automatically, and [`Wiring`] turns them into attachments in the cluster.

mod file;
mod numbers;
mod wiring;

use std::net::IpAddr;

pub use wiring::{Rewiring, Wiring};

use crate::{Attachment, Diagnostic};

/// Which port of a node's switch leads where. [`Wiring`] puts this into a cluster.
///
/// The default lists no port and numbers none.
///
/// ```
/// use tenantflow_cluster::{Cluster, Pod, Ports, Wiring};
///
/// let web = Pod::new("shop", "web").running("node-1", ["10.244.1.5".parse()?]);
/// let mut cluster = Cluster::from_iter([web]);
/// let (_, warnings) = Wiring::new(Ports::automatic(), "node-1", &mut cluster);
///
/// let port = cluster.attachments().find_map(|attachment| attachment.port).unwrap();
/// assert_eq!((port.ofport, port.mac.to_string().as_str()), (3, "0a:58:0a:f4:01:05"));
/// assert!(warnings.is_empty());
/// # Ok::<(), std::net::AddrParseError>(())
/// ```
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Ports {
    uplink_and_host: Option<(u16, u16)>,
    gateways: Vec<IpAddr>,
    pods: Vec<Attachment>,
    automatic: bool,
}

impl Ports {
    /// Port 1 is the uplink and port 2 the host's. Pods that have no port get the lowest free one.
    pub fn automatic() -> Self {
        Self { uplink_and_host: Some((1, 2)), automatic: true, ..Self::default() }
    }

    /// The uplink, the host port, and an attachment with a port for each pod that has one.
    pub fn listed(uplink: u16, host: u16, pods: Vec<Attachment>) -> Self {
        Self { uplink_and_host: Some((uplink, host)), pods, ..Self::default() }
    }

    /// Reads a ports file. Diagnostics call it `name`.
    ///
    /// ```json
    /// {"uplink": 1, "host": 2, "gateways": ["10.244.1.1"],
    ///  "pods": [{"pod": "shop/web", "ofport": 3, "mac": "0a:58:0a:f4:01:05"}]}
    /// ```
    ///
    /// # Errors
    /// The file's faults, in the order of its text.
    pub fn read(name: &str, bytes: &[u8]) -> Result<Self, Vec<Diagnostic>> {
        file::read(name, bytes)
    }

    /// The OpenFlow ports of the uplink and of the host, which the policy stage alone does without.
    pub fn uplink_and_host(&self) -> Option<(u16, u16)> {
        self.uplink_and_host
    }
}
