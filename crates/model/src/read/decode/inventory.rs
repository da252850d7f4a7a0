//! Namespace and Node.

use super::pod::filled;
use super::{Field, Fields, Metadata};
use crate::read::quarantine;
use crate::{Namespace, Node};

pub(super) fn namespace(manifest: Fields<'_>, metadata: Metadata<'_>) -> Namespace {
    let mut labels = metadata.labels();
    if manifest.field.is_faulty() {
        quarantine::mark(&mut labels);
    }
    Namespace { name: metadata.name, labels, source: metadata.source }
}

pub(super) fn node(manifest: Fields<'_>, metadata: Metadata<'_>) -> Node {
    let address = |field: Field<'_>| {
        let entry = field.mapping()?;
        match entry.require("type")?.text()? {
            "InternalIP" | "ExternalIP" => entry.require("address")?.address(),
            _ => None,
        }
    };
    let status = manifest.expect("status").and_then(Field::mapping);
    let addresses = status.and_then(|status| status.expect("addresses"));
    let addresses = addresses.map(|list| list.each(address)).unwrap_or_default();
    let conditions =
        status.and_then(|status| status.get("conditions")).into_iter().flat_map(Field::children);
    let says = |condition: Field<'_>, key, value| {
        condition.children().any(|it| it.key() == key && it.peek() == Some(value))
    };
    let ready =
        conditions.filter(|&it| says(it, "type", "Ready")).all(|it| says(it, "status", "True"));
    let spec = manifest.get("spec").and_then(Field::mapping);
    let listed = spec.and_then(|spec| spec.get("podCIDRs"));
    let mut pod_cidrs = listed.map(|list| list.each(Field::cidr)).unwrap_or_default();
    if pod_cidrs.is_empty() {
        pod_cidrs.extend(spec.and_then(|spec| filled(spec, "podCIDR")?.cidr()));
    }
    Node {
        labels: metadata.labels(),
        name: metadata.name,
        addresses,
        pod_cidrs,
        ready,
        source: metadata.source,
    }
}
