//! FloatingIP: an external address that leads to pods of one namespace.
//! One with an error is out of service, and keeps its allocations.

use std::net::IpAddr;

use serde_json::{Value, json};
use tenantflow_manifest::decode::{Field, Fields, Metadata, Spec, excludes};
use tenantflow_manifest::write::{protocol, sparse};
use tenantflow_manifest::{Kind, Source};
use tenantflow_net::Protocol;

use crate::port_match::read_protocol;
use crate::resource::Resource;

/// A FloatingIP: an address on the network of the tenant's router, for pods of one namespace.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct FloatingIp {
    /// The namespace.
    pub namespace: String,
    /// The name.
    pub name: String,
    /// The address that it asks for, or `None` for any in IPv4.
    pub address: Option<IpAddr>,
    /// Where it leads.
    pub publication: Publication,
    /// Whether it had an error.
    pub unreadable: bool,
    /// Where it was read.
    pub source: Source,
}

impl FloatingIp {
    /// One with any address.
    pub fn new(
        namespace: impl Into<String>,
        name: impl Into<String>,
        publication: Publication,
    ) -> Self {
        let (address, unreadable, source) = Default::default();
        Self {
            namespace: namespace.into(),
            name: name.into(),
            address,
            publication,
            unreadable,
            source,
        }
    }
}

/// Where a floating address leads.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Publication {
    /// To this pod, one to one.
    Pod(String),
    /// By port. With no entry, the address is only held.
    Forwardings(Vec<Forwarding>),
}

/// One forwarded port.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Forwarding {
    /// The protocol.
    pub protocol: Protocol,
    /// The port on the floating address.
    pub external_port: u16,
    /// The pod.
    pub pod: String,
    /// The port there.
    pub internal_port: u16,
}

impl Forwarding {
    /// From a port of the floating address to a port of a pod.
    pub fn new(
        protocol: Protocol,
        external_port: u16,
        pod: impl Into<String>,
        internal_port: u16,
    ) -> Self {
        Self { protocol, external_port, pod: pod.into(), internal_port }
    }
}

impl Resource for FloatingIp {
    fn identity(&self) -> (Kind, Option<&str>, &str) {
        (Kind::FloatingIp, Some(&self.namespace), &self.name)
    }

    fn read(manifest: Fields<'_>, metadata: Metadata<'_>) -> Option<Self> {
        let spec = Spec::read(manifest, &["floatingIPAddress", "pod", "portForwardings"]);
        let forwardings = spec.each("portForwardings", |field| {
            let entry = field.record(&["protocol", "externalPort", "pod", "internalPort"])?;
            let protocol = read_protocol(entry);
            let pod = entry.require("pod").and_then(Field::name);
            let external = entry.require("externalPort").and_then(Field::port);
            let internal = entry.get("internalPort").map_or(external, Field::port);
            Some(Forwarding::new(protocol?, external?, pod?, internal?))
        });
        if let Some(pod) = spec.get("pod").filter(|_| !forwardings.is_empty()) {
            pod.report_key(excludes("pod", "portForwardings"));
        }
        let pod = spec.get("pod").and_then(Field::owned_name);
        Some(Self {
            namespace: metadata.namespace(),
            name: metadata.name,
            address: spec.get("floatingIPAddress").and_then(Field::address),
            publication: pod.map_or(Publication::Forwardings(forwardings), Publication::Pod),
            unreadable: manifest.field.is_faulty(),
            source: metadata.source,
        })
    }

    fn write(&self) -> Value {
        let (pod, forwardings) = match &self.publication {
            Publication::Pod(pod) => (Some(pod), &[][..]),
            Publication::Forwardings(forwardings) => (None, &forwardings[..]),
        };
        let forwardings = forwardings.iter().map(|forwarding| {
            json!({
                "protocol": protocol(forwarding.protocol),
                "externalPort": forwarding.external_port,
                "pod": forwarding.pod,
                "internalPort": forwarding.internal_port,
            })
        });
        json!({"spec": sparse(json!({
            "floatingIPAddress": self.address,
            "pod": pod,
            "portForwardings": Value::from_iter(forwardings),
            "unreadable": self.unreadable,
        }))})
    }

    fn merge_conflicting(&mut self, _: Self) {
        self.unreadable = true;
    }
}

#[cfg(feature = "crd")]
pub(super) mod schema {
    use crate::crd::schema::*;

    pub fn crd() -> Crd {
        Crd::new::<FloatingIPSpec>(
            "An address on the network of the tenant's router, for pods of this namespace.",
        )
        .columns(&[
            ("Address", "string", ".status.floatingIPAddress"),
            ("Pod", "string", ".spec.pod"),
            ("Accepted", "string", ".status.conditions[0].status"),
        ])
        .status::<FloatingIPStatus>()
    }

    schemas! {
        /// An address on the network of the tenant's router, for pods of this namespace.
        #[serde(rename_all = "camelCase")]
        pub struct FloatingIPSpec {
            /// The address to ask for. The default is any in IPv4.
            #[serde(rename = "floatingIPAddress")]
            address: Option<String>,
            /// The pod that has the address, one to one.
            pod: Option<String>,
            /// In place of `pod`, the ports that lead to pods.
            #[schemars(length(max = 100))]
            port_forwardings: Option<Vec<PortForwarding>>,
        }

        #[serde(rename_all = "camelCase")]
        pub struct PortForwarding {
            /// The default is TCP.
            protocol: Option<Protocol>,
            #[schemars(range(min = 1, max = 65535))]
            external_port: i32,
            pod: String,
            /// The default is `externalPort`.
            #[schemars(range(min = 1, max = 65535))]
            internal_port: Option<i32>,
        }

        pub struct FloatingIPStatus {
            #[serde(flatten)]
            common: Status,
            #[serde(rename = "floatingIPAddress")]
            address: Option<String>,
        }
    }
}
