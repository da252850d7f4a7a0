//! Works out what a cluster would hold after `kubectl apply` of some manifests.
//!
//! An applied object replaces the stored one of its name, except for what a manifest does not decide:
//! a pod keeps its addresses, a Service its cluster IPs, and labels that others have set stay. A workload
//! whose template changes takes its running pods along, as its rollout would.

use std::collections::{BTreeMap, BTreeSet};

use tenantflow_manifest::LAST_APPLIED_ANNOTATION;
use tenantflow_manifest::decode::Field;

use super::collect::Decoded;
use super::reports::descend;
use super::workloads::{Workload, WorkloadKind};
use crate::{Diagnostic, Kind, Labels, Object, ObjectKey, Pod};

/// The objects that an API server holds.
#[derive(Debug, Clone, Default)]
pub(super) struct Stored {
    pub decoded: Decoded,
    pub diagnostics: Vec<Diagnostic>,
    /// The manifests that were applied before. What only they have is deleted.
    pub previous: Decoded,
}

/// The labels that kubectl last applied to a stored object, which it removes if a manifest drops them.
pub(super) fn last_applied_labels(root: Field<'_>) -> Option<Labels> {
    let path = ["metadata", "annotations", LAST_APPLIED_ANNOTATION];
    let manifest: serde_json::Value = serde_json::from_str(descend(root, &path)?.peek()?).ok()?;
    let labels = manifest["metadata"]["labels"].as_object()?.iter();
    Some(labels.filter_map(|(key, value)| Some((key, value.as_str()?))).collect())
}

impl Stored {
    /// Adds the stored objects to the `applied` ones. Returns the pods that are new, and have no address yet.
    pub fn merge_into(
        self,
        applied: &mut Decoded,
        diagnostics: &mut Vec<Diagnostic>,
    ) -> Vec<ObjectKey> {
        let Self { decoded: mut stored, diagnostics: mut faults, previous } = self;
        if stored.objects.is_empty() {
            diagnostics.append(&mut faults);
            return Vec::new();
        }
        let objects = std::mem::take(&mut stored.objects).into_iter();
        let mut objects = BTreeMap::from_iter(objects.map(|object| (object.key(), object)));
        roll_out(&mut objects, &mut stored.workloads, &applied.workloads, &previous.workloads);
        keep_cluster_ips(&mut stored, applied, &previous);

        let mut dropped = BTreeMap::<_, Vec<_>>::new();
        let earlier = previous.objects.iter().filter_map(|old| Some((old.key(), labels(old)?)));
        for (key, labels) in
            stored.last_applied.iter().map(|(key, labels)| (key.clone(), labels)).chain(earlier)
        {
            dropped.entry(key).or_default().push(labels);
        }
        let mut new_pods = Vec::new();
        for object in &mut applied.objects {
            let key = object.key();
            match objects.get(&key) {
                Some(old) => update(object, old, dropped.get(&key).map_or(&[], Vec::as_slice)),
                None => new_pods.extend(
                    object.downcast::<Pod>().filter(|pod| pod.addresses.is_empty()).map(Pod::key),
                ),
            }
        }

        let replaced = BTreeSet::from_iter(applied.objects.iter().map(|object| object.key()));
        let mut deleted = BTreeSet::from_iter(previous.objects.iter().map(|object| object.key()));
        deleted.retain(|key| !replaced.contains(key));
        let is_gone =
            |namespace: &str| deleted.contains(&ObjectKey::new(Kind::Namespace, namespace));
        let stays = |key: &ObjectKey| {
            !replaced.contains(key)
                && !deleted.contains(key)
                && !key.namespace.as_deref().is_some_and(is_gone)
        };
        diagnostics
            .extend(faults.into_iter().filter(|fault| fault.object.as_ref().is_none_or(stays)));
        applied
            .objects
            .extend(objects.into_iter().filter(|(key, _)| stays(key)).map(|(_, object)| object));
        stored.ignored.retain(|(key, _)| stays(key));
        stored.workloads.retain(|workload| !is_gone(&workload.template.namespace));
        stored.services.retain(|service| !is_gone(&service.namespace));
        applied.append(stored);
        new_pods
    }
}

fn labels(object: &Object) -> Option<&Labels> {
    #[expect(clippy::wildcard_enum_match_arm, reason = "policy selects only these by their labels")]
    match object {
        Object::Namespace(namespace) => Some(&namespace.labels),
        Object::Node(node) => Some(&node.labels),
        Object::Pod(pod) => Some(&pod.labels),
        _ => None,
    }
}

