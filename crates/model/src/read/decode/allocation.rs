//! AllocationRecord.

use super::provider::{each, name};
use super::{Field, Fields, Metadata};
use crate::provider::{Allocation, AllocationRecord, PoolPrefix};
use crate::{Kind, ObjectKey};

const HOLDERS: [Kind; 4] =
    [Kind::Router, Kind::FloatingIp, Kind::Pod, Kind::NetworkAttachmentDefinition];

pub(super) fn decode(manifest: Fields<'_>, metadata: Metadata<'_>) -> AllocationRecord {
    let status =
        manifest.require("status").and_then(|it| it.record(&["id", "segment", "allocations"]));
    AllocationRecord {
        network: metadata.name,
        id: status
            .and_then(|it| it.require("id")?.number_up_to(AllocationRecord::MAX_ID))
            .unwrap_or(0),
        segment: status.and_then(|it| it.get("segment")?.text()).unwrap_or_default().to_owned(),
        allocations: each(status, "allocations", allocation),
        unreadable: manifest.field.is_faulty(),
        source: metadata.source,
    }
}

fn allocation(field: Field<'_>) -> Option<Allocation> {
    let entry = field.record(&[
        "kind",
        "namespace",
        "name",
        "interface",
        "tenant",
        "mac",
        "addresses",
        "prefixes",
        "node",
    ])?;
    let prefix = |field: Field<'_>| {
        let prefix = field.record(&["subnetPool", "cidr"])?;
        let (pool, cidr) = (
            prefix.require("subnetPool").and_then(name),
            prefix.require("cidr").and_then(Field::cidr),
        );
        Some(PoolPrefix { pool: pool?, cidr: cidr? })
    };
    let optional = |key| entry.get(key).and_then(name);
    let kind =
        entry.require("kind").and_then(|it| it.choice(&HOLDERS.map(|kind| (kind.name(), kind))));
    let (holder, namespace) = (entry.require("name").and_then(name), optional("namespace"));
    let (tenant, mac) = (
        entry.require("tenant").and_then(Field::parsed),
        entry.require("mac").and_then(Field::parsed),
    );
    let mut addresses = each(Some(entry), "addresses", Field::address);
    let mut prefixes = each(Some(entry), "prefixes", prefix);
    addresses.sort();
    prefixes.sort_by_key(|it| it.cidr);
    Some(Allocation {
        holder: ObjectKey { kind: kind?, namespace, name: holder? },
        interface: optional("interface").unwrap_or_default(),
        tenant: tenant?,
        mac: mac?,
        addresses,
        prefixes,
        node: optional("node"),
    })
}
