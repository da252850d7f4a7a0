//! Pod.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use super::{Field, Fields, Metadata, ports};
use crate::inventory::WORKLOAD_ANNOTATION;
use crate::provider::NETWORKS_ANNOTATION;
use crate::read::limits::PORTS_OF_A_NAME;
use crate::read::quarantine;
use crate::{ContainerPort, Labels, PROXY_ANNOTATION, Pod};

/// Each phase, and whether a pod in it has finished.
const PHASES: &[(&str, bool)] = &[
    ("Running", false),
    ("Pending", false),
    ("Succeeded", true),
    ("Failed", true),
    ("Unknown", false),
];

pub(super) fn decode(manifest: Fields<'_>, metadata: Metadata<'_>) -> Pod {
    let (namespace, labels) = (metadata.namespace(), metadata.labels());
    // Whatever is wrong in these costs the pod only what they would give it.
    let annotation = |key| metadata.annotations().find(|it| it.key() == key);
    let networks = annotation(NETWORKS_ANNOTATION).and_then(Field::peek).map(Into::into);
    let has_proxy = annotation(PROXY_ANNOTATION).and_then(Field::peek) == Some("envoy");
    let named = annotation(WORKLOAD_ANNOTATION).and_then(Field::peek);
    let controller = named.or_else(|| controller(metadata.fields?, &labels)).map(Into::into);
    let mut pod = Pod {
        controller,
        labels,
        networks,
        has_proxy,
        source: metadata.source,
        ..Pod::new(namespace, metadata.name)
    };
    if let Some(fields) = metadata.fields {
        pod.created = filled(fields, "creationTimestamp").and_then(Field::time);
        pod.terminating = filled(fields, "deletionTimestamp").and_then(Field::time).is_some();
    }
    if let Some(spec) = manifest.expect("spec").and_then(Field::mapping) {
        let node = spec.expect("nodeName").and_then(Field::text);
        pod.node = node.filter(|node| !node.is_empty()).map(str::to_owned);
        pod.host_network = spec.get("hostNetwork").and_then(Field::boolean).unwrap_or(false)
            && !spec.repeats("hostNetwork");
        pod.ports = named_ports(spec);
        let account = filled(spec, "serviceAccountName").or_else(|| filled(spec, "serviceAccount"));
        pod.service_account =
            account.and_then(Field::text).filter(|&it| it != "default").map(Into::into);
    }
    if let Some(status) = manifest.expect("status").and_then(Field::mapping) {
        pod.finished = filled(status, "phase").and_then(|phase| phase.choice(PHASES)) == Some(true)
            && !status.repeats("phase");
        pod.addresses = addresses(status);
    }
    if manifest.field.is_faulty() {
        quarantine::mark(&mut pod.labels);
    }
    pod
}

/// The name of what controls a pod, or of what controls that.
fn controller<'t>(metadata: Fields<'t>, labels: &Labels) -> Option<&'t str> {
    let owner = metadata.get("ownerReferences")?.children().next()?;
    let [kind, name] =
        ["kind", "name"].map(|key| owner.children().find(|it| it.key() == key)?.peek());
    let is_generated = |suffix: &str| match kind {
        Some("ReplicaSet") => labels.get("pod-template-hash") == Some(suffix),
        // A CronJob names each Job after the minute for which it was due.
        Some("Job") => suffix.len() >= 8 && suffix.bytes().all(|it| it.is_ascii_digit()),
        _ => false,
    };
    let name = name.filter(|_| kind != Some("Node"))?;
    Some(name.rsplit_once('-').filter(|it| is_generated(it.1)).map_or(name, |it| it.0))
}

/// An entry, unless it is the empty string that Go writes for no value.
pub(super) fn filled<'t>(fields: Fields<'t>, key: &str) -> Option<Field<'t>> {
    fields.get(key).filter(|field| field.peek() != Some(""))
}

fn addresses(status: Fields<'_>) -> Vec<IpAddr> {
    let entry = |field: Field<'_>| field.mapping()?.require("ip")?.address();
    match status.get("podIPs").map(|list| list.each(entry)) {
        Some(addresses) if !addresses.is_empty() => addresses,
        None if status.expect("podIP").is_none() => Vec::new(),
        _ => filled(status, "podIP").and_then(Field::address).map_or(Vec::new(), |ip| vec![ip]),
    }
}

fn named_ports(spec: Fields<'_>) -> Vec<ContainerPort> {
    let entries = |list| mappings(spec, list);
    let is_sidecar = |container: &Fields<'_>| {
        container.get("restartPolicy").and_then(Field::text) == Some("Always")
    };
    let containers = entries("containers").chain(entries("initContainers").filter(is_sidecar));
    let ports = containers.flat_map(|container| mappings(container, "ports")).filter_map(|port| {
        let name = filled(port, "name")?.text();
        let protocol = ports::protocol(port);
        let port = ports::number(port.require("containerPort")?)?;
        Some(ContainerPort { name: name?.to_owned(), protocol: protocol?, port })
    });
    let mut named = Vec::new();
    for port in ports {
        // Most pods have one, and a list would start with room for four.
        named.reserve_exact(usize::from(named.is_empty()));
        named.push(port);
    }
    if named.len() > PORTS_OF_A_NAME {
        limit_namesakes(&mut named, spec);
    }
    named.shrink_to_fit();
    named
}

fn limit_namesakes(ports: &mut Vec<ContainerPort>, spec: Fields<'_>) {
    let mut seen = BTreeMap::<String, BTreeSet<_>>::new();
    ports.retain(|port| {
        let numbers = seen.entry(port.name.clone()).or_default();
        numbers.insert((port.protocol, port.port)) && numbers.len() <= PORTS_OF_A_NAME
    });
    if let Some((name, _)) = seen.iter().find(|(_, numbers)| numbers.len() > PORTS_OF_A_NAME) {
        let message = format!("over {PORTS_OF_A_NAME} different ports have the name {name:?}");
        spec.field.error("limit", message);
    }
}

fn mappings<'t>(parent: Fields<'t>, list: &str) -> impl Iterator<Item = Fields<'t>> + use<'t> {
    let items = parent.get(list).and_then(Field::list).into_iter().flatten();
    items.filter(|item| !item.is_null()).filter_map(Field::mapping)
}
