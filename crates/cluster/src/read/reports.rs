//! This module reads what only reports need: workloads, Services, and the lints that an object
//! silences. None of it bears on a verdict, so its faults never keep policy from a switch.

use std::net::IpAddr;

use tenantflow_manifest::decode::{Field, ItemType, Metadata};

use super::workloads::{Workload, WorkloadKind};
use crate::{Kind, PortMatch, Selector, Service, read_labels, read_pod, read_protocol};

const IGNORE_ANNOTATION: &str = "tenantflow.dev/ignore";

/// A Service. It bears on no verdict, and serves only to name a server.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ClusterService {
    /// The namespace.
    pub namespace: String,
    /// The name.
    pub name: String,
    /// The labels of its pods, unless it lists its endpoints itself.
    pub selector: Option<Selector>,
    /// Its cluster IPs.
    pub addresses: Vec<IpAddr>,
    /// Its ports, each with its target port.
    pub ports: Vec<(Service, PortMatch)>,
}

/// The codes of the lints that a manifest silences.
pub(super) fn ignored_codes(root: Field<'_>) -> impl Iterator<Item = &str> {
    let list = descend(root, &["metadata", "annotations", IGNORE_ANNOTATION]).and_then(Field::peek);
    list.into_iter().flat_map(|list| list.split(',')).map(str::trim)
}

/// Decodes the manifest if it is a workload.
pub(super) fn workload(root: Field<'_>, items: &ItemType) -> Option<Workload> {
    const POD: &[&str] = &["spec", "template"];
    const JOB_POD: &[&str] = &["spec", "jobTemplate", "spec", "template"];
    // Each kind, the way to its pod template, and how many pods it has if it does not say.
    let (kind, path, usual_replicas) = match type_of(root, items)? {
        ("apps/v1", "DaemonSet") => (WorkloadKind::DaemonSet, POD, 2),
        ("apps/v1", "Deployment") => (WorkloadKind::Deployment, POD, 1),
        ("apps/v1", "StatefulSet") => (WorkloadKind::StatefulSet, POD, 1),
        ("batch/v1", "CronJob") => (WorkloadKind::CronJob, JOB_POD, 1),
        ("batch/v1", "Job") => (WorkloadKind::Job, POD, 1),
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

/// Decodes the manifest if it is a Service.
pub(super) fn service(root: Field<'_>, items: &ItemType) -> Option<ClusterService> {
    let ("v1", "Service") = type_of(root, items)? else { return None };
    let metadata = metadata(root)?;
    let spec = root.fields().require("spec")?.mapping()?;
    let listed = spec.get("clusterIPs").into_iter().flat_map(Field::children);
    let addresses = listed.chain(spec.get("clusterIP"));
    Some(ClusterService {
        namespace: metadata.namespace(),
        name: metadata.name,
        selector: spec.get("selector").map(read_labels).map(Selector::matching),
        addresses: addresses.filter_map(|field| field.peek()?.parse().ok()).collect(),
        ports: spec.each("ports", service_port),
    })
}

fn service_port(field: Field<'_>) -> Option<(Service, PortMatch)> {
    let entry = field.mapping()?;
    let protocol = read_protocol(entry)?;
    let number = entry.require("port")?.port()?;
    let target = match entry.get("targetPort") {
        Some(name) if !name.is_number() => PortMatch::Named(Some(protocol), name.text()?.into()),
        // Go writes 0 for none.
        given => {
            let given = given.filter(|field| field.integer() != Some(0)).and_then(Field::port);
            PortMatch::Range(protocol, given.unwrap_or(number).into())
        }
    };
    Some((Service::Port(protocol, number), target))
}

/// The manifest's `apiVersion` and `kind`, or else those that its list gives it.
fn type_of<'t>(root: Field<'t>, items: &'t ItemType) -> Option<(&'t str, &'t str)> {
    match (["apiVersion", "kind"].map(|key| root.child(key)?.peek()), items) {
        ([Some(version), Some(kind)], _) => Some((version, kind)),
        (_, ItemType::Typed(version, kind)) => Some((version, kind)),
        (_, ItemType::Own | ItemType::Data) => None,
    }
}

/// Reads the names as a Pod's. A `generateName` serves where there is no `name`.
fn metadata(root: Field<'_>) -> Option<Metadata<'_>> {
    let has = |key| descend(root, &["metadata", key]).is_some();
    let key = if has("generateName") && !has("name") { "generateName" } else { "name" };
    let mut metadata = Metadata::named_by(key, root.fields(), Kind::Pod)?;
    metadata.name.truncate(metadata.name.trim_end_matches('-').len());
    Some(metadata)
}

fn descend<'t>(root: Field<'t>, path: &[&str]) -> Option<Field<'t>> {
    path.iter().try_fold(root, |field, key| field.child(key))
}
