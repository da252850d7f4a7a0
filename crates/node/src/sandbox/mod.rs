//! A pod's interface, as the `external_ids` of its port record it in the switch's database.
//!
//! The plugin writes this record with the port, and the agent reads it. A copy in the state folder outlasts
//! the database, so that the port can be restored.

pub mod host_local;
mod record;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;

use tenantflow::backend::ovsdb::{Interface, PortSpec};
use tenantflow::model::{Kind, Mac, ObjectKey};

pub use record::{Record, Records};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Sandbox {
    /// The name of the CNI network.
    pub network: String,
    pub container: String,
    /// The interface's name in the pod.
    pub ifname: String,
    pub namespace: String,
    pub pod: String,
    /// Empty if the runtime did not tell.
    pub uid: String,
    pub mac: Mac,
    /// Empty while it is not meant to have a port.
    pub addresses: Vec<IpAddr>,
    /// For a secondary interface, the provider network, and whether the interface is routed to it.
    pub provider: Option<(String, bool)>,
    /// The network's folder, if its addresses are from `host-local`.
    pub host_local: Option<PathBuf>,
    /// The pod's network namespace, if the interface was another plugin's and so has a [`network_port`].
    pub netns: Option<PathBuf>,
}

type ExternalIds = BTreeMap<String, String>;

/// The name of a container's port and of its veth's outer end, and the MAC of the inner one.
pub fn port_of(container: &str, ifname: &str) -> (String, Mac) {
    let hash = xxhash_rust::xxh3::xxh3_64(format!("{container}/{ifname}").as_bytes());
    let [_, _, _, a, b, c, d, e] = hash.to_be_bytes();
    // A device's name has 15 characters at most.
    (format!("tf{:013x}", hash >> 12), Mac([0x02, a, b, c, d, e]))
}

/// The name of the port by which the pod of this port reaches another plugin's network.
pub fn network_port(port: &str) -> String {
    port.replacen("tf", "tn", 1)
}

impl Sandbox {
    pub fn key(&self) -> ObjectKey {
        ObjectKey::namespaced(Kind::Pod, &self.namespace, &self.pod)
    }

    /// The provider network that the interface is directly on. Any other is on the pod network.
    pub fn shared_network(&self) -> Option<&str> {
        self.provider.as_ref().filter(|(_, is_routed)| !is_routed).map(|(network, _)| &**network)
    }

    /// Its ports by name, in the order in which to add them.
    pub fn ports(&self) -> Vec<(String, PortSpec)> {
        let (name, _) = port_of(&self.container, &self.ifname);
        let ids = self.external_ids().into_iter();
        let own =
            ids.fold(PortSpec::new(&name), |port, (key, value)| port.with_external_id(key, value));
        let network =
            self.netns.as_ref().map(|_| (network_port(&name), PortSpec::new(network_port(&name))));
        network.into_iter().chain([(name, own)]).collect()
    }

    /// `None` for an interface that the plugin did not add.
    pub fn read(interface: &Interface) -> Option<Self> {
        Self::from_external_ids(&interface.external_ids)
            .filter(|sandbox| !sandbox.addresses.is_empty())
    }

    fn external_ids(&self) -> ExternalIds {
        let addresses = Vec::from_iter(self.addresses.iter().map(IpAddr::to_string));
        let mut ids = vec![
            ("iface-id", format!("{}_{}", self.namespace, self.pod)),
            ("attached-mac", self.mac.to_string()),
            ("tenantflow-network", self.network.clone()),
            ("tenantflow-container", self.container.clone()),
            ("tenantflow-ifname", self.ifname.clone()),
            ("tenantflow-uid", self.uid.clone()),
            ("tenantflow-addresses", addresses.join(",")),
        ];
        ids.extend(self.provider.clone().map(|(network, is_routed)| {
            (if is_routed { "tenantflow-routed" } else { "tenantflow-shared" }, network)
        }));
        let folder = self.host_local.as_ref();
        ids.extend(folder.map(|folder| ("tenantflow-host-local", folder.display().to_string())));
        ids.extend(
            self.netns.as_ref().map(|path| ("tenantflow-netns", path.display().to_string())),
        );
        ids.into_iter().map(|(key, value)| (key.to_owned(), value)).collect()
    }

    fn from_external_ids(ids: &ExternalIds) -> Option<Self> {
        let id = |key: &str| ids.get(&format!("tenantflow-{key}")).cloned();
        // An API server allows no underscore in a namespace's name.
        let (namespace, pod) = ids.get("iface-id")?.split_once('_')?;
        let addresses = id("addresses")?;
        let addresses = addresses.split_terminator(',').map(|address| address.parse().ok());
        let shared = id("shared").map(|network| (network, false));
        Some(Self {
            network: id("network")?,
            container: id("container")?,
            ifname: id("ifname")?,
            namespace: namespace.to_owned(),
            pod: pod.to_owned(),
            uid: id("uid")?,
            provider: shared.or(id("routed").map(|network| (network, true))),
            mac: ids.get("attached-mac")?.parse().ok()?,
            addresses: addresses.collect::<Option<_>>()?,
            host_local: id("host-local").map(PathBuf::from),
            netns: id("netns").map(PathBuf::from),
        })
    }
}
