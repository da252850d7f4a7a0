//! SubnetPool: prefixes that the provider routes to tenants' routers.
//! One with an error is out of service, and keeps its allocations.

use serde_json::{Value, json};
use tenantflow_manifest::decode::{Field, Fields, Metadata, Spec};
use tenantflow_manifest::write::{sparse, strings};
use tenantflow_manifest::{Kind, Source};
use tenantflow_net::{Cidr, Family};

use crate::kinds::provider_network::read_quota;
use crate::resource::Resource;

/// A SubnetPool: prefixes that the provider routes to tenants' routers, with no NAT.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct SubnetPool {
    /// The name.
    pub name: String,
    /// The provider network. Each tenant for which that is external may use the pool.
    pub network: String,
    /// What it gives out, all of one family.
    pub prefixes: Vec<Cidr>,
    /// The length of a tenant's prefix, if it is not 64 for IPv6 or 28 for IPv4.
    pub prefix_length: Option<u8>,
    /// The most prefixes that a tenant gets.
    pub quota: u16,
    /// Whether routers get a prefix from it unless they list their own.
    pub is_default: bool,
    /// Whether it had an error.
    pub unreadable: bool,
    /// Where it was read.
    pub source: Source,
}

impl SubnetPool {
    /// A pool that gives each tenant one prefix.
    pub fn new(
        name: impl Into<String>,
        network: impl Into<String>,
        prefixes: impl Into<Vec<Cidr>>,
    ) -> Self {
        Self {
            name: name.into(),
            network: network.into(),
            prefixes: prefixes.into(),
            prefix_length: None,
            quota: 1,
            is_default: false,
            unreadable: false,
            source: Source::default(),
        }
    }

    /// That of its prefixes.
    pub fn family(&self) -> Family {
        self.prefixes.first().map_or(Family::V6, |prefix| prefix.family())
    }

    /// The length of a tenant's prefix.
    pub fn length(&self) -> u8 {
        self.prefix_length.unwrap_or(if self.family() == Family::V6 { 64 } else { 28 })
    }
}

impl Resource for SubnetPool {
    fn identity(&self) -> (Kind, Option<&str>, &str) {
        (Kind::SubnetPool, None, &self.name)
    }

    fn read(manifest: Fields<'_>, metadata: Metadata<'_>) -> Option<Self> {
        let spec =
            Spec::read(manifest, &["network", "prefixes", "prefixLength", "quota", "isDefault"]);
        let network = spec.require("network").and_then(Field::owned_name).unwrap_or_default();
        let prefixes = spec.require("prefixes").map(|list| list.each(Field::cidr));
        let default = Self::new(metadata.name, network, prefixes.unwrap_or_default());
        let length = |field: Field<'_>| field.number_up_to(127)?.try_into().ok();
        Some(Self {
            prefix_length: spec.get("prefixLength").and_then(length),
            quota: spec.get("quota").and_then(read_quota).unwrap_or(default.quota),
            is_default: spec
                .get("isDefault")
                .and_then(Field::boolean)
                .unwrap_or(default.is_default),
            unreadable: manifest.field.is_faulty(),
            source: metadata.source,
            ..default
        })
    }

    fn write(&self) -> Value {
        json!({"spec": sparse(json!({
            "network": self.network,
            "prefixes": strings(&self.prefixes),
            "prefixLength": self.prefix_length,
            "quota": self.quota,
            "isDefault": self.is_default,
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

#[cfg(feature = "crd")]
pub(super) mod schema {
    use crate::crd::schema::*;

    pub fn crd() -> Crd {
        Crd::new::<SubnetPoolSpec>(
            "Prefixes that the provider routes to tenants' routers, with no NAT.",
        )
        .columns(&[
            ("Network", "string", ".spec.network"),
            ("Prefixes", "string", ".spec.prefixes"),
            ("Accepted", "string", ".status.conditions[0].status"),
        ])
        .status::<SubnetPoolStatus>()
    }

    schemas! {
        /// Prefixes that the provider routes to tenants' routers.
        #[serde(rename_all = "camelCase")]
        pub struct SubnetPoolSpec {
            /// The ProviderNetwork. Each tenant for which that is External may use the pool.
            network: String,
            prefixes: Vec<String>,
            /// That of a tenant's prefix. The default is 64 for IPv6, and 28 for IPv4.
            #[schemars(range(min = 1, max = 127))]
            prefix_length: Option<i32>,
            /// The most prefixes that a tenant gets. The default is 1.
            #[schemars(range(min = 0, max = 65535))]
            quota: Option<i32>,
            /// Whether routers get a prefix from it unless they list their own.
            is_default: Option<bool>,
        }

        pub struct SubnetPoolStatus {
            #[serde(flatten)]
            common: Status,
            /// What a BGP speaker is to announce.
            routes: Option<Vec<Route>>,
        }

        #[serde(rename_all = "camelCase")]
        pub struct Route { prefix: String, next_hop: String, tenant: String }
    }
}
