//! What only reports read: workloads, Services, and the lints that an object silences.

use super::{Field, Fields, ItemType, Metadata, pod, ports, selector};
use crate::Service;
use crate::read::workloads::Workload;
use crate::{ClusterService, Kind, PortMatch, Selector};

const IGNORE_ANNOTATION: &str = "tenantflow.dev/ignore";

pub(in crate::read) enum Extra {
    Workload(Workload),
    Service(ClusterService),
}

fn peek<'t>(parent: Field<'t>, key: &str) -> Option<Field<'t>> {
    parent.children().find(|it| it.key() == key)
}

pub(in crate::read) fn ignored(root: Field<'_>) -> Option<&str> {
    ["metadata", "annotations", IGNORE_ANNOTATION].into_iter().try_fold(root, peek)?.peek()
}

pub(in crate::read) fn extra(root: Field<'_>, items: &ItemType) -> Option<Extra> {
    let (version, kind) = match (["apiVersion", "kind"].map(|it| peek(root, it)?.peek()), items) {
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
    let is_generated = peek(root, "metadata")
        .is_some_and(|it| peek(it, "name").is_none() && peek(it, "generateName").is_some());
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
            .try_fold(root, |field, key| peek(field, key))
            .filter(|it| !it.is_null())?
            .integer()
    };
    let replicas = number(&["spec", "replicas"])
        .or(number(&["spec", "parallelism"]))
        .unwrap_or(if kind == "DaemonSet" { 2 } else { 1 });
    let first_ordinal = number(&["spec", "ordinals", "start"]).unwrap_or(0);
    metadata.fields = inner.expect("metadata").and_then(Field::mapping);
    let template = pod::decode(inner, metadata);
    Some(Extra::Workload(Workload { kind: kind.to_owned(), replicas, first_ordinal, template }))
}

fn service(spec: Fields<'_>, metadata: Metadata<'_>) -> ClusterService {
    let port = |field: Field<'_>| {
        let entry = field.mapping()?;
        let (protocol, number) = (ports::protocol(entry)?, ports::number(entry.require("port")?)?);
        let target = match entry.get("targetPort") {
            Some(name) if !name.is_number() => {
                PortMatch::Named(Some(protocol), name.text()?.to_owned())
            }
            // Go writes 0 for none.
            given => {
                let given = given.filter(|it| it.integer() != Some(0)).and_then(ports::number);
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
        selector: spec.get("selector").map(|it| Selector::matching(selector::labels(it))),
        addresses: addresses.filter_map(|it| it.peek()?.parse().ok()).collect(),
        ports: spec.get("ports").map(|it| it.each(port)).unwrap_or_default(),
    }
}
