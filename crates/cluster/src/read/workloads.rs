//! A repository of manifests has workloads but no running pods, so a report on it would have nothing
//! to judge. This module adds stand-ins: pods made from the workloads' templates, with free addresses
//! from the pod ranges. The order of the files changes neither their names nor their addresses.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::net::{IpAddr, Ipv4Addr};

use crate::{
    Cidr, Cluster, ClusterPeer, Code, Diagnostic, Family, NetworkPeer, Object, ObjectKey, Pod, Side,
};

/// Where stand-ins are if the cluster has no pod range.
const USUAL_RANGE: (Ipv4Addr, u8) = (Ipv4Addr::new(10, 244, 0, 0), 16);
/// The most pods of a StatefulSet, which policy can tell apart by their labels.
const MOST_ORDINALS: i64 = 64;

/// The kinds that run pods. Each has the name that manifests use, and workloads are sorted by it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum WorkloadKind {
    CronJob,
    DaemonSet,
    Deployment,
    Job,
    ReplicaSet,
    ReplicationController,
    StatefulSet,
    /// Another product's kind that has a pod template, such as Argo's Rollout.
    Custom,
}

#[derive(Debug, Clone)]
pub(super) struct Workload {
    pub kind: WorkloadKind,
    pub replicas: i64,
    pub first_ordinal: i64,
    /// The pod template, with the workload's name and namespace.
    pub template: Pod,
}

impl Workload {
    fn pods(&self) -> impl Iterator<Item = Pod> {
        let name = &self.template.name;
        // Two are enough to show what replicas may do with each other.
        let most = if self.kind == WorkloadKind::StatefulSet { MOST_ORDINALS } else { 2 };
        (0..self.replicas.clamp(1, most)).map(move |index| {
            let ordinal = self.first_ordinal.saturating_add(index);
            let mut pod = self.template.clone();
            pod.name = format!("{name}-{ordinal}");
            pod.controller = Some(name.as_str().into());
            match self.kind {
                WorkloadKind::StatefulSet => {
                    pod.labels.insert("statefulset.kubernetes.io/pod-name", &pod.name);
                    pod.labels.insert("apps.kubernetes.io/pod-index", ordinal.to_string());
                }
                WorkloadKind::Job => {
                    pod.labels.insert("job-name", name);
                    pod.labels.insert("batch.kubernetes.io/job-name", name);
                }
                WorkloadKind::CronJob
                | WorkloadKind::DaemonSet
                | WorkloadKind::Deployment
                | WorkloadKind::ReplicaSet
                | WorkloadKind::ReplicationController
                | WorkloadKind::Custom => {}
            }
            pod
        })
    }

    /// Whether `pod` was made from the template as it is now, and not from an earlier version.
    fn runs_as(&self, pod: &Pod) -> bool {
        let template = &self.template;
        pod.controller.as_deref().is_none_or(|controller| controller == template.name)
            && template.labels.iter().all(|(key, value)| pod.labels.get(key) == Some(value))
            && template.ports.iter().all(|port| pod.ports.contains(port))
            && pod.account() == template.account()
            && pod.host_network == template.host_network
    }
}

/// Whether no pod that policy governs has an address, so that the manifests are not from a running cluster.
pub(super) fn is_repository(cluster: &Cluster) -> bool {
    cluster.pods().all(|pod| pod.host_network || pod.addresses.is_empty())
        && cluster.attachments().all(|attachment| attachment.addresses.is_empty())
}

fn pod_addresses(cluster: &Cluster) -> impl Iterator<Item = &IpAddr> {
    let attached = cluster.attachments().flat_map(|attachment| &attachment.addresses);
    cluster.pods().flat_map(|pod| &pod.addresses).chain(attached)
}

