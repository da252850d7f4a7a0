//! The evaluator indexes one cluster, and answers which rules and policies govern a pod.
//!
//! It is built once, in time linear in the cluster's size, and never changes afterwards.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;

use tenantflow_cluster::provider::Topology;
use tenantflow_cluster::{
    Account, Cluster, ClusterService, Kind, Object, ObjectKey, Pod, Side, Suspension,
    TenantDefinition,
};

use crate::inventory::Inventory;
use crate::policies;
use crate::rule::Rule;
use crate::tenancy::Tenancy;
use crate::tiers::{TIERS, Tiers};

/// Gives verdicts on the connections of one cluster.
#[derive(Debug)]
pub struct Evaluator<'a> {
    pub(crate) cluster: &'a Cluster,
    pub(crate) topology: Topology,
    pub(crate) inventory: Inventory<'a>,
    pub(crate) tiers: Tiers<'a>,
    /// What each namespace's policies cost, which decides whether they are in force.
    pub(crate) accounts: HashMap<String, Account>,
    pub(crate) services: &'a [ClusterService],
    pub(crate) domain_names: BTreeMap<String, Vec<IpAddr>>,
}

impl<'a> Evaluator<'a> {
    /// Indexes `cluster`.
    pub fn new(cluster: &'a Cluster) -> Self {
        let topology = Topology::new(cluster);
        let inventory = Inventory::new(cluster, &topology);
        let accounts = cluster.accounts().into_iter();
        let accounts =
            HashMap::from_iter(accounts.map(|account| (account.namespace.clone(), account)));
        let mut tiers = Tiers::default();
        for side in Side::ALL {
            tiers.insert(None, policies::platform_rules(cluster, side));
            for (name, account) in &accounts {
                tiers.insert(Some(name), policies::namespace_rules(cluster, account, side));
            }
        }
        Self {
            cluster,
            topology,
            inventory,
            tiers,
            accounts,
            services: &[],
            domain_names: BTreeMap::new(),
        }
    }

    /// Lets a server be named by one of these Services.
    #[must_use]
    pub fn with_services(self, services: &'a [ClusterService]) -> Self {
        Self { services, ..self }
    }

    /// Lets a server be named by one of these domain names, which stands for its addresses.
    #[must_use]
    pub fn with_domain_names(self, domain_names: BTreeMap<String, Vec<IpAddr>>) -> Self {
        Self { domain_names, ..self }
    }

    /// The pod that holds `address` on `network`: of several that claim it, the one that wins.
    pub fn pod_at(&self, network: &str, address: IpAddr) -> Option<&'a Pod> {
        self.inventory.holder(network, address).pod()
    }

    /// The suspensions in force whose targets would have a say on this side of a pod.
    pub fn suspensions(&self, pod: &ObjectKey, side: Side) -> Vec<&'a Suspension> {
        let Some(Object::Pod(pod)) = self.cluster.get(pod) else { return Vec::new() };
        let applies = |Suspension { target, .. }: &&Suspension| {
            target.namespace.as_ref() == Some(&pod.namespace)
                && self.cluster.get(target).is_some_and(|policy| self.governs(policy, side)(pod))
        };
        self.cluster.suspensions_in_force().filter(applies).collect()
    }

    /// Tests whether a namespaced policy has a say on this side of a pod of its namespace.
    pub(crate) fn governs(&self, policy: &'a Object, side: Side) -> impl Fn(&'a Pod) -> bool {
        let subjects = policies::subjects_of(self.cluster, policy, side);
        move |pod| subjects.iter().any(|pods| pods.include(pod, self.inventory.namespace(pod)))
    }
}

/// What `verify` and the reports need, to ask about many connections at once.
#[doc(hidden)]
impl<'a> Evaluator<'a> {
    /// The rules that govern one side of `pod`, in order. The first enforced rule that matches decides,
    /// or passes to the next tier. [Exemptions](crate::Exemption) come before them all.
    pub fn rules(&self, pod: &'a Pod, side: Side) -> impl Iterator<Item = &Rule<'a>> {
        let namespace = self.inventory.namespace(pod);
        TIERS.into_iter().flat_map(move |tier| self.tiers.rules(pod, namespace, side, tier))
    }

    /// Whether the `tenancyType` and `rules` of a definition govern this namespace.
    pub fn is_tenant_namespace(&self, definition: &TenantDefinition, namespace: &str) -> bool {
        Tenancy::of(definition).is_tenant_namespace(self.inventory.namespace_named(namespace))
    }

    /// Whether a cluster policy or a namespaced policy has any pod as its subject.
    pub fn governs_any(&self, policy: &'a Object) -> bool {
        if let Object::ClusterPolicy(policy) = policy {
            return policies::cluster_subjects(self.cluster, policy).is_some_and(|subjects| {
                let mut held = self.inventory.held();
                held.any(|(.., pod)| subjects.include(pod, self.inventory.namespace(pod)))
            });
        }
        let Some(namespace) = policy.key().namespace else { return false };
        Side::ALL.into_iter().any(|side| self.pods_in(&namespace).any(self.governs(policy, side)))
    }

    /// Each address that a pod holds, with its network, in order.
    pub fn held(&self) -> Vec<(&'a str, IpAddr, &'a Pod)> {
        let mut held = Vec::from_iter(self.inventory.held());
        held.sort_unstable_by_key(|&(network, address, _)| (network, address));
        held
    }

    pub(crate) fn pods_in(&self, namespace: &str) -> impl Iterator<Item = &'a Pod> + use<'a> {
        let objects = self.cluster.objects_in(Kind::Pod, namespace);
        objects.filter_map(|object| if let Object::Pod(pod) = object { Some(pod) } else { None })
    }
}