/// The `stored` labels without the `dropped` ones, and then the `applied` ones.
fn merge_labels(stored: &Labels, dropped: &[&Labels], applied: &Labels) -> Labels {
    let kept =
        stored.iter().filter(|(key, _)| dropped.iter().all(|labels| labels.get(key).is_none()));
    kept.chain(applied.iter()).collect()
}

/// Gives an applied object what it keeps from the stored one.
fn update(applied: &mut Object, stored: &Object, dropped: &[&Labels]) {
    let Some((old, new)) = labels(stored).zip(labels(applied)) else { return };
    let labels = merge_labels(old, dropped, new);
    match (applied, stored) {
        (Object::Namespace(namespace), _) => namespace.labels = labels,
        (Object::Node(node), Object::Node(stored)) => {
            node.clone_from(stored);
            node.labels = labels;
        }
        (Object::Pod(pod), Object::Pod(stored)) => {
            pod.clone_from(stored);
            pod.labels = labels;
        }
        _ => {}
    }
}

/// Removes the `stored` workloads that are replaced or deleted, and changes or deletes their pods.
fn roll_out(
    objects: &mut BTreeMap<ObjectKey, Box<Object>>,
    stored: &mut Vec<Workload>,
    applied: &[Workload],
    previous: &[Workload],
) {
    fn identity(workload: &Workload) -> (WorkloadKind, ObjectKey) {
        (workload.kind, workload.template.key())
    }
    let mut successors = BTreeMap::from_iter(previous.iter().map(|old| (identity(old), None)));
    successors.extend(applied.iter().map(|new| (identity(new), Some(&new.template))));
    let mut namesakes = BTreeMap::<_, Vec<_>>::new();
    for old in stored.iter() {
        namesakes.entry(old.template.key()).or_default().push(old);
    }
    objects.retain(|_, object| {
        let Object::Pod(pod) = &mut **object else { return true };
        let owner = pod
            .controller
            .as_deref()
            .map(|name| ObjectKey::namespaced(Kind::Pod, &pod.namespace, name));
        // A pod knows only its owner's name, which a Deployment and a CronJob may share.
        let fit = |workload: &&&Workload| {
            let labels = workload.template.labels.iter();
            let shared = labels.filter(|&(key, value)| pod.labels.get(key) == Some(value)).count();
            let is_of_job = pod.labels.get("batch.kubernetes.io/job-name").is_some();
            (
                is_of_job == (workload.kind == WorkloadKind::CronJob),
                shared == workload.template.labels.iter().len(),
                shared,
            )
        };
        let owner = owner.and_then(|owner| namesakes.get(&owner)?.iter().max_by_key(fit));
        let Some((old, new)) =
            owner.and_then(|old| Some((&old.template, successors.get(&identity(old))?)))
        else {
            return true;
        };
        // The stand-ins of a workload that moves on or off the host's network need other addresses.
        let Some(new) = new.filter(|new| new.host_network == old.host_network) else {
            return false;
        };
        // A pod may have more than its template, as from a sidecar's injector.
        pod.labels = merge_labels(&pod.labels, &[&old.labels], &new.labels);
        if new.ports != old.ports {
            pod.ports.retain(|port| !old.ports.contains(port));
            pod.ports.extend(new.ports.iter().cloned());
        }
        if new.has_proxy != old.has_proxy {
            pod.has_proxy = new.has_proxy;
        }
        if new.networks != old.networks {
            pod.networks.clone_from(&new.networks);
        }
        pod.service_account.clone_from(&new.service_account);
        true
    });
    stored.retain(|old| !successors.contains_key(&identity(old)));
}

/// Removes the `stored` Services that are replaced or deleted.
fn keep_cluster_ips(stored: &mut Decoded, applied: &mut Decoded, previous: &Decoded) {
    let name = |service: &super::ClusterService| (service.namespace.clone(), service.name.clone());
    let mut services = BTreeMap::from_iter(stored.services.drain(..).map(|old| (name(&old), old)));
    for new in &mut applied.services {
        if let Some(old) = services.remove(&name(new)) {
            new.addresses = old.addresses;
        }
    }
    for old in &previous.services {
        services.remove(&name(old));
    }
    stored.services.extend(services.into_values());
}
