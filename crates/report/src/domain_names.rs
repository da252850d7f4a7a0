//! `explain` and `test` take a domain name as the server. This module decides which of the servers
//! that the user typed are such names, so that a mistyped pod, Service or address stays an error.

use std::collections::BTreeSet;
use std::net::IpAddr;

use tenantflow::analyze::DomainNames;
use tenantflow::model::evaluate::{EndpointError, Evaluator};
use tenantflow::model::read::Manifests;

/// The addresses of the domain names among the servers of these pairs of a client and a server.
pub fn of_servers(manifests: &Manifests, ends: &[[&str; 2]]) -> DomainNames {
    let cluster = &manifests.cluster;
    let is_domain_name = |text: &&str| {
        let text = DomainNames::normalize(text);
        let labels = Vec::from_iter(text.split('.'));
        let is_label = |label: &&str| {
            let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
            !label.is_empty() && label.bytes().all(is_allowed)
        };
        let [_, .., last] = labels[..] else { return false };
        labels.iter().all(is_label)
            && last.starts_with(|first: char| first.is_ascii_alphabetic())
            // These are the cluster's own names for Services and pods.
            && !labels.iter().skip(2).take(2).any(|label| ["svc", "pod"].contains(label))
            && !text.ends_with(".cluster.local")
            && !(labels.len() == 2 && cluster.pods().any(|pod| pod.namespace == last))
    };
    let mut names =
        BTreeSet::from_iter(ends.iter().map(|[_, server]| *server).filter(is_domain_name));
    if !names.is_empty() {
        let evaluator = Evaluator::new(cluster);
        names.retain(|name| {
            matches!(evaluator.resolve(name), Err(EndpointError::Malformed { near: None, .. }))
        });
    }
    // What a rule names is meant, whatever else it resembles.
    let patterns = DomainNames::patterns(&[cluster]);
    let servers = ends.iter().map(|[_, server]| *server);
    names.extend(servers.filter(|server| {
        server.parse::<IpAddr>().is_err() && patterns.contains(&DomainNames::normalize(server))
    }));
    let typed = ends.iter().flatten().filter_map(|end| end.parse().ok());
    let services = manifests.services.iter().flat_map(|service| service.addresses.iter().copied());
    let names = names.into_iter().map(str::to_owned).collect();
    DomainNames::known_or_new(cluster, names, typed.chain(services).collect())
}
