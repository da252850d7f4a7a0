//! A set of objects: everything that decides a verdict.

use std::collections::BTreeMap;

use crate::provider::{
    AllocationRecord, AttachmentDefinition, Fabric, FloatingIp, ProviderNetwork, Router, SubnetPool,
};
use crate::{
    Attachment, Cidr, ClusterPolicy, DefaultPolicy, DnsAnswer, Gateway, Kind, Mode, Namespace,
    NetworkPolicy, Node, Object, ObjectKey, Pod, Subject, TenantDefinition,
};

/// The objects of a cluster, at most one for each [`ObjectKey`]. They iterate in key order.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Cluster {
    // Boxed, because half of a tree node's slots stand empty.
    objects: BTreeMap<ObjectKey, Box<Object>>,
    pod_cidrs: Vec<Cidr>,
}

macro_rules! iterators {
    ($($(#[$doc:meta])* $method:ident: $variant:ident in $($kind:ident),+;)*) => {$(
        $(#[$doc])*
        pub fn $method(&self) -> impl Iterator<Item = &$variant> {
            let objects = [$(Kind::$kind),+].into_iter().flat_map(|kind| self.of_kind(kind));
            objects.filter_map(|object| match object {
                Object::$variant(object) => Some(object),
                _ => None,
            })
        }
    )*};
}

impl Cluster {
    /// Adds an object, and returns the one that it replaces.
    pub fn insert(&mut self, object: impl Into<Object>) -> Option<Object> {
        let object = object.into();
        self.objects.insert(object.key(), Box::new(object)).map(|old| *old)
    }

    /// Removes an object and returns it.
    pub fn remove(&mut self, key: &ObjectKey) -> Option<Object> {
        self.objects.remove(key).map(|old| *old)
    }

    /// The object with this key.
    pub fn get(&self, key: &ObjectKey) -> Option<&Object> {
        self.objects.get(key).map(Box::as_ref)
    }

    /// All objects.
    pub fn objects(&self) -> impl ExactSizeIterator<Item = &Object> {
        self.objects.values().map(Box::as_ref)
    }

    /// The policies of one namespace.
    pub fn policies_in(&self, namespace: &str) -> impl Iterator<Item = &Object> {
        let first = ObjectKey::namespaced(Kind::NetworkPolicy, namespace, "");
        let from_first = self.objects.range(first.clone()..);
        let within =
            move |key: &ObjectKey| key.kind == first.kind && key.namespace == first.namespace;
        from_first.take_while(move |(key, _)| within(key)).map(|(_, object)| object.as_ref())
    }

    /// The ranges of the default network in which an address that nothing holds is an unknown pod.
    pub fn pod_cidrs(&self) -> &[Cidr] {
        &self.pod_cidrs
    }

    /// Sets those ranges.
    pub fn set_pod_cidrs(&mut self, cidrs: impl IntoIterator<Item = Cidr>) {
        self.pod_cidrs = cidrs.into_iter().collect();
        self.pod_cidrs.sort();
        self.pod_cidrs.dedup_by(|inner, outer| outer.contains(*inner));
    }

    /// The definition that `tenant` peers use in `policy`: the subject's, else `default`, else the
    /// only one.
    pub fn tenant_definition_for(&self, policy: &ClusterPolicy) -> Option<&TenantDefinition> {
        match &policy.subject {
            Subject::TenantNamespaces(name) => {
                self.present_definitions().find(|it| it.name == *name)
            }
            _ => self.default_tenant_definition(),
        }
    }

    pub(crate) fn default_tenant_definition(&self) -> Option<&TenantDefinition> {
        let present = || self.present_definitions();
        let only = || present().next().filter(|_| present().count() == 1);
        present().find(|definition| definition.name == "default").or_else(only)
    }

    fn present_definitions(&self) -> impl Iterator<Item = &TenantDefinition> {
        self.tenant_definitions().filter(|it| it.mode != Mode::Audit || it.is_readable())
    }

    iterators! {
        /// The namespaces that are defined.
        namespaces: Namespace in Namespace;
        /// The nodes.
        nodes: Node in Node;
        /// The nodes' gateway addresses.
        gateways: Gateway in NodeGateway;
        /// The pods' attachments.
        attachments: Attachment in PodAttachment;
        /// The pods.
        pods: Pod in Pod;
        /// The supplied DNS answers.
        dns_answers: DnsAnswer in DnsAnswer;
        /// The tenant definitions.
        tenant_definitions: TenantDefinition in TenantDefinition;
        /// The cluster policies, by kind and then name.
        cluster_policies: ClusterPolicy
            in AdminNetworkPolicy, BaselineAdminNetworkPolicy, ClusterNetworkPolicy;
        /// The ClusterDefaultPolicy objects, of which a valid cluster has at most one.
        default_policies: DefaultPolicy in ClusterDefaultPolicy;
        /// The network policies.
        network_policies: NetworkPolicy in NetworkPolicy;
        /// The provider networks.
        provider_networks: ProviderNetwork in ProviderNetwork;
        /// The subnet pools.
        subnet_pools: SubnetPool in SubnetPool;
        /// The tenants' routers.
        routers: Router in Router;
        /// The floating addresses.
        floating_ips: FloatingIp in FloatingIp;
        /// The NetworkAttachmentDefinitions.
        attachment_definitions: AttachmentDefinition in NetworkAttachmentDefinition;
        /// The records of provider networks' allocations.
        allocation_records: AllocationRecord in AllocationRecord;
        /// The nodes' uplinks and tunnels.
        fabrics: Fabric in NodeFabric;
    }

    fn of_kind(&self, kind: Kind) -> impl Iterator<Item = &Object> {
        let from_first = self.objects.range(ObjectKey::new(kind, "")..);
        from_first.take_while(move |(key, _)| key.kind == kind).map(|(_, object)| object.as_ref())
    }
}

impl<O: Into<Object>> Extend<O> for Cluster {
    fn extend<I: IntoIterator<Item = O>>(&mut self, objects: I) {
        for object in objects {
            self.insert(object);
        }
    }
}

impl<O: Into<Object>> FromIterator<O> for Cluster {
    fn from_iter<I: IntoIterator<Item = O>>(objects: I) -> Self {
        let mut cluster = Self::default();
        cluster.extend(objects);
        cluster
    }
}
