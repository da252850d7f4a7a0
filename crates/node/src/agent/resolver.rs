//! Tells the owners of `domainNames` rules that there is no resolver to learn from.
//!
//! Such a rule matches nothing until the resolver's Service has an address, which would otherwise go unnoticed.

use tenantflow::model::{Cluster, Code, Diagnostic};

use crate::agent::settings::Resolver;
use tenantflow::kube::Name;

/// A warning for each policy with such a rule, if a resolver's Service has no address.
pub fn missing_resolvers(
    resolvers: &[Resolver],
    has_address: impl Fn(&Name) -> bool,
    cluster: &Cluster,
) -> Vec<Diagnostic> {
    let missing = Vec::from_iter(resolvers.iter().filter_map(|resolver| match resolver {
        Resolver::Service(name) if !has_address(name) => Some(format!("{}/{}", name.0, name.1)),
        Resolver::Service(_) | Resolver::Address(_) => None,
    }));
    if missing.is_empty() {
        return Vec::new();
    }
    let message = format!(
        "domainNames learns no address from the resolver {}: there is no such Service with a ClusterIP",
        missing.join(" or ")
    );
    let warning = Diagnostic::warning(Code::NoResolver, message)
        .with_help("name the Service of the cluster's DNS in the agents' --resolver");
    cluster
        .policies_with_domain_names()
        .map(|policy| warning.clone().about(policy.key(), &Default::default()))
        .collect()
}
