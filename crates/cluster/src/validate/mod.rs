//! This module finds the faults that can be seen in the objects themselves, most of them between
//! objects. It needs no manifest, so a cluster that is built in code gets the same checks.

mod references;

use std::net::IpAddr;

use foldhash::HashSet;

use crate::provider::Topology;
use crate::{
    Cluster, ClusterPolicy, Code, DEFAULT_NETWORK, Diagnostic, Kind, Object, ObjectKey, Pod, Role,
    Side, Source, Subject, TenantDefinition,
};

impl Cluster {
    /// Finds what is missing or ambiguous among the objects, in time about linear in their size.
    ///
    /// Parts that are marked `unreadable` are passed over: the reader has said what is wrong there.
    pub fn validate(&self) -> Vec<Diagnostic> {
        let mut found = Vec::from_iter(self.objects().flat_map(Object::validate));
        tenant_references(self, &mut found);
        undefined_namespaces(self, &mut found);
        for object in self.objects() {
            self.validate_references(object, &mut found);
        }
        found.extend(self.accounts().iter().filter_map(|account| account.diagnostic(self)));
        let topology = Topology::new(self);
        addresses(self, &topology, &mut found);
        found.extend(topology.diagnostics);
        found
    }

    /// Of those, the errors of policies that lack their TenantDefinition. It looks at no pod.
    pub fn validate_tenancy(&self) -> Vec<Diagnostic> {
        let mut found = Vec::new();
        tenant_references(self, &mut found);
        found.retain(Diagnostic::is_error);
        found
    }
}

/// Reports the policies that lack their TenantDefinition. It decides as
/// [`tenant_definition_for`](crate::Objects::tenant_definition_for) does, without a search for each policy.
fn tenant_references(cluster: &Cluster, found: &mut Vec<Diagnostic>) {
    let present = cluster.present_definitions();
    let names: HashSet<&str> = present.map(|definition| definition.name.as_str()).collect();
    let default = cluster.default_tenant_definition();
    let enforces = |definition: &TenantDefinition| definition.mode.enforces();
    if let Some(trial) = default.filter(|default| !enforces(default))
        && cluster.tenant_definitions().any(enforces)
    {
        let message = "this only audits, yet by its name it gives `tenant` peers and grants their tenants, ahead of one that enforces";
        let warning = Diagnostic::warning(Code::AuditIsDefault, message);
        let key = ObjectKey::new(Kind::TenantDefinition, &trial.name);
        found.push(warning.with_help("give a trial another name").about(key, &trial.source));
    }
    let error = |policy: &ClusterPolicy, source: &Source, message: String| {
        let key = ObjectKey::new(policy.placement.kind(), &policy.name);
        Diagnostic::error(Code::UndefinedTenancy, message).about(key, source)
    };
    let lacks_definition = |side: Side, index: usize, among_several| {
        let (lack, help) = match names.len() {
            0 => ("there is none", "add one"),
            _ => ("there are several", among_several),
        };
        let message = format!("a `tenant` peer needs a TenantDefinition, and {lack}");
        let error = Diagnostic::error(Code::UndefinedTenancy, message).with_help(help);
        error.in_field(format!("spec.{side}[{index}]"))
    };
    for policy in cluster.cluster_policies() {
        match &policy.subject {
            Subject::TenantNamespaces(name) if names.contains(name.as_str()) => continue,
            Subject::TenantNamespaces(name) => {
                let message = format!("there is no TenantDefinition named {name:?}");
                let error = error(policy, &policy.source, message);
                found.push(error.in_field("spec.subject.tenantNamespaces"));
                continue;
            }
            // The subject of an unreadable policy may have named a definition.
            Subject::Pods { .. } if default.is_some() || policy.unreadable => continue,
            Subject::Pods { .. } => {}
        }
        for side in Side::ALL {
            for (index, rule) in policy.rules(side).iter().enumerate() {
                if rule.unreadable || !rule.compares_tenants() {
                    continue;
                }
                let key = ObjectKey::new(policy.placement.kind(), &policy.name);
                let remedy = "name one `default`, or use `tenantNamespaces`";
                found.push(lacks_definition(side, index, remedy).about(key, &rule.source));
            }
        }
    }
    let kinds = [Kind::DenyPolicy, Kind::AllowPolicy].into_iter().filter(|_| default.is_none());
    for object in kinds.flat_map(|kind| cluster.of_kind(kind)) {
        for (policy, side) in
            object.as_policy().into_iter().flat_map(|policy| Side::ALL.map(|side| (policy, side)))
        {
            let rules = policy.network_rules(side).iter().enumerate();
            for (index, rule) in rules.filter(|(_, rule)| rule.compares_tenants()) {
                let error = lacks_definition(side, index, "have the platform name one `default`");
                found.push(error.about(object.key(), &rule.source));
            }
        }
    }
}

