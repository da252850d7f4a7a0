//! A set of objects, with at most one for each key. They iterate in the order of their keys, so the
//! order in which they were added changes nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::OnceLock;

use tenantflow_manifest::{Kind, ObjectKey, Role};
use tenantflow_net::{Cidr, aggregate, outermost};

use crate::{Gateway, Namespace, Node, Object, Pod};

/// The objects of a cluster, and its pod ranges.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Objects {
    // Boxed, because half of a tree node's slots stand empty.
    objects: BTreeMap<ObjectKey, Box<Object>>,
    /// The pods that ask for further networks, which are few.
    with_networks: BTreeSet<ObjectKey>,
    pod_cidrs: Vec<Cidr>,
    node_ranges: NodeRanges,
}

/// All the Nodes' `podCIDRs`, worked out on first use so that loading Nodes takes linear time.
#[derive(Debug, Clone, Default, Eq)]
struct NodeRanges(OnceLock<Vec<Cidr>>);

/// They follow from the objects, which are compared themselves.
impl PartialEq for NodeRanges {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Objects {
    /// Adds an object, and returns the one that it replaces.
    pub fn insert(&mut self, object: impl Into<Object>) -> Option<Object> {
        let object = object.into();
        if object.kind() == Kind::Node {
            self.node_ranges = NodeRanges::default();
        }
        let key = object.key();
        if matches!(&object, Object::Pod(pod) if pod.networks.is_some()) {
            self.with_networks.insert(key.clone());
        } else {
            self.with_networks.remove(&key);
        }
        self.objects.insert(key, Box::new(object)).map(|old| *old)
    }

    /// Removes an object and returns it.
    pub fn remove(&mut self, key: &ObjectKey) -> Option<Object> {
        if key.kind == Kind::Node {
            self.node_ranges = NodeRanges::default();
        }
        self.with_networks.remove(key);
        self.objects.remove(key).map(|old| *old)
    }

    /// The object with this key.
    pub fn get(&self, key: &ObjectKey) -> Option<&Object> {
        self.objects.get(key).map(Box::as_ref)
    }

    /// The object with this key, as a `T`.
    pub fn find<T>(&self, key: &ObjectKey) -> Option<&T>
    where
        for<'a> &'a T: TryFrom<&'a Object>,
    {
        self.get(key)?.downcast()
    }

    /// The pod with this key.
    pub fn pod(&self, key: &ObjectKey) -> Option<&Pod> {
        self.find(key)
    }

    /// The pods that ask for further networks.
    #[doc(hidden)]
    pub fn pods_with_networks(&self) -> impl Iterator<Item = &Pod> {
        self.with_networks.iter().filter_map(|key| self.pod(key))
    }

    /// The Node with this name.
    pub fn node(&self, name: &str) -> Option<&Node> {
        self.find(&ObjectKey::new(Kind::Node, name))
    }

    /// The Namespace with this name.
    pub fn namespace(&self, name: &str) -> Option<&Namespace> {
        self.find(&ObjectKey::new(Kind::Namespace, name))
    }

    /// The gateway addresses of the node with this name.
    pub fn gateway_addresses(&self, node: &str) -> &[IpAddr] {
        let gateway = self.find::<Gateway>(&ObjectKey::new(Kind::NodeGateway, node));
        gateway.map_or(&[], |gateway| &gateway.addresses)
    }

    /// The objects of one kind.
    pub fn of_kind(&self, kind: Kind) -> impl Iterator<Item = &Object> {
        let from_first = self.objects.range(ObjectKey::new(kind, "")..);
        from_first.take_while(move |(key, _)| key.kind == kind).map(|(_, object)| object.as_ref())
    }

    /// All objects.
    pub fn objects(&self) -> impl ExactSizeIterator<Item = &Object> {
        self.objects.values().map(Box::as_ref)
    }

    /// The objects of one kind in one namespace.
    pub fn objects_in(
        &self,
        kind: Kind,
        namespace: &str,
    ) -> impl Iterator<Item = &Object> + use<'_> {
        let first = ObjectKey::namespaced(kind, namespace, "");
        let from_first = self.objects.range(first.clone()..);
        let within =
            move |key: &ObjectKey| key.kind == first.kind && key.namespace == first.namespace;
        from_first.take_while(move |(key, _)| within(key)).map(|(_, object)| object.as_ref())
    }

    /// The policies that a namespace owns.
    pub fn policies_in(&self, namespace: &str) -> impl Iterator<Item = &Object> {
        Kind::with_role(Role::NamespacePolicy)
            .flat_map(move |kind| self.objects_in(kind, namespace))
    }

    /// The ranges of the default network in which an address that nothing holds is an unknown pod:
    /// those [given](Self::set_pod_cidrs), or else the Nodes' `podCIDRs`. They are sorted and disjoint.
    pub fn pod_cidrs(&self) -> &[Cidr] {
        if !self.pod_cidrs.is_empty() {
            return &self.pod_cidrs;
        }
        let of_nodes = || self.nodes().flat_map(|node| node.pod_cidrs.iter().copied());
        self.node_ranges.0.get_or_init(|| aggregate(of_nodes()))
    }

    /// The pod ranges that were given, without falling back on the Nodes'.
    pub fn given_pod_cidrs(&self) -> &[Cidr] {
        &self.pod_cidrs
    }

    /// Gives the pod ranges. With none, the Nodes' `podCIDRs` are used.
    pub fn set_pod_cidrs(&mut self, cidrs: impl IntoIterator<Item = Cidr>) {
        self.pod_cidrs = outermost(cidrs);
    }
}

impl<O: Into<Object>> Extend<O> for Objects {
    fn extend<I: IntoIterator<Item = O>>(&mut self, objects: I) {
        for object in objects {
            self.insert(object);
        }
    }
}
