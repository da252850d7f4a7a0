//! Pods that stand in for workloads that are not running.

use std::collections::{HashMap, HashSet};
use std::net::{IpAddr, Ipv4Addr};

use crate::{Cidr, Cluster, ClusterPeer, Diagnostic, Family, NetworkPeer, ObjectKey, Pod, Side};

/// Where stand-ins are if the cluster has no pod range.
const USUAL_RANGE: (Ipv4Addr, u8) = (Ipv4Addr::new(10, 244, 0, 0), 16);
/// The most pods of a StatefulSet, which policy can tell apart by their labels.
const MOST_ORDINALS: i64 = 64;

pub(super) struct Workload {
    pub kind: String,
    pub replicas: i64,
    pub first_ordinal: i64,
    /// With the workload's name and namespace.
    pub template: Pod,
}

impl Workload {
    fn pods(&self) -> impl Iterator<Item = Pod> {
        let (kind, name) = (self.kind.as_str(), &self.template.name);
        // Two are enough to show what replicas may do with each other.
        let count = self.replicas.clamp(1, if kind == "StatefulSet" { MOST_ORDINALS } else { 2 });
        (0..count).map(move |index| {
            let ordinal = self.first_ordinal.saturating_add(index);
            let mut pod = self.template.clone();
            (pod.name, pod.controller) = (format!("{name}-{ordinal}"), Some(name.as_str().into()));
            if kind == "StatefulSet" {
                pod.labels.insert("statefulset.kubernetes.io/pod-name", &pod.name);
                pod.labels.insert("apps.kubernetes.io/pod-index", ordinal.to_string());
            } else if kind == "Job" {
                ["job-name", "batch.kubernetes.io/job-name"]
                    .into_iter()
                    .for_each(|key| pod.labels.insert(key, name));
            }
            pod
        })
    }
}

/// Adds the stand-ins. Returns them, and whether the cluster had any running pod of its own.
pub(super) fn stand_in(
    cluster: &mut Cluster,
    mut workloads: Vec<Workload>,
    diagnostics: &mut Vec<Diagnostic>,
) -> (Vec<ObjectKey>, bool) {
    let attached = cluster.attachments().flat_map(|it| &it.addresses);
    let mut taken = HashSet::<IpAddr>::from_iter(
        cluster.pods().flat_map(|it| &it.addresses).chain(attached).copied(),
    );
    let is_live = !taken.is_empty();
    let mut running = HashMap::<_, Vec<_>>::new();
    cluster
        .pods()
        .filter(|it| !it.addresses.is_empty() && !it.finished)
        .for_each(|it| running.entry(&it.namespace).or_default().push(it));
    workloads.retain(|Workload { template, .. }| {
        // After an edit of the template, the pods that run are not those that it stands for.
        let is_its = |pod: &&Pod| {
            pod.controller.as_deref().is_none_or(|it| it == template.name)
                && template.labels.iter().all(|(key, value)| pod.labels.get(key) == Some(value))
                && template.ports.iter().all(|it| pod.ports.contains(it))
                && pod.account() == template.account()
        };
        !running.get(&template.namespace).is_some_and(|pods| pods.iter().any(is_its))
    });
    // The order of files must not decide names or addresses.
    workloads.sort_by_cached_key(|it| {
        (
            it.kind.clone(),
            it.replicas,
            crate::Object::from(it.template.clone()).to_manifest().to_string(),
        )
    });
    workloads.dedup_by(|a, b| (&a.kind, &a.template) == (&b.kind, &b.template));
    let mut seen = HashSet::new();
    for Workload { kind, replicas, template, .. } in &workloads {
        let message = if !seen.insert((kind, &template.namespace, &template.name)) {
            format!("another {kind} of this name differs, so both get stand-ins")
        } else if kind == "StatefulSet" && *replicas > MOST_ORDINALS {
            format!("only the first {MOST_ORDINALS} pods of this StatefulSet get stand-ins")
        } else {
            continue;
        };
        diagnostics
            .push(Diagnostic::warning("stand-in", message).about(template.key(), &template.source));
    }
    let mut pods = Vec::from_iter(cluster.pods().filter(|it| !is_live && !it.finished).cloned());
    let mut added = Vec::new();
    for mut pod in workloads.iter().flat_map(Workload::pods) {
        while cluster.get(&pod.key()).is_some() {
            pod.name.push('x');
        }
        added.push(pod.key());
        cluster.insert(pod.clone());
        pods.push(pod);
    }

    taken.extend(
        cluster
            .nodes()
            .flat_map(|it| &it.addresses)
            .chain(cluster.gateways().flat_map(|it| &it.addresses)),
    );
    let mut ranges = cluster.given_pod_cidrs().to_vec();
    ranges.extend(
        Cidr::new(USUAL_RANGE.0.into(), USUAL_RANGE.1)
            .ok()
            .filter(|_| cluster.given_pod_cidrs().is_empty()),
    );
    pods.retain(|it| !it.host_network);
    if !pods.is_empty() && ranges.iter().all(|it| it.family() == Family::V4) && names_ipv6(cluster)
    {
        let warning = Diagnostic::warning(
            "stand-in",
            "rules name IPv6 addresses, but stand-ins have none, so those rules are not judged",
        );
        diagnostics.push(warning.with_help("give a pod range of each IP version"));
    }
    for family in
        Family::ALL.into_iter().filter(|&family| ranges.iter().any(|it| it.family() == family))
    {
        let all = ranges.iter().filter(|it| it.family() == family).flat_map(|&it| hosts(it));
        let mut free = all.filter(|it| !taken.contains(it));
        for pod in &mut pods {
            let Some(address) = free.next() else {
                let error = Diagnostic::error(
                    "no-address",
                    "the pod ranges have no address left for a stand-in",
                );
                diagnostics.push(error.about(pod.key(), &pod.source));
                break;
            };
            pod.addresses.push(address);
        }
    }
    cluster.extend(pods);
    (added, is_live)
}

fn names_ipv6(cluster: &Cluster) -> bool {
    let is_ipv6 = |it: &Cidr| it.family() == Family::V6;
    Side::ALL.into_iter().any(|side| {
        let own = cluster
            .network_policies()
            .filter_map(|it| it.rules(side))
            .chain(cluster.deny_policies().map(|it| it.rules(side)));
        let mut own = own.flatten().flat_map(|it| it.peers.listed());
        let mut platforms =
            cluster.cluster_policies().flat_map(|it| it.rules(side)).flat_map(|it| &it.peers);
        own.any(|it| matches!(it, NetworkPeer::IpBlock(block) if is_ipv6(&block.cidr)))
            || platforms
                .any(|it| matches!(it, ClusterPeer::Networks(cidrs) if cidrs.iter().any(is_ipv6)))
    })
}

/// From the third address on, as the first two are the network's and the gateway's.
fn hosts(range: Cidr) -> impl Iterator<Item = IpAddr> {
    (2..).map_while(move |index| range.nth(index))
}
