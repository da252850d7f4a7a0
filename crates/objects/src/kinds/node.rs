//! Node, and NodeGateway, with which an integrator gives a node further addresses.

use std::net::IpAddr;

use serde_json::{Value, json};
use tenantflow_manifest::decode::{Field, Fields, Metadata, Spec};
use tenantflow_manifest::write::strings;
use tenantflow_manifest::{Kind, Source};
use tenantflow_net::{Cidr, outermost};

use crate::Labels;
use crate::resource::{Resource, keep_shared};
use crate::selector::{labels_of, write_labels};

/// A Node.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Node {
    /// The name.
    pub name: String,
    /// The labels.
    pub labels: Labels,
    /// Its `InternalIP` and `ExternalIP` addresses.
    pub addresses: Vec<IpAddr>,
    /// Its `podCIDRs`: the ranges from which its pods get their addresses.
    pub pod_cidrs: Vec<Cidr>,
    /// Whether its `Ready` condition is true, or absent. Routers leave a node that is not.
    pub ready: bool,
    /// Where it was read.
    pub source: Source,
}

impl Node {
    /// A node with no labels.
    pub fn new(name: impl Into<String>, addresses: impl Into<Vec<IpAddr>>) -> Self {
        let (name, addresses) = (name.into(), addresses.into());
        let (labels, pod_cidrs, source) = Default::default();
        Self { name, labels, addresses, pod_cidrs, ready: true, source }
    }
}

impl Resource for Node {
    fn identity(&self) -> (Kind, Option<&str>, &str) {
        (Kind::Node, None, &self.name)
    }

    fn read(manifest: Fields<'_>, metadata: Metadata<'_>) -> Option<Self> {
        manifest.warn_of_unindented("metadata", &["labels"]);
        let address = |field: Field<'_>| {
            let entry = field.mapping()?;
            match entry.require("type")?.text()? {
                "InternalIP" | "ExternalIP" => entry.require("address")?.address(),
                _ => None,
            }
        };
        let status = manifest.expect("status").and_then(Field::mapping);
        let addresses = status.and_then(|status| status.expect("addresses"));
        let addresses = addresses.map(|list| list.each(address)).unwrap_or_default();
        let conditions = Spec(status).get("conditions").into_iter().flat_map(Field::children);
        let says = |condition: Field<'_>, key, value| {
            condition.children().any(|entry| entry.key() == key && entry.peek() == Some(value))
        };
        let mut readiness = conditions.filter(|&condition| says(condition, "type", "Ready"));
        let ready = readiness.all(|condition| says(condition, "status", "True"));
        let spec = manifest.get("spec").and_then(Field::mapping);
        let mut pod_cidrs = Spec(spec).each("podCIDRs", Field::cidr);
        if pod_cidrs.is_empty() {
            pod_cidrs.extend(spec.and_then(|spec| spec.filled("podCIDR")?.cidr()));
        }
        let labels = labels_of(&metadata);
        Some(Self {
            name: metadata.name,
            labels,
            addresses,
            pod_cidrs,
            ready,
            source: metadata.source,
        })
    }

    fn write(&self) -> Value {
        let address = |ip| json!({"type": "InternalIP", "address": ip});
        let mut manifest = write_labels(&self.labels);
        manifest["status"]["addresses"] = self.addresses.iter().map(address).collect();
        if !self.pod_cidrs.is_empty() {
            manifest["spec"]["podCIDRs"] = strings(&self.pod_cidrs);
        }
        if !self.ready {
            manifest["status"]["conditions"] = json!([{"type": "Ready", "status": "False"}]);
        }
        manifest
    }

    fn merge_conflicting(&mut self, copy: Self) {
        self.labels.keep_shared(&copy.labels);
        keep_shared(&mut self.addresses, copy.addresses);
        // A range that is left out would let its pods pass as the outside world.
        self.pod_cidrs = outermost(self.pod_cidrs.drain(..).chain(copy.pod_cidrs));
    }
}

/// Further addresses from which a node reaches its own pods: the kind `NodeGateway`.
///
/// They share the node's exemption from ingress policy, and a `nodes` peer matches them.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Gateway {
    /// The node's name, which is also this object's.
    pub node: String,
    /// The addresses, on the default network.
    pub addresses: Vec<IpAddr>,
    /// Where it was read.
    pub source: Source,
}

impl Gateway {
    /// The gateway addresses of `node`.
    pub fn new(node: impl Into<String>, addresses: impl Into<Vec<IpAddr>>) -> Self {
        Self { node: node.into(), addresses: addresses.into(), source: Source::default() }
    }
}

impl Resource for Gateway {
    fn identity(&self) -> (Kind, Option<&str>, &str) {
        (Kind::NodeGateway, None, &self.node)
    }

    fn read(manifest: Fields<'_>, metadata: Metadata<'_>) -> Option<Self> {
        let addresses = Spec::read(manifest, &["addresses"]).each("addresses", Field::address);
        Some(Self { node: metadata.name, addresses, source: metadata.source })
    }

    fn write(&self) -> Value {
        json!({"spec": {"addresses": self.addresses}})
    }

    fn merge_conflicting(&mut self, copy: Self) {
        keep_shared(&mut self.addresses, copy.addresses);
    }
}
