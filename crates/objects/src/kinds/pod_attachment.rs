//! PodAttachment, with which an integrator tells the compiler a pod's addresses and switch port.

use std::net::IpAddr;

use serde_json::{Value, json};
use tenantflow_manifest::decode::{Field, Fields, Metadata, Spec};
use tenantflow_manifest::write::sparse;
use tenantflow_manifest::{Kind, ObjectKey, Source};
use tenantflow_net::Mac;

use crate::resource::{Resource, keep_shared};

/// The name of the cluster's pod network, on which the addresses in a pod's status are.
pub const DEFAULT_NETWORK: &str = "default";

/// Where a pod's interface is plugged into its node's switch.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SwitchPort {
    /// The OpenFlow port number, from 1 to [`SwitchPort::MAX_OFPORT`].
    pub ofport: u16,
    /// The interface's address.
    pub mac: Mac,
}

impl SwitchPort {
    /// The highest number that Open vSwitch gives a port.
    pub const MAX_OFPORT: u16 = 0xfeff;
}

/// One interface of a pod, as the integrator knows it: the kind `PodAttachment`.
///
/// Its addresses count beside those in the pod's status, and before they get there.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Attachment {
    /// The pod's namespace.
    pub namespace: String,
    /// A name that no other attachment in the namespace has.
    pub name: String,
    /// The pod's name.
    pub pod: String,
    /// The network. An address is known by network and address.
    pub network: String,
    /// The addresses on that network.
    pub addresses: Vec<IpAddr>,
    /// The switch port. Only the standalone pipeline, on the pod's own node, needs it.
    pub port: Option<SwitchPort>,
    /// Where it was read.
    pub source: Source,
}

impl Attachment {
    /// The key of its pod.
    pub fn pod_key(&self) -> ObjectKey {
        ObjectKey::namespaced(Kind::Pod, &self.namespace, &self.pod)
    }

    /// An attachment to the default network, named after its pod.
    pub fn new(namespace: impl Into<String>, pod: impl Into<String>) -> Self {
        let pod = pod.into();
        Self {
            namespace: namespace.into(),
            name: pod.clone(),
            pod,
            network: DEFAULT_NETWORK.to_owned(),
            addresses: Vec::new(),
            port: None,
            source: Source::default(),
        }
    }
}

impl Resource for Attachment {
    fn identity(&self) -> (Kind, Option<&str>, &str) {
        (Kind::PodAttachment, Some(&self.namespace), &self.name)
    }

    fn read(manifest: Fields<'_>, metadata: Metadata<'_>) -> Option<Self> {
        let key = metadata.key();
        let attachment = read_attachment(manifest, metadata);
        // Its errors must name it even if it is left out.
        manifest.field.attribute(|| key.clone());
        attachment
    }

    fn write(&self) -> Value {
        json!({"spec": sparse(json!({
            "pod": self.pod,
            "network": self.network,
            "addresses": self.addresses,
            "ofport": self.port.map(|port| port.ofport),
            "mac": self.port.map(|port| port.mac.to_string()),
        }))})
    }

    fn merge_conflicting(&mut self, copy: Self) {
        self.port = None;
        keep_shared(&mut self.addresses, copy.addresses);
    }
}

/// Without its pod or its network it is left out. Any other error costs only the switch port.
fn read_attachment(manifest: Fields<'_>, metadata: Metadata<'_>) -> Option<Attachment> {
    let spec = Spec::read(manifest, &["pod", "network", "addresses", "ofport", "mac"]).0?;
    let pod = spec.require("pod").and_then(Field::owned_name);
    let network = spec.meant_as("network").next().map_or(Some(DEFAULT_NETWORK), Field::name);
    let addresses = spec.each("addresses", Field::address);
    let port = spec.get("ofport").or(spec.get("mac")).and_then(|_| {
        let ofport = spec.require("ofport").and_then(read_ofport);
        let mac = spec.require("mac").and_then(|field| field.ok(Mac::of_interface(field.text()?)));
        Some(SwitchPort { ofport: ofport?, mac: mac? })
    });
    Some(Attachment {
        namespace: metadata.namespace(),
        name: metadata.name,
        pod: pod?,
        network: network.filter(|_| !spec.field.node().cut)?.to_owned(),
        addresses,
        port: port.filter(|_| !manifest.field.is_faulty()),
        source: metadata.source,
    })
}

pub(crate) fn read_ofport(field: Field<'_>) -> Option<u16> {
    field.number_up_to(SwitchPort::MAX_OFPORT)
}