/// Warns once of each namespace that has pods or policies but no Namespace, at the first object in it.
fn undefined_namespaces(cluster: &Cluster, found: &mut Vec<Diagnostic>) {
    let mut known: HashSet<&str> = cluster.namespaces().map(|known| known.name.as_str()).collect();
    // Objects come grouped by namespace, so this spares most of them a lookup.
    let mut previous = None;
    let kinds = [Role::Inventory, Role::NamespacePolicy].into_iter().flat_map(Kind::with_role);
    for object in kinds.flat_map(|kind| cluster.of_kind(kind)) {
        let Some(namespace) = object.namespace() else { continue };
        if previous.replace(namespace) != Some(namespace) && known.insert(namespace) {
            let message = format!(
                "the namespace {namespace:?} is not defined, so its name is its only label and it \
                 is a tenant of its own"
            );
            let warning = Diagnostic::warning(Code::UndefinedNamespace, message);
            found.push(warning.about(object.key(), object.source()));
        }
    }
}

/// Warns of attachments without a pod, and of addresses that two live pods claim on one network.
fn addresses(cluster: &Cluster, topology: &Topology, found: &mut Vec<Diagnostic>) {
    let mut claims: Vec<(IpAddr, &str, &Pod)> = Vec::new();
    for pod in cluster.pods().filter(|pod| pod.is_live()) {
        claims.extend(pod.addresses.iter().map(|&address| (address, DEFAULT_NETWORK, pod)));
    }
    for attachment in cluster.attachments() {
        let key = attachment.pod_key();
        if let Some(pod) = cluster.pod(&key) {
            let counts = pod.is_live() && !topology.governs(attachment);
            let addresses = attachment.addresses.iter().filter(|_| counts);
            claims.extend(addresses.map(|&address| (address, attachment.network.as_str(), pod)));
        } else {
            let message = format!("there is no {key}, so this attachment counts for nothing");
            let key = ObjectKey { kind: Kind::PodAttachment, name: attachment.name.clone(), ..key };
            let warning = Diagnostic::warning(Code::UndefinedPod, message);
            found.push(warning.about(key, &attachment.source).in_field("spec.pod"));
        }
    }

    claims.sort_unstable_by_key(|&(address, network, _)| (address, network));
    for rivals in claims.chunk_by(|left, right| (left.0, left.1) == (right.0, right.1)) {
        let &[(address, network, _), _, ..] = rivals else { continue };
        let mut pods: Vec<&Pod> = rivals.iter().map(|&(.., pod)| pod).collect();
        pods.sort_by_cached_key(|pod| pod.claim());
        pods.dedup_by(|next, kept| std::ptr::eq(*next, *kept));
        let Some((winner, losers)) = pods.split_last() else { continue };
        let on =
            if network == DEFAULT_NETWORK { String::new() } else { format!(" on {network:?}") };
        for loser in losers {
            let message = format!("{} also has {address}{on}, and holds it", winner.key());
            let warning = Diagnostic::warning(Code::SharedAddress, message);
            found.push(warning.about(loser.key(), &loser.source));
        }
    }
}