/// Adds stand-ins for the workloads that have no running pod, and returns their keys. In a
/// repository, the cluster's own Pods get addresses too. Elsewhere only the `new_pods` do.
pub(super) fn add_stand_ins(
    cluster: &mut Cluster,
    mut workloads: Vec<Workload>,
    new_pods: &[ObjectKey],
    diagnostics: &mut Vec<Diagnostic>,
) -> Vec<ObjectKey> {
    let mut running = HashMap::<_, Vec<_>>::new();
    for pod in cluster.pods().filter(|pod| !pod.addresses.is_empty() && !pod.finished) {
        running.entry(&pod.namespace).or_default().push(pod);
    }
    workloads.retain(|workload| {
        let mut pods = running.get(&workload.template.namespace).into_iter().flatten();
        !pods.any(|pod| workload.runs_as(pod))
    });
    // The order of files must not decide names or addresses.
    workloads.sort_by_cached_key(|Workload { kind, replicas, template, .. }| {
        (*kind, *replicas, Object::from(template.clone()).to_manifest().to_string())
    });
    workloads.dedup_by(|next, kept| next.kind == kept.kind && next.template == kept.template);
    let mut seen = HashSet::new();
    for Workload { kind, replicas, template, .. } in &workloads {
        let message = if !seen.insert((kind, template.key())) {
            format!("another {kind:?} of this name differs, so both get stand-ins")
        } else if *kind == WorkloadKind::StatefulSet && *replicas > MOST_ORDINALS {
            format!("only the first {MOST_ORDINALS} pods of this StatefulSet get stand-ins")
        } else {
            continue;
        };
        let warning = Diagnostic::warning(Code::StandIn, message);
        diagnostics.push(warning.about(template.key(), &template.source));
    }
    let is_repository = is_repository(cluster);
    let mut pods = match is_repository {
        true => Vec::from_iter(cluster.pods().filter(|pod| !pod.finished).cloned()),
        false => BTreeSet::from_iter(new_pods)
            .iter()
            .filter_map(|key| cluster.pod(key))
            .cloned()
            .collect(),
    };
    let mut added = Vec::new();
    for mut pod in workloads.iter().flat_map(Workload::pods) {
        while cluster.get(&pod.key()).is_some() {
            pod.name.push('x');
        }
        added.push(pod.key());
        cluster.insert(pod.clone());
        pods.push(pod);
    }
    pods.retain(|pod| !pod.host_network);
    assign_addresses(cluster, &mut pods, diagnostics);
    cluster.extend(pods);
    added
}

/// Gives each of `pods` a free address of each IP version that the pod ranges have.
fn assign_addresses(cluster: &Cluster, pods: &mut [Pod], diagnostics: &mut Vec<Diagnostic>) {
    let mut taken = HashSet::<&IpAddr>::from_iter(pod_addresses(cluster));
    taken.extend(cluster.nodes().flat_map(|node| &node.addresses));
    taken.extend(cluster.gateways().flat_map(|gateway| &gateway.addresses));
    // Beside running pods, a stand-in must be in the ranges that their policies name.
    let known =
        if is_repository(cluster) { cluster.given_pod_cidrs() } else { cluster.pod_cidrs() };
    let mut ranges = known.to_vec();
    if ranges.is_empty() {
        ranges.extend(Cidr::new(USUAL_RANGE.0.into(), USUAL_RANGE.1));
    }
    let ranges_of = |family| ranges.iter().filter(move |range| range.family() == family);
    let has_range = |family: &Family| ranges_of(*family).next().is_some();
    if !pods.is_empty() && !has_range(&Family::V6) && names_ipv6(cluster) {
        let message =
            "rules name IPv6 addresses, but stand-ins have none, so those rules are not judged";
        let help = "give a pod range of each IP version";
        diagnostics.push(Diagnostic::warning(Code::StandIn, message).with_help(help));
    }
    for family in Family::ALL.into_iter().filter(has_range) {
        // The first two addresses of a range are the network's and the gateway's.
        let hosts = ranges_of(family).flat_map(|range| (2..).map_while(|index| range.nth(index)));
        let mut free = hosts.filter(|address| !taken.contains(address));
        for pod in &mut *pods {
            let Some(address) = free.next() else {
                let message = "the pod ranges have no address left for a stand-in";
                let error = Diagnostic::error(Code::NoAddress, message);
                diagnostics.push(error.about(pod.key(), &pod.source));
                break;
            };
            pod.addresses.push(address);
        }
    }
}

/// Whether any rule has an IPv6 range among its peers.
fn names_ipv6(cluster: &Cluster) -> bool {
    let is_ipv6 = |cidr: &Cidr| cidr.family() == Family::V6;
    let network_peer =
        |peer: &NetworkPeer| peer.ip_block().is_some_and(|block| is_ipv6(&block.cidr));
    let cluster_peer = |peer: &ClusterPeer| peer.networks().iter().any(is_ipv6);
    Side::ALL.into_iter().any(|side| {
        let policies = cluster.objects().filter_map(Object::as_policy);
        let mut network_rules = policies.flat_map(|policy| policy.network_rules(side));
        let mut cluster_rules = cluster.cluster_policies().flat_map(|policy| policy.rules(side));
        network_rules.any(|rule| rule.peers.listed().iter().any(network_peer))
            || cluster_rules.any(|rule| rule.peers.iter().any(cluster_peer))
    })
}
