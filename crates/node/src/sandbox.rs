//! A pod's interface, as the switch's database records it.
//!
//! The plugin writes the record with the port, and the agent reads it. Neither keeps another.

use std::net::IpAddr;

use tenantflow::backend::ovsdb::{Interface, PortSpec};
use tenantflow::model::{Kind, Mac, ObjectKey};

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
    pub addresses: Vec<IpAddr>,
    /// For a further interface, the provider network, and whether the interface is routed to it.
    pub provider: Option<(String, bool)>,
}

/// The name of a container's port and of its veth's outer end, and the MAC of the inner one.
pub fn port_of(container: &str, ifname: &str) -> (String, Mac) {
    let hash = xxhash_rust::xxh3::xxh3_64(format!("{container}/{ifname}").as_bytes());
    let [_, _, _, a, b, c, d, e] = hash.to_be_bytes();
    // A device's name has 15 characters at most.
    (format!("tf{:013x}", hash >> 12), Mac([0x02, a, b, c, d, e]))
}

impl Sandbox {
    pub fn key(&self) -> ObjectKey {
        ObjectKey::namespaced(Kind::Pod, &self.namespace, &self.pod)
    }

    pub fn port(&self) -> PortSpec {
        let addresses = Vec::from_iter(self.addresses.iter().map(IpAddr::to_string));
        let port = PortSpec::new(port_of(&self.container, &self.ifname).0)
            .with_external_id("iface-id", format!("{}_{}", self.namespace, self.pod))
            .with_external_id("attached-mac", self.mac.to_string())
            .with_external_id("tenantflow-network", &self.network)
            .with_external_id("tenantflow-container", &self.container)
            .with_external_id("tenantflow-ifname", &self.ifname)
            .with_external_id("tenantflow-uid", &self.uid)
            .with_external_id("tenantflow-addresses", addresses.join(","));
        match &self.provider {
            Some((network, false)) => port.with_external_id("tenantflow-shared", network),
            Some((network, true)) => port.with_external_id("tenantflow-routed", network),
            None => port,
        }
    }

    /// `None` for an interface that the plugin did not add.
    pub fn read(interface: &Interface) -> Option<Self> {
        let id = |key: &str| interface.external_ids.get(&format!("tenantflow-{key}")).cloned();
        // An API server allows no underscore in a namespace's name.
        let (namespace, pod) = interface.iface_id.as_ref()?.split_once('_')?;
        Some(Self {
            network: id("network")?,
            container: id("container")?,
            ifname: id("ifname")?,
            namespace: namespace.to_owned(),
            pod: pod.to_owned(),
            uid: id("uid")?,
            provider: id("shared").map(|it| (it, false)).or(id("routed").map(|it| (it, true))),
            mac: interface.attached_mac?,
            addresses: id("addresses")?
                .split(',')
                .map(|it| it.parse().ok())
                .collect::<Option<_>>()?,
        })
    }
}
