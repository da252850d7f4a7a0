//! An operator makes pods from a custom resource, and no manifest shows their labels. This module
//! keeps enough of such resources to tell when a selector is probably meant for those pods.

use std::collections::BTreeSet;

use crate::{Cluster, Operator, Requirement, Selector};

/// An object of another product's kind, from which an operator may make pods.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct CustomResource {
    /// The API group.
    pub group: String,
    /// The kind.
    pub kind: String,
    /// The namespace.
    pub namespace: String,
    /// The name.
    pub name: String,
}

impl CustomResource {
    /// Whether `selector` refers to it as operators' labels do: by a key in its group's domain, or by
    /// a value that is its kind or begins with its name.
    pub fn is_named_by(&self, selector: &Selector) -> bool {
        let is_own_key = |key: &str| {
            key.split_once('/').is_some_and(|(domain, _)| last_two(domain) == last_two(&self.group))
        };
        let is_own_value = |value: &String| {
            let rest = value.strip_prefix(&self.name);
            rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('-'))
                || value.eq_ignore_ascii_case(&self.kind)
        };
        selector.requirements().iter().any(|Requirement { key, operator, .. }| match operator {
            Operator::In(values) => is_own_key(key) || values.iter().any(is_own_value),
            Operator::Exists => is_own_key(key),
            Operator::NotIn(_) | Operator::DoesNotExist => false,
        })
    }
}

/// Leaves out the resources that are named after a workload. Those are its certificates, monitors and
/// the like, and would excuse every typo in a selector for that workload.
pub(super) fn without_pods(
    mut resources: Vec<CustomResource>,
    cluster: &Cluster,
) -> Vec<CustomResource> {
    let workloads =
        BTreeSet::from_iter(cluster.pods().map(|pod| (&*pod.namespace, pod.workload())));
    resources.retain(|resource| !workloads.contains(&(&*resource.namespace, &*resource.name)));
    resources
}

/// The last two labels of a domain name, which say whose it is.
fn last_two(domain: &str) -> Vec<&str> {
    domain.rsplit('.').take(2).collect()
}
