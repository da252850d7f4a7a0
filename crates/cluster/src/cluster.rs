//! A [`Cluster`] is a set of objects and the time at which they are judged. Nothing else decides a verdict.
//!
//! The objects themselves are an [`Objects`], whose methods a [`Cluster`] has too. That type is in a crate
//! of its own because provider networks are resolved on it, and [`Cluster::validate`] reports their faults.

use std::ops::{Deref, DerefMut};
use std::time::SystemTime;

use crate::{Cidr, ClusterPolicy, ClusterRule, Kind, Object, Objects, Pod, Policy, Role, Subject};

/// The objects of a cluster, at most one for each key, and the time.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Cluster {
    objects: Objects,
    now: Option<SystemTime>,
}

impl Cluster {
    /// The time at which policy is judged.
    pub fn now(&self) -> Option<SystemTime> {
        self.now
    }

    /// Sets that time. Without one, a suspension that has an end counts as ended.
    pub fn set_now(&mut self, now: impl Into<Option<SystemTime>>) {
        self.now = now.into();
    }

    /// Gives the [pod ranges](Objects::pod_cidrs). With none, the Nodes' `podCIDRs` are used.
    pub fn set_pod_cidrs(&mut self, cidrs: impl IntoIterator<Item = Cidr>) {
        self.objects.set_pod_cidrs(cidrs);
    }

    /// Whether a policy has no rules at all. That is so if it only audits and has an error or lacks its
    /// TenantDefinition, and for a TrafficTarget outside its destination's namespace.
    pub fn is_left_out(&self, object: &Object) -> bool {
        let lacks_tenants = |policy: &ClusterPolicy| {
            let mut rules = policy.ingress.iter().chain(&policy.egress);
            (rules.any(ClusterRule::compares_tenants) || needs_tenants(&policy.subject))
                && self.tenant_definition_for(policy).is_none()
        };
        object.as_policy().is_some_and(|policy| {
            policy.is_left_out()
                || !policy.mode().enforces()
                    && (object.downcast().is_some_and(lacks_tenants)
                        || policy.has_own_tenant_peer()
                            && self.default_tenant_definition().is_none())
        })
    }

    /// Whether `object` is cluster-scoped, and fails closed as a whole. A compiler refuses such a
    /// version while it holds a readable one.
    pub fn is_unreadable(&self, object: &Object) -> bool {
        let as_policy = object.downcast().is_some_and(|policy| self.is_unreadable_policy(policy));
        object.mode().enforces() && (as_policy || object.fails_closed_whole())
    }

    /// Whether `policy` has an error outside its rules, or its subject lacks its TenantDefinition.
    pub fn is_unreadable_policy(&self, policy: &ClusterPolicy) -> bool {
        policy.unreadable
            || needs_tenants(&policy.subject) && self.tenant_definition_for(policy).is_none()
    }

    /// The policies that have a `domainNames` peer.
    pub fn policies_with_domain_names(&self) -> impl Iterator<Item = &Object> {
        let kinds = Kind::with_role(Role::ClusterPolicy).chain([Kind::AllowPolicy]);
        let has_names = |policy: Policy<'_>| policy.domain_names().next().is_some();
        kinds
            .flat_map(|kind| self.of_kind(kind))
            .filter(move |object| object.as_policy().is_some_and(has_names))
    }

    /// The pods of one namespace.
    pub(crate) fn pods_in(&self, namespace: &str) -> impl Iterator<Item = &Pod> + use<'_> {
        self.objects_in(Kind::Pod, namespace).filter_map(Object::downcast)
    }
}

fn needs_tenants(subject: &Subject) -> bool {
    match subject {
        Subject::TenantNamespaces(_) => true,
        Subject::Pods { .. } => false,
    }
}

impl Deref for Cluster {
    type Target = Objects;

    fn deref(&self) -> &Objects {
        &self.objects
    }
}

impl DerefMut for Cluster {
    fn deref_mut(&mut self) -> &mut Objects {
        &mut self.objects
    }
}

impl<O: Into<Object>> Extend<O> for Cluster {
    fn extend<I: IntoIterator<Item = O>>(&mut self, objects: I) {
        self.objects.extend(objects);
    }
}

impl<O: Into<Object>> FromIterator<O> for Cluster {
    fn from_iter<I: IntoIterator<Item = O>>(objects: I) -> Self {
        let mut cluster = Self::default();
        cluster.extend(objects);
        cluster
    }
}
