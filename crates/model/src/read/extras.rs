//! What only reports read: workloads, Services, and the lints that an object silences.

use std::net::IpAddr;

use tenantflow_manifest::decode::{Field, Fields, ItemType, Metadata};

use super::workloads::Workload;
use crate::{Kind, PortMatch, Selector, Service, read_labels, read_pod, read_protocol};

const IGNORE_ANNOTATION: &str = "tenantflow.dev/ignore";

pub(super) enum Extra {
    Workload(Workload),
    Service(ClusterService),
}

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

pub(super) fn ignored(root: Field<'_>) -> Option<&str> {
    ["metadata", "annotations", IGNORE_ANNOTATION].into_iter().try_fold(root, Field::child)?.peek()
}

pub(super) fn extra(root: Field<'_>, items: &ItemType) -> Option<Extra> {
    let (version, kind) = match (["apiVersion", "kind"].map(|it| root.child(it)?.peek()), items) {
        ([Some(version), Some(kind)], _) => (version, kind),
        (_, ItemType::Typed(version, kind)) => (&**version, &**kind),
        _ => return None,
    };
    let path: &[_] = match (version, kind) {
        ("v1", "Service") => &["spec"],
        ("apps/v1", "Deployment" | "StatefulSet" | "DaemonSet") | ("batch/v1", "Job") => {
            &["spec", "template"]
        }
        ("batch/v1", "CronJob") => &["spec", "jobTemplate", "spec", "template"],
        _ => return None,
    };
    let manifest = root.fields();
    let is_generated = root
        .child("metadata")
        .is_some_and(|it| it.child("name").is_none() && it.child("generateName").is_some());
    let mut metadata = Metadata::named_by(
        if is_generated { "generateName" } else { "name" },
        manifest,
        Kind::Pod,
    )?;
    metadata.name.truncate(metadata.name.trim_end_matches('-').len());
    let inner = path.iter().try_fold(manifest, |fields, key| fields.require(key)?.mapping())?;
    if kind == "Service" {
        return Some(Extra::Service(service(inner, metadata)));
    }
    let number = |path: &[&str]| {
        path.iter()
            .try_fold(root, |field, key| field.child(key))
            .filter(|it| !it.is_null())?
            .integer()
    };
    let replicas = number(&["spec", "replicas"])
        .or(number(&["spec", "parallelism"]))
        .unwrap_or(if kind == "DaemonSet" { 2 } else { 1 });
    let first_ordinal = number(&["spec", "ordinals", "start"]).unwrap_or(0);
    metadata.fields = inner.expect("metadata").and_then(Field::mapping);
    let template = read_pod(inner, metadata);
    Some(Extra::Workload(Workload { kind: kind.to_owned(), replicas, first_ordinal, template }))
}

fn service(spec: Fields<'_>, metadata: Metadata<'_>) -> ClusterService {
    let port = |field: Field<'_>| {
        let entry = field.mapping()?;
        let (protocol, number) = (read_protocol(entry)?, Field::port(entry.require("port")?)?);
        let target = match entry.get("targetPort") {
            Some(name) if !name.is_number() => {
                PortMatch::Named(Some(protocol), name.text()?.to_owned())
            }
            // Go writes 0 for none.
            given => {
                let given = given.filter(|it| it.integer() != Some(0)).and_then(Field::port);
                PortMatch::Range(protocol, given.unwrap_or(number).into())
            }
        };
        Some((Service::Port(protocol, number), target))
    };
    let addresses =
        spec.get("clusterIPs").into_iter().flat_map(Field::children).chain(spec.get("clusterIP"));
    ClusterService {
        namespace: metadata.namespace(),
        name: metadata.name,
        selector: spec.get("selector").map(|it| Selector::matching(read_labels(it))),
        addresses: addresses.filter_map(|it| it.peek()?.parse().ok()).collect(),
        ports: spec.get("ports").map(|it| it.each(port)).unwrap_or_default(),
    }
}
