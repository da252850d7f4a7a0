//! A set of objects: everything that decides a verdict.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::OnceLock;
use std::time::SystemTime;

use crate::provider::{
    AllocationRecord, AttachmentDefinition, Fabric, FloatingIp, ProviderNetwork, Router, SubnetPool,
};
use crate::{
    Attachment, Cidr, ClusterPeer, ClusterPolicy, ClusterRule, DefaultPolicy, DenyPolicy,
    DnsAnswer, FlowBudget, Gateway, Kind, Mode, Namespace, NetworkPolicy, Node, Object, ObjectKey,
    Pod, Subject, Suspension, TenantDefinition, TrafficTarget,
};

/// The objects of a cluster, at most one for each [`ObjectKey`]. They iterate in key order.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Cluster {
    // Boxed, because half of a tree node's slots stand empty.
    objects: BTreeMap<ObjectKey, Box<Object>>,
    pod_cidrs: Vec<Cidr>,
    node_ranges: NodeRanges,
    now: Option<SystemTime>,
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
        if object.kind() == Kind::Node {
            self.node_ranges = NodeRanges::default();
        }
        self.objects.insert(object.key(), Box::new(object)).map(|old| *old)
    }

    /// Removes an object and returns it.
    pub fn remove(&mut self, key: &ObjectKey) -> Option<Object> {
        if key.kind == Kind::Node {
            self.node_ranges = NodeRanges::default();
        }
        self.objects.remove(key).map(|old| *old)
    }

    /// The object with this key.
    pub fn get(&self, key: &ObjectKey) -> Option<&Object> {
        self.objects.get(key).map(Box::as_ref)
    }

    /// The pod with this key.
    pub fn pod(&self, key: &ObjectKey) -> Option<&Pod> {
        if let Object::Pod(pod) = self.get(key)? { Some(pod) } else { None }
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

    pub fn policies_in(&self, namespace: &str) -> impl Iterator<Item = &Object> {
        Kind::with_role(crate::Role::NamespacePolicy)
            .flat_map(move |kind| self.objects_in(kind, namespace))
    }

    /// The Node with this name.
    pub fn node(&self, name: &str) -> Option<&Node> {
        let found = self.get(&ObjectKey::new(Kind::Node, name))?;
        if let Object::Node(node) = found { Some(node) } else { None }
    }

    /// The gateway addresses of the node with this name.
    pub fn gateway_addresses(&self, node: &str) -> &[IpAddr] {
        match self.get(&ObjectKey::new(Kind::NodeGateway, node)) {
            Some(Object::Gateway(gateway)) => &gateway.addresses,
            _ => &[],
        }
    }

    pub fn namespace(&self, name: &str) -> Option<&Namespace> {
        let found = self.get(&ObjectKey::new(Kind::Namespace, name))?;
        if let Object::Namespace(namespace) = found { Some(namespace) } else { None }
    }

    /// The time at which policy is judged.
    pub fn now(&self) -> Option<SystemTime> {
        self.now
    }

    /// Sets that time. Without one, a suspension that has an end counts as ended.
    pub fn set_now(&mut self, now: impl Into<Option<SystemTime>>) {
        self.now = now.into();
    }

    /// Whether a policy has no rules at all: it only audits and has a fault, or is a TrafficTarget
    /// outside its destination's namespace.
    #[doc(hidden)]
    pub fn is_left_out(&self, policy: &Object) -> bool {
        match policy {
            Object::TrafficTarget(it) => it.is_misplaced(),
            _ if policy.mode() == Mode::Enforce => false,
            Object::DenyPolicy(it) => it.unreadable,
            Object::NetworkPolicy(it) => it.unreadable,
            Object::TenantDefinition(it) => {
                !it.is_readable() || it.rules.iter().any(|it| it.unreadable)
            }
            Object::ClusterPolicy(it) => {
                let rules = || it.ingress.iter().chain(&it.egress);
                let compares = |it: &ClusterRule| {
                    it.peers.iter().any(|it| matches!(it, ClusterPeer::Tenant(_)))
                };
                let needs_tenants =
                    matches!(it.subject, Subject::TenantNamespaces(_)) || rules().any(compares);
                it.unreadable
                    || rules().any(|rule| rule.unreadable)
                    || needs_tenants && self.tenant_definition_for(it).is_none()
            }
            _ => false,
        }
    }

    /// Whether `object` is cluster-scoped, and fails closed as a whole. A compiler refuses such a
    /// version while it holds a readable one.
    pub fn is_unreadable(&self, object: &Object) -> bool {
        match object {
            _ if object.mode() == Mode::Audit => false,
            Object::ClusterPolicy(policy) => self.is_unreadable_policy(policy),
            Object::FlowBudget(budget) => budget.unreadable,
            Object::TenantDefinition(definition) => !definition.is_readable(),
            Object::DefaultPolicy(policy) => !policy.is_readable(),
            Object::ProviderNetwork(network) => network.unreadable,
            Object::SubnetPool(pool) => pool.unreadable,
            Object::Router(router) => router.unreadable,
            Object::AllocationRecord(record) => record.unreadable,
            _ => false,
        }
    }

    #[doc(hidden)]
    pub fn is_unreadable_policy(&self, policy: &ClusterPolicy) -> bool {
        let by_labels = matches!(policy.subject, Subject::Pods { .. });
        policy.unreadable || !by_labels && self.tenant_definition_for(policy).is_none()
    }

    /// The ranges of the default network in which an address that nothing holds is an unknown pod:
    /// those [given](Self::set_pod_cidrs), or else the Nodes' `podCIDRs`. They are sorted and disjoint.
    pub fn pod_cidrs(&self) -> &[Cidr] {
        if !self.pod_cidrs.is_empty() {
            return &self.pod_cidrs;
        }
        let of_nodes = || self.nodes().flat_map(|node| node.pod_cidrs.iter().copied());
        self.node_ranges.0.get_or_init(|| crate::aggregate(of_nodes()))
    }

    /// The pod ranges that were given, without falling back on the Nodes'.
    pub fn given_pod_cidrs(&self) -> &[Cidr] {
        &self.pod_cidrs
    }

    /// Gives the pod ranges. With none, the Nodes' count.
    pub fn set_pod_cidrs(&mut self, cidrs: impl IntoIterator<Item = Cidr>) {
        self.pod_cidrs = crate::outermost(cidrs);
    }

    /// The definition that `tenant` peers use in `policy`: the subject's, else `default`, else the
    /// only one.
    #[doc(hidden)]
    pub fn tenant_definition_for(&self, policy: &ClusterPolicy) -> Option<&TenantDefinition> {
        match &policy.subject {
            Subject::TenantNamespaces(name) => {
                self.present_definitions().find(|it| it.name == *name)
            }
            _ => self.default_tenant_definition(),
        }
    }

    pub fn default_tenant_definition(&self) -> Option<&TenantDefinition> {
        TenantDefinition::default_among(|| self.present_definitions())
    }

    pub fn present_definitions(&self) -> impl Iterator<Item = &TenantDefinition> {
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
        /// The deny policies.
        deny_policies: DenyPolicy in DenyPolicy;
        /// The traffic targets.
        traffic_targets: TrafficTarget in TrafficTarget;
        /// The suspensions, whether they hold or not.
        suspensions: Suspension in PolicySuspension;
        /// The FlowBudget, if there is one.
        flow_budgets: FlowBudget in FlowBudget;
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

    pub fn of_kind(&self, kind: Kind) -> impl Iterator<Item = &Object> {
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
