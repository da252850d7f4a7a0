//! This module reads what only reports need: workloads, custom resources, and the lints that an object
//! silences. None of it bears on a verdict, so its faults never keep policy from a switch.

use tenantflow_manifest::decode::{Field, ItemType, Metadata};

use super::custom::CustomResource;
use super::workloads::{Workload, WorkloadKind};
use crate::{Kind, read_pod};

const IGNORE_ANNOTATION: &str = "tenantflow.dev/ignore";

/// The codes of the lints that a manifest silences.
pub(super) fn ignored_codes(root: Field<'_>) -> impl Iterator<Item = &str> {
    let list = descend(root, &["metadata", "annotations", IGNORE_ANNOTATION]).and_then(Field::peek);
    list.into_iter().flat_map(|list| list.split(',')).map(str::trim)
}

/// Decodes the manifest if it is a workload.
pub(super) fn workload(root: Field<'_>, items: &ItemType) -> Option<Workload> {
    const POD: &[&str] = &["spec", "template"];
    const CONTAINERS: &[&str] = &["spec", "template", "spec", "containers"];
    const JOB_POD: &[&str] = &["spec", "jobTemplate", "spec", "template"];
    // Each kind, the way to its pod template, and how many pods it has if it does not say.
    let (kind, path, usual_replicas) = match type_of(root, items)? {
        ("apps/v1", "DaemonSet") => (WorkloadKind::DaemonSet, POD, 2),
        ("apps/v1", "Deployment") => (WorkloadKind::Deployment, POD, 1),
        ("apps/v1", "StatefulSet") => (WorkloadKind::StatefulSet, POD, 1),
        ("batch/v1", "CronJob") => (WorkloadKind::CronJob, JOB_POD, 1),
        ("batch/v1", "Job") => (WorkloadKind::Job, POD, 1),
        // In a dump, the owner of each of these stands for its pods, and old revisions have none.
        _ if descend(root, &["metadata", "ownerReferences"]).is_some_and(Field::is_list) => {
            return None;
        }
        ("apps/v1", "ReplicaSet") => (WorkloadKind::ReplicaSet, POD, 1),
        ("v1", "ReplicationController") => (WorkloadKind::ReplicationController, POD, 1),
        (version, _) if custom_group(version).is_some() && descend(root, CONTAINERS).is_some() => {
            (WorkloadKind::Custom, POD, 1)
        }
        _ => return None,
    };
    let mut metadata = metadata(root)?;
    let pod = path.iter().try_fold(root.fields(), |fields, key| fields.require(key)?.mapping())?;
    let number = |path| descend(root, path).filter(|field| !field.is_null())?.integer();
    let replicas = number(&["spec", "replicas"]).or(number(&["spec", "parallelism"]));
    let replicas = replicas.unwrap_or(usual_replicas);
    let first_ordinal = number(&["spec", "ordinals", "start"]).unwrap_or(0);
    metadata.fields = pod.expect("metadata").and_then(Field::mapping);
    Some(Workload { kind, replicas, first_ordinal, template: read_pod(pod, metadata) })
}

/// The identity of the manifest, if its kind is another product's. It reports nothing.
pub(super) fn custom_resource(root: Field<'_>, items: &ItemType) -> Option<CustomResource> {
    let (version, kind) = type_of(root, items)?;
    let text = |key| descend(root, &["metadata", key])?.peek().filter(|text| !text.is_empty());
    Some(CustomResource {
        group: custom_group(version)?.to_owned(),
        kind: kind.to_owned(),
        namespace: text("namespace").unwrap_or(root.default_namespace()).to_owned(),
        name: text("name").or(text("generateName")).unwrap_or(kind).to_owned(),
    })
}

/// The group of an `apiVersion`, unless that is one of Kubernetes' own.
fn custom_group(version: &str) -> Option<&str> {
    let (group, _) = version.split_once('/')?;
    (group.contains('.') && !group.ends_with(".k8s.io")).then_some(group)
}

/// The manifest's `apiVersion` and `kind`, or else those that its list gives it.
pub(super) fn type_of<'t>(root: Field<'t>, items: &'t ItemType) -> Option<(&'t str, &'t str)> {
    match (["apiVersion", "kind"].map(|key| root.child(key)?.peek()), items) {
        ([Some(version), Some(kind)], _) => Some((version, kind)),
        (_, ItemType::Typed(version, kind)) => Some((version, kind)),
        (_, ItemType::Own | ItemType::Data) => None,
    }
}

/// Reads the names as a Pod's. A `generateName` serves where there is no `name`.
pub(super) fn metadata(root: Field<'_>) -> Option<Metadata<'_>> {
    let has = |key| descend(root, &["metadata", key]).is_some();
    let key = if has("generateName") && !has("name") { "generateName" } else { "name" };
    let mut metadata = Metadata::named_by(key, root.fields(), Kind::Pod)?;
    metadata.name.truncate(metadata.name.trim_end_matches('-').len());
    Some(metadata)
}

pub(super) fn descend<'t>(root: Field<'t>, path: &[&str]) -> Option<Field<'t>> {
    path.iter().try_fold(root, |field, key| field.child(key))
}
