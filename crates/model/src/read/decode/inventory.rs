//! Namespace and Node.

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
    let pod_cidrs = match spec.and_then(|spec| spec.get("podCIDRs")) {
        Some(list) => list.each(Field::cidr),
        None => Vec::from_iter(spec.and_then(|spec| spec.get("podCIDR")?.cidr())),
    };
    Node {
        labels: metadata.labels(),
        name: metadata.name,
        addresses,
        pod_cidrs,
        ready,
        source: metadata.source,
    }
}
