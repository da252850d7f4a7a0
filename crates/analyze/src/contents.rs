//! The lints and the classes of addresses read selectors and rules as a policy's author wrote them.
//!
//! This is the only module of the crate that takes each kind of policy apart, so a new kind fails to
//! compile here until it says which selectors and rules it has.

use tenantflow_cluster::{ClusterRule, NetworkRule, Object, Policy, Selector, Side, Subject};

/// What one object has for one side. All is empty for an object that is no policy.
#[derive(Default)]
pub(crate) struct Contents<'a> {
    /// The selector of its subjects' namespaces.
    pub namespaces: Option<&'a Selector>,
    /// The selector of its subject pods.
    pub pods: Option<&'a Selector>,
    pub network_rules: &'a [NetworkRule],
    pub cluster_rules: &'a [ClusterRule],
    /// Whether its rules compare tenants, and name no pod.
    pub compares_tenants: bool,
}

impl<'a> Contents<'a> {
    pub fn of(object: &'a Object, side: Side) -> Self {
        let empty = Self::default();
        let namespaced = |pods, network_rules| Self { pods: Some(pods), network_rules, ..empty };
        match object.as_policy() {
            Some(Policy::Network(policy)) => {
                namespaced(&policy.pod_selector, policy.rules(side).unwrap_or_default())
            }
            Some(Policy::Deny(policy)) => namespaced(&policy.pod_selector, policy.rules(side)),
            Some(Policy::Allow(policy)) => namespaced(&policy.pod_selector, policy.rules(side)),
            Some(Policy::Cluster(policy)) => {
                let (namespaces, pods) = match &policy.subject {
                    Subject::Pods { namespaces, pods } => (Some(namespaces), Some(pods)),
                    Subject::TenantNamespaces(_) => (None, None),
                };
                Self { namespaces, pods, cluster_rules: policy.rules(side), ..empty }
            }
            Some(Policy::Tenancy(_)) => Self { compares_tenants: true, ..empty },
            // These go by namespaces and service accounts, and name no pod label or address.
            Some(Policy::Default(_) | Policy::Target(_)) | None => empty,
        }
    }
}
