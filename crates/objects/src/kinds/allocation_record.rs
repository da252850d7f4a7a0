//! AllocationRecord: what the platform has given out on one provider network. While a record has an
//! error, nothing on its network is allocated or freed.

use std::net::IpAddr;

use serde_json::{Value, json};
use tenantflow_manifest::decode::{Field, Fields, Metadata, Spec};
use tenantflow_manifest::write::sparse;
use tenantflow_manifest::{Kind, ObjectKey, Source};
use tenantflow_net::{Cidr, Mac};

use crate::Tenant;
use crate::resource::Resource;

/// An AllocationRecord: all that is allocated on one provider network.
///
/// It is one cluster-scoped object, so that no tenant writes it and no two writers give one address out.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct AllocationRecord {
    /// The network's name, which is also this object's.
    pub network: String,
    /// The network's number in tunnels and conntrack zones, from 1 to [`Self::MAX_ID`].
    pub id: u16,
    /// The uplink and VLAN that the network has taken, as `physnet1/100`.
    pub segment: String,
    /// The allocations, by holder.
    pub allocations: Vec<Allocation>,
    /// It had an error. The network is then out of service, and nothing on it is allocated or freed.
    pub unreadable: bool,
    /// Where it was read.
    pub source: Source,
}

impl AllocationRecord {
    /// The highest id.
    pub const MAX_ID: u16 = 4095;
}

/// What one router, floating address, interface of a pod or list of address pairs has.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Allocation {
    /// The object that asked.
    pub holder: ObjectKey,
    /// The interface, if that is a pod. Otherwise it is empty.
    pub interface: String,
    /// The tenant for which it counts.
    pub tenant: Tenant,
    /// Its Ethernet address.
    pub mac: Mac,
    /// Its addresses.
    pub addresses: Vec<IpAddr>,
    /// A router's prefixes.
    pub prefixes: Vec<PoolPrefix>,
    /// A router's gateway node.
    pub node: Option<String>,
}

/// A prefix from a SubnetPool.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PoolPrefix {
    /// The pool.
    pub pool: String,
    /// The prefix.
    pub cidr: Cidr,
}

impl Resource for AllocationRecord {
    fn identity(&self) -> (Kind, Option<&str>, &str) {
        (Kind::AllocationRecord, None, &self.network)
    }

    fn read(manifest: Fields<'_>, metadata: Metadata<'_>) -> Option<Self> {
        let known = &["id", "segment", "allocations"];
        let status = Spec(manifest.require("status").and_then(|field| field.record(known)));
        Some(Self {
            network: metadata.name,
            // No network has the id 0, and a record without one is unreadable.
            id: status.require("id").and_then(|id| id.number_up_to(Self::MAX_ID)).unwrap_or(0),
            segment: status.get("segment").and_then(Field::text).unwrap_or_default().to_owned(),
            allocations: status.each("allocations", read_allocation),
            unreadable: manifest.field.is_faulty(),
            source: metadata.source,
        })
    }

    fn write(&self) -> Value {
        let prefix = |PoolPrefix { pool, cidr }: &PoolPrefix| json!({"subnetPool": pool, "cidr": cidr.to_string()});
        let allocations = self.allocations.iter().map(|allocation| {
            sparse(json!({
                "kind": allocation.holder.kind.name(),
                "namespace": allocation.holder.namespace,
                "name": allocation.holder.name,
                "interface": Some(&allocation.interface).filter(|name| !name.is_empty()),
                "tenant": allocation.tenant.to_string(),
                "mac": allocation.mac.to_string(),
                "addresses": allocation.addresses,
                "prefixes": Value::from_iter(allocation.prefixes.iter().map(prefix)),
                "node": allocation.node,
            }))
        });
        json!({"status": sparse(json!({
            "id": self.id,
            "segment": self.segment,
            "allocations": Value::from_iter(allocations),
            "unreadable": self.unreadable,
        }))})
    }

    fn merge_conflicting(&mut self, _: Self) {
        self.unreadable = true;
    }

    fn fails_closed_whole(&self) -> bool {
        self.unreadable
    }
}

const HOLDERS: [Kind; 4] =
    [Kind::Router, Kind::FloatingIp, Kind::Pod, Kind::NetworkAttachmentDefinition];

const ALLOCATION: &[&str] =
    &["kind", "namespace", "name", "interface", "tenant", "mac", "addresses", "prefixes", "node"];

fn read_allocation(field: Field<'_>) -> Option<Allocation> {
    let entry = field.record(ALLOCATION)?;
    let optional = |key| entry.get(key).and_then(Field::owned_name);
    let kind = entry.require("kind").and_then(|field| field.kind_among(HOLDERS));
    let name = entry.require("name").and_then(Field::owned_name);
    let namespace = optional("namespace");
    let tenant = entry.require("tenant").and_then(Field::parsed);
    let mac = entry.require("mac").and_then(Field::parsed);
    let mut addresses = entry.each("addresses", Field::address);
    let mut prefixes = entry.each("prefixes", |field| {
        let prefix = field.record(&["subnetPool", "cidr"])?;
        let pool = prefix.require("subnetPool").and_then(Field::owned_name);
        let cidr = prefix.require("cidr").and_then(Field::cidr);
        Some(PoolPrefix { pool: pool?, cidr: cidr? })
    });
    addresses.sort();
    prefixes.sort_by_key(|prefix| prefix.cidr);
    Some(Allocation {
        holder: ObjectKey { kind: kind?, namespace, name: name? },
        interface: optional("interface").unwrap_or_default(),
        tenant: tenant?,
        mac: mac?,
        addresses,
        prefixes,
        node: optional("node"),
    })
}

#[cfg(feature = "crd")]
pub(super) mod schema {
    use crate::crd::schema::*;

    pub fn crd() -> Crd {
        Crd::new::<AllocationRecordSpec>(
            "All that is allocated on the ProviderNetwork of this name. The controller writes it.",
        )
        .plain_status::<AllocationRecordStatus>()
    }

    schemas! {
        /// A record has no spec: all is in its status.
        pub struct AllocationRecordSpec {}

        pub struct AllocationRecordStatus {
            /// The network's number in tunnels and conntrack zones.
            id: i32,
            /// The uplink and VLAN that the network has taken.
            segment: Option<String>,
            allocations: Option<Vec<Allocation>>,
        }

        pub struct Allocation {
            kind: String,
            namespace: Option<String>,
            name: String,
            interface: Option<String>,
            tenant: String,
            mac: String,
            addresses: Option<Vec<String>>,
            prefixes: Option<Vec<Prefix>>,
            node: Option<String>,
        }
    }
}
