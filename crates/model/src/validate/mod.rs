//! Faults that need no manifest to see, most of them between objects.

mod delegation;

use std::collections::HashSet;
use std::net::IpAddr;

use crate::provider::Topology;
use crate::{
    Cluster, ClusterPeer, ClusterPolicy, DEFAULT_NETWORK, Diagnostic, Kind, Mode, Object,
    ObjectKey, Pod, Side, Source, Subject,
};

impl Cluster {
    /// Finds what is missing or ambiguous among the objects, in time about linear in their size.
    ///
    /// Parts that are marked `unreadable` are passed over: the reader has said what is wrong there.
    pub fn validate(&self) -> Vec<Diagnostic> {
        let mut found = Vec::new();
        found.extend(self.objects().flat_map(Object::validate));
        tenant_references(self, &mut found);
        undefined_namespaces(self, &mut found);
        self.objects().for_each(|each| self.validate_references(each, &mut found));
        found.extend(self.accounts().iter().filter_map(|account| account.diagnostic(self)));
        let topology = Topology::new(self);
        addresses(self, &topology, &mut found);
        found.extend(topology.diagnostics);
        found
    }

    /// Of those, the errors of cluster policies that lack their TenantDefinition. It looks at no pod.
    pub fn validate_tenancy(&self) -> Vec<Diagnostic> {
        let mut found = Vec::new();
        tenant_references(self, &mut found);
        found.retain(Diagnostic::is_error);
        found
    }
}

/// Decides as [`Cluster::tenant_definition_for`] does, without a search for each policy.
fn tenant_references(cluster: &Cluster, found: &mut Vec<Diagnostic>) {
    let present = cluster.present_definitions();
    let names: HashSet<&str> = present.map(|definition| definition.name.as_str()).collect();
    let default = cluster.default_tenant_definition();
    let has_default = default.is_some();
    if let Some(trial) = default.filter(|it| {
        it.mode == Mode::Audit && cluster.tenant_definitions().any(|it| it.mode == Mode::Enforce)
    }) {
        let message = "this only audits, yet by its name it gives `tenant` peers and grants their tenants, ahead of one that enforces";
        let warning =
            Diagnostic::warning("audit-is-default", message).with_help("give a trial another name");
        found.push(
            warning
                .about(ObjectKey::new(crate::Kind::TenantDefinition, &trial.name), &trial.source),
        );
    }
    let error = |policy: &ClusterPolicy, source: &Source, message: String| {
        let key = ObjectKey::new(policy.placement.kind(), &policy.name);
        Diagnostic::error("undefined-tenancy", message).about(key, source)
    };
    for policy in cluster.cluster_policies() {
        if let Subject::TenantNamespaces(name) = &policy.subject {
            if !names.contains(name.as_str()) {
                let message = format!("there is no TenantDefinition named {name:?}");
                let error = error(policy, &policy.source, message);
                found.push(error.in_field("spec.subject.tenantNamespaces"));
            }
            continue;
        }
        // The subject of an unreadable policy may have named a definition.
        if has_default || policy.unreadable {
            continue;
        }
        for side in Side::ALL {
            for (index, rule) in policy.rules(side).iter().enumerate() {
                let is_tenant = |peer: &ClusterPeer| matches!(peer, ClusterPeer::Tenant(_));
                if rule.unreadable || !rule.peers.iter().any(is_tenant) {
                    continue;
                }
                let (lack, help) = match names.len() {
                    0 => ("there is none", "add one"),
                    _ => ("there are several", "name one `default`, or use `tenantNamespaces`"),
                };
                let message = format!("a `tenant` peer needs a TenantDefinition, and {lack}");
                let error = error(policy, &rule.source, message).with_help(help);
                found.push(error.in_field(format!("spec.{side}[{index}]")));
            }
        }
    }
}

/// One warning for each namespace, at the first object in it.
fn undefined_namespaces(cluster: &Cluster, found: &mut Vec<Diagnostic>) {
    let mut known: HashSet<&str> = cluster.namespaces().map(|n| n.name.as_str()).collect();
    let mut previous = None;
    for object in cluster.objects() {
        let namespace = match object {
            Object::Pod(pod) => &pod.namespace,
            Object::NetworkPolicy(policy) => &policy.namespace,
            Object::DenyPolicy(policy) => &policy.namespace,
            Object::TrafficTarget(target) => &target.namespace,
            _ => continue,
        };
        if previous.replace(namespace) != Some(namespace) && known.insert(namespace) {
            let message = format!(
                "the namespace {namespace:?} is not defined, so its name is its only label and it \
                 is a tenant of its own"
            );
            let warning = Diagnostic::warning("undefined-namespace", message);
            found.push(warning.about(object.key(), object.source()));
        }
    }
}

/// Attachments without a pod, and addresses that two live pods claim.
fn addresses(cluster: &Cluster, topology: &Topology, found: &mut Vec<Diagnostic>) {
    let mut claims: Vec<(IpAddr, &str, &Pod)> = Vec::new();
    for pod in cluster.pods().filter(|pod| pod.is_live()) {
        claims.extend(pod.addresses.iter().map(|&address| (address, DEFAULT_NETWORK, pod)));
    }
    for attachment in cluster.attachments() {
        let key = attachment.pod_key();
        if let Some(pod) = cluster.pod(&key) {
            let addresses = attachment
                .addresses
                .iter()
                .filter(|_| pod.is_live() && !topology.governs(attachment));
            claims.extend(addresses.map(|&address| (address, attachment.network.as_str(), pod)));
        } else {
            let message = format!("there is no {key}, so this attachment counts for nothing");
            let key = ObjectKey { kind: Kind::PodAttachment, name: attachment.name.clone(), ..key };
            let warning = Diagnostic::warning("undefined-pod", message);
            found.push(warning.about(key, &attachment.source).in_field("spec.pod"));
        }
    }

    claims.sort_unstable_by(|a, b| a.0.cmp(&b.0).then_with(|| a.1.cmp(b.1)));
    for rivals in claims.chunk_by(|a, b| (a.0, a.1) == (b.0, b.1)) {
        let &[(address, network, _), _, ..] = rivals else { continue };
        let mut pods: Vec<&Pod> = rivals.iter().map(|&(.., pod)| pod).collect();
        pods.sort_by_cached_key(|pod| pod.claim());
        pods.dedup_by(|a, b| std::ptr::eq(*a, *b));
        let Some((winner, losers)) = pods.split_last() else { continue };
        let on =
            if network == DEFAULT_NETWORK { String::new() } else { format!(" on {network:?}") };
        for loser in losers {
            let message = format!("{} also has {address}{on}, and holds it", winner.key());
            let warning = Diagnostic::warning("shared-address", message);
            found.push(warning.about(loser.key(), &loser.source));
        }
    }
}
